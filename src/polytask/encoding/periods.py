"""How a table tells the time, and how its rows are summed into periods."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polytask import checks
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats
from polytask.tables import limits
from polytask.tables.contents import contents_of
from polytask.tables.dates import holds_dates, read_moments
from polytask.tables.ids import read_ids
from polytask.tables.packed import read_packed, spelling_of, write_packed
from polytask.tables.reading import matching
from polytask.tables.table import Table, as_text, first, listing

PERIODS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_CYCLES, _PARTS = ("quarter", "month", "weekday", "hour"), ("year", "week", "day", "ordinal_day")
_FAR_DAYS, _LEAST_TIMES = 5 * 365, 24


def public_holidays(country: str, years: Iterable[int]) -> dict[dt.date, str]:
    """`country` may name a part of one too, as "US-TX" does."""
    import holidays  # only a fit needs it

    code, _, part = str(country).upper().partition("-")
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
    id_types: tuple[str, ...] = ()  # polars' names, for the task's columns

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
        types = tuple(_type_of(table, name) for name in task)
        found = cls(tuple(columns), spelling_of(table, columns), every, country, (), types)
        if not found.spelling and contents_of(table[columns[0]]) != "date":
            if every or country:
                raise PolytaskError(
                    f"every and holidays need dates, but {columns[0]!r} holds none."
                )
            return found
        if country:
            public_holidays(country, ())
        times, code = (
            found._times(replace(found, every=None).dated(table)),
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

    def dated(self, table: Table) -> Table:
        """With dates in the first column, each at the start of its period."""
        if not (self.spelling or self.every) or not matching(self.columns[0], table.names):
            return table
        if (
            self.spelling
            and not holds_dates(column := table[self.columns[0]])
            and contents_of(column) != "date"
        ):
            table = table.with_column(
                self.columns[0], pl.Series(read_packed(table, self.columns, self.spelling))
            )
        if self.every:
            table = table.with_column(
                self.columns[0], self._times(table).dt.truncate(PERIODS[self.every])
            )
        return table

    def spelt(self, times: pl.Series) -> list[pl.Series]:
        return (
            write_packed(times.cast(pl.Date), self.columns, self.spelling)
            if self.spelling
            else [times]
        )

    def summed(self, table: Table, values: Floats, task: Sequence[str]) -> tuple[Table, Floats]:
        """A row for each series and period, from its first on. A period without rows is 0."""
        assert self.every
        name, step = self.columns[0], PERIODS[self.every]
        times = self._times(table := replace(self, every=None).dated(table))
        if times.has_nulls():
            raise table.error(
                name, first(times.is_null()), "rows are summed by this column, but it is empty."
            )
        refuse_mistyped_years(table, name)
        starts, code = times.dt.truncate(step), read_ids(table, task)[1]
        grid = pl.datetime_range(starts.min(), starts.max(), step, time_unit="ms", eager=True)  # type: ignore[call-overload]
        period, (low, high) = (
            grid.search_sorted(starts).to_numpy().astype(np.intp),
            self._whole(times, grid),
        )
        limits.refuse_beyond(
            limits.FUTURE_ROWS,
            len(grid) * (code.max() + 1),
            "Series times periods",
            "Take a longer period.",
        )
        begins, some_row = np.full(code.max() + 1, len(grid)), np.unique(code, return_index=True)[1]
        np.minimum.at(begins, code, period)
        series, at = np.nonzero(np.arange(high) >= np.maximum(begins, low)[:, None])
        cell = code * len(grid) + period
        sums = np.array(
            [np.bincount(cell, np.nan_to_num(each), len(begins) * len(grid)) for each in values],
            float,
        )
        return table.take(some_row[series]).with_column(name, grid.gather(at)), sums[
            :, series * len(grid) + at
        ]

    def _whole(self, times: pl.Series, grid: pl.Series) -> tuple[int, int]:
        """The periods that an export covers from end to end. The sum of part of one is too low."""
        assert self.every
        days = np.unique(times.cast(pl.Date).to_numpy())
        if self.every in ("hour", "day") or len(days) <= len(grid):
            return 0, len(grid)
        start, end = grid.cast(pl.Date)[0], grid.dt.offset_by(PERIODS[self.every]).cast(pl.Date)[-1]
        is_open = np.isin(np.arange(7), (days.astype(int) + 3) % 7) | (
            np.ptp(days).astype(int) < 14 and np.arange(7) < 5
        )
        between, *missed = (
            np.busday_count(a, b, is_open.tolist())
            for a, b in ((days[:-1] + 1, days[1:]), (start, days[0]), (days[-1] + 1, end))
        )
        cut = [int(count > np.quantile(between, 0.95)) for count in missed]
        if sum(cut) >= len(grid):
            raise PolytaskError(
                f"The rows cover no whole {self.every}. Give them once it is complete."
            )
        if any(cut):
            ends = " and ".join(
                word for word, is_cut in zip(("first", "last"), cut, strict=True) if is_cut
            )
            warn(
                f"Left out the {ends} {self.every}, which the rows cover only in part. Give a "
                f"{self.every}'s rows together, once it is complete."
            )
        return cut[0], len(grid) - cut[1]


def _follows(column: pl.Series, key: pl.Series) -> bool:
    return pl.DataFrame({"key": key, "value": as_text(column)}).n_unique() == key.n_unique()


def _is_part(column: pl.Series, times: pl.Series) -> bool:
    """Whether it is a part of the date, or follows from a cycle that has come round twice, as the
    month's name does. A price that is set once a month, in a table of one year, does not.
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


def _type_of(table: Table, name: str) -> str:
    column = table[name]
    if table.is_from_file and column.dtype == pl.String:
        return "Int64" if column.str.contains(r"^(0|-?[1-9]\d{0,17})$").all() else "String"
    is_plain = column.dtype.is_integer() or column.dtype in (pl.Float64, pl.Categorical)
    return column.dtype.base_type().__name__ if is_plain else "String"


def refuse_mistyped_years(table: Table, name: str, known: Sequence[float] = ()) -> None:
    """A lone date, years beyond all others and the `known` days, would wreck a forecast."""
    if contents_of(table[name]) != "date":
        return
    days = read_moments(table, name).local
    if len(every := np.sort(np.append(days[~np.isnan(days)], known))) < 3:
        return
    at = int(np.diff(every).argmax())
    gap, is_late = every[at + 1] - every[at], 2 * at + 2 >= len(every)
    strays, rest = (
        (every[at + 1 :], every[: at + 1]) if is_late else (every[: at + 1], every[at + 1 :])
    )
    if (
        gap > max(_FAR_DAYS, 2 * np.ptp(rest))
        and len(strays) <= 1 + len(rest) // 100
        and (is_stray := np.isin(days, strays)).any()
    ):
        row = first(is_stray)
        raise table.error(
            name,
            row,
            f"{as_text(table[name])[row]!r} lies {gap / 365.25:.0f} years from all other dates. "
            "Correct it or remove the row.",
        )
