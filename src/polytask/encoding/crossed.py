"""Columns whose values each get a head, in place of an indicator."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy import special

from polytask.encoding.features.clues import Clues
from polytask.encoding.features.spellings import Spellings, key_of_level, spelt
from polytask.encoding.features.useless import why_useless
from polytask.model import hashes
from polytask.model.arrays import Floats, Index
from polytask.tables.contents import contents_of
from polytask.tables.ids import read_crossed, read_ids, renumbered
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, distinct_text, refuse_long_cells

_CHANCE = 3e-4  # that an id which means nothing seems to recur
FEW_LEVELS = 20
MANY_LEVELS = 64  # above it, indicators are slow to fit and most have few rows


@dataclass(frozen=True)
class CrossedColumn:
    name: str
    is_category: bool = False  # whether it came as a feature, and so is matched as levels are
    cased: tuple[str, ...] = ()  # a category's keys of which each spelling is a level
    of_targets: bool = False  # whether its ids are the names of a wide table's columns
    is_hashed: bool = False  # whether they are sentences, which a model must not hold

    def fit(self, table: Table, clues: Clues) -> CrossedColumn:
        if not self.is_category or self.of_targets or self.is_hashed:
            return self
        cased = clues.cased(Spellings.of(table[self.name]), self.name)
        return replace(self, cased=tuple(sorted(cased)))

    @cached_property
    def _cased(self) -> frozenset[str]:
        return frozenset(self.cased)

    def _level(self, cell: str) -> str:
        if (key := key_of_level(cell)) and self.is_hashed:
            return f"{hashes.of_ids([key])[0]:016x}"
        return spelt(cell) if key in self._cased else key

    def read(self, table: Table) -> tuple[list[str], Index]:
        """Read the sorted ids, with "" for a gap, and each row's position among them."""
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


def recurs(table: Table, task: Sequence[str], y: Floats) -> bool:
    """Test whether a key's inner id is the same thing in every group, as a brand is in every store.

    It is if its tasks in other groups predict its task in this one. Pupil 1 of each school does
    not.
    """
    return _main_effect(table, task, y)[0]


def inner_matters_more(table: Table, task: Sequence[str], y: Floats) -> bool:
    """Test whether two columns of ids cross, and the second moves the target more."""
    are_clear, (inner, outer) = zip(
        *(_main_effect(table, order, y) for order in (task, task[::-1])), strict=True
    )
    return any(are_clear) and inner > outer


def _main_effect(table: Table, task: Sequence[str], y: Floats) -> tuple[bool, float]:
    """Test the inner id's effect by Friedman's ranks within groups, and estimate its variance."""
    rows = np.flatnonzero(~np.isnan(y))
    group, inner = (read_ids(table.take(rows), names)[1] for names in (task[:-1], task[-1:]))
    cells = pl.DataFrame({"group": group, "inner": inner, "y": pl.Series(y[rows]).rank()})
    own, rank = pl.col("y"), pl.col("y").rank()
    cells = (
        cells.group_by("group", "inner")
        .mean()
        .sort("group", "inner")
        .with_columns(
            level=(own - own.mean()).over("group"),
            place=((rank - rank.mean()) / rank.std(0)).over("group").fill_nan(0),
        )
    )
    inner, level, place = (cells[name].to_numpy() for name in ("inner", "level", "place"))
    count = np.bincount(inner)
    is_shared, pairs = count > 1, count @ (count - 1)
    statistic = (np.bincount(inner, place) ** 2 / count)[is_shared].sum()
    variance = ((np.bincount(inner, level) ** 2).sum() - level @ level) / max(pairs, 1)
    return bool(special.chdtrc(max(is_shared.sum(), 1), statistic) < _CHANCE), float(variance)
