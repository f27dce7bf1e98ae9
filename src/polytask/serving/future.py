"""The rows that a forecast is asked about."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from polytask import checks
from polytask.encoding.schema import Clock
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.store import in_chunks
from polytask.model.terms import Dynamic
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.tables import limits
from polytask.tables.frames import as_table
from polytask.tables.ids import key_of, read_ids
from polytask.tables.reading import matching
from polytask.tables.table import Table, cell_text, listing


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
    return [name for name in schema.needed if name not in (*schema.task, timing(fitted)[0].name)]


def future(fitted: Fitted, steps: int, *, back: bool = False) -> pl.DataFrame:
    """Each task's next times or, going `back`, its last ones."""
    (clock, calendar), ids = timing(fitted), fitted.store.ids
    size = checks.count("steps", steps) * len(ids)
    limits.refuse_beyond(limits.FUTURE_ROWS, size, "Tasks times steps", "Ask for fewer steps.")
    if not ids:
        raise PolytaskError("The model has no tasks. Adapt it on the series to forecast.")
    latest = np.concatenate([fitted.recall(some).latest[0, 0] for some in in_chunks(ids)])
    latest = calendar.time(
        clock.moments(latest if fitted.schema.task else latest.max(keepdims=True))
    )
    times = latest[:, None] + np.arange(1 - steps, 1) if back else calendar.following(latest, steps)
    keys = np.array(list(map(key_of, ids)), dtype=object).reshape(len(ids), -1).repeat(steps, 0)
    columns = [
        pl.Series(name, each, pl.String)
        for name, each in zip(fitted.schema.task, keys.T, strict=False)
    ]
    # An hour that the clocks skip is no time at all.
    return pl.DataFrame([*columns, _spelt(clock, calendar.moments(times.ravel()))]).drop_nulls()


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
    known = known.with_habits(fitted.schema.habits)
    task = [name for name in fitted.schema.task if matching(name, known.names)]

    def keys(source: Table) -> pl.DataFrame:
        ids, code = read_ids(source, task)
        time = np.zeros(source.n_rows)
        if matching(clock.name, known.names):
            time = calendar.time(clock.moments(clock.read(source))).round(2) + 0.0
        return pl.DataFrame({"task": pl.Series(ids).gather(code), "time": time})

    given = keys(known).with_row_index("row")
    given = given.with_columns(cells=pl.DataFrame([known[name] for name in names]).hash_rows())
    found = given.group_by("task", "time").agg(pl.first("row"), values=pl.n_unique("cells"))
    found = keys(table).join(found, ["task", "time"], "left", maintain_order="left")
    if (is_bad := found["values"].fill_null(0) != 1).any():
        at = int(is_bad.arg_true()[0])
        problem = "different values" if found["values"][at] else "no row"
        place = ", ".join(cell_text(part) or "" for part in rows.row(at))
        raise PolytaskError(
            f"{known.source} has {problem} for {place}, so {listing(names)} is unknown there. "
            "Correct it, or ask for fewer steps."
        )
    # Still the file's rows, so that an error names the file.
    table = known.select(names).take(found["row"].to_numpy().astype(np.intp))
    columns = [*rows, *(table[name] for name in names)]
    table = replace(table, names=(*rows.columns, *names), fetch=columns.__getitem__)
    return fitted.read(table.spelt_like(known))
