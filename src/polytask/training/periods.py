"""The steps of a fit on rows that are summed into periods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polytask.encoding.identities import new_ledger, recording
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model.fitted import Fitted
from polytask.model.sums import Sums
from polytask.serving.periods import with_constants
from polytask.tables.table import Table
from polytask.training.preparing import screened


def sums_of(schema: Schema, data: Labelled) -> Sums:
    data = screened(schema, data)
    return schema.timetable.added(None, data.table, data.values, schema.task)


def fit_sums(
    schema: Schema,
    sums: Sums,
    sample: Labelled,
    examples: Table,
    fit: Callable[[Schema, Labelled], Fitted],
) -> Fitted:
    """Fit on the periods that are over. `examples` has a row of each series, for its constants."""
    times = schema.timetable
    sums = sums.from_period(times.covered(sample.table)[0])
    over = replace(times, span=(sums.start, sums.open))
    fitted = fit(
        replace(schema, timetable=over), Labelled(*over.rows_of(sums, examples, schema.task))
    )
    schema = replace(fitted.schema, timetable=times)
    ledger = new_ledger(schema, sample, schema.encode(sample.table, sample))
    return replace(fitted, schema=schema, sums=sums, ledger=ledger)


def with_rows_noted(fitted: Fitted, data: Labelled) -> Fitted:
    """Record the rows themselves, and not their sums, so that they are known if they come again."""
    return replace(
        with_constants(fitted, data), ledger=recording(fitted.ledger, fitted.schema, data)
    )
