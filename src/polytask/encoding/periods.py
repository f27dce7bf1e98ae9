"""How a table tells the time, and how its rows are summed into periods."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polytask import checks
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats, Index
from polytask.model.sums import Sums
from polytask.tables.contents import contents_of
from polytask.tables.dates import holds_dates, read_moments
from polytask.tables.ids import read_ids
from polytask.tables.packed import read_packed, spelling_of, write_packed
from polytask.tables.reading import matching
from polytask.tables.table import Table, as_text, first, listing

# NumPy's unit, how many of those a period has, and by how many the first one began before 1970.
PERIODS = {
    name: (unit, {"week": 7, "quarter": 3}.get(name, 1), 3 * (name == "week"))
    for name, unit in zip(
        ("hour", "day", "week", "month", "quarter", "year"), "hDDMMY", strict=True
    )
}
_CYCLES, _PARTS = ("quarter", "month", "weekday", "hour"), ("year", "week", "day", "ordinal_day")
_FAR_DAYS, _EARLY_DAYS, _LEAST_TIMES = 300, 5 * 365, 24


def public_holidays(country: str, years: Iterable[int]) -> dict[dt.date, str]:
    """List a country's public holidays. `country` may name a region too, as "US-TX" does."""
    import holidays  # only a fit needs it

    code, _, part = str(country).upper().partition("-")
    parts = holidays.list_supported_countries().get(code, ())
    part = next((name for name in parts if name.upper() == part), part)
    try:
        return dict(holidays.country_holidays(code, subdiv=part or None, years=list(years)))
    except NotImplementedError:
        raise PolytaskError(
            f"holidays takes a country's code, such as US or DE-BY, not {country!r}."
        ) from None


@dataclass(frozen=True)
class Timetable:
    columns: tuple[str, ...] = ()  # that order the rows; once dated, the first holds the whole date
    spelling: str = ""  # of dates that are numbers
    every: str | None = None
    country: str | None = None
    unread: tuple[str, ...] = ()  # columns that follow from the date, or that a sum has no value of
    counts_rows: bool = False  # whether the target is the number of rows in each period
    span: tuple[int, ...] = ()  # during a fit: the first period to learn, and the open one

    @classmethod
    def of(
        cls,
        table: Table,
        columns: Sequence[str],
        task: Sequence[str],
        every: str | None,
        country: str | None,
    ) -> Timetable:
        if not columns:
            if every or country:
                raise PolytaskError("every and holidays need a column of dates, as order_by.")
            return cls()
        every = every and checks.one_of("every", str(every).lower(), PERIODS)
        found = cls(tuple(columns), spelling_of(table, columns), every, country)
        if not found.spelling and contents_of(table[columns[0]]) != "date":
            if every or country:
                raise PolytaskError(
                    f"every and holidays need dates, but {columns[0]!r} holds none."
                )
            return found
        if country:
            public_holidays(country, ())
        times, code = (
            found._times(found.as_dates(table)),
            read_ids(table, task, may_be_empty=True)[1],
        )
        if times.n_unique() < _LEAST_TIMES and not every:
            return found
        others = [
            n for n in table.names if n not in (*columns, *task) and not table[n].dtype.is_nested()
        ]
        unread = [
            name
            for name in others
            if not _follows(table[name], pl.Series(code))
            and (every or _is_part(table[name], times))
        ]
        if unread and every:
            warn(f"Left out {listing(unread)}: a sum over a {every} has no one value of them.")
        return replace(found, unread=tuple(unread))

    def _times(self, table: Table) -> pl.Series:
        days = read_moments(table, self.columns[0]).local
        return (
            pl.Series((days * 86_400).round() * 1000, nan_to_null=True)
            .cast(int)
            .cast(pl.Datetime("ms"))
        )

    def as_dates(self, table: Table) -> Table:
        """Convert the first column to dates, where the table spells them as numbers."""
        if not (self.spelling and matching(self.columns[0], table.names)):
            return table
        if holds_dates(column := table[self.columns[0]]) or contents_of(column) == "date":
            return table
        dates = pl.Series(read_packed(table, self.columns, self.spelling))
        return table.with_column(self.columns[0], dates)

    def dated(self, table: Table) -> Table:
        """Convert the first column to dates, each at the start of its period."""
        if not (self.every and matching(self.columns[0], table.names)):
            return self.as_dates(table)
        return table.with_column(self.columns[0], self.starts(self.period(table)))

    def period(self, table: Table) -> Index:
        """Number each row's period, from 1970."""
        times = self._times(self.as_dates(table))
        table.refuse(
            self.columns[0], times.is_null(), "rows are summed by this column, but it is empty."
        )
        unit, length, early = PERIODS[str(self.every)]
        return np.asarray(
            (times.to_numpy().astype(f"M8[{unit}]").astype(np.intp) + early) // length
        )

    def starts(self, periods: Index) -> pl.Series:
        unit, length, early = PERIODS[str(self.every)]
        return pl.Series((periods * length - early).astype(f"M8[{unit}]").astype("M8[ms]"))

    def spelt(self, times: pl.Series) -> list[pl.Series]:
        return (
            write_packed(times.cast(pl.Date), self.columns, self.spelling)
            if self.spelling
            else [times]
        )

    def added(self, sums: Sums | None, table: Table, values: Floats, task: Sequence[str]) -> Sums:
        """Add these rows to the sums so far, if there are any."""
        period = self.period(table)
        sums = sums or Sums((), int(period.min()), np.zeros((len(values), 0, 1)))
        return sums.plus(*read_ids(table, task), period, values)

    def summed(self, table: Table, values: Floats, task: Sequence[str]) -> tuple[Table, Floats]:
        """Sum the rows by series and period, from each series' first on.

        A period without rows is 0.
        """
        span = self.span or self.covered(table)
        none = Sums((), span[1] - 1, np.zeros((len(values), 0, 1)))
        return replace(self, span=span).rows_of(self.added(none, table, values, task), table, task)

    def rows_of(self, sums: Sums, table: Table, task: Sequence[str]) -> tuple[Table, Floats]:
        """Lay out the sums within the span as rows, with each series' constants from the table."""
        low, high = self.span or (0, 0)
        if low >= high:
            raise PolytaskError(f"The rows cover no whole {self.every}. Give more of them.")
        series, at = np.nonzero(sums.is_live & (low <= sums.periods) & (sums.periods < high))
        ids, code = read_ids(table, task)
        some_row = np.unique(code, return_index=True)[1][np.isin(ids, sums.ids)]
        starts = self.starts(sums.periods).gather(at)
        table = table.take(some_row[series]).with_column(self.columns[0], starts)
        return table, sums.totals[:, series, at]

    def covered(self, table: Table) -> tuple[int, int]:
        """Find the periods that an export covers from end to end.

        Part of a period would sum too low.
        """
        period = self.period(table)
        low, high = int(period.min()), int(period.max()) + 1
        days = np.unique(self._times(self.as_dates(table)).cast(pl.Date).to_numpy())
        if self.every in ("hour", "day") or len(days) <= high - low:
            return low, high
        start, end = self.starts(np.array([low, high])).cast(pl.Date)
        is_open = np.isin(np.arange(7), (days.astype(int) + 3) % 7) | (
            np.ptp(days).astype(int) < 14 and np.arange(7) < 5
        )
        between, *missed = (
            np.busday_count(a, b, is_open.tolist())
            for a, b in ((days[:-1] + 1, days[1:]), (start, days[0]), (days[-1] + 1, end))
        )
        before, after = (int(count > np.quantile(between, 0.95)) for count in missed)
        return low + before, high - after


def _follows(column: pl.Series, key: pl.Series) -> bool:
    return pl.DataFrame({"key": key, "value": as_text(column)}).n_unique() == key.n_unique()


def _is_part(column: pl.Series, times: pl.Series) -> bool:
    """Test whether a column is a part of the date, or follows a cycle that has come round twice.

    The month's name does. A price that is set once a month, in a table of one year, does not.
    """
    numbers = as_text(column).cast(float, strict=False)
    if any(numbers.eq_missing(getattr(times.dt, part)()).all() for part in (*_CYCLES, *_PARTS)):
        return True
    rounds = (getattr(times.unique().sort().dt, part)() for part in _CYCLES)
    return any(
        each.rle_id().n_unique() >= 2 * each.n_unique() > 2
        and _follows(column, getattr(times.dt, part)())
        for part, each in zip(_CYCLES, rounds, strict=True)
    )


def refuse_stray_date(table: Table, name: str, known: ArrayLike = ()) -> None:
    """Refuse a lone date that lies most of a year from all others and the `known` days."""
    days = read_moments(table, name).local if contents_of(table[name]) == "date" else np.zeros(0)
    every, counts = np.unique(np.append(days[~np.isnan(days)], known), return_counts=True)
    if len(every) < 3 or not len(days):
        return
    gaps = np.diff(every)
    at = int(gaps.argmax())
    is_late = counts[: at + 1].sum() > counts[at + 1 :].sum()
    strays = slice(at + 1, None) if is_late else slice(at + 1)
    # An early start may be honest, unless it is years before all the rest.
    usual = (
        3 * np.delete(gaps, at).max() if is_late else max(2 * np.ptp(every[at + 1 :]), _EARLY_DAYS)
    )
    is_lone = gaps[at] >= max(_FAR_DAYS, usual) and counts[strays].sum() <= 1 + counts.sum() // 1000
    if is_lone and (is_stray := np.isin(days, every[strays])).any():
        raise table.error(
            name,
            row := first(is_stray),
            f"{as_text(table[name])[row]!r} lies {gaps[at] / 365.25:.1f} years from all other "
            "dates. Correct it or remove the row. If it is right, adapt on it with force=True "
            "(--force).",
        )
