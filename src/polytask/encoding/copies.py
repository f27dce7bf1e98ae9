"""Rows that are exact copies of others. All of them count, but no split may part them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model import hashes
from polytask.model.arrays import Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.rows import Rows
from polytask.tables.repeats import Copies, find_copies

_MANY = 0.1  # of the rows, from which copies would mislead a trunk


def copies_among(rows: Rows) -> Copies:
    known = rows.offset if rows.given is None else rows.offset + rows.given
    inputs = hashes.of_numbers(rows.inputs)[rows.input]
    inputs ^= hashes.of_numbers(np.column_stack([rows.time, *known, *rows.crossed]))
    targets = hashes.of_numbers(np.where(rows.observed, rows.y, -1e30).T)
    return find_copies(rows.task, inputs, targets)


def merged_copies(schema: Schema, data: Labelled, encoded: Encoded) -> Encoded:
    """Make a measurement and its copies one heavier row, or a trunk would see no noise in it."""
    rows, values = encoded.rows, data.values
    if not (np.nan_to_num(values % 1).any(1) | np.isnan(values).all(1)).all():
        return encoded
    copies = copies_among(rows)
    if copies.proven_share < _MANY and not schema.weights_are_counts:
        return encoded
    kept, same = np.unique(copies.original, return_inverse=True)
    weight, encoded = np.bincount(same, rows.weight), encoded.take(kept)
    return encoded._replace(rows=replace(encoded.rows, weight=weight / weight.mean()))


def originals(schema: Schema, data: Labelled) -> Index:
    """Find the row that each cell is an exact copy of, or else its own row: (targets, rows)."""
    original = np.tile(np.arange(data.table.n_rows), (len(data.values), 1))
    if not schema.weights_are_counts:
        encoded = schema.encode(data.table, data)
        targets = encoded.target if schema.is_stacked else slice(None)
        original[targets, encoded.row] = encoded.row[copies_among(encoded.rows).original]
    return original


def without_rows(schema: Schema, data: Labelled, encoded: Encoded, gone: Mask) -> Labelled:
    """Drop the cells of the encoded rows that `gone` marks."""
    kept = ~np.isnan(data.values)
    targets = encoded.target[gone] if schema.is_stacked else slice(None)
    kept[targets, encoded.row[gone]] = False
    return data.only(kept)
