"""Compare two methods task by task, and draw the verdict from the comparisons."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from polytask.assess.baselines import MIXED, POOLED, SEPARATE
from polytask.encoding.cells import Cells
from polytask.model.arrays import Floats

_RESAMPLES = 1000
_WORTHWHILE = 0.02  # a smaller gain is not worth a more complex model
_SURE, _LARGE = 0.01, 0.1
_FALSE_DISCOVERY = 0.05
_MIN_ROWS = 3


class Estimate(NamedTuple):
    """A value, and the limits of its uncertainty."""

    value: float
    lower: float
    upper: float


def resampled_means(by_task: Floats, rng: np.random.Generator) -> Floats:
    """(methods, tasks) → (methods, 1 + resamples), the plain mean first. All share the draws."""
    draws = (rng.integers(by_task.shape[1], size=by_task.shape[1]) for _ in range(_RESAMPLES))
    return np.column_stack([by_task.mean(1), *(by_task[:, draw].mean(1) for draw in draws)])


def estimate(draws: Floats, n_tasks: int, level: float = 0.95) -> Estimate:
    """Take percentiles, moved outwards as Student's t would: few tasks make them too narrow."""
    if n_tasks < 2:
        return Estimate(float(draws[0]), -np.inf, np.inf)
    tail = special.ndtr(
        special.stdtrit(n_tasks - 1, (1 - level) / 2) * np.sqrt(n_tasks / (n_tasks - 1))
    )
    return Estimate(float(draws[0]), *np.quantile(draws[1:], [tail, 1 - tail]).tolist())


def gain(ours: Floats, theirs: Floats) -> Floats:
    """The share of their error that we remove."""
    return (theirs - ours) / np.maximum(theirs, 1e-6 * ours + 1e-300)


def advise(gains: Mapping[str, Sequence[Estimate]]) -> str:
    """`gains` holds, for each baseline, the gain on known tasks and on new ones with a few rows."""

    def beats(name: str, test: Callable[[Estimate], bool] | None = None) -> bool:
        return any(map(test or (lambda g: g.value > _WORTHWHILE and g.lower > _SURE), gains[name]))

    if beats(POOLED) and beats(SEPARATE):
        return "nonlinear" if beats(MIXED) else "linear"
    rival = min((POOLED, SEPARATE), key=lambda name: (beats(name), max(gains[name]).value))
    if beats(rival, lambda g: g.value > _WORTHWHILE and g.upper > _LARGE):
        return "unclear"
    return "pool" if rival == POOLED else "separate"


def made_worse(cells: Cells, excess: Floats) -> np.typing.NDArray[np.bool_]:
    """Tasks whose rows' `excess` loss is above 0 by t-tests, at 5% false discoveries."""
    count = np.bincount(cells.task[cells.counted & ~np.isnan(excess)], minlength=len(cells.ids))
    mean, tested = cells.means(excess), count >= _MIN_ROWS
    if tested.any():
        variance = cells.means((excess - mean[cells.task]) ** 2)[tested]
        t = mean[tested] / np.sqrt(variance / (count[tested] - 1) + 1e-12)
        chance = stats.false_discovery_control(special.stdtr(count[tested] - 1, -t))
        tested[tested] = chance <= _FALSE_DISCOVERY
    return tested
