"""Add a batch to a model's sums, and learn the periods that are over."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from polytask.encoding.labelled import Labelled
from polytask.errors import warn
from polytask.model.arrays import Mask
from polytask.model.fitted import Fitted
from polytask.model.sums import Sums
from polytask.model.terms import Carried, Dynamic
from polytask.model.terms.base import Query
from polytask.tables.frames import as_table
from polytask.tables.ids import parts_of, read_ids
from polytask.tables.table import first


def with_constants(fitted: Fitted, data: Labelled) -> Fitted:
    """Note each series' constant columns, which its periods without rows will need."""
    _, some_row = np.unique(read_ids(data.table, fitted.schema.task)[1], return_index=True)
    for term in fitted.terms_of(Carried):
        encoded = fitted.encode(data.table.take(some_row))
        fitted = fitted.with_term(term.absorb(Query(fitted, encoded)))
    return fitted


def summed(fitted: Fitted, data: Labelled, *, discard: bool) -> tuple[Fitted, Labelled, set[str]]:
    """Add rows to the sums. Give the model, the periods to learn, and the series to learn anew."""
    schema, old = fitted.schema, fitted.sums
    assert old is not None
    (ids, series), period = read_ids(data.table, schema.task), schema.timetable.period(data.table)
    old = old.without(set(ids)) if discard else old
    is_known = np.isin(ids, old.ids)[series]
    if (is_lost := is_known & (period < (old.open if old.is_partial else old.since))).any():
        warn(
            f"Left out {is_lost.sum():,} late row(s), first row "
            f"{data.table.row_number(first(is_lost))}, as the model lacks the sums of their "
            "periods. Give all of their series' rows with replace=True (--replace), or fit again."
        )
    sums = old.plus(ids, series[~is_lost], period[~is_lost], data.values[:, ~is_lost])
    is_late = ~is_lost & (period < old.open)
    anew = {ids[i] for i in np.unique(series[is_late])} | {*ids * discard}
    fitted = replace(with_constants(fitted, data), sums=sums)
    if (is_late & is_known).any() and fitted.trained:
        # The common paths took those periods for over, so every series is filtered again.
        anew = set(sums.ids)
        for moving in fitted.terms_of(Dynamic):
            fitted = fitted.with_term(moving.blank())
    is_due = (sums.periods >= old.open) | np.isin(sums.ids, [*anew])[:, None]
    return fitted, _rows(fitted, sums, sums.is_live & is_due & (sums.periods < sums.open)), anew


def _rows(fitted: Fitted, sums: Sums, cells: Mask) -> Labelled:
    schema, (series, at) = fitted.schema, np.nonzero(cells)
    keys = zip(schema.task, zip(*map(parts_of, sums.ids), strict=True), strict=False)
    columns = {name: pl.Series(parts).gather(series) for name, parts in keys}
    columns[schema.timetable.columns[0]] = schema.timetable.starts(sums.periods).gather(at)
    blank = pl.repeat(None, len(at), dtype=pl.String, eager=True)
    # With a row to spare, since a table cannot be empty.
    frame = pl.DataFrame(dict.fromkeys(schema.needed, blank) | columns)
    table = as_table(pl.concat([frame, frame.clear(1)])).take(np.arange(len(at)))
    return Labelled(table, sums.totals[:, series, at])
