"""A column's distribution in a few numbers, to which a later batch can be compared."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.ragged import is_constant

_POINTS, _LEAST_DATES, _LEAST_ROWS = 9, 8, 20


@dataclass(frozen=True)
class Profile:
    cuts: tuple[float, ...]  # between neighbouring values, in standard deviations
    below: tuple[float, ...]  # the share of the rows below each
    n_distinct: int
    n_independent: int  # values
    is_of_tasks: bool  # whether it is constant within tasks, and so has one value for each
    usual_shift: float = 0.0  # the largest `shift` that one date or season of the fit showed

    def shift(self, values: Floats) -> float:
        """Measure the largest share of the values that has crossed one of the cuts."""
        return float(
            np.abs(np.searchsorted(np.sort(values), self.cuts) / len(values) - self.below).max()
        )

    def with_dates(self, values: Floats, dates: Floats) -> Profile:
        """Record how far single dates stray.

        Their rows move together, as prices in a promotion do.
        """
        distinct, date = np.unique(dates, return_inverse=True)
        if len(distinct) < _LEAST_DATES or not self.cuts:
            return self
        per_group = -(-_LEAST_ROWS * len(distinct) // len(values))
        is_below, group = values[:, None] < self.cuts, date // per_group
        sizes = np.bincount(group)
        shares = np.array([np.bincount(group, each) / sizes for each in is_below.T]).T
        return replace(
            self, usual_shift=float(np.abs(shares - self.below)[sizes >= sizes.mean() / 2].max())
        )


def count_independent(values: Floats, task: Index) -> int:
    return len(np.unique(task)) if is_constant(values, task) else len(values)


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
