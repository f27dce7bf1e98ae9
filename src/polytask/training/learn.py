"""From rows to a fitted blend: fit each family, then choose among them (Baxter 3.6)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.training import tuning
from polytask.training.learners.base import Job, Learner
from polytask.training.nesting import with_levels
from polytask.training.selection import Selection, Validation


def learn(job: Job, learners: Sequence[Learner]) -> tuple[Blend, Validation]:
    for learner in learners:
        if candidate := learner(job):
            job = replace(job, relevance=candidate.relevance, rivals=(*job.rivals, candidate))
    candidates = job.rivals

    job.progress("Blending", 0.0)
    on_folds = Blend(tuple(c.on_folds for c in candidates), job.likelihood, IndependentHeads())
    weights, heads, validation = Selection(
        on_folds, job.trial, [c.freedom for c in candidates]
    ).choose()
    chosen = zip(candidates, job.workload.ranks.first(weights), strict=True)
    final = tuple(replace(c.finish(), weight=weight) for c, weight in chosen if weight > 0)
    blend = Blend(final, job.likelihood, heads)
    if job.rows.outer:
        rows = job.rows.sample(
            job.rng, max_rows=tuning.MEAN_ROWS // len(job.rows.y), max_tasks=tuning.MEAN_TASKS
        )
        with torch.no_grad():
            scored = blend.score(rows)
        blend = replace(blend, heads=with_levels(heads, scored))
    return blend, validation
