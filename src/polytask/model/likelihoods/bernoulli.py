"""Yes or no."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods import base, quadrature
from polytask.model.likelihoods.base import Draws, Limits, Values
from polytask.model.likelihoods.quadrature import FINE_NODES, MIN_PROBABILITY, NODES
from polytask.model.rows import Rows
from polytask.model.scale import Scale


def chance_of_one(belief: Belief, count: int = FINE_NODES) -> PerRow:
    """Compute E sigmoid(score), which is never exactly 0 or 1."""
    scores, weights = quadrature.at_nodes(belief, count)
    return (arrays.sigmoid(scores) @ weights).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


@dataclass(frozen=True)
class Bernoulli(base.Choice, base.Mixture):
    """Logistic regression's likelihood. Among a regressor's targets, it counts as a number."""

    name = "bernoulli"
    description = "two labels"

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return rows.weight * quadrature.logistic_density(rows.y, 1.0, belief)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        derivatives = quadrature.logistic_derivatives(rows.y, 1.0, belief)
        return base.newton_sites(rows, belief, *derivatives)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        chance = chance_of_one(belief, NODES)
        return -rows.weight * np.log(np.where(rows.y > 0, chance, 1 - chance))

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale(float(special.logit((values.sum() + 0.5) / (len(values) + 1))), 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, np.full_like(values, scale.centre)

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        return self._second_chance(forecast.belief)

    def variance(self, forecast: Forecast) -> Values:
        chance = self._second_chance(forecast.belief)
        return chance * (1 - chance)

    @property
    def support(self) -> tuple[float, Floats | float]:
        return 0.0, 1.0

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        first = 1 - self.expect(forecast, scale)
        return np.stack(
            [
                np.where(values > 1, 1, first * (values > 0)),
                np.where(values >= 1, 1, first * (values >= 0)),
            ]
        )

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        return (self.expect(forecast, scale) > 1 - levels[:, None]).astype(float)

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return special.expit(scores[:, 0, :, None] * [-1, 1])

    def chances(self, forecast: Forecast) -> Floats:
        second = self._second_chance(forecast.belief)
        return np.concatenate([1 - second, second], 1)

    def chance_limits(self, forecast: Forecast, level: float) -> Floats:
        reach = special.ndtri(base.tails_of(level))[:, None] * np.sqrt(forecast.var)
        second = special.expit(forecast.mean + reach)
        return np.stack([1 - second[:, ::-1], second], 1)

    def likeliest(self, scores: Floats, scale: Scale) -> Floats:
        return (scores[:, 0] + scale.centre > 0).astype(float)

    def _second_chance(self, belief: Belief) -> Floats:
        return np.concatenate([chance_of_one(part) for part in quadrature.in_chunks(belief)], -1)
