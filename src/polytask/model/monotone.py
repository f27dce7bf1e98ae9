"""Answers that only rise, or only fall, with some inputs.

A Gaussian head cannot be monotone. So each row is scored along a grid of those inputs, the scores
are made monotone, and the row reads its own value off them. Its variances are the grid's average:
if they moved with the input, some quantile would move the wrong way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.store import in_chunks
from polytask.model.terms.base import Moments, Query

MOST_COLUMNS = 4
_KNOTS = (17, 9, 6, 4)  # of each input, by how many there are
_SCORES = 200_000  # in memory at once


def rising(values: Floats, axes: tuple[int, ...]) -> Floats:
    """Halfway between the least rising function above the values, and the greatest below."""
    upper = reduce(np.maximum.accumulate, axes, values)
    lower = np.flip(reduce(np.minimum.accumulate, axes, np.flip(values, axes)), axes)
    return np.asarray((upper + lower) / 2)


@dataclass(frozen=True)
class Monotone:
    columns: tuple[int, ...]  # of the encoder
    knots: tuple[Floats, ...]  # for each, in the order in which answers rise

    @classmethod
    def of(cls, signs: dict[int, int], values: Annotated[Floats, "rows columns"]) -> Monotone:
        def spread_over(x: Floats) -> Floats:
            distinct, count = np.unique(x), _KNOTS[len(signs) - 1]
            if len(distinct) <= count:
                return distinct
            even = np.linspace(distinct[0], distinct[-1], count)
            return (even + np.quantile(distinct, np.linspace(0, 1, count))) / 2

        return cls(
            tuple(signs),
            tuple(spread_over(values[:, i])[::sign].copy() for i, sign in signs.items()),
        )

    def sign_of(self, column: int) -> int:
        knots = dict(zip(self.columns, self.knots, strict=True)).get(column, np.zeros(1))
        return int(np.sign(knots[-1] - knots[0]))

    def moments(self, query: Query, plain: Callable[[Query], Moments]) -> Moments:
        rows, size = query.rows, math.prod(map(len, self.knots))
        chunks = in_chunks(np.arange(len(rows)), max(_SCORES // (size * len(rows.y)), 1))
        return Moments._make(
            np.concatenate([self._of_rows(query, some, plain) for some in chunks], -1)
        )

    def _of_rows(self, query: Query, some: np.ndarray, plain: Callable[[Query], Moments]) -> Floats:
        grid = np.stack(np.meshgrid(*self.knots, indexing="ij"), -1)
        points, shape = grid.reshape(-1, len(self.knots)), grid.shape[:-1]
        encoded = query.encoded.take(some.repeat(len(points)))
        features, each = encoded.features.take(encoded.row), np.arange(len(encoded.row))
        inputs = features.starts[list(self.columns)]
        own = features.inputs[:: len(points), inputs].copy()
        features.inputs[:, inputs] = np.tile(points, (len(some), 1))
        rows = replace(encoded.rows, inputs=features.inputs, input=each)
        found = np.array(
            plain(replace(query, encoded=encoded._replace(rows=rows, row=each, features=features)))
        )
        found = found.reshape(*found.shape[:2], len(some), *shape)
        axes = tuple(range(-len(shape), 0))
        mean = rising(found[0], axes)
        for knots, x in zip(self.knots, own.T, strict=True):
            sign = 1 if knots[-1] >= knots[0] else -1
            shares = np.array(
                [np.interp(sign * x, sign * knots, tent) for tent in np.eye(len(knots))]
            )
            mean = np.einsum("ork...,kr->or...", mean, shares)
        # A task's own part of the grid is where its variance is least. What the rest adds is
        # ignorance, which must not raise an expected count.
        whole, least = Moments(mean, *found[1:].mean(axes)), found[1].min(axes)
        return np.array(whole._replace(var=least, prior_var=whole.prior_var + whole.var - least))
