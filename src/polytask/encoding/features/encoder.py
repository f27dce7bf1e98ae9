"""Decide what each feature column holds, and encode a table's columns together."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.features.clues import Clues
from polytask.encoding.features.columns import CategoryColumn, Column, DateColumn, NumberColumn
from polytask.encoding.features.spellings import Spellings
from polytask.encoding.features.useless import why_useless
from polytask.errors import warn
from polytask.model.arrays import Floats, Index
from polytask.model.encoded import Features
from polytask.tables import limits
from polytask.tables.contents import HINT, Contents, contents_of
from polytask.tables.dates import (
    Moments,
    habits_of,
    read_days,
    read_moments,
    zone_of,
)
from polytask.tables.hours import read_hours
from polytask.tables.numbers import loose_key, read_numbers
from polytask.tables.table import Habits, Table, refuse_long_cells


def read_times(table: Table, name: str, contents: Contents) -> Floats:
    """Read the column by which rows are ordered, and refuse any gap in it."""
    read = read_days if contents == "date" else read_hours if contents == "hours" else read_numbers
    times = read(table, name)
    table.refuse(name, np.isnan(times), "rows are ordered by this column, but it is empty.")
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
        may_log: bool = False,
        clues: Clues | None = None,
    ) -> Encoder:
        """Choose each column's encoding.

        `uses` lists a row once for every task that has a target in it.
        """
        columns, left_out = [], []
        for name in table.names:
            contents = "text" if name in categorical else contents_of(table[name])
            if name not in keep and (reason := why_useless(table, name, contents, task, clues)):
                warn(f"Left out column {name!r}: {reason}.")
                left_out.append((name, reason))
            else:
                columns.append(_fit_column(table, name, contents, uses, may_log, clues))
        width = sum(len(c.levels) if isinstance(c, CategoryColumn) else 1 for c in columns)
        limits.refuse_beyond(
            limits.ENCODED_COLUMNS,
            width,
            f"Numbers and category levels in {table.source}",
            "Drop some columns.",
        )
        return cls(tuple(columns), tuple(left_out))

    def with_logs(self, table: Table, task: Index) -> Encoder:
        columns = (
            replace(
                NumberColumn.fit(c.name, c.read(table), may_log=True, task=task),
                in_hours=c.in_hours,
            )
            if isinstance(c, NumberColumn) and not c.floor
            else c
            for c in self.columns
        )
        return replace(self, columns=tuple(columns))

    def habits(self, table: Table) -> Habits:
        return habits_of(table, [c.name for c in self.columns if isinstance(c, DateColumn)])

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

    @cached_property
    def column_of_input(self) -> Annotated[Index, "inputs"]:
        return np.searchsorted(self.starts[1:], np.arange(self.width), side="right")

    @property
    def groups(self) -> Annotated[Index, "inputs"]:
        """Each input's group.

        The inputs of one group belong together, as a category's levels do.
        """
        widths = [width for each in self._widths for width in each] or [1]
        return np.repeat(np.arange(len(widths)), widths)

    def values_of(self, column: int) -> Index:
        """List the inputs that hold what a gap in this column would hide."""
        places = self.starts[column] + np.arange(sum(self._widths[column]))
        is_marked = self.columns[column].gap_share and len(self._widths[column]) > 1
        return np.delete(places, 1) if is_marked else places

    def without_levels(self, name: str, cells: Collection[str], but: Collection[str]) -> Encoder:
        columns = (
            column.without(cells, but)
            if column.name == name and isinstance(column, CategoryColumn)
            else column
            for column in self.columns
        )
        return replace(self, columns=tuple(columns))

    def encode(self, table: Table) -> Features:
        coded = [column.encode(table) for column in self.columns]
        blocks = [block for column in coded for block in column.blocks] or [
            np.zeros((table.n_rows, 1))
        ]
        unknown = np.array([column.unknown for column in coded], dtype=bool).reshape(
            -1, table.n_rows
        )
        return Features(np.concatenate(blocks, 1), unknown.T, self.starts)


def _fit_column(
    table: Table, name: str, contents: Contents, uses: Index, may_log: bool, clues: Clues | None
) -> Column:
    if contents == "number":
        values = read_numbers(table, name, HINT)[uses]
        column = NumberColumn.fit(
            name, values, may_log=may_log, task=clues.task[uses] if clues else None
        )
        return (
            column.as_dose(values, clues.targets[0, uses])
            if clues and not clues.are_classes
            else column
        )
    if contents == "hours":
        hours = read_hours(table, name, HINT)[uses]
        return replace(NumberColumn.fit(name, hours, may_log=may_log), in_hours=True)
    if contents == "date":
        moments = Moments(*(part[uses] for part in read_moments(table, name, HINT)))
        return DateColumn.fit(name, moments, zone_of(table[name]))
    refuse_long_cells(table, name, "the category")
    spellings = Spellings.of(table[name], loose_key)
    what, count = f"Categories in column {name!r} of {table.source}", len(spellings.rivals)
    limits.refuse_beyond(limits.CATEGORIES, count, what, "Drop it, or make it the task.")
    cased = clues.cased(spellings, name) if clues else ()
    return CategoryColumn.fit(name, replace(spellings, of_row=spellings.of_row[uses]), cased)
