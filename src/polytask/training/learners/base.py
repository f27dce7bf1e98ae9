"""The seam behind which a way to fit a trunk sits."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from torch import Tensor

from polytask.model.blend import Family
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training import tuning
from polytask.training.folds import Folds, Trial
from polytask.training.workload import Workload

Progress = Callable[[str, float], None]

_MIN_NOISE = 1e-5  # of the target's variance: keeps noise-free data well conditioned


@dataclass(frozen=True)
class Job:
    """All that a learner is given."""

    rows: Rows
    groups: Annotated[
        Tensor, "columns"
    ]  # those of one group, such as a category's, belong together
    relevance: Annotated[Tensor, "columns"]  # from 0 to 1, by the learners that came before
    likelihood: Likelihood
    folds: Folds
    trial: Trial
    rng: np.random.Generator
    progress: Progress
    workload: Workload
    rivals: tuple[Candidate, ...] = ()  # from the learners that came before

    @classmethod
    def of(
        cls,
        rows: Rows,
        groups: Tensor,
        likelihood: Likelihood,
        rng: np.random.Generator,
        progress: Progress,
        workload: Workload,
    ) -> Job:
        folds, outputs = Folds.draw(rows, rng), len(rows.y)
        sample = rows.sample(
            rng,
            max_rows=tuning.TRIAL_ROWS // outputs,
            max_tasks=tuning.TRIAL_TASKS // math.isqrt(outputs),
        )
        folds, relevance = folds.sparing(rows, sample), rows.y.new_ones(len(groups))
        trial = folds.trial(sample)
        return cls(rows, groups, relevance, likelihood, folds, trial, rng, progress, workload)


class Candidate(NamedTuple):
    on_folds: Family  # with one member for each fold, which was kept from that fold's rows
    finish: Callable[[], Family]  # on all rows; called only if the blend gives it some weight
    relevance: Annotated[Tensor, "columns"]
    score: float  # on the trial, with the correction for `freedom`
    freedom: float = 0.0  # parameters for each row, that were fitted with the held-out rows in view


Learner = Callable[[Job], Candidate | None]  # None if it has nothing to add to its rivals


def positive_noise(log_noise: Tensor) -> Tensor:
    return log_noise.clamp(-30, 10).exp() + _MIN_NOISE
