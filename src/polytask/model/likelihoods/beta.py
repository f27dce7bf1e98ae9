"""Shares from 0 to 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, PerRow
from polytask.model.likelihoods.base import Draws, Limits, Mixture, Values
from polytask.model.likelihoods.binomial import chances_of, log_beta, matched_beta
from polytask.model.likelihoods.density import AtNodes, ByDensity, bisect
from polytask.model.likelihoods.quadrature import FINE_NODES, MIXED_NODES, at_nodes, in_two
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_LOSS_NODES = 4  # a mean is smooth, and only ranks the options
_NEVER = 20.0  # the cutpoint of an end that the fit did not see


@dataclass(frozen=True)
class Beta(ByDensity, Mixture):
    """Kubinec's (2023) ordered beta.

    A share is exactly 0 or 1 as in a logistic model with two cutpoints, and otherwise a beta
    variable with mean sigmoid(score) and precision 1 / noise.
    """

    name = "beta"
    description = "shares from 0 to 1"
    loss_is_in_nats = False
    max_unknown_var = 36.0
    shape: tuple[float, ...] = (-_NEVER, 2 * _NEVER)  # the lower cutpoint, and the gap to the upper

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        odds = np.array([np.mean(values == 0), np.mean(values < 1)]).clip(1e-300, 1 - 1e-16)
        centre = self.fit_scale(values, values).centre
        low, high = (centre + special.logit(odds)).clip(-_NEVER, _NEVER).tolist()
        return low, max(high - low, 0.1)

    def shape_limits(self) -> list[tuple[float, float]]:
        return [] if self == Beta() else [(-_NEVER, _NEVER), (0.1, 2 * _NEVER)]

    def _log_cases(self, scores: Array) -> tuple[Array, Array, Array]:
        """Compute the log probabilities of 0, of a value in between, and of 1."""
        low, gap = self.shape
        above, below = arrays.softplus(scores - low), arrays.softplus(low + gap - scores)
        between = (scores - low - above) + (low + gap - scores - below) + np.log(-np.expm1(-gap))
        return -above, between, -below

    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes:
        y = rows.y[..., None]
        a, b = (chance / noise[..., None] for chance in chances_of(scores))
        inner = np.where((y > 0) & (y < 1), y, 0.5)
        density = (a - 1) * np.log(inner) + (b - 1) * np.log1p(-inner) - log_beta(a, b)
        if self.shape == Beta.shape and (inner == y).all():  # the ends would add only rounding
            return density
        zero, between, one = self._log_cases(scores)
        return np.where(y <= 0, zero, np.where(y >= 1, one, between + density))

    def _moments(self, belief: Belief, noise: Array, count: int) -> tuple[Array, Array]:
        scores, weights = at_nodes(belief, count)
        _, between, one = map(np.exp, self._log_cases(scores))
        mean, rest = chances_of(scores)
        square = mean**2 + mean * rest * (noise / (1 + noise))[..., None]
        return (one + between * mean) @ weights, (one + between * square) @ weights

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return rows.weight * (rows.y - self._moments(belief, noise, _LOSS_NODES)[0]) ** 2

    def first_guess(self, rows: Rows) -> Array:
        return np.log((rows.y + 0.02) / (1.02 - rows.y))

    def accepts(self, values: Values) -> Mask:
        return (values >= 0) & (values <= 1)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        inner = np.sort(values[(values > 0) & (values < 1)])
        return Scale(float(special.logit(inner.mean())) if len(inner) else 0.0, 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, np.full_like(values, scale.centre)

    def score_noise(self, forecast: Forecast) -> Floats:
        return forecast.noise / (1 + forecast.noise) / np.multiply(*chances_of(forecast.mean))

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        return self._moments(forecast.belief, forecast.noise, FINE_NODES)[0]

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        _, between, one = np.exp(self._log_cases(scores[:, 0]))
        return one + between * chances_of(scores[:, 0])[0]

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        end = np.digitize(rng.logistic(scores[:, 0]), np.cumsum(self.shape))
        return np.where(
            end == 1, rng.beta(*(part / noise for part in chances_of(scores[:, 0]))), end / 2
        )

    def variance(self, forecast: Forecast) -> Values:
        mean, square = self._moments(forecast.belief, forecast.noise, FINE_NODES)
        return np.maximum(square - mean**2, 1e-18)

    def _mixture(self, forecast: Forecast) -> tuple[Values, Values, Floats, Floats, Floats]:
        """Give the chances of 0 and of 1, then the weights and shapes of some betas."""
        coarse, fine = in_two(forecast.belief)
        scores, weights = at_nodes(coarse, MIXED_NODES)
        around = Belief(scores, fine[:, None])
        inner, inner_weights = at_nodes(around)
        zero, between, one = (np.exp(part) @ inner_weights for part in self._log_cases(inner))
        shapes = matched_beta(chances_of(inner), forecast.noise[:, None, None], inner_weights)
        return zero @ weights, one @ weights, between * weights, *shapes

    @property
    def support(self) -> tuple[float, Floats | float]:
        return 0.0, 1.0

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        zero, one, weights, a, b = self._mixture(forecast)
        below = zero + (weights * special.betainc(a, b, values.clip(0, 1)[:, None])).sum(1)
        return np.stack(
            [below * (values > 0) + one * (values > 1), below * (values >= 0) + one * (values >= 1)]
        )

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        zero, one, weights, a, b = self._mixture(forecast)

        def cumulative(logit: Floats) -> Floats:
            return zero + (weights * special.betainc(a, b, special.expit(logit)[:, None])).sum(1)

        inner = special.expit(bisect(cumulative, levels, -36.0, np.full_like(one, 36), 22))
        tails = levels[:, None]
        return np.where(tails <= zero, 0, np.where(tails > 1 - one, 1, inner))
