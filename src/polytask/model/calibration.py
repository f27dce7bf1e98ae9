"""Conformal quantiles that are saved with a model, and the rows to which they apply."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from polytask.checks import exact
from polytask.errors import warn
from polytask.model.arrays import Floats, Index

LEVELS = 1000  # a level between two of these is rounded up


@dataclass(frozen=True)
class Calibration:
    shots: int | None  # None for known tasks
    known: tuple[str, ...]  # those tasks
    n_tasks: int
    quantiles: Floats  # at levels 0, 1/1000 and so on to 1

    @cached_property
    def tasks(self) -> frozenset[str]:
        return frozenset(self.known)

    @property
    def highest_level(self) -> float:
        return max(int(np.isfinite(self.quantiles).sum()) - 1, 0) / LEVELS

    def at(self, level: float) -> float:
        step = math.ceil(exact(level) * LEVELS)
        if math.isinf(quantile := float(self.quantiles[step])):
            needs = "more rows"
            if step == LEVELS:
                needs = "a level of at most 0.999"
            elif self.shots is not None:
                needs = f"{math.ceil(Fraction(step, LEVELS - step))} tasks"
            warn(
                f"A calibration on {self.n_tasks:,} task(s) promises nothing at level {level:g}, "
                f"so its intervals are infinite. It needs {needs}."
            )
        return quantile


def applicable(
    calibrations: Sequence[Calibration],
    ids: Sequence[str],
    task: Index,
    task_rows: Floats,
    trained: Collection[str],
) -> Index:
    """For each (target, row), the position of the calibration that covers it, or -1."""
    which = np.full(task_rows.shape, -1)
    is_new = np.array([name not in trained for name in ids])[task]
    for i, calibration in sorted(enumerate(calibrations), key=lambda item: item[1].shots is None):
        if calibration.shots is None:
            which = np.where(np.array([name in calibration.tasks for name in ids])[task], i, which)
        else:
            which[is_new & (task_rows == calibration.shots)] = i
    return which


def conformal_reach(calibrations: Sequence[Calibration], which: Index, level: float) -> Floats:
    """Each cell's conformal quantile, and NaN where it has none."""
    found = [c.at(level) if (which == i).any() else np.nan for i, c in enumerate(calibrations)]
    return np.array([*found, np.nan])[which]
