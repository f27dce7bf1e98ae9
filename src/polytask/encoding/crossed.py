"""Columns whose values each get a head, in place of an indicator."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from polytask.encoding.features.clues import Clues
from polytask.encoding.features.spellings import Spellings, key_of_level, spelt
from polytask.encoding.features.useless import why_useless
from polytask.model.arrays import Index
from polytask.tables.contents import contents_of
from polytask.tables.ids import read_crossed, renumbered
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, distinct_text, refuse_long_cells

FEW_LEVELS = 20
MANY_LEVELS = 64  # above it, indicators are slow to fit and most have few rows


@dataclass(frozen=True)
class CrossedColumn:
    name: str
    is_category: bool = False  # whether it came as a feature, and so is matched as levels are
    cased: tuple[str, ...] = ()  # a category's keys of which each spelling is a level

    def fit(self, table: Table, clues: Clues) -> CrossedColumn:
        if not self.is_category:
            return self
        cased = clues.cased(Spellings.of(table[self.name]), self.name)
        return replace(self, cased=tuple(sorted(cased)))

    @cached_property
    def _cased(self) -> frozenset[str]:
        return frozenset(self.cased)

    def _level(self, cell: str) -> str:
        return spelt(cell) if (key := key_of_level(cell)) in self._cased else key

    def read(self, table: Table) -> tuple[list[str], Index]:
        """The sorted ids, with "" for a gap, and each row's position among them."""
        if not self.is_category:
            return read_crossed(table, self.name)
        cells, codes = distinct_text(table[self.name])
        return renumbered(list(map(self._level, cells)), codes)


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
