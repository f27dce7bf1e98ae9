"""The sum of terms, averaged with the members quantile by quantile (Vincent, 1912).

The average is a rising function of one standard normal. So draws take that normal from the heads,
and stay whole paths that are joint over series.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Mask
from polytask.model.calibration import NORMAL, ErrorLaw
from polytask.model.likelihoods.base import Draws, Limits, Values
from polytask.model.likelihoods.quadrature import BULK, WHOLE
from polytask.model.marginal import Marginal, interpolated
from polytask.model.members.base import Opinion

_GRID = WHOLE[0]  # normal deviates, between whose values the rest are interpolated


@dataclass(frozen=True)
class Combined(Marginal):
    """The quantile average of several forecasts. Its standard errors are normal deviates."""

    opinions: tuple[Opinion, ...]  # each is averaged with the result of those before it

    @cached_property
    def heads(self) -> Marginal:
        return Marginal(**{f.name: getattr(self, f.name) for f in fields(Marginal)})

    def _unrounded(self, normals: Annotated[Floats, "k"]) -> Annotated[Floats, "k rows"]:
        values = self.heads.at_normals(normals := np.append(normals, 0))
        for opinion in self.opinions:
            values = opinion.averaged(values, normals)
        return values[:-1]

    @cached_property
    def _table(self) -> Annotated[Floats, "grid rows"]:
        return self._unrounded(_GRID)

    def _finished(self, values: Floats) -> Floats:
        return (values.round() if self.opinions[0].is_whole else values).clip(*self.bounds)

    def _laws(self) -> Iterator[tuple[ErrorLaw, Mask]]:
        return ((NORMAL if law is self.spread else law, rows) for law, rows in super()._laws())

    def _at(self, errors: Annotated[Floats, "k 1|rows"]) -> Annotated[Floats, "k rows"]:
        if errors.shape[1] == 1 and len(errors) < len(_GRID):
            found = self._unrounded(errors[:, 0].clip(_GRID[0], _GRID[-1]))
        else:
            found = interpolated(errors, _GRID, self._table)
        return self._finished(np.where(np.isinf(errors), errors, found))

    def _normals(self, values: Values) -> Values:
        at, row = (self._table[1:-1] <= values).sum(0), np.arange(len(values))
        low, high = self._table[at, row], self._table[at + 1, row]
        share = (values - low) / np.maximum(high - low, 1e-12 * (1 + abs(low)))
        return (_GRID[at] + share * (_GRID[1] - _GRID[0])).clip(-7, 7)

    def _steps(self, values: Values) -> Limits:
        """Find the normal scores just below each value, and at it."""
        ends = (
            (np.ceil(values) - 0.5, np.floor(values) + 0.5)
            if self.opinions[0].is_whole
            else (values, values)
        )
        return self._bounded(values, *map(self._normals, ends))

    def errors(self, values: Values, rng: np.random.Generator) -> Values:
        low, high = special.ndtr(self._steps(values))
        return np.asarray(special.ndtri(low + rng.random(len(values)) * (high - low)))

    def mean(self) -> Values:
        if self.balance:
            return np.asarray(WHOLE[1] @ self._finished(self._table))
        (normals, weights), mean = BULK, self.heads.mean()
        for each in self.opinions:
            mean += each.weight * (weights @ each.at(normals[:, None]).clip(*self.bounds) - mean)
        return mean

    def standard_error(self) -> Values:
        return np.maximum(
            np.diff(self._unrounded(np.array([-1.0, 1.0])), axis=0)[0] / 2,
            self.heads.standard_error() / 10,
        )

    def means(self, normals: Draws) -> Floats:
        return (self.heads.means(normals) + self.mean() - self.heads.mean()).clip(*self.bounds)

    def draw(self, normals: Draws, rng: np.random.Generator) -> Annotated[Floats, "draws rows"]:
        errors = self._with_noise(normals, rng)
        for law, rows in self._laws():
            errors[:, rows] = errors[:, rows] if law is NORMAL else law.errors(errors[:, rows])
        return self._at(errors)
