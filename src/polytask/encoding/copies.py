"""Encoded rows that occur twice by accident, and which of them may be left out."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import numpy as np

from polytask.encoding.schema import Labelled, Schema
from polytask.errors import warn
from polytask.model import hashes
from polytask.model.arrays import Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.rows import Rows
from polytask.tables.repeats import Copies, find_copies

_MANY = 0.1  # of the rows, from which copies are a mistake in the table


def copies_among(rows: Rows) -> Copies:
    known = rows.offset if rows.given is None else rows.offset + rows.given
    inputs = hashes.of_numbers(rows.inputs)[rows.input]
    inputs ^= hashes.of_numbers(np.column_stack([rows.time, *known, *rows.crossed]))
    targets = hashes.of_numbers(np.where(rows.observed, rows.y, -1e30).T)
    return find_copies(rows.task, inputs, targets)


def spare_rows(schema: Schema, data: Labelled, rows: Rows) -> Mask:
    """Those that carry nothing. A row with a target of whole numbers or classes never is."""
    none = np.zeros(len(rows), dtype=bool)
    if schema.weights_are_counts or not _are_measured(data):
        return none
    copies = copies_among(rows)
    return copies.is_spare if copies.proven_share >= _MANY else none


def _are_measured(data: Labelled) -> bool:
    return bool((np.nan_to_num(data.values % 1).any(1) | np.isnan(data.values).all(1)).all())


def distinct(schema: Schema, data: Labelled, encoded: Encoded) -> Encoded:
    """The rows for a trunk, to which a measurement's exact copies would suggest that it has no
    noise. Those that frequency weights stand for become one heavier row.
    """
    if not (schema.weights_are_counts and _are_measured(data)):
        return encoded.take(~spare_rows(schema, data, encoded.rows))
    kept, count = np.unique(copies_among(encoded.rows).original, return_counts=True)
    encoded = encoded.take(kept)
    return encoded._replace(rows=replace(encoded.rows, weight=count / count.mean()))


def without_spare(schema: Schema, data: Labelled) -> tuple[Labelled, Index]:
    """Also, for each cell that is left, the row that it copies, or its own: (targets, rows)."""
    encoded = schema.encode(data.table, data)
    if (is_spare := spare_rows(schema, data, encoded.rows)).any():
        warn(describe(int(is_spare.sum()), len(is_spare)))
        data = without_rows(schema, data, encoded, is_spare)
        encoded = schema.encode(data.table, data)
    original = np.tile(np.arange(data.table.n_rows), (len(data.values), 1))
    if not schema.weights_are_counts:
        targets = encoded.target if schema.is_stacked else slice(None)
        original[targets, encoded.row] = encoded.row[copies_among(encoded.rows).original]
    return data, original


def independent_rows(schema: Schema, data: Labelled) -> Labelled:
    """For a guarantee, in which a copy is no further draw."""
    encoded = schema.encode(data.table, data)
    if schema.weights_are_counts or not (is_copy := copies_among(encoded.rows).is_copy).any():
        return data
    if is_copy.mean() >= _MANY:
        warn(describe(int(is_copy.sum()), len(is_copy)))
    return without_rows(schema, data, encoded, is_copy)


def without_rows(schema: Schema, data: Labelled, encoded: Encoded, gone: Mask) -> Labelled:
    """`gone` marks some of the encoded rows."""
    kept = ~np.isnan(data.values)
    targets = encoded.target[gone] if schema.is_stacked else slice(None)
    kept[targets, encoded.row[gone]] = False
    return data.only(kept)


def without_wild(
    schema: Schema, data: Labelled, is_wild: Annotated[Mask, "targets rows"]
) -> Labelled:
    """With a note that names the first of them."""
    target, row = np.argwhere(is_wild)[0]
    more = f" (and {is_wild.sum() - 1:,} more like it)" if is_wild.sum() > 1 else ""
    warn(
        f"The target {schema.targets.names[target]!r} is {data.values[target, row]:g} in row "
        f"{data.table.row_number(row)}{more}, far from all its other values, and was left out. "
        "Correct it if it is a mistake."
    )
    return data.only(~np.isnan(data.values) & ~is_wild)


def describe(n_copies: int, n_rows: int) -> str:
    return (
        f"{n_copies:,} of {n_rows:,} rows are exact copies of others, too many for "
        "chance, so each counts once. Remove them, or use the weighting 'frequency'."
    )
