"""From rows to a fitted blend: fit each family, then choose among them (Baxter 3.6)."""

from __future__ import annotations

from dataclasses import replace

from polytask.model.blend import Blend
from polytask.training import tuning
from polytask.training.learners.base import Job, Learner
from polytask.training.learners.levels import with_levels
from polytask.training.selection.blending import Validation, choose


def learn(job: Job, learner: Learner) -> tuple[Blend, Validation]:
    candidates = learner(job)
    job.progress("Blending", 0.0)
    weights, heads, validation = choose(job, candidates)
    shares = job.workload.ranks.first(weights)
    finishes = [c.finish for c, share in zip(candidates, shares, strict=True) if share > 0]
    chosen = zip(job.side_by_side(*finishes), filter(None, shares), strict=True)
    final = tuple(replace(family, weight=share) for family, share in chosen)
    blend = Blend(final, job.likelihood, heads)
    if job.rows.outer:
        rows = job.rows.sample(
            job.rng, max_rows=tuning.MEAN_ROWS // len(job.rows.y), max_tasks=tuning.MEAN_TASKS
        )
        blend = replace(blend, heads=with_levels(heads, blend.score(rows)))
    return blend, validation
