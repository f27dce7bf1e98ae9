"""Learners of the kernel trunk, and of the mixed model that is its linear part."""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np
import torch

from polytask.model.blend import Family
from polytask.model.trunks.kernel import KernelTrunk
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job
from polytask.training.learners.kernel_fit import KernelFit
from polytask.training.learners.lone import LoneFit


def learn_kernel(job: Job) -> Candidate:
    return _learn(job, KernelFit, tuning.TRUSTS, smooth=True)


def learn_lines(job: Job) -> Candidate:
    return _learn(job, KernelFit, (0.0,), smooth=False)


def add_lines(job: Job) -> Candidate | None:
    if len(job.rows) > tuning.SMALL_ROWS or len(job.groups) > tuning.PILOT_COLUMNS:
        return None
    return learn_lines(job)._replace(relevance=job.relevance)


def learn_alone(job: Job) -> Candidate:
    return _learn(job, LoneFit, (0.0,), smooth=True)


def _learn(
    job: Job, method: type[KernelFit], trusts: tuple[float, ...], *, smooth: bool
) -> Candidate:
    affordable = math.isqrt(tuning.SUM_ENTRIES // (job.workload.n_tasks * len(job.rows.y)))
    width = min(tuning.MAX_WIDTH, max(affordable, 8))

    fit = method(job, job.rows, smooth=smooth)
    fit.learn(partial(job.progress, "Fitting the kernel trunk" if smooth else "Fitting lines"))

    def family(trunk: KernelTrunk) -> Family:
        return Family(trunk, fit.noise.detach().repeat(len(trunk.mean.mixing), 1, 1))

    # The few scales barely overfit, so the folds share them.
    options = list(map(family, fit.finish(job.folds.training, width, trusts)))
    inputs, best = job.trial.rows.inputs, 0
    if len(options) > 1:
        scores = [job.trial.judge(f.trunk(inputs), job.likelihood, f.noise) for f in options]
        best = int(np.argmin(scores))
    n_scales = sum(value.numel() for value in fit.scales)
    freedom = tuning.SCALE_FREEDOM * n_scales / float(fit.few.observed.sum())

    @cache  # the trees stand on it too
    def finish() -> Family:
        [trunk] = fit.finish(lambda rows: torch.ones_like(rows.y[None, :1]), width, [trusts[best]])
        return family(trunk)

    return Candidate(options[best], finish, fit.relevance(len(job.groups)), freedom)
