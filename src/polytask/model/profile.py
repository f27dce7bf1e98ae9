"""A column's distribution in a few numbers, to which a later batch can be compared."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polytask.model.arrays import Floats, Index

_POINTS = 9


@dataclass(frozen=True)
class Profile:
    cuts: tuple[float, ...]  # between neighbouring values, in standard deviations
    below: tuple[float, ...]  # the share of the rows below each
    n_distinct: int
    n_independent: int  # values
    is_of_tasks: bool  # whether it is constant within tasks, and so has one value for each


def count_independent(values: Floats, task: Index) -> int:
    tasks, some_row, code = np.unique(task, return_index=True, return_inverse=True)
    return len(tasks) if np.array_equal(values, values[some_row[code]]) else len(values)


def profile_of(values: Floats, task: Index, *, is_number: bool) -> Profile:
    distinct, counts = np.unique(values, return_counts=True)
    below = counts.cumsum()[:-1] / max(len(values), 1)
    at = np.searchsorted(below, np.arange(1, _POINTS + 1) / (_POINTS + 1))
    at = np.unique(np.minimum(at, len(below) - 1))[: _POINTS * (is_number and len(below) > 0)]
    cuts = (distinct[at] + distinct[at + 1]) / 2
    n_independent = count_independent(values, task)
    return Profile(
        tuple(cuts.tolist()),
        tuple(below[at].tolist()),
        len(distinct),
        n_independent,
        n_independent < len(values),
    )
