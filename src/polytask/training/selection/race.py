"""From rows to a fitted blend: fit each family, then choose among them (Baxter 3.6)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job, Learner
from polytask.training.learners.levels import with_levels
from polytask.training.scale.threads import side_by_side
from polytask.training.selection.blending import Selection, Validation


def _candidates(job: Job, learners: Sequence[Learner]) -> tuple[Candidate, ...]:
    """Learners run in pairs, and each sees the candidates of the pairs before it."""
    at_once = job.workload.ranks.size == 1  # ranks must talk in one order
    for start in range(0, len(learners), 2):
        rng = np.random.default_rng(job.rng.integers(2**62))
        jobs = job, replace(job, rng=rng, progress=lambda *_: None)
        calls = list(map(partial, learners[start : start + 2], jobs))
        found = [c for c in side_by_side(calls, at_once=at_once) if c]
        job = replace(
            job,
            relevance=found[0].relevance if found else job.relevance,
            rivals=(*job.rivals, *found),
        )
    return job.rivals


def _chosen(
    job: Job, candidates: Sequence[Candidate]
) -> tuple[list[float], IndependentHeads, Validation]:
    on_folds = Blend(tuple(c.on_folds for c in candidates), job.likelihood, IndependentHeads())
    return Selection(on_folds, job.split, [c.freedom for c in candidates]).choose()


def validate(job: Job, learners: Sequence[Learner]) -> Validation:
    """With no final fit."""
    return _chosen(job, _candidates(job, learners))[-1]


def learn(job: Job, learners: Sequence[Learner]) -> tuple[Blend, Validation]:
    candidates, at_once = _candidates(job, learners), job.workload.ranks.size == 1
    job.progress("Blending", 0.0)
    weights, heads, validation = _chosen(job, candidates)
    shares = job.workload.ranks.first(weights)
    finishes = [c.finish for c, share in zip(candidates, shares, strict=True) if share > 0]
    chosen = zip(side_by_side(finishes, at_once=at_once), filter(None, shares), strict=True)
    final = tuple(replace(family, weight=share) for family, share in chosen)
    blend = Blend(final, job.likelihood, heads)
    if job.rows.outer:
        rows = job.rows.sample(
            job.rng, max_rows=tuning.MEAN_ROWS // len(job.rows.y), max_tasks=tuning.MEAN_TASKS
        )
        blend = replace(blend, heads=with_levels(heads, blend.score(rows)))
    return blend, validation
