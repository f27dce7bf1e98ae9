"""Choose the blend on rows and tasks that the trunks were kept from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast, mix
from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job
from polytask.training.learners.folds import ValidationSet
from polytask.training.learners.levels import with_levels


class Validation(NamedTuple):
    """Held-out forecasts, with a member for each fold, from which intervals are tuned."""

    split: ValidationSet
    forecast: Forecast
    n_rows: Annotated[Floats, "folds outputs tasks"]  # that each head was shown
    prior: Forecast  # had no task any rows
    optimism: float  # by which tuning on these rows has lowered the log of their loss


def best_weights(
    loss: Callable[[Floats], float], count: int, luck: float = 0.0
) -> tuple[float, Floats]:
    """Slide each family's share in turn, with the others in proportion, until none gains."""

    def penalised(weights: Floats) -> float:
        return loss(weights) + (tuning.EVEN_PULL + luck) * float(np.sum((weights - 1 / count) ** 2))

    best = np.full(count, 1 / count)
    least, shares = penalised(best), np.linspace(0, 1, tuning.SHARE_STEPS + 1)[:, None]
    for family in np.tile(np.arange(count), count - 1)[1 : None if count > 2 else 2]:
        alone = np.eye(count)[family]
        others = (1 - alone) * (best if best[family] < 1 else 1)
        options = (1 - shares) * others / others.sum() + shares * alone
        losses = list(map(penalised, options))
        if min(losses) < least:
            least, best = min(losses), options[np.argmin(losses)]
    return least, best


def _as_deviance(nats: float) -> float:
    """On the scale of a log squared error. Where events are rare, a share of the loss counts."""
    return 2 * nats - 1 if nats > 0.5 else math.log(2 * nats)


def choose(
    job: Job, candidates: Sequence[Candidate]
) -> tuple[list[float], IndependentHeads, Validation]:
    """Weigh the families by their held-out loss, before any is fitted on all rows."""
    split, likelihood, freedom = job.split, job.likelihood, [c.freedom for c in candidates]
    on_folds = Blend(tuple(c.on_folds for c in candidates), likelihood, IndependentHeads())
    rows, scored = split.rows, on_folds.score(split.rows)
    heads = IndependentHeads(prior_freedom=max(rows.n_tasks - 1.0, 1))
    heads, optimism = with_levels(heads, scored, split.shown), 2 * np.array(freedom)  # Akaike's
    memory = heads.absorb(scored, shown=split.shown)
    empty = memory._replace(sums=tuple(0 * s for s in memory.sums), n_rows=0 * memory.n_rows)
    forecasts, priors = (
        Forecast(*map(np.stack, zip(*heads.believe(scored, known), strict=True)))
        for known in (memory, empty)
    )

    def loss(weights: Floats) -> float:
        mixed = mix(forecasts, weights)
        score = split.score(likelihood.loss(rows, mixed.belief, mixed.noise))
        if likelihood.loss_is_in_nats:
            score = _as_deviance(math.exp(score) * likelihood.n_outputs)
        return score + float(weights @ optimism)

    _, best = best_weights(loss, len(freedom), tuning.LUCK / rows.observed.sum())
    found = Validation(
        split, mix(forecasts, best), memory.n_rows, mix(priors, best), float(best @ optimism)
    )
    return best.tolist(), heads, found
