"""Columns that carry nothing. A name may raise the question, but only the cells can settle it."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from polytask.encoding.features.clues import Clues
from polytask.model.arrays import Floats, Index
from polytask.tables.contents import HINT, Contents
from polytask.tables.numbers import read_numbers, tidy_text
from polytask.tables.table import Table, fold_name

_ID_NAME = re.compile(
    r"(.* )?(id|uid|key|row|rownames)|index|no|nr|row ?(id|index|number|no|nr)"
    r"|(unnamed:|index level) \d+"
)
_ID_OR_MEASURE = re.compile(r"(.* )?(index|code|no|nr)")
# Fewer rows, or a table's tasks, cannot show that a measurement is idle. It must then also look
# like a numbering.
_TELLING_ROWS = 100
_RENAMES = "it only names the task again"


def why_useless(
    table: Table, name: str, contents: Contents, task: Index, clues: Clues | None = None
) -> str | None:
    column = table[name]
    if column.dtype.is_nested():
        return "its cells hold lists or records"
    if contents == "number":
        values = read_numbers(table, name, HINT)
        return "it is empty" if np.isnan(values).all() else _why_id(name, values, task, clues)
    if contents != "text":
        return None if column.count() else "it is empty"
    text = tidy_text(column)
    filled, levels = text.count(), text.drop_nulls().n_unique()
    if not filled:
        return "it is empty"
    if is_mostly_distinct(levels, filled):
        return "it is different in most rows, as an id is"
    return _RENAMES if _renames(text, task) else None


def is_mostly_distinct(levels: int, filled: int) -> bool:
    return levels == filled >= 5 or (levels >= 20 and levels > 0.6 * filled)


def _why_id(name: str, values: Floats, task: Index, clues: Clues | None) -> str | None:
    if not _may_be_id(name) or (values % 1 != 0).any():
        return None
    distinct, is_called_id = np.unique(values), bool(_ID_NAME.fullmatch(_words(name)))
    is_serial = distinct[-1] - distinct[0] < 2 * len(distinct)

    def matters() -> bool:
        # Two such columns must not excuse each other.
        return bool(clues and clues.follow(values, [*filter(_may_be_id, clues.table.names)]))

    if len(distinct) == len(values) > 2:
        counts_rows = is_serial or bool((np.diff(values) > 0).all())
        # Rows that were sorted and then numbered give their targets away, as new rows will not.
        leaks = counts_rows and (is_called_id or (clues and clues.are_sorted_by(values)))
        is_suspect = is_called_id or counts_rows or len(values) >= _TELLING_ROWS
        is_id = leaks or (is_suspect and not matters())
        return "it is an id, different in every row" if is_id else None
    is_suspect = (is_called_id or is_serial) and _renames(pl.Series(values), task)
    return _RENAMES if is_suspect and not matters() else None


def _words(name: str) -> str:
    return fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name))  # OrderID, order.id


def _may_be_id(name: str) -> bool:
    return any(pattern.fullmatch(_words(name)) for pattern in (_ID_NAME, _ID_OR_MEASURE))


def _renames(column: pl.Series, task: Index) -> bool:
    pairs = pl.DataFrame({"value": column, "task": task}).n_unique()
    return pairs == column.drop_nulls().n_unique() == len(np.unique(task)) >= 5
