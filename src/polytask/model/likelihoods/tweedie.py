"""Amounts from 0, with many exact zeros."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from polytask.errors import PolytaskError
from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods import base
from polytask.model.likelihoods.base import Draws, Limits, Mixture, Values
from polytask.model.likelihoods.density import AtNodes, ByDensity, bisect
from polytask.model.likelihoods.poisson import expected_rate
from polytask.model.likelihoods.quadrature import MIXED_NODES, at_nodes, in_two
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_UNIT = 10.0  # of the dispersion, since a fit starts from a noise that suits other likelihoods
_TERMS = 24


@dataclass(frozen=True)
class AmountScale(Scale):
    """A scale that counts amounts and exposures in their averages, so that no unit matters."""

    amount: float
    exposure: float


def _log_series(y: Array, dispersion: Array, power: float) -> Array:
    """Sum the series in the density for y above 0, which has no mean in it (Dunn and Smyth, 2005).

    The terms form a bell. Where it is wide, every so-manyth term stands for its neighbours.
    """
    alpha = (2 - power) / (power - 1)
    peak = (y ** (2 - power) / (2 - power) / dispersion)[..., None]
    width = (peak / (1 + alpha)) ** 0.5
    stride = np.ceil(width / 2).clip(1, None)
    j = np.round(peak - _TERMS // 2 * stride).clip(1, None) + stride * np.arange(_TERMS)
    log_z = alpha * np.log(y / (power - 1)) - math.log(2 - power) - (1 + alpha) * np.log(dispersion)
    terms = j * log_z[..., None] - special.gammaln(j + 1) - special.gammaln(j * alpha)
    return special.logsumexp(terms + np.log(stride), -1) - np.log(y)


@dataclass(frozen=True)
class Tweedie(ByDensity, Mixture):
    """A Poisson number of gamma amounts: mean μ = exp(score), and variance in step with μ^power.

    Twice the exposure is the sum of two rows.
    """

    name = "tweedie"
    description = "amounts from 0"
    takes_exposure = is_exponential = True
    loss_is_in_nats = False
    max_unknown_var = base.MAX_LOG_VARIANCE
    shape: tuple[float, ...] = (1.5,)  # the power
    log_exposure: Array = 0.0  # of the rows that are asked about

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        return self.shape

    def shape_limits(self) -> list[tuple[float, float]]:
        return [(1.1, 1.95)]

    def _dispersion(self, noise: Array, log_exposure: Array) -> Array:
        return _UNIT * noise * math.e ** ((1 - self.shape[0]) * log_exposure)

    def _powers(self, belief: Belief) -> tuple[Array, Array]:
        """Compute E μ^(1 − power) and E μ^(2 − power)."""
        low, high = (
            Belief(k * belief.mean, k**2 * belief.var)
            for k in (1 - self.shape[0], 2 - self.shape[0])
        )
        return expected_rate(low), expected_rate(high)

    def _expected(self, y: Array, given: Array, belief: Belief, noise: Array) -> Array:
        [power], (low, high) = self.shape, self._powers(belief)
        dispersion = self._dispersion(noise, given)
        series = _log_series(np.where(y > 0, y, 1.0), dispersion, power) * (y > 0)
        return series + (y * low / (1 - power) - high / (2 - power)) / dispersion

    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes:
        y, given, noise = (part[..., None] for part in (rows.y, rows.given, noise))
        return self._expected(y, given, Belief(scores, 0.0), noise)

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return rows.weight * self._expected(rows.y, rows.given, belief, noise)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        [power], dispersion = self.shape, self._dispersion(noise, rows.given)
        low, high = (part / dispersion for part in self._powers(belief))
        curvature = (power - 1) * rows.y * low + (2 - power) * high
        return base.newton_sites(rows, belief, rows.y * low - high, curvature)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        mean = expected_rate(Belief(base.log_mean(*belief), 0.0)) + 1e-12
        return (
            rows.weight * deviance(rows.y, mean, self.shape[0]) / self._dispersion(1.0, rows.given)
        )

    def first_guess(self, rows: Rows) -> Array:
        return np.log((rows.y + np.exp(rows.offset)) / 2)

    def accepts(self, values: Values) -> Mask:
        return (values >= 0) & np.isfinite(values)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        if not values.any():
            raise PolytaskError(
                "The target is 0 in every row, so nothing says how large an amount is."
            )
        return AmountScale(0.0, 1.0, Scale.fit(values).centre, Scale.fit(exposure).centre)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values / _units(scale).amount, self.given(scale, exposure)

    def decode(self, y: Floats, scale: Scale) -> Floats:
        return y * _units(scale).amount

    def given(self, scale: Scale, exposure: Values) -> Values:
        return np.log(exposure / _units(scale).exposure)

    def at(self, given: Values) -> Self:
        return replace(self, log_exposure=given)

    def score_noise(self, forecast: Forecast) -> Floats:
        return (
            self._dispersion(forecast.noise, self.log_exposure) / self._powers(forecast.belief)[1]
        )

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        return self.decode(expected_rate(Belief(base.log_mean(*forecast.belief), 0.0)), scale)

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return self.decode(expected_rate(Belief(scores[:, 0], 0.0)), scale)

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        [power], mean = self.shape, expected_rate(Belief(scores[:, 0], 0.0))
        claims = mean ** (2 - power) / (2 - power) / self._dispersion(noise, self.log_exposure)
        alpha, count = (2 - power) / (power - 1), rng.poisson(np.minimum(claims, 1e18))
        return self.decode(rng.gamma(alpha * count) * mean / (alpha * claims + 1e-300), scale)

    def variance(self, forecast: Forecast) -> Values:
        [power], (mean, var, noise) = self.shape, forecast
        within = self._dispersion(noise, self.log_exposure) * expected_rate(
            Belief(power * mean, power**2 * var)
        )
        return within + expected_rate(forecast.belief) ** 2 * np.expm1(np.minimum(var, 40))

    def _mixture(self, forecast: Forecast) -> tuple[Values, Floats, Floats, Floats]:
        """Give the chance of 0, then the weights, shapes and scales of gammas for the rest."""
        coarse, fine = in_two(forecast.belief)
        scores, weights = at_nodes(coarse, MIXED_NODES)
        around, [power] = Belief(scores.clip(-100, 30), fine[:, None]), self.shape
        dispersion = self._dispersion(forecast.noise, self.log_exposure)[:, None]
        inner, inner_weights = at_nodes(around)
        claims = np.exp((2 - power) * inner) / (2 - power) / dispersion[..., None]
        some, mean = -np.expm1(-claims) @ inner_weights, expected_rate(around)
        square = dispersion * expected_rate(Belief(power * around.mean, power**2 * around.var))
        size = np.maximum((square + mean**2 * np.exp(around.var)) / mean - mean / some, 1e-9 * mean)
        return 1 - some @ weights, some * weights, mean / some / size, size

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        zero, weights, shape, size = self._mixture(forecast)
        y = np.maximum(values, 0)[:, None] / _units(scale).amount
        below = zero + (weights * special.gammainc(shape, y / size)).sum(1)
        return np.stack([below * (values > 0), below * (values >= 0)])

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        zero, weights, shape, size = self._mixture(forecast)

        def cumulative(log_y: Floats) -> Floats:
            return zero + (weights * special.gammainc(shape, np.exp(log_y)[:, None] / size)).sum(1)

        logs = bisect(cumulative, levels, -60.0, np.full_like(zero, 60), 22)
        return self.decode(np.exp(logs) * (levels[:, None] > zero), scale)


def deviance(y: Array, mean: Array, power: float) -> Array:
    saturated = y ** (2 - power) / (1 - power) / (2 - power)
    return 2 * (
        saturated - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power)
    )


def _units(scale: Scale) -> AmountScale:
    assert isinstance(scale, AmountScale)
    return scale
