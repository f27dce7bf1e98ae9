"""What tells a table's rows apart: their key, their time or their inputs."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from polytask.encoding.features.columns import DateColumn
from polytask.encoding.features.spellings import key_of_level
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model import hashes
from polytask.model.arrays import Mask
from polytask.model.encoded import Encoded
from polytask.model.hashes import Hashes
from polytask.model.ledger import Batch, Ledger, digests, tie_chance
from polytask.model.ragged import distinct_rank_within
from polytask.tables.keys import hash_cells, read_keys
from polytask.tables.table import Table, fold_name
from polytask.text.column import TextColumn

# Each export numbers its rows afresh, so such a column tells nothing.
_ROW_NUMBER = re.compile(r"|index|row ?(names|index|number|no|nr)?|(unnamed:|index level) \d+")
_SHARED_TIMES = 0.01  # of a series' rows may share a time, as when the clocks go back


def new_ledger(schema: Schema, data: Labelled, encoded: Encoded) -> Ledger:
    """Make an empty ledger, with the identity that tells the fit's rows apart."""
    encoded = _with_exact_texts(schema, data.table, encoded)
    rows, identity = encoded.rows, "totals" if schema.timetable.every else ""
    inputs = _of_inputs(schema, data.table, encoded)
    # Tasks that share a grid of inputs may measure it again, but a date does not come round.
    is_dated = any(isinstance(column, DateColumn) for column in schema.encoder.columns)
    owner = rows.task if is_dated else encoded.target
    n_times = np.unique([rows.task, rows.time], axis=1).shape[1] if schema.clock else 0
    if schema.key:
        identity = "key"
    elif len(rows) - n_times <= _SHARED_TIMES * (len(rows) - rows.n_tasks) * (not identity):
        identity = "time"
    elif not identity and inputs is not None:
        pairs = np.unique(inputs ^ hashes.mixed(owner.astype(np.uint64)))
        n_rows = len(np.unique(data.table.numbers[encoded.row] * (owner.max() + 1) + owner))
        identity = "inputs" * (len(pairs) >= n_rows)
    targets = _of_targets(encoded)
    overall, within = (tie_chance(targets, group) for group in (0 * rows.task, rows.task))
    # Few pairs of rows within tasks say little, so only ties that were seen there count.
    has_ties = len(np.unique([rows.task.astype(np.uint64), targets], axis=1).T) < len(rows)
    share = min(np.log(within) / np.log(overall), 1.0) if has_ties else 1.0
    return Ledger(identity, overall, float(share))


def batch_of(schema: Schema, identity: str, data: Labelled, encoded: Encoded) -> Batch:
    """Hash a batch's rows for the ledger, by the ledger's kind of `identity`."""
    encoded = _with_exact_texts(schema, data.table, encoded)
    rows, found = encoded.rows, None
    task, whole = hashes.of_ids(encoded.ids)[rows.task], hashes.of_rows(encoded)
    if identity == "key":
        found = read_keys(data.table, schema.key)[encoded.row]
        found ^= hashes.mixed(hashes.of_ids(schema.targets.names)[encoded.target])
    elif identity == "inputs":
        found = _of_inputs(schema, data.table, encoded)
    elif identity and schema.timetable.every:
        found = hashes.of_times(rows.time)
        if identity == "totals" and schema.clock:
            # A day's orders may come in several batches, so they are known by all their amounts.
            day = np.unique(found ^ task, return_inverse=True)[1]
            is_day = schema.clock.moments(rows.time) % 1 == 0
            found ^= digests(day, hashes.mixed(_of_targets(encoded)), len(day))[day] * is_day
    signed = hashes.mixed(whole ^ task ^ hashes.of_numbers(rows.weight[:, None]))
    found = None if found is None else hashes.mixed(found ^ task)
    return Batch(encoded.ids, rows.task, rows.time, whole, signed, _of_targets(encoded), found)


def recording(ledger: Ledger, schema: Schema, data: Labelled) -> Ledger:
    """Add these rows to a ledger."""
    return ledger.recording(
        batch_of(schema, ledger.identity, data, schema.encode(data.table, data))
    )


def repeated_rows(data: Labelled, encoded: Encoded, batch: Batch) -> Mask:
    """Mark the rows that are exact copies of an earlier one in the same batch."""
    same = batch.signed if batch.identity is None else batch.signed ^ batch.identity
    # The copies that a frequency weight stands for have one number.
    numbers = data.table.numbers[encoded.row]
    return distinct_rank_within(np.unique(same, return_inverse=True)[1], numbers) > 0


def _with_exact_texts(schema: Schema, table: Table, encoded: Encoded) -> Encoded:
    """Put each text's hash in the place of its inputs, whose last bits differ between machines."""
    if not schema.texts:
        return encoded
    encoder, inputs = schema.encoder, encoded.features.inputs.copy()
    for i, column in enumerate(encoder.columns):
        if isinstance(column, TextColumn):
            cells, start = column.read(table), encoder.starts[i]
            inputs[:, start : start + sum(column.widths)] = 0
            # Float32 holds two parts of 24 bits exactly.
            keys = np.append(cells.keys >> np.uint64(16), np.uint64(0))[cells.of_row]
            inputs[:, start], inputs[:, start + 1] = np.divmod(keys, 2**24)
    rows = replace(encoded.rows, inputs=inputs, input=encoded.row)
    return encoded._replace(rows=rows, features=encoded.features._replace(inputs=inputs))


def _of_targets(encoded: Encoded) -> Hashes:
    return hashes.of_numbers(np.where(encoded.rows.observed, encoded.rows.y, -1e30).T)


def _of_inputs(schema: Schema, table: Table, encoded: Encoded) -> Hashes | None:
    """Hash each row's inputs, unused ones such as a receipt's number included.

    Give None without them.
    """
    unread = (name for name, _ in schema.encoder.left_out)
    names = [name for name in unread if not _ROW_NUMBER.fullmatch(fold_name(name))]
    if not {*map(fold_name, names)} <= {*map(fold_name, table.names)}:
        return None
    rows, found = encoded.rows, hash_cells(table, names, key_of_level)[encoded.row]
    for ids, code in zip(encoded.crossed, rows.crossed, strict=True):
        found = hashes.mixed(found ^ hashes.of_ids(ids)[code])
    exposure = np.log(schema.read_exposure(table))[:, None]
    return found ^ hashes.of_inputs(np.hstack([encoded.features.inputs, exposure]))[encoded.row]
