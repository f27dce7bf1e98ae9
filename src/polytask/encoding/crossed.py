"""Columns whose values each get a head, in place of an indicator."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from polytask.model.arrays import Index
from polytask.tables.encoder import contents_of, why_useless
from polytask.tables.ids import read_crossed, renumbered
from polytask.tables.numbers import by_value, tidy, tidy_text
from polytask.tables.table import Table, distinct_text, refuse_long_cells

FEW_LEVELS = 20
MANY_LEVELS = 64  # above it, indicators are slow to fit and most have few rows


@dataclass(frozen=True)
class CrossedColumn:
    name: str
    is_category: bool = False  # whether it came as a feature, and so is matched as levels are

    def read(self, table: Table) -> tuple[list[str], Index]:
        """The sorted ids, with "" for a gap, and each row's position among them."""
        if not self.is_category:
            return read_crossed(table, self.name)
        cells, codes = distinct_text(table[self.name])
        return renumbered([by_value(tidy(cell)) for cell in cells], codes)


def many_levelled(
    table: Table, categorical: Collection[str], task: Index
) -> Iterator[CrossedColumn]:
    for name in table.names:
        if table[name].dtype.is_nested():
            continue
        is_category = name in categorical or contents_of(table[name]) == "text"
        if (
            is_category
            and tidy_text(table[name]).n_unique() > MANY_LEVELS
            and not why_useless(table, name, "text", task)
        ):
            refuse_long_cells(table, name, "the category")
            yield CrossedColumn(name, is_category=True)
