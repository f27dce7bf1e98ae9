"""Learners of the kernel trunk, and of the mixed model that is its linear part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.blend import Family
from polytask.model.trunks.kernel import KernelTrunk
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job
from polytask.training.learners.folds import Judge
from polytask.training.learners.kernel_fit import KernelFit, with_features
from polytask.training.learners.lone import LoneFit
from polytask.training.learners.scales import Rounds


def learn_kernel(job: Job, *, has_ramps: bool = True) -> list[Candidate]:
    """Fit the kernel trunk. Its last round is slow to converge, so cheap steps get more turns."""
    *early, (least, for_mean, for_tasks) = tuning.ROUNDS
    entries = max(job.rows.y.size * len(job.groups), 1)
    steps = min(max(tuning.LAST_ROUND_ENTRIES // entries, least), tuning.MAX_LAST_STEPS)
    rounds = [*early, (steps, for_mean, for_tasks)]
    return _learn(job, partial(KernelFit, has_ramps=has_ramps), rounds, tuning.FREE_PRIOR_SHARES)


def learn_roughly(job: Job) -> list[Candidate]:
    """Fit the kernel trunk in one short round, for a pilot."""
    return _learn(job, KernelFit, tuning.PILOT_ROUNDS)


def learn_lines(job: Job) -> list[Candidate]:
    return _learn(job, KernelFit, tuning.LINEAR_ROUNDS)


def learn_lines_roughly(job: Job) -> list[Candidate]:
    return _learn(job, KernelFit, tuning.RIVAL_LINEAR_ROUNDS)


def add_mixed_models(job: Job) -> list[Candidate]:
    """Fit plain mixed models, with and without slopes, where curves may be no more than noise."""
    if len(job.rows) > tuning.SMALL_ROWS or len(job.groups) > tuning.PILOT_COLUMNS:
        return []
    intercepts = _learn(job, partial(KernelFit, has_slopes=False), tuning.RIVAL_LINEAR_ROUNDS)
    return [*learn_lines_roughly(job), *intercepts]


def learn_alone(job: Job) -> list[Candidate]:
    return _learn(job, LoneFit, tuning.ROUNDS)


def _learn(
    job: Job,
    method: Callable[..., KernelFit],
    rounds: Rounds,
    free_shares: Sequence[float] = (0.0,),
) -> list[Candidate]:
    """Learn the scales, and judge the trunk on the folds with each share of a free covariance."""
    smooth = any(landmarks for _, landmarks, _ in rounds)
    fit = method(job, smooth=smooth)
    fit.learn(rounds, partial(job.progress, "Fitting curves" if smooth else "Fitting lines"))

    def family(trunk: KernelTrunk, change: Floats) -> Family:
        return Family(
            with_features(trunk, change), fit.scales.noise.repeat(len(trunk.mean.mixing), 0)
        )

    # The few scales barely overfit, so the folds share them.
    on_folds, changes = fit.finish(job.folds.training, free_shares)
    mean, features = np.split(on_folds(job.split.rows.inputs), [1], -1)
    judge, noise = Judge(job.split, job.likelihood), fit.scales.noise.repeat(len(mean), 0)
    scores = [judge(np.concatenate([mean, features @ change], -1), noise) for change in changes]
    best = int(np.argmin(scores))
    freedom = tuning.SCALE_FREEDOM * fit.scales.count / float(fit.scales.rows.observed.sum())

    @cache  # the trees reuse its features
    def finish() -> Family:
        trunk, [change] = fit.finish(lambda rows: np.ones((1, 1, len(rows))), [free_shares[best]])
        return family(trunk, change)

    return [Candidate(family(on_folds, changes[best]), finish, scores[best] + 2 * freedom, freedom)]
