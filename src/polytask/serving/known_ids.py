"""The id 3.0 is the known id 3, and the reverse: a gap in a column turns one into the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import polars as pl

from polytask.encoding.schema import Schema
from polytask.model.heads.store import HeadStore
from polytask.tables.ids import as_known, parts_of, read_ids
from polytask.tables.table import Table


def with_known_ids(
    schema: Schema, table: Table, is_task: Callable[[str], bool], crossed: Sequence[HeadStore]
) -> Table:
    """An id that the model has stays as it is, so a fit that had both keeps them apart."""
    if schema.task:
        table = _respelt(table, schema.task, is_task)
    for column, store in zip(schema.crossed, crossed, strict=False):
        if not column.is_category:
            table = _respelt(table, [column.name], store.__contains__)
    return table


def _respelt(table: Table, names: Sequence[str], is_known: Callable[[str], bool]) -> Table:
    ids, code = read_ids(table, names, may_be_empty=True)
    if (known := [as_known(own, is_known) for own in ids]) != ids:
        for name, parts in zip(names, zip(*map(parts_of, known), strict=True), strict=True):
            table = table.with_column(name, pl.Series(parts).gather(code))
    return table
