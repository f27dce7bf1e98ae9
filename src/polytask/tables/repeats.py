"""Tell rows that a table holds twice by accident from honest repeats."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.intp]
Mask = NDArray[np.bool_]
Keys = Annotated[NDArray[Any], "rows"]  # equal where what they stand for is equal

_RARE = 0.02  # the chance of a tie, below which a target or one of its values is continuous
_BY_CHANCE = 0.1  # honest repeats may explain at most this share of what is seen


class Copies(NamedTuple):
    original: Annotated[Index, "rows"]  # the first row that each one copies, or itself
    is_spare: Annotated[Mask, "rows"]  # without these, the targets at each input keep their shares
    proven_share: float  # of the rows: spare ones whose target is too rare to recur by chance

    @classmethod
    def none(cls, n_rows: int) -> Copies:
        return cls(np.arange(n_rows), np.zeros(n_rows, dtype=bool), 0.0)


def find_copies(task: Index, inputs: Keys, target: Keys) -> Copies:
    """Equal rows prove a copy where the target is continuous. Where it is discrete, they do so only
    if rows at one input agree far more often than a task's other rows.
    """
    first_of_cell, cell = _grouped(task, inputs)
    if len(first_of_cell) == len(task):
        return Copies.none(len(task))
    first, same = _grouped(cell, target)
    value = np.unique(target, return_inverse=True)[1]
    repeated = _pairs(cell[first])
    comparable = _pairs(task[first]) - repeated  # at different inputs, so that none is a copy
    if is_measured := comparable > 1 / _RARE:
        tie_chance = _pairs(_grouped(task[first], value[first])[1]) / comparable
    else:
        tie_chance = 1 - value.max() / len(first)
    n_equal, n_unequal = len(task) - len(first), len(first) - len(first_of_cell)
    if tie_chance < _RARE and tie_chance * repeated <= _BY_CHANCE * max(n_equal, 1):
        is_rare = np.bincount(value[first])[value] <= 1 + _RARE * len(first)
        is_spare = _spare(cell[first], same)
        original = np.where(is_rare | (n_unequal == 0), first[same], np.arange(len(task)))
        return Copies(original, is_spare, float(np.mean(is_spare & is_rare)))
    if is_measured and n_unequal + 1 <= _BY_CHANCE * (1 - tie_chance) * (n_equal + n_unequal):
        # By their inputs alone: a split that looked at the targets would be biased.
        return Copies.none(len(task))._replace(original=first_of_cell[cell])
    return Copies.none(len(task))


def _grouped(outer: Index, inner: Keys) -> tuple[Index, Index]:
    """The first row with each pair of values, and each row's pair."""
    inner = np.unique(inner, return_inverse=True)[1]
    return np.unique(outer * (inner.max() + 1) + inner, return_index=True, return_inverse=True)[1:]


def _pairs(group: Index) -> int:
    sizes = np.bincount(group)
    return int(sizes @ (sizes - 1))


def _spare(cell: Annotated[Index, "distinct"], same: Annotated[Index, "rows"]) -> Mask:
    """All but one in k of each cell's equal rows, where k divides the count of every one."""
    counts, order = np.bincount(same), np.argsort(same, kind="stable")
    factor = np.gcd.reduceat(counts, np.searchsorted(cell, np.arange(cell[-1] + 1)))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(same)) - (counts.cumsum() - counts)[same[order]]
    return rank % factor[cell][same] > 0
