"""Counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polytask.model import arrays
from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods.base import Interval, Limits, Quantity, Values, newton_sites
from polytask.model.rows import Rows
from polytask.tables.columns import Scale

_MAX_LOG_RATE = 40.0  # beyond any count that a float holds exactly


def expected_rate(belief: Belief) -> PerRow:
    """E exp(score)."""
    log_rate = (belief.mean + belief.var / 2).clip(None, _MAX_LOG_RATE)
    return arrays.namespace(log_rate).exp(log_rate)


def log_ways(y: Array, size: Array) -> Array:
    """The negative binomial's coefficient."""
    return arrays.log_gamma(y + size) - arrays.log_gamma(size) - arrays.log_gamma(y + 1)


@dataclass(frozen=True)
class Poisson(Quantity):
    """y has mean and variance exp(score).

    With doubt about the score added, a count is taken to follow the negative binomial that has
    its mean and variance.
    """

    name = "poisson"
    description = "whole numbers from 0"
    has_noise = False
    is_count = True

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        density = rows.y * belief.mean - expected_rate(belief) - arrays.log_gamma(rows.y + 1)
        return rows.weight * density

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        rate = expected_rate(belief)
        return newton_sites(rows, belief, rows.y - rate, rate)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        size = 1 / self._dispersion(belief, noise)
        logit = arrays.namespace(size).log(expected_rate(belief) / size + 1e-300)
        density = log_ways(rows.y, size) + rows.y * logit - (rows.y + size) * arrays.softplus(logit)
        return -rows.weight * density

    def first_guess(self, rows: Rows) -> Annotated[Array, "outputs rows"]:
        xp = arrays.namespace(rows.y)
        return xp.log(rows.y + xp.exp(rows.offset).clip(None, 0.5))

    def accepts(self, values: Values) -> Mask:
        return (values >= 0) & (values % 1 == 0) & (values < 2**53)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale(float(np.log((values.sum() + 0.5) / np.sort(exposure).sum())), 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, scale.centre + np.log(exposure)

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        return expected_rate(forecast.belief)

    def variance(self, forecast: Forecast) -> Values:
        rate = expected_rate(forecast.belief)
        return rate + self._dispersion(forecast.belief, forecast.noise) * rate**2

    def limits(self, forecast: Forecast, scale: Scale, interval: Interval) -> Limits:
        from scipy.stats import nbinom  # slow to import, and only counts need it

        size = 1 / self._dispersion(forecast.belief, forecast.noise)
        chance = size / (size + self.expect(forecast, scale))
        return np.asarray(nbinom.ppf(interval.tails[:, None], size, chance))

    def within(self, forecast: Forecast, scale: Scale, reach: Values) -> Limits:
        lower, upper = super().within(forecast, scale, reach)
        return np.stack([np.floor(np.maximum(lower, 0)), np.ceil(upper)])

    def _dispersion(self, belief: Belief, noise: PerRow) -> PerRow:
        """The α for which the variance is μ + α μ², with doubt about the score."""
        growth = arrays.namespace(belief.var).exp(belief.var.clip(None, _MAX_LOG_RATE))
        return ((1 + noise * self.has_noise) * growth - 1).clip(1e-7, None)
