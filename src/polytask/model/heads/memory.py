"""What heads learn from, and what they keep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Array, Index, Mask
from polytask.model.beliefs import Noise, Scores
from polytask.model.heads.linear import Sums
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows


class Layout(NamedTuple):
    shapes: tuple[tuple[int, int], ...]  # of each family: its members, and its width
    outputs: int


class Scored(NamedTuple):
    """Rows, with what each family's trunk says of them."""

    rows: Rows
    likelihood: Likelihood
    scores: Sequence[Scores]
    noise: Sequence[Noise]


class Outer(NamedTuple):
    """The groups at one level around some tasks."""

    parent: Annotated[Index, "children"]  # the group of each one at the level below; it rises
    sums: tuple[Array, ...]  # for each family: what all other tasks say of each group
    belongs: Annotated[Mask, "children"] | None = None  # whether each one is part of its group


class Memory(NamedTuple):
    """All that some tasks' heads know."""

    sums: tuple[Sums, ...]  # for each family
    n_rows: Annotated[Array, "members|1 outputs tasks"]
    latest: Annotated[Array, "members|1 1 tasks"]  # the last row's time; -inf if there is none
    outer: tuple[Outer, ...] = ()  # innermost first


def no_other_tasks(scored: Scored) -> tuple[Outer, ...]:
    """Lay out the groups around these rows' tasks, as if no other task were known."""
    rows, levels = scored.rows, []
    some_row = rows.some_row
    for group in rows.outer:
        _, first, parent = np.unique(group[some_row], return_index=True, return_inverse=True)
        some_row = some_row[first]
        shapes = [
            (*family.mean.shape[:2], len(first), side, side)
            for family in scored.scores
            for side in [family.features.shape[-1] + 1]
        ]
        zeros = (np.zeros(shape) for shape in shapes)
        levels.append(Outer(parent, tuple(zeros)))
    return tuple(levels)
