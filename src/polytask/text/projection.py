"""From a column's many features to a few inputs: scores, tastes and principal components."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Floats, Index
from polytask.model.hashes import Hashes
from polytask.text.design import Design
from polytask.text.directions import TASTE_FOLDS, principal_components, tastes
from polytask.text.ridge import Study, cross_fit

_SURE = 3.0  # normal deviates, from which a score is more than chance
_ENTRIES, _MOST_FOLDS = 1_200_000, 24  # The first caps folds times features and rows.
_SEARCHED_CELLS = 10_000  # suffice for a few directions


@dataclass(frozen=True)
class Projection:
    """Linear functions of the features. A cell's fold says which of them gives each input."""

    weights: Annotated[NDArray[np.float16], "features functions"]
    centre: Annotated[Floats, "functions"]
    choice: Annotated[Index, "folds inputs"]
    widths: tuple[int, ...]  # of the groups of inputs

    @cached_property
    def _weights(self) -> Floats:
        return self.weights.astype(np.float32)

    def __call__(self, design: Design, keys: Hashes) -> Annotated[Floats, "cells inputs"]:
        choice = self.choice[_folds(keys, len(self.choice))]
        return np.take_along_axis(design.times(self._weights) - self.centre, choice, 1)


class Learnt(NamedTuple):
    projection: Projection
    is_telling: bool  # whether held-out rows show that the features matter


def learn_projection(
    design: Design, keys: Hashes, study: Study, judge: Annotated[Index, "rows"], n_components: int
) -> Learnt:
    """Learn the inputs of a column whose cells are sorted by their keys.

    `judge` says whose taste each row shows.
    """
    affordable = _ENTRIES // ((design.width + len(study.cell)) * study.y.shape[1])
    count = int(np.clip(affordable, TASTE_FOLDS, _MOST_FOLDS)) // TASTE_FOLDS * TASTE_FOLDS
    ridge = cross_fit(design, study, _folds(keys, count), count)

    cells, rows = np.arange(min(len(keys), _SEARCHED_CELLS)), study.cell < _SEARCHED_CELLS
    some, fold = design.take(cells), _folds(keys[cells], TASTE_FOLDS)
    liked = tastes(some, study.cell[rows], judge[rows], ridge.residual[rows, 0], fold)
    blocks = ridge.weights, liked, principal_components(some, n_components)[:, None]

    ends = np.cumsum([0, *(block[0].size for block in blocks)])
    choice = np.hstack(
        [
            start
            + np.arange(block[0].size).reshape(block.shape[1:])[np.arange(count) % block.shape[1]]
            for start, block in zip(ends, blocks, strict=False)
        ]
    )
    weights = np.hstack([block.reshape(design.width, -1) for block in blocks])
    values = design.times(weights)[study.cell]
    centre, unit = values.mean(0), np.ones(weights.shape[1])
    held_out = np.take_along_axis(values - centre, choice[_folds(keys, count)[study.cell]], 1)
    unit[choice] = np.maximum(held_out.std(0), 1e-4 * np.abs(weights).max(0)[choice].max(0)) + 1e-12
    widths = (*[1] * (ridge.weights.shape[2] + liked.shape[2]), *filter(None, blocks[2].shape[2:]))
    projection = Projection((weights / unit).astype(np.float16), centre / unit, choice, widths)
    return Learnt(projection, ridge.deviates > _SURE or liked.size > 0)


def _folds(keys: Hashes, count: int) -> Index:
    return (keys % np.uint64(count)).astype(np.intp)
