"""Choose the blend and the heads' rules on rows and tasks that the trunks were kept from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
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


def earned_weights(loss: Callable[[Floats], float], count: int, luck: float) -> Floats:
    """The best weights, where a family that would join two others has to earn its place.

    `luck` is the gain that a wrong choice could show by chance.
    """

    def among(families: Floats) -> Floats:
        return best_weights(lambda w: loss(w @ families), len(families), luck)[1] @ families

    best, *others = each = np.eye(count)
    for family in others:
        more = among(tried := each[best + family > 0])
        if len(tried) == 2 or loss(more) < loss(best) - tuning.FAMILY_GAIN - luck:
            best = more
    return np.asarray(best)


def _as_deviance(nats: float) -> float:
    """On the scale of a log squared error. Where events are rare, a share of the loss counts."""
    return 2 * nats - 1 if nats > 0.5 else math.log(2 * nats)


class Selection:
    """Each family of `blend` has one member for each fold."""

    def __init__(self, blend: Blend, split: ValidationSet, freedom: Sequence[float]) -> None:
        self._split, self._optimism = split, np.array(freedom)
        self._scored = blend.score(split.rows)
        self._continuous = blend.likelihood.continuous(split.rows)
        self._heads = with_levels(
            IndependentHeads(prior_freedom=max(split.rows.n_tasks - 1.0, 1)),
            self._scored,
            split.shown,
        )
        self._memory = self._heads.absorb(self._scored, shown=split.shown)

    def choose(self) -> tuple[list[float], IndependentHeads, Validation]:
        heads, rows = self._heads, self._split.rows
        loss, weights = self._weigh(forecasts := self._forecasts(heads))
        if self._continuous.any() and not (rows.outer or rows.crossed):
            wary = replace(heads, distrust_noisy_tasks=True)
            wary_loss, wary_weights = self._weigh(wary_forecasts := self._forecasts(wary))
            if wary_loss < loss - tuning.RULE_GAIN - 4 * tuning.LUCK / rows.observed.sum():
                heads, weights, forecasts = wary, wary_weights, wary_forecasts
        # The rest concerns only the families that stay.
        stays, kept = (weights > 0).tolist(), weights[weights > 0]
        heads, self._memory = heads.of_families(stays), self._memory.of_families(stays)
        scores, noise = (list(compress(each, stays)) for each in self._scored[2:])
        self._scored = self._scored._replace(scores=scores, noise=noise)
        forecasts = Forecast(*(forecast[stays] for forecast in forecasts))
        if self._continuous.any():
            count = self._best_prior_rows(heads, forecasts, kept)
            if count != heads.noise_prior_rows:
                forecasts = self._forecasts(heads := replace(heads, noise_prior_rows=count))

        memory = self._memory
        empty = memory._replace(sums=tuple(0 * s for s in memory.sums), n_rows=0 * memory.n_rows)
        prior = mix(self._forecasts(heads, empty), kept)
        validation = Validation(
            self._split, mix(forecasts, kept), memory, prior, self._akaike(weights)
        )
        return weights.tolist(), heads, validation

    def _akaike(self, weights: Floats) -> float:
        return 2 * float(weights @ self._optimism)

    def _best_prior_rows(
        self, heads: IndependentHeads, forecasts: Forecast, weights: Floats
    ) -> float:
        """A task's noise scales its variances, so no option needs the heads solved again."""
        counts = np.array([heads.noise_prior_rows, *tuning.NOISE_PRIOR_ROWS])
        now, *ratios = np.stack(heads.noise_ratios(self._memory, counts), 1)[
            ..., self._split.rows.task
        ]
        mean, var, noise = forecasts
        losses = [
            self._log_loss(mix(Forecast(mean, var * ratio / now, noise * ratio / now), weights))
            for ratio in ratios
        ]
        return tuning.NOISE_PRIOR_ROWS[int(np.argmin(losses))]

    def _forecasts(
        self, heads: IndependentHeads, memory: Memory | None = None
    ) -> Annotated[Forecast, "families folds outputs rows"]:
        each = heads.believe(self._scored, memory or self._memory)
        return Forecast(*map(np.stack, zip(*each, strict=True)))

    def _weigh(self, forecasts: Forecast) -> tuple[float, Floats]:
        """The least held-out loss, and the families' weights that reach it."""
        rows, likelihood = self._split.rows, self._scored.likelihood

        @cache
        def loss_at(weights: tuple[float, ...]) -> float:
            mixed = mix(forecasts, np.array(weights))
            score = self._split.score(likelihood.loss(rows, mixed.belief, mixed.noise))
            if likelihood.loss_is_in_nats:
                score = _as_deviance(math.exp(score) * likelihood.n_outputs)
            return score + self._akaike(np.array(weights))

        def loss(weights: Floats) -> float:
            return loss_at(tuple(weights.round(12)))

        weights = earned_weights(loss, len(forecasts.mean), tuning.LUCK / rows.observed.sum())
        return loss(weights), weights

    def _log_loss(self, forecast: Forecast) -> float:
        """Gaussian, of held-out rows, up to one scale that the spread will set."""
        rows = self._split.rows
        held = (1 - self._split.shown) * rows.observed * self._continuous > 0
        var = forecast.var + forecast.noise / rows.weight
        squares = (rows.y - forecast.mean) ** 2 / var
        return float(np.log(squares[held].mean() + 1e-12) + np.log(var[held]).mean())
