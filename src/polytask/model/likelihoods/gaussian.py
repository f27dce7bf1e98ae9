"""Numbers with Gaussian noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods.base import Draws, Quantity, Values
from polytask.model.rows import Rows
from polytask.model.scale import Scale
from polytask.model.warp import Warp


@dataclass(frozen=True)
class Gaussian(Quantity):
    """y ~ N(score, noise / weight)."""

    name = "gaussian"
    description = "numbers"
    exact = True
    is_continuous = True
    loss_is_in_nats = False

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        precision, squared = rows.weight / noise, (rows.y - belief.mean) ** 2 + belief.var
        return 0.5 * (np.log(precision / math.tau) - precision * squared)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        return Sites(rows.y, rows.weight / noise)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return rows.weight * (rows.y - belief.mean) ** 2

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        scale = Scale.fit(values)
        # With a unit of 1, a constant target's interval would depend on what it is measured in.
        return scale if np.ptp(values) else Scale(scale.centre, abs(scale.centre) or 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return scale(values), np.zeros_like(values)

    def decode(self, y: Floats, scale: Scale) -> Floats:
        return scale.inverse(y)

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        """Give the expected target.

        On a `Warp` this is the median, and a `Marginal` finds the mean.
        """
        return self.decode(forecast.mean, scale)

    def log_unit(self, scale: Scale) -> float:
        return scale.log_unit if isinstance(scale, Warp) else super().log_unit(scale)

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return self.expect(Forecast(scores[:, 0], 0.0, noise), scale)

    def variance(self, forecast: Forecast) -> Values:
        return forecast.var + forecast.noise
