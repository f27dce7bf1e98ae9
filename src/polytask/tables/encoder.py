"""Decide what each feature column holds, and encode a table's columns together."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import warn
from polytask.tables import limits
from polytask.tables.columns import CategoryColumn, Column, DateColumn, Floats, NumberColumn
from polytask.tables.dates import holds_dates, is_date, read_days
from polytask.tables.numbers import is_number, is_truth, plain_numbers, read_numbers, tidy_text
from polytask.tables.table import Table, fold_name

Contents = Literal["number", "date", "text"]

_ID_NAME = re.compile(
    r"(.* )?(id|uid|index|key|row|rownames|no|nr)|row ?(id|number)|(unnamed:|index level) \d+"
)
_HINT = "; if the column holds categories, say so with --categorical (in Python, its dtype)"


def contents_of(column: pl.Series) -> Contents:
    """A column that is nearly all numbers or dates is one of those, and the rest are mistakes."""
    if holds_dates(column):
        return "date"
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return "number"
    if column.dtype in (pl.Categorical, pl.Enum):
        return "text"
    if plain_numbers(column) is not None:
        return "number"
    text = tidy_text(column).drop_nulls()
    if is_truth(text):
        return "number"
    contents: Contents
    for contents, test in (("number", is_number), ("date", is_date)):
        fitting = text.filter(test(text))
        strays = len(text) - len(fitting)
        few = strays <= len(text) // 20 or (strays == 1 and len(fitting) > 1)
        if few or (
            strays < len(fitting)
            and fitting.n_unique() > 20 >= text.n_unique() - fitting.n_unique()
        ):
            return contents
    return "text"


def read_times(table: Table, name: str, contents: Contents) -> Floats:
    """A column by which rows are ordered, which can have no gaps."""
    times = read_days(table, name) if contents == "date" else read_numbers(table, name)
    if (gaps := np.isnan(times)).any():
        raise table.error(
            name, int(gaps.argmax()), "rows are ordered by this column, but it is empty."
        )
    return times


@dataclass(frozen=True)
class Encoder:
    columns: tuple[Column, ...]
    left_out: tuple[tuple[str, str], ...]  # name and reason

    @classmethod
    def fit(
        cls,
        table: Table,
        task: NDArray[np.intp],
        uses: NDArray[np.intp],
        *,
        categorical: Collection[str] = (),
        keep: Collection[str] = (),
    ) -> Encoder:
        """`uses` lists each row once for every task that has a target in it."""
        columns, left_out = [], []
        for name in table.names:
            contents = "text" if name in categorical else contents_of(table[name])
            if name not in keep and (reason := _why_useless(table, name, contents, task)):
                warn(f"Left out column {name!r}: {reason}.")
                left_out.append((name, reason))
            else:
                columns.append(_fit_column(table, name, contents, uses))
        width = sum(len(c.levels) if isinstance(c, CategoryColumn) else 1 for c in columns)
        limits.refuse_beyond(
            limits.ENCODED_COLUMNS,
            width,
            f"Numbers and category levels in {table.source}",
            "Drop some columns.",
        )
        return cls(tuple(columns), tuple(left_out))

    def encode(self, table: Table) -> tuple[Floats, NDArray[np.intp]]:
        """(rows, inputs), and the block that each input came in, such as a category's levels."""
        blocks = [block for column in self.columns for block in column.encode(table)]
        blocks = blocks or [np.zeros((table.n_rows, 1))]
        groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return np.hstack(blocks), groups


def _fit_column(table: Table, name: str, contents: Contents, uses: NDArray[np.intp]) -> Column:
    if contents == "number":
        return NumberColumn.fit(name, read_numbers(table, name, _HINT)[uses])
    if contents == "date":
        return DateColumn.fit(name, read_days(table, name, _HINT)[uses])
    text = tidy_text(table[name])
    what = f"Categories in column {name!r} of {table.source}"
    limits.refuse_beyond(limits.CATEGORIES, text.n_unique(), what, "Drop it, or make it the task.")
    return CategoryColumn.fit(name, text.gather(uses))


def _why_useless(table: Table, name: str, contents: Contents, task: NDArray[np.intp]) -> str | None:
    column = table[name]
    if column.dtype.is_nested():
        return "its cells hold lists or records"
    if contents == "number":
        values = read_numbers(table, name, _HINT)
        counts_rows = (values % 1 == 0).all() and len(np.unique(values)) == len(values) > 2
        words = fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name))  # OrderID, order.id
        if counts_rows and _ID_NAME.fullmatch(words):
            return "it is an id, different in every row"
        return "it is empty" if np.isnan(values).all() else None
    if contents == "date":
        return None if column.count() else "it is empty"
    text = tidy_text(column)
    filled, levels = text.count(), text.drop_nulls().n_unique()
    if not filled:
        return "it is empty"
    if levels == filled >= 5 or (levels >= 20 and levels > 0.6 * filled):
        return "it is an id or free text, different in most rows"
    pairs = pl.DataFrame({"text": text, "task": task}).n_unique()
    if pairs == levels == len(np.unique(task)) >= 5:
        return "it only names the task again"
    return None
