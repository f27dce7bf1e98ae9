"""From a column's many features to a few inputs: scores, tastes and principal components."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Floats, Index
from polytask.model.hashes import Hashes
from polytask.text import tastes
from polytask.text.design import Design
from polytask.text.eigenvectors import principal_components
from polytask.text.ridge import Study, cross_fit

_SURE = 3.0  # normal deviates, from which a score is more than chance
_ENTRIES = 1_000_000  # folds times features and rows
_MOST_FOLDS, _TASTE_FOLDS = 32, 8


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
    ridge = cross_fit(design, study, *_affordable(design, keys, study, _MOST_FOLDS))
    blocks, count = [ridge.weights], ridge.weights.shape[1]
    fold = _folds(keys, tastes.FOLDS)
    if liked := tastes.taste_study(design, study, judge, ridge.residual[:, 0], fold):
        folds = _affordable(design, keys, liked, min(count, _TASTE_FOLDS))
        blocks.append(cross_fit(design, liked, *folds).weights)
    widths = [1] * sum(block.shape[2] for block in blocks)
    blocks.append(principal_components(design, n_components)[:, None])
    widths += filter(None, blocks[-1].shape[2:])
    projection = _standardised(design, keys[study.cell], study.cell, blocks, tuple(widths))
    return Learnt(projection, ridge.deviates > _SURE or liked is not None)


def _affordable(design: Design, keys: Hashes, study: Study, most: int) -> tuple[Index, int]:
    """Deal the cells into as many folds as time and the model's size allow, by powers of two."""
    affordable = _ENTRIES / ((design.width + len(study.cell)) * study.y.shape[1])
    count = 2 ** round(np.log2(np.clip(affordable, tastes.FOLDS, most)))
    return _folds(keys, count), count


def _standardised(
    design: Design,
    keys: Annotated[Hashes, "rows"],
    cell: Annotated[Index, "rows"],
    blocks: list[Annotated[Floats, "features folds inputs"]],
    widths: tuple[int, ...],
) -> Projection:
    """Join the blocks, and give each input a mean of 0 and a deviation of 1 over the rows."""
    count = blocks[0].shape[1]
    ends = np.cumsum([0, *(block[0].size for block in blocks)])
    places = (np.arange(*ends[i : i + 2]).reshape(b.shape[1:]) for i, b in enumerate(blocks))
    choice = np.hstack([each[np.arange(count) % len(each)] for each in places])
    weights = np.hstack([block.reshape(design.width, -1) for block in blocks])
    values, unit = design.times(weights), np.ones(weights.shape[1])
    centre = np.average(values, 0, np.bincount(cell))
    held_out = (values - centre)[cell[:, None], choice[_folds(keys, count)]]
    least = 1e-4 * np.abs(weights).max(0)[choice].max(0) + 1e-12  # or float16 would overflow
    unit[choice] = np.maximum(held_out.std(0), least)
    return Projection((weights / unit).astype(np.float16), centre / unit, choice, widths)


def _folds(keys: Hashes, count: int) -> Index:
    return (keys % np.uint64(count)).astype(np.intp)
