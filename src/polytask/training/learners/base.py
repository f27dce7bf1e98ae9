"""The seam behind which a way to fit a trunk sits."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeVar

import numpy as np

from polytask.model.arrays import Array, Floats, Index
from polytask.model.beliefs import Belief, Noise, PerRow, TrunkOutputs, noise_of
from polytask.model.blend import Family
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training import tuning
from polytask.training.learners.folds import Folds, ValidationSet
from polytask.training.scale.checkpoints import Checkpoint
from polytask.training.scale.threads import side_by_side

T = TypeVar("T")
Progress = Callable[[str, float], None]

NUDGE = 1e-4  # the step of a central difference in the log of the noise
_MIN_NOISE = 1e-5  # this share of the target's variance keeps noise-free data well conditioned


@dataclass(frozen=True)
class Job:
    """All that a learner is given."""

    rows: Rows
    groups: Annotated[Index, "columns"]  # a category's indicators share a group
    likelihood: Likelihood
    folds: Folds
    split: ValidationSet
    rng: np.random.Generator
    progress: Progress
    n_tasks: int  # of the whole table, of which the rows may be a sample
    checkpoint: Checkpoint | None = None
    device: str = "cpu"  # on which a network trains
    seed: int = 0  # of torch's own generators, from which a user's module draws

    @classmethod
    def of(
        cls,
        rows: Rows,
        groups: Index,
        likelihood: Likelihood,
        rng: np.random.Generator,
        progress: Progress,
        n_tasks: int,
    ) -> Job:
        folds, outputs = Folds.draw(rows, rng), len(rows.y)
        sample = rows.sample(
            rng,
            max_rows=tuning.VALIDATION_ROWS // outputs,
            max_tasks=tuning.VALIDATION_TASKS // math.isqrt(outputs),
        )
        folds = folds.sparing(rows, sample)
        return cls(rows, groups, likelihood, folds, folds.split(sample), rng, progress, n_tasks)

    def side_by_side(self, *calls: Callable[[], T]) -> list[T]:
        """Run the calls at once, where that gains.

        On a small table, threads would only queue for the interpreter.
        """
        is_large = self.rows.y.size > tuning.SMALL_ROWS
        return side_by_side(calls, at_once=is_large)


@dataclass(frozen=True)
class Recorded:
    """A stand-in for the folds' trunks, which are evaluated only on the validation set."""

    outputs: TrunkOutputs

    @property
    def width(self) -> int:
        return int(self.outputs.shape[-1]) - 1

    def __call__(self, inputs: Floats) -> TrunkOutputs:
        return self.outputs


class Candidate(NamedTuple):
    on_folds: Family  # with one member for each fold, which was kept from that fold's rows
    finish: Callable[[], Family]  # on all rows; called only if the blend gives it some weight
    score: float  # the log of the held-out loss
    freedom: float = 0.0  # parameters that saw the held-out rows, over the number of rows


Learner = Callable[[Job], list[Candidate]]  # the simplest first


def positive_noise(log_noise: Array) -> Array:
    return np.exp(log_noise.clip(-30, 10)) + _MIN_NOISE


def noise_gradient(
    rows: Rows, likelihood: Likelihood, belief: Belief, log_noise: Noise, share: PerRow | float
) -> Noise:
    """Compute the expected log density's gradient in the log noise, by a central difference."""
    if not likelihood.has_noise:
        return 0 * log_noise
    above, below = (
        likelihood.expected_log_density(rows, belief, noise_of(rows, positive_noise(nudged)))
        for nudged in (log_noise + NUDGE, log_noise - NUDGE)
    )
    slope = (above - below) * (rows.observed * share / (2 * NUDGE))
    each = [(slope * (rows.part == part)).sum(-1) for part in range(likelihood.n_parts)]
    return np.stack(each, -1)
