"""Answers that only rise, or only fall, with some inputs.

A Gaussian head cannot be monotone, so its scores are projected. Each row is scored along a fine
line for each constrained input, which gives that input's own effect, and on a coarse grid, which
gives their interactions. Both are made monotone, and the row reads its value off them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.store import in_chunks
from polytask.model.terms.base import Moments, Query

KNOTS = 33  # of a line, within the range of the data
# The grid's places on each line, by how many inputs there are. Far corners of many inputs have no
# rows near them, and their errors would spread inwards.
_GRID = [np.linspace(edge, 1 - edge, n) for n, edge in ((2, 0), (9, 0), (5, 0.125), (3, 0.2))]
MOST_COLUMNS = len(_GRID)
_BEYOND = np.array([0.25, 1.0, 4.0])  # ranges, by which a line goes on to either side
_FAR = 6.0  # deviations, within which quantiles are monotone too
_SCORES = 200_000  # in memory at once


def rising(values: Floats, axes: tuple[int, ...]) -> Floats:
    """Make values rise: halfway between the least rising function above and the greatest below."""
    upper = reduce(np.maximum.accumulate, axes, values)
    lower = np.flip(reduce(np.minimum.accumulate, axes, np.flip(values, axes)), axes)
    return np.asarray((upper + lower) / 2)


def isotonic(values: Annotated[Floats, "... n"], weight: Annotated[Floats, "n"]) -> Floats:
    """Run isotonic regression on many rows, as the greatest of the least means at a point."""
    sums, mass = (np.insert(x, 0, 0, -1).cumsum(-1) for x in (weight * values, weight))
    found = np.full_like(values, -np.inf)
    for i in range(len(weight)):
        means = (sums[..., :i:-1] - sums[..., i, None]) / (mass[:i:-1] - mass[i])
        found[..., i:] = np.maximum(found[..., i:], np.minimum.accumulate(means, -1)[..., ::-1])
    return found


def tents(x: Floats, knots: Annotated[Floats, "... knots"]) -> Annotated[Floats, "... knots"]:
    """Compute the weights of linear interpolation between ordered knots. It is flat beyond them."""
    ramps = ((x[..., None] - knots[..., :-1]) / np.diff(knots)).clip(0, 1)
    return -np.diff(ramps, prepend=1, append=0)


@dataclass(frozen=True)
class Monotone:
    columns: tuple[int, ...]  # of the encoder
    knots: tuple[Floats, ...]  # for each, in the order in which answers rise

    @classmethod
    def of(cls, signs: dict[int, int], values: Annotated[Floats, "rows columns"]) -> Monotone:
        def spread_over(x: Floats) -> Floats:
            distinct, levels = np.unique(x), np.linspace(0, 1, KNOTS)
            knots = (distinct[0] + levels * np.ptp(distinct) + np.quantile(distinct, levels)) / 2
            return knots if len(distinct) > KNOTS else distinct

        return cls(
            tuple(signs),
            tuple(spread_over(values[:, i])[::sign].copy() for i, sign in signs.items()),
        )

    def sign_of(self, column: int) -> int:
        knots = dict(zip(self.columns, self.knots, strict=True)).get(column, np.zeros(1))
        return int(np.sign(knots[-1] - knots[0]))

    @cached_property
    def _lines(self) -> list[tuple[Floats, Floats, Index]]:
        """Each input's knots with those beyond the data, their weights, and the grid's places."""
        return [
            (
                np.hstack(
                    [x[0] - (x[-1] - x[0]) * _BEYOND[::-1], x, x[-1] + (x[-1] - x[0]) * _BEYOND]
                ),
                np.pad(np.ones(len(x)), len(_BEYOND), constant_values=1e-6),
                len(_BEYOND)
                + np.unique(np.rint((len(x) - 1) * _GRID[len(self.knots) - 1])).astype(int),
            )
            for x in self.knots
        ]

    @cached_property
    def _points(self) -> list[Annotated[Floats, "points inputs"]]:
        """The centre, each line through it, and the grid."""
        centre = np.array([[x[len(x) // 2] for x in self.knots]])
        axes = zip(np.eye(len(self.knots)), self._lines, strict=True)
        grid = np.meshgrid(*(x[coarse] for x, _, coarse in self._lines), indexing="ij")
        lines = (np.where(axis, x[:, None], centre) for axis, (x, *_) in axes)
        return [centre, *lines, np.stack(grid, -1).reshape(-1, len(self.knots))]

    @property
    def n_points(self) -> int:
        """How many scores one row's answer takes."""
        return sum(map(len, self._points))

    def moments(self, query: Query, plain: Callable[[Query], Moments]) -> Moments:
        """Constrain the moments that `plain` gives."""
        size = max(_SCORES // (self.n_points * len(query.rows.y)), 1)
        parts = (query.encoded.take(some) for some in in_chunks(np.arange(len(query.rows)), size))
        found = [self._of_rows(replace(query, encoded=part), plain) for part in parts]
        return Moments._make(np.concatenate(found, -1))

    def _at(self, query: Query, points: Floats) -> Query:
        """Repeat each row once at each of these values of the constrained inputs."""
        encoded = query.encoded.take(np.arange(len(query.rows)).repeat(len(points)))
        features, each = encoded.features.take(encoded.row), np.arange(len(encoded.row))
        features.inputs[:, features.starts[list(self.columns)]] = np.tile(
            points, (len(query.rows), 1)
        )
        rows = replace(encoded.rows, inputs=features.inputs, input=each)
        encoded = encoded._replace(rows=rows, row=each, features=features)
        return replace(query, encoded=query.model.domain.levelled(query.blend, encoded))

    def _of_rows(self, query: Query, plain: Callable[[Query], Moments]) -> Moments:
        features, points = query.encoded.features, np.vstack(self._points[1:])
        found = plain(self._at(replace(query, needs_spread=False), points))
        scores, var, noise = np.reshape(found[:3], (3, *query.rows.y.shape, len(points)))
        inputs = features.inputs[np.ix_(query.encoded.row, features.starts[list(self.columns)])]
        mean = self._projected(scores, inputs)

        # A variance that moved freely with the inputs would turn some quantile the wrong way.
        # So only the noise moves, and no faster than the score.
        is_inside = np.all(
            [
                abs(x - k[[0, -1]].mean()) < 0.51 * np.ptp(k)
                for x, k in zip(points.T, self.knots, strict=True)
            ],
            0,
        )
        scores, var, noise = (part[..., is_inside] for part in (scores, var, noise))
        envelope = (np.sqrt(noise) - np.abs(scores - mean[..., None]) / _FAR).max(-1)
        centre = plain(self._at(query, self._points[0]))
        # A task's own part of the grid is where its variance is least. What the rest adds is
        # ignorance, which must not raise an expected count.
        return centre._replace(
            mean=mean,
            var=var.min(-1),
            noise=np.maximum(np.maximum(envelope, 0) ** 2, noise.min(-1)),
            prior_var=centre.prior_var + var.mean(-1) - var.min(-1),
        )

    def _projected(
        self, scores: Annotated[Floats, "outputs rows points"], inputs: Floats
    ) -> Floats:
        """Interpolate the grid along each line's effect, so that a sum of effects is exact."""
        *lines, grid = np.split(scores, np.cumsum([len(x) for x, *_ in self._lines]), -1)
        grid = grid.reshape(*grid.shape[:2], *(len(coarse) for *_, coarse in self._lines))
        axes, shares, beyond = tuple(range(2, grid.ndim)), [], 0.0
        for axis, raw, (knots, weight, coarse), x in zip(
            axes, lines, self._lines, inputs.T, strict=True
        ):
            line = isotonic(raw, weight) + 1e-9 * np.arange(len(knots))  # so that no two knots tie
            grid = grid + np.expand_dims((line - raw)[..., coarse], tuple({*axes} - {axis}))
            effect, ends = np.vecdot(line, tents(x, knots)), line[..., coarse]
            shares.append(tents(effect, ends))
            beyond += effect - effect.clip(ends[..., 0], ends[..., -1])
        grid = reduce(lambda g, w: np.einsum("ork...,ork->or...", g, w), shares, rising(grid, axes))
        return np.asarray(grid + beyond)
