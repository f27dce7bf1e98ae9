"""Ordered grades."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, Forecast, PerRow
from polytask.model.likelihoods.base import Choice, Draws, Values, tails_of
from polytask.model.likelihoods.density import AtNodes, ByDensity
from polytask.model.likelihoods.quadrature import MIN_PROBABILITY, in_chunks
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_FAR = 100.0  # stands for infinity
_LEAST_GAP = 1e-3
_POINTS = special.ndtri((np.arange(200) + 0.5) / 200)


def _log_between(low: Array, high: Array) -> Array:
    """Compute the log probability of an interval under a standard normal.

    The interval is mirrored into the lower tail, where logarithms stay exact.
    """
    is_upper = low + high > 0
    low, high = (special.log_ndtr(np.where(is_upper, -b, a)) for a, b in ((low, high), (high, low)))
    return high + np.log(-np.expm1((low - high).clip(None, -1e-14)))


@dataclass(frozen=True)
class Ordinal(ByDensity, Choice):
    """The grade counts the cutpoints below the score plus Gaussian noise: an ordered probit."""

    name = "ordinal"
    description = "ordered grades"
    is_offered = False
    has_noise = is_ordered = True
    max_unknown_var = 9.0
    shape: tuple[float, ...] = ()  # the first cutpoint, then the gaps between them

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        counts = np.bincount(values.astype(int), minlength=n_classes) + 0.5
        cuts = special.ndtri(counts.cumsum()[:-1] / counts.sum())
        return tuple(np.append(cuts[0], np.maximum(np.diff(cuts), _LEAST_GAP)).tolist())

    def shape_limits(self) -> list[tuple[float, float]]:
        first, *gaps = self.shape
        return [(first - 1, first + 1), *((gap / 3, 3 * gap) for gap in gaps)]

    @property
    def _edges(self) -> Floats:
        return np.concatenate([[-_FAR], np.cumsum(self.shape), [_FAR]])

    def _log_chance(self, y: Array, mean: Array, variance: Array) -> Array:
        edges, grade = self._edges, y.astype(np.intp)
        return _log_between(*((edges[grade + step] - mean) / variance**0.5 for step in (0, 1)))

    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes:
        return self._log_chance(rows.y[..., None], scores, noise[..., None])

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return -rows.weight * self._log_chance(rows.y, belief.mean, belief.var + noise)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale(0.0, 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return values, np.zeros_like(values)

    def chances(self, forecast: Forecast) -> Floats:
        """Compute the grades' probabilities. Further axes follow those for targets and grades."""
        cuts = self._edges[1:-1].reshape(-1, *(1,) * (forecast.mean.ndim - 2))
        below = special.ndtr((cuts - forecast.mean) / np.sqrt(forecast.var + forecast.noise))
        chances = np.diff(below, axis=1, prepend=0, append=1)
        return chances * (1 - chances.shape[1] * MIN_PROBABILITY) + MIN_PROBABILITY

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return self.chances(Forecast(scores, 0.0, noise)).swapaxes(1, 2)

    def chance_limits(self, forecast: Forecast, level: float) -> Floats:
        limits, noises = [], in_chunks(Belief(forecast.noise, forecast.noise))
        for belief, (noise, _) in zip(in_chunks(forecast.belief), noises, strict=True):
            scores = belief.mean[..., None] + belief.deviation[..., None] * _POINTS
            each = self.chances(Forecast(scores, 0.0, noise[..., None]))
            limits.append(np.quantile(each, tails_of(level), axis=-1))
        return np.moveaxis(np.concatenate(limits, -1), 0, 2)

    def likeliest(self, scores: Floats, scale: Scale) -> Floats:
        return np.searchsorted(self._edges[1:-1], scores[:, 0]).astype(float)
