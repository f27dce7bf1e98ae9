"""Each series' total in each period, for a model that sums its rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.tables import limits


@dataclass(frozen=True)
class Sums:
    """Totals by series and period, numbered from 1970.

    The last is open: more of its rows may come.
    """

    ids: tuple[str, ...]
    start: int  # the first period
    totals: Annotated[Floats, "targets series periods"]  # NaN before a series' first row
    # Earlier rows of known series are left out, as the sums that they belong to are not here.
    since: int = -(2**62)
    is_partial: bool = False  # whether the heads have learnt periods before `start`

    @property
    def open(self) -> int:
        return self.start + self.totals.shape[-1] - 1

    @property
    def periods(self) -> Index:
        return np.arange(self.start, self.open + 1)

    @property
    def is_live(self) -> Annotated[Mask, "series periods"]:
        return np.asarray(~np.isnan(self.totals[0]))

    def plus(
        self,
        ids: list[str],
        series: Index,
        period: Index,
        values: Annotated[Floats, "targets rows"],
    ) -> Sums:
        """Add these rows. From its first row on, a series with no row in a period has 0."""
        names = sorted({*self.ids, *ids})
        place = {name: i for i, name in enumerate(names)}
        start, end = int(period.min(initial=self.start)), int(period.max(initial=self.open)) + 1
        limits.refuse_beyond(
            limits.PERIODS,
            len(names) * (end - start),
            "Series times periods",
            "Take longer periods.",
        )
        totals = np.zeros((len(values), len(names), end - start))
        has_rows = np.zeros(totals.shape[1:], dtype=bool)
        old = np.ix_(np.array([place[name] for name in self.ids], np.intp), self.periods - start)
        totals[:, old[0], old[1]], has_rows[old] = np.nan_to_num(self.totals), self.is_live
        new = np.array([place[name] for name in ids], np.intp)[series], period - start
        np.add.at(totals.transpose(1, 2, 0), new, np.nan_to_num(values.T))
        has_rows[new] = True
        totals[:, ~np.logical_or.accumulate(has_rows, 1)] = np.nan
        return replace(self, ids=tuple(names), start=start, totals=totals)

    def merged(self, other: Sums) -> Sums:
        series, at = np.nonzero(other.is_live)
        return self.plus([*other.ids], series, other.periods[at], other.totals[:, series, at])

    def from_period(self, start: int) -> Sums:
        """Drop a first period that the rows cover only in part."""
        if not self.start < start <= self.open:
            return self
        return Sums(self.ids, start, self.totals[..., start - self.start :], since=start)

    def without(self, gone: Collection[str]) -> Sums:
        kept = [i for i, name in enumerate(self.ids) if name not in gone]
        return replace(self, ids=tuple(self.ids[i] for i in kept), totals=self.totals[:, kept])
