"""One of several classes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods import base
from polytask.model.likelihoods.base import Draws, Values
from polytask.model.likelihoods.quadrature import MIN_PROBABILITY, in_chunks
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_DRAWS, _FINE_DRAWS = 16, 512  # of the scores, in training and in prediction


@dataclass(frozen=True)
class ClassScale(Scale):
    """A scale that centres each class's score on the logarithm of its share."""

    log_shares: tuple[float, ...]


@dataclass(frozen=True)
class Categorical(base.Choice):
    """A softmax over each run of `classes` outputs. Each class has its own, independent head."""

    name = "categorical"
    description = "classes"
    classes: int
    shape: tuple[float, ...] = ()  # quasi-random points, which a saved model's chances depend on

    @classmethod
    def of(cls, n_classes: int, shape: tuple[float, ...] = ()) -> Self:
        return cls(n_classes, shape)

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        from scipy.stats import qmc  # slow to import

        return tuple(qmc.Sobol(n_classes, seed=0).random(_FINE_DRAWS // 2).T.ravel().tolist())

    @cached_property
    def _normals(self) -> dict[int, Annotated[Floats, "classes count"]]:
        """Quasi-random normal points, mirrored and with unit variance, by their number."""
        found, points = {}, np.reshape(self.shape, (self.classes, -1))
        for count in (_DRAWS, _FINE_DRAWS):
            half = special.ndtri(points[:, : count // 2].clip(1e-6, 1 - 1e-6))
            if 4 * self.classes <= count:  # there is room to make the classes uncorrelated too
                left, _, right = np.linalg.svd(half, full_matrices=False)
                half = left @ right
            found[count] = np.hstack([half, -half]) / np.sqrt((half**2).mean(1, keepdims=True))
        return found

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return self.classes

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        logs = special.log_softmax(self._scores(belief, _DRAWS), -3)
        return rows.weight * rows.y * _over_draws(_by_output(logs))

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        chance = self._drawn(belief, _DRAWS)
        average = _over_draws(chance)
        slope, curvature = rows.y - average, average - arrays.squared_norm(chance) / _DRAWS
        return base.newton_sites(rows, belief, slope, curvature)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return -rows.weight * rows.y * np.log(self._chances(belief, _DRAWS))

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        counts = np.bincount(values.astype(int), minlength=self.classes) + 0.5
        return ClassScale(0.0, 1.0, tuple(np.log(counts / counts.sum()).tolist()))

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        y = (values == np.arange(self.classes)[:, None]).astype(float)
        return y, _centres(scale) * np.ones_like(values)

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return special.softmax(scores, 1).swapaxes(1, 2)

    def chances(self, forecast: Forecast) -> Floats:
        return np.concatenate(
            [self._chances(part, _FINE_DRAWS) for part in in_chunks(forecast.belief)], -1
        )

    def chance_limits(self, forecast: Forecast, level: float) -> Floats:
        draws = (self._drawn(part, _FINE_DRAWS) for part in in_chunks(forecast.belief))
        limits = [np.quantile(part, base.tails_of(level), axis=-1) for part in draws]
        return np.moveaxis(np.concatenate(limits, -1), 0, 2)

    def likeliest(self, scores: Floats, scale: Scale) -> Floats:
        return (scores + _centres(scale)).argmax(1).astype(float)

    def _scores(self, belief: Belief, count: int) -> Annotated[Array, "... classes rows draws"]:
        mean, deviation = (
            part.reshape(*part.shape[:-2], -1, self.classes, part.shape[-1], 1)
            for part in (belief.mean, belief.deviation)
        )
        return mean + deviation * self._normals[count][:, None]

    def _drawn(self, belief: Belief, count: int) -> Annotated[Array, "... outputs rows draws"]:
        return _by_output(arrays.softmax(self._scores(belief, count), -3))

    def _chances(self, belief: Belief, count: int) -> PerRow:
        average = _over_draws(self._drawn(belief, count))
        return average * (1 - self.classes * MIN_PROBABILITY) + MIN_PROBABILITY


def _by_output(each: Array) -> Array:
    return each.reshape(*each.shape[:-4], -1, *each.shape[-2:])


def _over_draws(each: Array) -> PerRow:
    """Average over the draws by a product, which is several times quicker along a short axis."""
    return each @ np.full(each.shape[-1], 1 / each.shape[-1])


def _centres(scale: Scale) -> Annotated[Floats, "classes 1"]:
    assert isinstance(scale, ClassScale)
    return np.array(scale.log_shares)[:, None]
