"""Counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods import base
from polytask.model.likelihoods.base import (
    Draws,
    Limits,
    Mixture,
    Values,
    newton_sites,
)
from polytask.model.likelihoods.density import bisect
from polytask.model.likelihoods.quadrature import FINE_NODES, at_nodes
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_MAX_LOG_RATE = 40.0  # beyond any count that a float holds exactly
_REACH, _HALVINGS = 9.0, 17  # the deviations within which a quantile is sought, and how finely
_COUNTED = 40  # steps upwards cost as much as one search


def expected_rate(belief: Belief) -> PerRow:
    """Compute E exp(score)."""
    log_rate = (belief.mean + belief.var / 2).clip(None, _MAX_LOG_RATE)
    return np.exp(log_rate)


def log_ways(y: Array, size: Array) -> Array:
    """Compute the logarithm of the negative binomial's coefficient."""
    return special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)


@dataclass(frozen=True)
class Poisson(Mixture):
    """y has mean and variance exp(score)."""

    name = "poisson"
    description = "whole numbers from 0"
    has_noise = False
    is_count = takes_exposure = True
    is_exponential = True
    max_unknown_var = base.MAX_LOG_VARIANCE

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        density = rows.y * belief.mean - expected_rate(belief) - special.gammaln(rows.y + 1)
        return rows.weight * density

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        rate = expected_rate(belief)
        return newton_sites(rows, belief, rows.y - rate, rate)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        size = 1 / self._dispersion(belief, noise)
        logit = np.log(expected_rate(belief) / size + 1e-300)
        density = log_ways(rows.y, size) + rows.y * logit - (rows.y + size) * arrays.softplus(logit)
        return -rows.weight * density

    def first_guess(self, rows: Rows) -> Annotated[Array, "outputs rows"]:
        return np.log(rows.y + np.exp(rows.offset).clip(None, 0.5))

    def accepts(self, values: Values) -> Mask:
        return (values >= 0) & (values % 1 == 0) & (values < 2**53)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale(float(np.log((values.sum() + 0.5) / np.sort(exposure).sum())), 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, scale.centre + np.log(exposure)

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        return np.exp(np.minimum(base.log_mean(forecast.mean, forecast.var), _MAX_LOG_RATE))

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return np.exp(np.minimum(scores[:, 0], _MAX_LOG_RATE))

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        rate = self.mean_at(scores, noise, scale)
        rate = rng.gamma(1 / noise, rate * noise) if self.has_noise else rate
        return rng.poisson(np.minimum(rate, 1e18)).astype(float)

    def variance(self, forecast: Forecast) -> Values:
        rate = expected_rate(forecast.belief)
        return rate + self._dispersion(forecast.belief, forecast.noise) * rate**2

    def score_noise(self, forecast: Forecast) -> Floats:
        return forecast.noise * self.has_noise + np.exp(-forecast.mean.clip(-20, 20))

    def _mixture(self, forecast: Forecast) -> tuple[Floats, Floats, Floats, Mask]:
        """Express counts as mixtures of negative binomials: sizes, chances and weights.

        The last part marks the rows whose components differ.
        """
        mean, var, noise = forecast
        fine = np.minimum(var, np.maximum(0.04 * var - noise * self.has_noise, 0.1))
        scores, weights = at_nodes(coarse := Belief(mean, var - fine), FINE_NODES)
        is_kept = weights > 1e-6
        around = Belief(scores[:, is_kept], fine[:, None])
        size = 1 / self._dispersion(around, forecast.noise[:, None]) + 0 * around.mean
        chance = size / (size + expected_rate(around))
        return size, chance, weights[is_kept] / weights[is_kept].sum(), coarse.var > 0

    def _at_most(self, forecast: Forecast) -> Callable[[Values], Values]:
        """Build a count's distribution function."""
        size, chance, weights, is_mixed = self._mixture(forecast)

        def at_most(y: Values) -> Values:
            count = np.maximum(y, 0) + 1
            found, at = special.betainc(size[:, 0], count, chance[:, 0]), is_mixed
            found[at] = special.betainc(size[at], count[at, None], chance[at]) @ weights
            return np.where(y < 0, 0, found)

        return at_most

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        at_most = self._at_most(forecast)
        return np.stack([at_most(np.ceil(values) - 1), at_most(np.floor(values))])

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        """Count upwards from 0 while that is quicker, and search for the rest by bisection."""
        forecast = Forecast(*np.broadcast_arrays(*forecast))
        size, chance, weights, _ = self._mixture(forecast)
        found, rows = np.zeros((len(levels), len(size))), np.arange(len(size))
        mass, total = chance**size, np.zeros(len(size))
        # Beyond that size of mean, the first masses would underflow.
        is_open = ~(is_large := forecast.mean >= np.log(min(_COUNTED * len(levels) / 4, 200)))
        for count in range(_COUNTED * len(levels)):
            rows, size, chance, mass, total = (
                x[is_open] for x in (rows, size, chance, mass, total)
            )
            if not len(rows):
                break
            total += mass @ weights
            found[:, rows] += total < levels[:, None]
            mass *= (size + count) / (count + 1) * (1 - chance)
            is_open = total < levels.max()
        is_large[rows[is_open[: len(rows)]]] = True
        if is_large.any():
            found[:, is_large] = self._searched(levels, Forecast(*(x[is_large] for x in forecast)))
        return found

    def _searched(self, levels: Floats, forecast: Forecast) -> Limits:
        at_most, centre = self._at_most(forecast), np.minimum(forecast.mean, _MAX_LOG_RATE)
        reach = _REACH * np.sqrt(forecast.var + np.log1p(self.score_noise(forecast)))
        low, high = np.logaddexp(0, [centre - reach, np.minimum(centre + reach, _MAX_LOG_RATE)])
        logs = bisect(lambda x: at_most(np.floor(np.expm1(x))), levels, low, high + 1e-9, _HALVINGS)
        return np.floor(np.expm1(logs))

    def _dispersion(self, belief: Belief, noise: PerRow) -> PerRow:
        """Find the α for which a count's variance is μ + α μ², the score's variance included."""
        growth = np.exp(belief.var.clip(None, _MAX_LOG_RATE))
        return ((1 + noise * self.has_noise) * growth - 1).clip(1e-7, None)
