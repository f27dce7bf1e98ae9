"""The rows that a forecast is asked about."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polytask import checks
from polytask.encoding.schema import Clock
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.store import in_chunks
from polytask.model.terms import Dynamic, Lags
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.serving.joining import joined
from polytask.tables import limits
from polytask.tables.frames import as_table
from polytask.tables.ids import key_of
from polytask.tables.reading import matching
from polytask.tables.table import Table, listing

_ENDED_STEPS, _ENDED_SHARE = (
    6,
    0.1,
)  # a series has ended if it lacks both so many steps, and so much of the past
_HALF_SPAN = 3**0.5  # of evenly spread times, in their deviations
_ID_TYPES = {
    "Categorical",
    "Float64",
    *(f"{u}Int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)),
}


def timing(fitted: Fitted) -> tuple[Clock, Calendar]:
    if fitted.schema.clock is None:
        raise PolytaskError("The model has no column of times. Fit it with order_by (--order-by).")
    if not (moving := fitted.terms_of(Dynamic)):
        raise PolytaskError(
            "The model does not know the step between its times. Fit it again, with a task that "
            "has rows at two times, and at most 12 targets or classes."
        )
    return fitted.schema.clock, moving[0].calendar


def needed_ahead(fitted: Fitted) -> list[str]:
    """The columns whose future values the model cannot supply."""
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
) -> pl.DataFrame:
    """The times after the latest that the model has or, going `back`, up to it."""
    (clock, calendar), schema, ids = timing(fitted), fitted.schema, fitted.store.ids
    if not ids:
        raise PolytaskError("The model has no tasks. Adapt it on the series to forecast.")
    latest = np.concatenate([fitted.recall(some).latest[0, 0] for some in in_chunks(ids)])
    latest = calendar.time(clock.moments(latest if schema.task else latest.max(keepdims=True)))
    # Short tasks, such as patients' visits, each have a clock of their own.
    origin = (
        np.full_like(latest, latest.max())
        if calendar.has_dates or fitted.terms_of(Lags)
        else latest
    )
    is_live = origin - latest <= max(
        _ENDED_STEPS,
        _ENDED_SHARE * np.ptp(calendar.time(clock.moments(np.array([-_HALF_SPAN, _HALF_SPAN])))),
    )
    if not (back or is_live.all()):
        warn(
            f"Left out {np.sum(~is_live):,} series that ended long ago: "
            f"{listing(key_of(ids[i]) for i in np.flatnonzero(~is_live))}."
        )
    ids, origin = [ids[i] for i in np.flatnonzero(is_live)], origin[is_live]
    end = np.inf if until is None else _time_of(fitted, until)
    if end <= origin.min():
        raise PolytaskError(f"until is {until}, but the model has rows up to then already.")
    steps = checks.count("steps", steps) if until is None else int(np.ceil(end - origin.min()))
    limits.refuse_beyond(most, steps * len(ids), "Tasks times steps", "Ask for fewer steps.")
    starts, series = np.unique(origin, return_inverse=True)
    times = (
        starts[:, None] + np.arange(1 - steps, 1) if back else calendar.following(starts, steps)
    )[series].ravel()
    keys = np.array(list(map(key_of, ids)), dtype=object).reshape(len(ids), -1).repeat(steps, 0)
    types = schema.timetable.id_types or ["String"] * len(schema.task)
    columns = [
        _typed(pl.Series(name, each, pl.String), kind)
        for name, each, kind in zip(schema.task, keys.T, types, strict=False)
    ]
    columns += schema.timetable.spelt(_spelt(clock, calendar.moments(times)))
    # An hour that the clocks skip is no time at all.
    return pl.DataFrame(columns).filter(times <= end + 1e-6).drop_nulls()


def _typed(ids: pl.Series, kind: str) -> pl.Series:
    """As the fit saw them, unless a later id is of another kind."""
    typed = ids.cast(getattr(pl, kind) if kind in _ID_TYPES else pl.String, strict=False)
    return typed if typed.n_unique() == ids.n_unique() and not typed.has_nulls() else ids


def _time_of(fitted: Fitted, cell: Any) -> float:
    clock, calendar = timing(fitted)
    table = replace(as_table({clock.name: [cell]}), source="until").with_habits(
        fitted.schema.habits
    )
    if len(fitted.schema.timetable.columns) == 1:
        table = fitted.schema.timetable.dated(table)
    return float(calendar.time(clock.moments(clock.read(table)))[0])


def _spelt(clock: Clock, moments: Floats) -> pl.Series:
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
    """`known` gives the further columns by task and time, or by whichever of the two it has."""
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
    keys = dated(table).without(schema.timetable.columns[1:])
    table = joined(keys, dated(known.with_habits(schema.habits)), names, {clock.name: time})
    for name in schema.timetable.columns[1:]:
        table = table.adding(name, rows[name])
    return fitted.read(table)
