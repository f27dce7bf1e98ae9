"""The way into a fit: read the caller's table, whole or in shards, and sum it into periods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polytask.arguments import generator, listed
from polytask.encoding.identities import batch_of, new_ledger
from polytask.encoding.inputs import copies_of, is_list_of_text, read_weights
from polytask.encoding.labelled import Labelled
from polytask.encoding.periods import refuse_stray_date
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError
from polytask.model.arrays import Index
from polytask.model.fitted import Fitted
from polytask.model.store import merged
from polytask.model.sums import Sums
from polytask.serving.periods import with_constants
from polytask.tables import streams
from polytask.tables.streams import Stream
from polytask.tables.table import Table
from polytask.training.fit import fit_rows
from polytask.training.options import Options
from polytask.training.preparing import screened
from polytask.training.scale.ranks import Ranks
from polytask.training.scale.shards import Raw, Shards, open_shards


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Fitted:
    roles, ranks = options.roles, Ranks.join() if options.distributed else Ranks()
    source: Stream | Raw | None = Stream.open(X)
    wide, counts_rows = is_list_of_text(y), y is None

    def schema_of(raw: Raw, y: Any) -> Schema:
        schema = roles.schema(raw.table, raw.targets, wide, y, sample_weight)
        return replace(schema, timetable=replace(schema.timetable, counts_rows=counts_rows))

    if source is None or (counts_rows and not roles.every):
        table, targets, wide, y = roles.split(X, y, sample_weight)
        source = Raw(table, targets, read_weights(sample_weight, table))
        if roles.weighting == "frequency" and source.weight is not None:
            copies = copies_of(source.weight)
            source, y = source._replace(weight=None).take(copies), _taken(y, copies)
        if source.table.n_rows <= streams.SHARD_ROWS and ranks.size == 1:
            schema = schema_of(source, y)
            return _fit_table(schema, schema.with_targets(source.labelled(schema)), options)
    elif roles.weighting == "frequency" and sample_weight is not None:
        raise PolytaskError("Frequency weights need X in memory. Read it into a dataframe first.")
    rng = generator(options.random_state)
    with open_shards(source, y, sample_weight, listed(roles.task), ranks, rng) as shards:
        schema = shards.with_recurring(schema_of(shards.in_hand, shards.originals))
        return _fit_table(
            schema, schema.each_key_once(shards.in_hand.labelled(schema)), options, shards
        )


def _fit_table(
    schema: Schema, data: Labelled, options: Options, shards: Shards | None = None
) -> Fitted:
    """Fit on the rows as they are, or on their sums in the periods that are over."""
    times, ranks = schema.timetable, shards.ranks if shards else Ranks()
    if times.columns:
        refuse_stray_date(times.as_dates(data.table), times.columns[0])
    if not times.every:
        return fit_rows(schema, schema.in_periods(data), options, shards)

    def parts() -> Iterator[Labelled]:
        for part in shards.each(schema) if shards else [data]:
            yield part._replace(table=times.as_dates(part.table))

    sums = None
    for part in map(partial(screened, schema), parts()):
        sums = times.added(sums, part.table, part.values, schema.task)
    assert sums is not None
    sums = reduce(Sums.merged, ranks.gather(sums)).from_period(times.covered(data.table)[0])
    schema = replace(schema, timetable=replace(times, span=(sums.start, sums.open)))
    fitted = fit_rows(schema, schema.in_periods(screened(schema, data)), options, shards)
    fitted = replace(fitted, schema=replace(fitted.schema, timetable=times), sums=sums)
    ledger = ranks.first(new_ledger(fitted.schema, part, fitted.schema.encode(part.table, part)))
    for part in parts():  # the ledger is of the rows themselves, and not of their sums
        encoded = fitted.schema.encode(part.table, part)
        ledger = ledger.recording(batch_of(fitted.schema, ledger.identity, part, encoded))
        fitted = with_constants(fitted, part)
    terms, ledger = merged(*ranks.gather((fitted.terms, ledger)))
    return replace(fitted, terms=terms, ledger=ledger)


def _taken(y: Any, rows: Index) -> Any:
    """Take some rows of y, in the types that the user gave its labels."""
    return None if y is None or isinstance(y, Table) else np.asarray(y, dtype=object)[rows]
