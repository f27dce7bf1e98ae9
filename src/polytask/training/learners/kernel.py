"""Learners of the kernel trunk, and of the mixed model that is its linear part."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from polytask.model.blend import Family
from polytask.model.trunks.kernel import KernelTrunk
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job
from polytask.training.learners.folds import Judge
from polytask.training.learners.kernel_fit import KernelFit
from polytask.training.learners.lone import LoneFit
from polytask.training.learners.scales import Rounds


def learn_kernel(job: Job, *, has_ramps: bool = True) -> Candidate:
    """The last round rarely converges at once, so it goes on where steps are cheap."""
    *early, (least, for_mean, for_tasks) = tuning.ROUNDS
    entries = max(job.rows.y.size * len(job.groups), 1)
    steps = min(max(tuning.LAST_ROUND_ENTRIES // entries, least), tuning.MAX_LAST_STEPS)
    return _learn(
        job,
        partial(KernelFit, has_ramps=has_ramps),
        (*early, (steps, for_mean, for_tasks)),
        tuning.FREE_PRIOR_SHARES,
    )


def learn_roughly(job: Job) -> Candidate:
    """One short round, for a pilot fit."""
    return _learn(job, KernelFit, tuning.PILOT_ROUNDS)


def learn_lines(job: Job) -> Candidate:
    return _learn(job, KernelFit, tuning.LINEAR_ROUNDS)


def learn_lines_roughly(job: Job) -> Candidate:
    return _learn(job, KernelFit, tuning.RIVAL_LINEAR_ROUNDS)


def add_intercepts(job: Job) -> Candidate | None:
    """Few tasks differ in their slopes by chance, so the blend may lean on a model with none."""
    if len(job.rows) > tuning.SMALL_ROWS or len(job.groups) > tuning.PILOT_COLUMNS:
        return None
    return _learn(job, partial(KernelFit, has_slopes=False), tuning.RIVAL_LINEAR_ROUNDS)


def learn_alone(job: Job) -> Candidate:
    return _learn(job, LoneFit, tuning.ROUNDS)


def _learn(
    job: Job,
    method: Callable[..., KernelFit],
    rounds: Rounds,
    free_shares: tuple[float, ...] = (0.0,),
) -> Candidate:
    smooth = any(landmarks for _, landmarks, _ in rounds)
    fit = method(job, smooth=smooth)
    fit.learn(
        rounds, partial(job.progress, "Fitting the kernel trunk" if smooth else "Fitting lines")
    )

    def family(trunk: KernelTrunk) -> Family:
        return Family(trunk, fit.scales.noise.repeat(len(trunk.mean.mixing), 0))

    # The few scales barely overfit, so the folds share them.
    options = list(map(family, fit.finish(job.folds.training, free_shares)))
    inputs = job.split.rows.inputs
    judge = Judge(job.split, job.likelihood)
    scores = [judge(f.trunk(inputs), f.noise) for f in options]
    best = int(np.argmin(scores))
    freedom = tuning.SCALE_FREEDOM * fit.scales.count / float(fit.scales.rows.observed.sum())

    @cache  # the trees reuse its features
    def finish() -> Family:
        [trunk] = fit.finish(lambda rows: np.ones((1, 1, len(rows))), [free_shares[best]])
        return family(trunk)

    return Candidate(
        options[best],
        finish,
        fit.scales.relevance(len(job.groups)),
        scores[best] + 2 * freedom,
        freedom,
    )
