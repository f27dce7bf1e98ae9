"""Fit each trunk on folds, stack them on the held-out rows, and refit those that earn a weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast, mix
from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.model.likelihoods.base import Likelihood
from polytask.training import tuning
from polytask.training.holdout import FEW_ROWS, NO_ROWS, HeldOut, by_folds, row_losses
from polytask.training.learners.base import Candidate, Job, Learner
from polytask.training.learners.folds import weight_of_new
from polytask.training.learners.levels import with_levels
from polytask.training.stacking import simplex, stack, tallied


def blended(job: Job, learner: Learner) -> tuple[Blend, HeldOut]:
    """Fit a blend on all rows, and give its folds' held-out predictions too."""
    candidates = learner(job)
    job.progress("Blending", 0.0)
    shares, heads, held = cross_validated(job, candidates)
    finishes = [c.finish for c, share in zip(candidates, shares, strict=True) if share > 0]
    chosen = zip(job.side_by_side(*finishes), filter(None, shares), strict=True)
    final = tuple(replace(family, weight=share) for family, share in chosen)
    blend = Blend(final, job.likelihood, heads)
    if job.rows.outer:
        rows = job.rows.sample(
            job.rng, max_rows=tuning.MEAN_ROWS // len(job.rows.y), max_tasks=tuning.MEAN_TASKS
        )
        blend = replace(blend, heads=with_levels(heads, blend.score(rows)))
    return blend, held


def cross_validated(
    job: Job, candidates: Sequence[Candidate]
) -> tuple[list[float], IndependentHeads, HeldOut]:
    """Find the trunks' weights, their kind of head, and the blend's held-out predictions."""
    split, rows = job.split, job.split.rows
    on_folds = Blend(tuple(c.on_folds for c in candidates), job.likelihood, IndependentHeads())
    scored = on_folds.score(rows)
    heads = IndependentHeads(prior_freedom=max(rows.n_tasks - 1.0, 1))
    heads = with_levels(heads, scored, split.shown)
    memory = heads.absorb(scored, shown=split.shown)
    empty = memory._replace(sums=tuple(0 * s for s in memory.sums), n_rows=0 * memory.n_rows)
    forecasts, priors = (
        Forecast(*map(np.stack, zip(*heads.believe(scored, known), strict=True)))
        for known in (memory, empty)
    )
    held = by_folds(job.rows, split, forecasts, priors, memory.n_rows[..., rows.task])

    optimism = 2 * np.array([c.freedom for c in candidates])  # Akaike's correction
    weights = np.ones(1) if len(candidates) == 1 else _weights(held, job.likelihood, optimism)
    moments = held.moments._replace(**mix(held.forecast, weights)._asdict())
    return weights.tolist(), heads, held._replace(moments=moments, optimism=weights @ optimism)


def _weights(held: HeldOut, likelihood: Likelihood, optimism: Floats) -> Floats:
    """Stack the trunks, under a prior of equal weights."""
    options, held = simplex(len(optimism), tuning.SHARE_STEPS), held.take(held.case > NO_ROWS)
    if not len(held.row):
        return np.eye(len(optimism))[0]
    rows = held.rows
    each = (mix(held.forecast, weights) for weights in options)
    losses = np.array([row_losses(likelihood, rows, forecast) for forecast in each])
    pull = tuning.EVEN_PULL + tuning.LUCK / held.source.observed.sum()
    penalty = options @ optimism + pull * ((options - 1 / len(optimism)) ** 2).sum(1)
    if likelihood.loss_is_in_nats:  # a penalty is a deviance, which is twice the loss in nats
        penalty /= max(2 * losses.mean() * likelihood.n_outputs / rows.observed.sum(0).mean(), 1)
    tallies = tallied(losses, 1 * (held.case == FEW_ROWS), held.unit())
    importance = np.array([1, weight_of_new(held.source.n_tasks)])[: tallies.shape[1]]
    weights = stack(options, tallies, penalty, importance)
    weights *= weights >= tuning.LEAST_WEIGHT
    return np.asarray(weights / weights.sum())
