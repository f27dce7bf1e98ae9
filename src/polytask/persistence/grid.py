"""The constraints of files from format version 3, whose answers must stay as they were."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.monotone import Monotone, rising, tents
from polytask.model.terms.base import Moments, Query


@dataclass(frozen=True)
class GridMonotone(Monotone):
    """One coarse grid with no lines. It is flat beyond its knots, and averages their variances."""

    @cached_property
    def _points(self) -> list[Floats]:
        grid = np.meshgrid(*self.knots, indexing="ij")
        return [np.stack(grid, -1).reshape(-1, len(self.knots))]

    def _of_rows(self, query: Query, plain: Callable[[Query], Moments]) -> Moments:
        probes = self._at(query, self._points[0])
        rows = replace(probes.rows, inputs=probes.encoded.features.inputs)  # with no levelling
        found = np.array(plain(replace(probes, encoded=probes.encoded._replace(rows=rows))))
        found = found.reshape(len(found), *query.rows.y.shape, *map(len, self.knots))
        axes = tuple(range(-len(self.knots), 0))
        mean = rising(found[0], axes)
        features = query.encoded.features.take(query.encoded.row)
        for knots, column in zip(self.knots, self.columns, strict=True):
            x = features.inputs[:, features.starts[column]]
            mean = np.einsum("ork...,rk->or...", mean, tents(x, knots))
        whole, least = Moments(mean, *found[1:].mean(axes)), found[1].min(axes)
        return whole._replace(var=least, prior_var=whole.prior_var + whole.var - least)
