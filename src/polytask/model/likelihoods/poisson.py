"""Counts."""

from __future__ import annotations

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
    Interval,
    Limits,
    Quantity,
    Tails,
    Values,
    newton_sites,
)
from polytask.model.likelihoods.quadrature import FINE_NODES, at_nodes
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_MAX_LOG_RATE = 40.0  # beyond any count that a float holds exactly
_GAMMA_DOUBT = 3.0  # of the log rate: beyond it, the matching gamma distribution collapses onto 0
_SMOOTHING = 0.25  # of that doubt is left to the gamma, so that quadrature has no steps to miss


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

    With a little doubt about the score, a count follows the negative binomial that has its mean
    and variance. With much, that would put nearly all its weight on 0, so the rate is log-normal.
    """

    name = "poisson"
    description = "whole numbers from 0"
    has_noise = False
    is_count = takes_exposure = True
    is_exponential = True
    max_doubt = base.MAX_LOG_DOUBT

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

    def doubt_variance(self, forecast: Forecast, doubt: Values) -> Values:
        return expected_rate(forecast.belief) ** 2 * np.expm1(doubt)

    def cumulative(self, values: Values, forecast: Forecast, scale: Scale, spread: Tails) -> Limits:
        small, rest = np.minimum(forecast.var, _SMOOTHING), forecast.var - _SMOOTHING
        scores, weights = at_nodes(Belief(forecast.mean, np.maximum(rest, 0)), FINE_NODES)
        size, chance = self._matched(Belief(scores, small[:, None]), forecast.noise[:, None])
        counts = values[:, None] + np.array([0, 1])[:, None, None]
        return (
            np.where(counts > 0, special.betainc(size, np.maximum(counts, 1), chance), 0) @ weights
        )

    def limits(self, forecast: Forecast, scale: Scale, interval: Interval) -> Limits:
        (mean, var, noise), tails = forecast, interval.tails[:, None]
        limits = self._quantile(tails, Belief(mean, np.minimum(var, _GAMMA_DOUBT)), noise)
        limits[:, var > _GAMMA_DOUBT] = np.array([[np.inf], [0]])
        if (far := (var > _GAMMA_DOUBT) | (interval.doubt > 0)).any():
            wide = self._wide_limits(
                tails, Belief(mean[far], (var + interval.doubt)[far]), noise[far]
            )
            limits[0, far] = np.minimum(limits[0, far], wide[0])
            limits[1, far] = np.maximum(limits[1, far], wide[1])
        return limits

    def _wide_limits(self, tails: Floats, belief: Belief, noise: Values) -> Limits:
        """Each tail is shared between the rate and the count, by their variances in the log."""
        z, log_rate = special.ndtri(tails), belief.mean + special.ndtri(tails) * belief.deviation
        own = np.log1p(noise * self.has_noise + np.exp(-log_rate.clip(-_MAX_LOG_RATE, None)))
        share = belief.var / (belief.var + own)
        at = Belief(belief.mean + z * np.sqrt(share * belief.var), np.zeros_like(share))
        return self._quantile(special.ndtr(z * np.sqrt(1 - share)), at, noise)

    def _quantile(self, tails: Floats, belief: Belief, noise: Values) -> Limits:
        from scipy.stats import nbinom  # slow to import, and only counts need it

        # The search for a quantile takes ever longer, and counts this large only scale.
        shrink = np.maximum(expected_rate(belief) / 1e9, 1)
        mean = np.minimum(belief.mean, _MAX_LOG_RATE) - np.log(shrink)
        size, chance = self._matched(Belief(mean, belief.var), noise)
        return np.round(shrink * nbinom.ppf(tails, size, chance))

    def _matched(self, belief: Belief, noise: Floats) -> tuple[Floats, Floats]:
        """The size and chance of the negative binomial with the count's mean and variance."""
        size = 1 / self._dispersion(belief, noise)
        return size, size / (size + expected_rate(belief))

    def within(self, forecast: Forecast, scale: Scale, reach: Values) -> Limits:
        lower, upper = super().within(forecast, scale, reach)
        return np.stack([np.floor(np.maximum(lower, 0)), np.ceil(upper)])

    def _dispersion(self, belief: Belief, noise: PerRow) -> PerRow:
        """The α for which the variance is μ + α μ², with doubt about the score."""
        growth = arrays.namespace(belief.var).exp(belief.var.clip(None, _MAX_LOG_RATE))
        return ((1 + noise * self.has_noise) * growth - 1).clip(1e-7, None)
