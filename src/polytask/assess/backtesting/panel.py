"""A table of series on one grid of time, and the forecasts of it that need no model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import polars as pl

from polytask.encoding.clock import Clock
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.serving.future import times_of
from polytask.tables.ids import parts_of, read_ids, typed_ids
from polytask.tables.table import Table
from polytask.training.terms.dynamic.calendars import find_calendar

_LEAST_PAST = 3  # steps


class TooShortError(PolytaskError):
    """The series have too few times for a backtest."""


@dataclass(frozen=True)
class Panel:
    schema: Schema
    data: Labelled

    @cached_property
    def clock(self) -> Clock:
        return Clock.fit(self.data.table, self.schema.timetable.columns[0])

    def _moments(self, table: Table) -> Floats:
        return self.clock.moments(self.clock.read(self.schema.timetable.dated(table)))

    def _calendar(self, rows: Index | slice) -> Calendar:
        table, y = self.data.table, np.nan_to_num(self.data.values[0])
        moments, task = self._moments(table)[rows], self.tasks[1][rows]
        return find_calendar(moments, task, y[rows], are_dates=bool(self.clock.dates))

    @cached_property
    def calendar(self) -> Calendar:
        return self._calendar(slice(None))

    @cached_property
    def tasks(self) -> tuple[list[str], Index]:
        return read_ids(self.data.table, self.schema.stated_task)

    def steps_of(self, table: Table) -> Floats:
        return np.ceil(self.calendar.time(self._moments(table)) - 0.5)

    @cached_property
    def grid(self) -> Floats:
        """The steps that have rows. A weekend without any is no step ahead."""
        return np.unique(self.steps_of(self.data.table))

    def dates(self, steps: Floats) -> pl.Series:
        return times_of(self.clock, self.calendar.moments(steps))

    @cached_property
    def cells(self) -> pl.DataFrame:
        """A row for each value. A series is one target of one task."""
        table, (target, row) = self.data.table, np.nonzero(~np.isnan(self.data.values))
        columns = {
            "series": self.tasks[1][row] * len(self.data.values) + target,
            "target": target,
            "row": row,
            "at": self.steps_of(table)[row],
            "time": times_of(self.clock, self._moments(table)).gather(row),
            "actual": self.data.values[target, row],
            "exposure": self.schema.read_exposure(table)[row],
        }
        return pl.DataFrame(columns).sort("series", "at", "row")

    @cached_property
    def keys(self) -> pl.DataFrame:
        """The columns that name each series."""
        schema, names = self.schema, self.schema.targets.names
        keys = pl.DataFrame(
            list(map(parts_of, self.tasks[0])), schema.stated_task or [""], orient="row"
        )
        keys = typed_ids(keys, schema.id_types)[np.arange(len(keys)).repeat(len(names))]
        if schema.targets.wide:
            label = "target" + "_" * ("target" in keys.columns)
            keys = keys.with_columns(pl.Series(label, names * len(self.tasks[0])))
        return keys.drop("", strict=False)

    def origins(self, steps: int, count: int) -> Annotated[Index, "origins"]:
        """Place the origins on the grid. They are `steps` apart, if half the past is then left."""
        last = len(self.grid) - 1 - steps
        if last - count + 2 < _LEAST_PAST:
            raise TooShortError(
                f"The table has {len(self.grid):,} times, which is too few for {steps:,} steps "
                f"from each of {count:,} origins. Ask for fewer steps or origins."
            )
        room = last + 1 - max(len(self.grid) // 2, _LEAST_PAST)
        return last - int(np.clip(room // max(count - 1, 1), 1, steps)) * np.arange(count)[::-1]

    def period(self, origin: int) -> int:
        """Find the shortest season that has come round by an origin, or 1."""
        past = np.flatnonzero(self.steps_of(self.data.table) <= self.grid[origin])
        span = self.grid[origin] - self.grid[0]
        periods = (season.period for season in self._calendar(past).seasons)
        return round(min((each for each in periods if each + _LEAST_PAST < span), default=1))


def repeating(past: pl.DataFrame, rows: pl.DataFrame, at: pl.Expr) -> pl.Series:
    """Repeat each series' last value up to a step or, failing that, its first."""
    rate = (pl.col("actual") / pl.col("exposure")).mean()
    rates = past.group_by("series", "at").agg(rate=rate).sort("at")
    asked = rows.select("series", at=at).with_row_index().sort("at")
    before, after = (
        asked.join_asof(rates, on="at", by="series", strategy=way, check_sortedness=False).sort(
            "index"
        )["rate"]
        for way in ("backward", "forward")
    )
    return before.fill_null(after) * rows["exposure"]


def past_errors(past: pl.DataFrame, period: int) -> pl.DataFrame:
    """Add the error that repeating the value of `period` steps before would have had."""
    later = past.filter(pl.col("at") - period >= pl.min("at").over("series"))
    return later.with_columns(
        error=pl.col("actual") - repeating(past, later, pl.col("at") - period)
    )
