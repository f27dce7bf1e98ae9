"""Choose the blend on rows and tasks that the trunks were kept from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast, mix
from polytask.model.blend import Blend
from polytask.model.heads.independent import IndependentHeads
from polytask.model.heads.memory import Memory
from polytask.training import tuning
from polytask.training.learners.folds import ValidationSet
from polytask.training.learners.levels import with_levels


class Validation(NamedTuple):
    """Held-out forecasts, with a member for each fold, from which intervals are tuned."""

    split: ValidationSet
    forecast: Forecast
    memory: Memory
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


class Selection:
    """Each family of `blend` has one member for each fold."""

    def __init__(self, blend: Blend, split: ValidationSet, freedom: Sequence[float]) -> None:
        self._split, self._optimism = split, 2 * np.array(freedom)  # Akaike's correction
        self._scored = blend.score(split.rows)
        self._heads = with_levels(
            IndependentHeads(prior_freedom=max(split.rows.n_tasks - 1.0, 1)),
            self._scored,
            split.shown,
        )
        self._memory = self._heads.absorb(self._scored, shown=split.shown)

    def choose(self) -> tuple[list[float], IndependentHeads, Validation]:
        heads = self._heads
        weights = self._weigh(forecasts := self._forecasts(heads))
        # The rest concerns only the families that stay.
        stays, kept = (weights > 0).tolist(), weights[weights > 0]
        heads, self._memory = heads.of_families(stays), self._memory.of_families(stays)
        scores, noise = (list(compress(each, stays)) for each in self._scored[2:])
        self._scored = self._scored._replace(scores=scores, noise=noise)
        forecasts = Forecast(*(forecast[stays] for forecast in forecasts))
        memory = self._memory
        empty = memory._replace(sums=tuple(0 * s for s in memory.sums), n_rows=0 * memory.n_rows)
        prior = mix(self._forecasts(heads, empty), kept)
        validation = Validation(
            self._split, mix(forecasts, kept), memory, prior, float(weights @ self._optimism)
        )
        return weights.tolist(), heads, validation

    def _forecasts(
        self, heads: IndependentHeads, memory: Memory | None = None
    ) -> Annotated[Forecast, "families folds outputs rows"]:
        each = heads.believe(self._scored, memory or self._memory)
        return Forecast(*map(np.stack, zip(*each, strict=True)))

    def _weigh(self, forecasts: Forecast) -> Floats:
        """The families' weights with the least held-out loss."""
        rows, likelihood = self._split.rows, self._scored.likelihood

        def loss(weights: Floats) -> float:
            mixed = mix(forecasts, weights)
            score = self._split.score(likelihood.loss(rows, mixed.belief, mixed.noise))
            if likelihood.loss_is_in_nats:
                score = _as_deviance(math.exp(score) * likelihood.n_outputs)
            return score + float(weights @ self._optimism)

        return best_weights(loss, len(forecasts.mean), tuning.LUCK / rows.observed.sum())[1]
