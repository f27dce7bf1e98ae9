"""Positive, skewed numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polytask.model.arrays import Floats, Mask
from polytask.model.beliefs import Forecast
from polytask.model.likelihoods.base import MAX_LOG_VARIANCE, Values, log_mean
from polytask.model.likelihoods.gaussian import Gaussian
from polytask.model.scale import Scale


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """The logarithm is Gaussian."""

    name = "lognormal"
    description = "positive numbers"
    is_exponential = True
    max_unknown_var = MAX_LOG_VARIANCE

    def accepts(self, values: Values) -> Mask:
        return values > 0

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale.fit(np.log(values))

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return super().encode(np.log(values), scale, exposure)

    def decode(self, y: Floats, scale: Scale) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(super().decode(y, scale))

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        y = forecast.mean + log_mean(0, scale.spread**2 * self.variance(forecast)) / scale.spread
        return np.nan_to_num(self.decode(y, scale))
