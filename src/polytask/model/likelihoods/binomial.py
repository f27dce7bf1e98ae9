"""Successes out of trials."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, Noise, PerRow
from polytask.model.likelihoods.base import (
    LOGISTIC_VARIANCE,
    Draws,
    Limits,
    Mixture,
    Values,
)
from polytask.model.likelihoods.density import AtNodes, ByDensity, bisect
from polytask.model.likelihoods.quadrature import FINE_NODES, NODES, at_nodes
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_SUMMED = 256  # counts from either end, beyond which the distribution is as good as continuous
_CHUNK_ROWS = 4096


def log_beta(a: Array, b: Array) -> Array:
    return special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)


def chances_of(scores: Array) -> tuple[Array, Array]:
    """Compute the probabilities of success and of failure, each exact where it is small."""
    scores = scores.clip(-30, 30)
    return arrays.sigmoid(scores), arrays.sigmoid(-scores)


def matched_beta(
    chances: tuple[Array, Array], dispersion: Array, weights: Array
) -> tuple[Array, Array]:
    """Find the beta distribution with the mean and variance of a mixture along the last axis."""
    success, failure = chances
    mean, rest = success @ weights, failure @ weights
    variance = (success - mean[..., None]) ** 2 + success * failure * dispersion / (1 + dispersion)
    size = (mean * rest / (variance @ weights) - 1).clip(1e-6, None)
    return mean * size, rest * size


def _dispersion(chances: tuple[Array, Array], noise: Array) -> Array:
    """Find one over a beta's precision, at which its log odds have about the variance `noise`."""
    return noise * chances[0] * chances[1] + 1e-10


def _matched(belief: Belief, noise: Array, count: int) -> tuple[Array, Array]:
    scores, weights = at_nodes(belief, count)
    chances = chances_of(scores)
    return matched_beta(chances, _dispersion(chances, noise[..., None]), weights)


def _log_chance(y: Array, trials: Array, a: Array, b: Array) -> Array:
    ways = -log_beta(y + 1, trials - y + 1) - np.log(trials + 1)
    return ways + log_beta(y + a, trials - y + b) - log_beta(a, b)


def _at_most(y: Values, trials: Values, a: Values, b: Values) -> Values:
    """Compute the beta-binomial's distribution function, summed from its nearer end."""
    is_flipped = 2 * y > trials
    last = np.where(is_flipped, trials - y - 1, y)
    a, b = np.where(is_flipped, b, a), np.where(is_flipped, a, b)
    size = (a + b) * np.maximum(trials - 1, 1) / (a + b + trials) / (a + b)
    below = special.betainc(a * size, b * size, ((last + 0.5) / trials).clip(0, 1))
    near = np.flatnonzero(last < _SUMMED)
    for rows in np.split(near, range(_CHUNK_ROWS, len(near), _CHUNK_ROWS)):
        counts, n = np.arange(last[rows].max(initial=0) + 1), trials[rows, None]
        logs = _log_chance(np.minimum(counts, n), n, a[rows, None], b[rows, None])
        below[rows] = np.exp(logs).sum(1, where=counts <= last[rows, None])
    return np.where(is_flipped, 1 - below, below)


@dataclass(frozen=True)
class Binomial(ByDensity, Mixture):
    """A beta-binomial: the noise scatters each row's chance around sigmoid(score)."""

    name = "binomial"
    description = "whole numbers of successes from 0"
    takes_exposure = True
    max_unknown_var = 36.0
    slope_cost = 3.0  # or slopes would soak up the overdispersion that `noise_penalty` holds back
    trials: Array = 1.0  # of the rows that are asked about

    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes:
        chances = chances_of(scores)
        a, b = (chance / _dispersion(chances, noise[..., None]) for chance in chances)
        return _log_chance(rows.y[..., None], rows.given[..., None], a, b)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        shape = _matched(belief, noise, NODES)
        return -rows.weight * _log_chance(rows.y, rows.given, *shape)

    def noise_penalty(self, noise: Noise) -> Array:
        """Put an exponential prior on the root of the overdispersion (Simpson et al., 2017).

        With few rows to a task, overdispersion could otherwise explain away the tasks' own effects.
        """
        return 6.5 * noise**0.5

    def first_guess(self, rows: Rows) -> Array:
        usual = arrays.sigmoid(rows.offset)
        return np.log((rows.y + usual) / (rows.given - rows.y + 1 - usual))

    def accepts(self, values: Values) -> Mask:
        return (values >= 0) & (values % 1 == 0) & (values < 2**53)

    def misfit(self, values: Values, exposure: Values) -> tuple[Mask, str]:
        rule = "the trials must be a whole number, and no fewer than the successes"
        return (values > exposure) | (exposure % 1 != 0), rule

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        share = (np.minimum(values, exposure).sum() + 0.5) / (exposure.sum() + 1)
        return Scale(float(special.logit(share)), 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, np.full_like(values, scale.centre)

    def given(self, scale: Scale, exposure: Values) -> Values:
        return exposure

    def at(self, given: Values) -> Self:
        return replace(self, trials=given)

    def score_noise(self, forecast: Forecast) -> Floats:
        return forecast.noise + 1 / self.trials / np.multiply(*chances_of(forecast.mean))

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        a, b = self._shape(forecast)
        return self.trials * a / (a + b)

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return self.trials * chances_of(scores[:, 0])[0]

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        chances = chances_of(scores[:, 0])
        chance = rng.beta(*(chance / _dispersion(chances, noise) for chance in chances))
        return rng.binomial(self.trials.astype(np.int64), chance).astype(float)

    def latent_noise(self, forecast: Forecast) -> Floats:
        return LOGISTIC_VARIANCE + forecast.noise

    def variance(self, forecast: Forecast) -> Values:
        a, b = self._shape(forecast)
        return self.trials * a * b * (a + b + self.trials) / (a + b) ** 2 / (a + b + 1)

    @property
    def support(self) -> tuple[float, Floats | float]:
        return 0.0, self.trials

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        shape, values = self._shape(forecast), np.nan_to_num(values)
        return np.stack(
            [_at_most(y, self.trials, *shape) for y in (np.ceil(values) - 1, np.floor(values))]
        )

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        shape = self._shape(forecast)
        halvings = int(np.max(self.trials)).bit_length() + 1
        found = bisect(
            lambda y: _at_most(np.floor(y), self.trials, *shape),
            levels,
            0.0,
            self.trials,
            halvings,
        )
        return np.floor(found)

    def _shape(self, forecast: Forecast) -> tuple[Values, Values]:
        return _matched(forecast.belief, forecast.noise, FINE_NODES)
