"""Decide what each feature column holds, and encode a table's columns together."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import warn
from polytask.tables import limits
from polytask.tables.columns import CategoryColumn, Column, DateColumn, Floats, NumberColumn
from polytask.tables.dates import (
    Moments,
    holds_dates,
    is_date,
    order_of,
    read_days,
    read_moments,
    zone_of,
)
from polytask.tables.numbers import (
    decimal_of,
    is_number,
    is_truth,
    plain_numbers,
    read_numbers,
    tidy_text,
)
from polytask.tables.table import Habits, Table, fold_name, refuse_long_cells

Contents = Literal["number", "date", "text"]
Index = NDArray[np.intp]

_ID_NAME = re.compile(
    r"(.* )?(id|uid|index|key|row|rownames|no|nr)|row ?(id|number)|(unnamed:|index level) \d+"
)
_TASK_ID_NAME = re.compile(r"(.* )?(id|uid|index|key|code|no|nr)")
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


class Features(NamedTuple):
    inputs: Annotated[Floats, "rows inputs"]
    unknown: Annotated[NDArray[np.bool_], "rows columns"]  # gaps, and levels with no indicator
    starts: Annotated[Index, "columns"]  # among the inputs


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
        may_log: bool = False,
    ) -> Encoder:
        """`uses` lists each row once for every task that has a target in it."""
        columns, left_out = [], []
        for name in table.names:
            contents = "text" if name in categorical else contents_of(table[name])
            if name not in keep and (reason := why_useless(table, name, contents, task)):
                warn(f"Left out column {name!r}: {reason}.")
                left_out.append((name, reason))
            else:
                columns.append(_fit_column(table, name, contents, uses, may_log))
        width = sum(len(c.levels) if isinstance(c, CategoryColumn) else 1 for c in columns)
        limits.refuse_beyond(
            limits.ENCODED_COLUMNS,
            width,
            f"Numbers and category levels in {table.source}",
            "Drop some columns.",
        )
        return cls(tuple(columns), tuple(left_out))

    def habits(self, table: Table) -> Habits:
        dated = (column.name for column in self.columns if isinstance(column, DateColumn))
        orders = tuple((name, order) for name in dated if (order := order_of(table, name)))
        return Habits(decimal_of(table), orders)

    @cached_property
    def _widths(self) -> list[list[int]]:
        return [column.widths for column in self.columns]

    @cached_property
    def width(self) -> int:
        return sum(map(sum, self._widths)) or 1

    @cached_property
    def starts(self) -> Annotated[Index, "columns"]:
        """Each column's first input."""
        return np.cumsum([0, *map(sum, self._widths)])[:-1]

    @property
    def groups(self) -> Annotated[Index, "inputs"]:
        """Inputs of one group belong together, as a category's levels do."""
        widths = [width for own in self._widths for width in own] or [1]
        return np.repeat(np.arange(len(widths)), widths)

    def values_of(self, column: int) -> Index:
        """The inputs that hold what a gap in this column would hide."""
        own = self.starts[column] + np.arange(sum(self._widths[column]))
        is_marked = self.columns[column].gap_share and len(self._widths[column]) > 1
        return np.delete(own, 1) if is_marked else own

    def encode(self, table: Table) -> Features:
        coded = [column.encode(table) for column in self.columns]
        blocks = [block for own in coded for block in own.blocks] or [np.zeros((table.n_rows, 1))]
        unknown = np.array([own.unknown for own in coded], dtype=bool).reshape(-1, table.n_rows)
        return Features(np.concatenate(blocks, 1), unknown.T, self.starts)

    def draw(self, count: int, rng: np.random.Generator) -> Annotated[Floats, "rows inputs"]:
        """Inputs like the fit's, had the columns been independent."""
        inputs = np.zeros((count, self.width))
        for i, column in enumerate(self.columns):
            own = self.values_of(i)
            if isinstance(column, CategoryColumn):
                shares = np.array(column.shares)
                inputs[:, own] = rng.multinomial(1, shares / shares.sum(), count) - shares
            else:
                inputs[:, own[0]] = rng.uniform(-(3**0.5), 3**0.5, count)
        return inputs


def _fit_column(table: Table, name: str, contents: Contents, uses: Index, may_log: bool) -> Column:
    if contents == "number":
        return NumberColumn.fit(name, read_numbers(table, name, _HINT)[uses], may_log=may_log)
    if contents == "date":
        moments = Moments(*(part[uses] for part in read_moments(table, name, _HINT)))
        return DateColumn.fit(name, moments, zone_of(table[name]))
    refuse_long_cells(table, name, "the category")
    text = tidy_text(table[name])
    what = f"Categories in column {name!r} of {table.source}"
    limits.refuse_beyond(limits.CATEGORIES, text.n_unique(), what, "Drop it, or make it the task.")
    return CategoryColumn.fit(name, text.gather(uses))


def why_useless(table: Table, name: str, contents: Contents, task: NDArray[np.intp]) -> str | None:
    column = table[name]
    if column.dtype.is_nested():
        return "its cells hold lists or records"
    if contents == "number":
        values = read_numbers(table, name, _HINT)
        counts_rows = (values % 1 == 0).all() and len(np.unique(values)) == len(values) > 2
        words = fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name))  # OrderID, order.id
        if counts_rows and _ID_NAME.fullmatch(words):
            return "it is an id, different in every row"
        if _TASK_ID_NAME.fullmatch(words) and _renames(pl.Series(values), task):
            return "it only names the task again"
        return "it is empty" if np.isnan(values).all() else None
    if contents == "date":
        return None if column.count() else "it is empty"
    text = tidy_text(column)
    filled, levels = text.count(), text.drop_nulls().n_unique()
    if not filled:
        return "it is empty"
    if levels == filled >= 5 or (levels >= 20 and levels > 0.6 * filled):
        return "it is an id or free text, different in most rows"
    return "it only names the task again" if _renames(text, task) else None


def _renames(column: pl.Series, task: Index) -> bool:
    pairs = pl.DataFrame({"value": column, "task": task}).n_unique()
    return pairs == column.drop_nulls().n_unique() == len(np.unique(task)) >= 5
