"""The rows that a forecast is asked about."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polytask import checks
from polytask.encoding.clock import Clock
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.terms import Dynamic
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.serving.joining import joined
from polytask.tables import limits
from polytask.tables.frames import as_table
from polytask.tables.ids import as_known, parts_of, read_ids, typed_ids
from polytask.tables.reading import matching
from polytask.tables.table import Table, listing

# A series has ended if it lacks both so many steps, and so much of the past.
_ENDED_STEPS, _ENDED_SHARE = 6, 0.1
_HALF_SPAN = 3**0.5  # of evenly spread times, in their deviations


def timing(fitted: Fitted) -> tuple[Clock, Calendar]:
    if fitted.schema.clock is None:
        raise PolytaskError("The model has no column of times. Fit it with order_by (--order-by).")
    if not (moving := fitted.terms_of(Dynamic)):
        raise PolytaskError(
            "The model does not know the step between its times. Fit it again, with a task that "
            "has rows at two times."
        )
    return fitted.schema.clock, moving[0].calendar


def needed_ahead(fitted: Fitted) -> list[str]:
    """List the columns whose future values the model cannot supply."""
    schema = fitted.schema
    return [
        name
        for name in schema.needed
        if name
        not in (*schema.task, *schema.timetable.columns, timing(fitted)[0].name, *fitted.carried)
    ]


def future(
    fitted: Fitted,
    steps: int,
    until: Any = None,
    *,
    back: bool = False,
    most: int = limits.FUTURE_ROWS,
    plan: Table | None = None,
) -> pl.DataFrame:
    """List the times after the latest that the model has or, going `back`, up to it.

    Any series that a `plan` has later rows of is forecast too.
    """
    (clock, calendar), schema = timing(fitted), fitted.schema
    ids = sorted(
        fitted.store.ids if back else {*fitted.store.ids, *(fitted.sums.ids if fitted.sums else ())}
    )
    if not fitted.store.ids:
        raise PolytaskError("The model has no tasks. Adapt it on the series to forecast.")
    latest = fitted.latest(ids)
    latest[np.isinf(latest)] = latest.max()  # its rows are all in the open period
    ids, latest = (ids, latest) if schema.task else ([""], latest.max(keepdims=True))
    latest = calendar.time(clock.moments(latest))
    past = np.ptp(calendar.time(clock.moments(np.array([-_HALF_SPAN, _HALF_SPAN]))))
    patience, (*others, present) = max(_ENDED_STEPS, _ENDED_SHARE * past), np.sort(latest)[-3:]
    if len(others) > 1 and present - others[-1] > patience:  # one series never sets the present
        present = others[-1]
    # Short tasks, such as patients' visits, each have a clock of their own.
    origin = np.maximum(latest, present) if calendar.has_dates or fitted.members else latest
    live = {
        name: at
        for name, at, last in zip(ids, origin, latest, strict=True)
        if at - last <= patience
    }
    live = dict.fromkeys(_planned(fitted, plan, present), present) | live
    if not back and (ended := [schema.key_of(name) for name in ids if name not in live]):
        warn(f"Left out {len(ended):,} series that ended long ago: {listing(ended)}.")
    ids = sorted(live, key=schema.stated)
    origin = np.array([live[name] for name in ids])
    end = np.inf if until is None else _time_of(fitted, until)
    if end <= origin.min():
        raise PolytaskError(f"until is {until}, but the model has rows up to then already.")
    steps = checks.count("steps", steps) if until is None else int(np.ceil(end - origin.min()))
    limits.refuse_beyond(limits.STEPS, steps, "Steps ahead", "Ask for fewer.")
    limits.refuse_beyond(most, steps * len(ids), "Tasks times steps", "Ask for fewer steps.")
    starts, start = np.unique(origin, return_inverse=True)
    times = starts[:, None] + np.arange(1 - steps, 1) if back else calendar.following(starts, steps)
    series, step = np.nonzero((times <= end + 1e-6)[start])
    keys = pl.DataFrame(list(map(parts_of, ids)), schema.task or ["task"], orient="row")
    dates = schema.timetable.spelt(times_of(clock, calendar.moments(times.ravel())))
    rows = pl.DataFrame(dates)[start[series] * steps + step]
    if schema.task:
        rows = typed_ids(keys.select(schema.stated_task), schema.id_types)[series].hstack(rows)
    return rows.drop_nulls()  # an hour that the clocks skip is no time at all


def _planned(fitted: Fitted, plan: Table | None, present: float) -> list[str]:
    """List the series that a plan has rows of after the present or, if it has no times, at all."""
    schema, (clock, calendar) = fitted.schema, timing(fitted)
    if plan is None or not (
        schema.task and all(matching(name, plan.names) for name in schema.task)
    ):
        return []
    plan = schema.timetable.dated(plan.with_habits(schema.habits))
    if matching(clock.name, plan.names):
        plan = plan.take(np.flatnonzero(calendar.time(clock.moments(clock.read(plan))) > present))
    return [as_known(name, fitted.has_task_or_group) for name in read_ids(plan, schema.task)[0]]


def _time_of(fitted: Fitted, cell: Any) -> float:
    clock, calendar = timing(fitted)
    table = replace(as_table({clock.name: [cell]}), source="until").with_habits(
        fitted.schema.habits
    )
    if len(fitted.schema.timetable.columns) == 1:
        table = fitted.schema.timetable.dated(table)
    return float(calendar.time(clock.moments(clock.read(table)))[0])


def times_of(clock: Clock, moments: Floats) -> pl.Series:
    """Write moments as the clock's column has them: dates, times or numbers."""
    is_whole = np.allclose(moments, moments.round(), rtol=0, atol=1e-6)
    if clock.dates is None:
        numbers = pl.Series(clock.name, moments).round_sig_figs(13)
        return (
            numbers.round().cast(pl.Int64) if is_whole and abs(moments).max() < 2**53 else numbers
        )
    times = pl.Series(clock.name, (moments * 86_400_000).round().astype("M8[ms]"))
    if clock.dates.zone:
        return times.dt.replace_time_zone(
            clock.dates.zone, ambiguous="earliest", non_existent="null"
        )
    return times.cast(pl.Date) if is_whole else times


def with_known_columns(fitted: Fitted, rows: pl.DataFrame, known: Table | None) -> Table:
    """Join the columns that are known in advance, by task and time or by whichever `known` has."""
    table, names, (clock, calendar) = as_table(rows), needed_ahead(fitted), timing(fitted)
    if not names:
        return fitted.read(table)
    if known is None or not all(matching(name, known.names) for name in names):
        raise PolytaskError(
            f"The model needs future values of {listing(names, most=20)}. Give a file that "
            f"has them, with {listing(rows.columns)}; or fit again without them."
        )

    def time(source: Table) -> Floats:
        return calendar.time(clock.moments(clock.read(source))).round(2) + 0.0

    schema, dated = fitted.schema, fitted.schema.timetable.dated
    if not {*read_ids(table, schema.task)[0]} <= {*fitted.store.ids}:  # a new series has no past
        names += [name for name in fitted.carried if matching(name, known.names)]
    keys = dated(table).without(schema.timetable.columns[1:])
    table = joined(keys, dated(known.with_habits(schema.habits)), names, {clock.name: time})
    for name in schema.timetable.columns[1:]:
        table = table.adding(name, rows[name])
    return fitted.read(table)
