"""From rows to a fitted blend: fit each family, then choose among them (Baxter 3.6)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.training.learners.base import Job, Learner
from polytask.training.selection import Selection, Validation


def learn(job: Job, learners: Sequence[Learner]) -> tuple[Blend, Validation]:
    candidates = []
    for learner in learners:
        candidates.append(candidate := learner(job))
        job = replace(job, relevance=candidate.relevance)

    job.progress("Blending", 0.0)
    on_folds = Blend(tuple(c.on_folds for c in candidates), job.likelihood, IndependentHeads())
    weights, heads, validation = Selection(on_folds, job.trial).choose()
    chosen = zip(candidates, job.workload.ranks.first(weights), strict=True)
    final = tuple(replace(c.finish(), weight=weight) for c, weight in chosen if weight > 0)
    return Blend(final, job.likelihood, heads), validation
