"""Which shard a row goes to. It follows from the row alone, so every worker and retry agrees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import polars as pl

from polytask.model import hashes
from polytask.model.arrays import Index, Mask
from polytask.model.hashes import Hashes
from polytask.tables.ids import parts_of
from polytask.tables.table import Table, as_text


def _of_parts(parts: pl.Series) -> Hashes:
    """Hash ids as they are matched: without spaces around them, and with 3.0 as 3."""
    text = parts.str.strip_chars().str.normalize("NFC").str.replace(r"[.,]0+$", "")
    return text.hash(0).to_numpy()


def _chained(columns: Sequence[Hashes], n_rows: int) -> Annotated[Hashes, "2 rows"]:
    found = np.zeros((2, n_rows), np.uint64)
    for i, column in enumerate(columns):
        found[i > 0 :] = hashes.mixed(found[1] ^ column)
    return found


def task_hashes(table: Table, task: Sequence[str]) -> Annotated[Hashes, "2 rows"]:
    """Hash each row's outermost group, and its task."""
    return _chained([_of_column(table[name]) for name in task], table.n_rows)


def _of_column(column: pl.Series) -> Hashes:
    column = column if column.dtype.is_numeric() else as_text(column)
    distinct = column.unique().sort()
    return _of_parts(as_text(distinct).fill_null(""))[distinct.search_sorted(column).to_numpy()]


def id_hashes(ids: Sequence[str]) -> Annotated[Hashes, "2 ids"]:
    columns = zip(*map(parts_of, ids), strict=True)
    return _chained([_of_parts(pl.Series(column)) for column in columns], len(ids))


def row_hashes(table: Table, names: Sequence[str]) -> Hashes:
    columns = (table[name] for name in names or table.names)
    plain = [
        c.alias(str(i))
        for i, c in enumerate(columns)
        if not (c.dtype.is_nested() or c.dtype.is_object())
    ]
    return pl.DataFrame(plain).hash_rows().to_numpy() if plain else table.numbers.astype(np.uint64)


def looked_up(keys: Hashes, values: dict[int, float], default: float) -> np.ndarray:
    found = pl.Series(keys).replace_strict(values, default=default, return_dtype=pl.Float64)
    return found.to_numpy() if values else np.full(len(keys), default)


@dataclass(frozen=True)
class Deal:
    """A shard has whole groups. A large group is dealt by its tasks, and a huge task in pieces."""

    task: tuple[str, ...]
    count: int
    large_groups: Hashes | None = None  # None stands for all
    pieces: dict[int, float] = field(default_factory=dict)  # of each huge task
    key: tuple[str, ...] = ()  # rows that agree in these columns share a piece
    keeps: Callable[[Table], Mask] | None = None  # the other rows go to no shard, which is -1

    def first_shard(self, group: Hashes, task: Hashes) -> Index:
        is_large = self.large_groups is None or np.isin(group, self.large_groups)
        return (np.where(is_large, task, group) % np.uint64(self.count)).astype(np.intp)

    def __call__(self, table: Table) -> Index:
        shard = self.first_shard(*(both := task_hashes(table, self.task)))
        if self.pieces:
            pieces = looked_up(both[1], self.pieces, 1).astype(np.uint64)
            shard += (row_hashes(table, self.key) % pieces).astype(np.intp)
        return np.where(self.keeps is None or self.keeps(table), shard % self.count, -1)

    def tasks_of_shards(self, ids: Sequence[str]) -> list[Index]:
        """List, for each shard, the positions of the ids whose rows may go there."""
        both = id_hashes(ids)
        pieces = looked_up(both[1], self.pieces, 1).astype(np.intp).clip(1, self.count)
        owner = np.arange(len(ids)).repeat(pieces)
        piece = np.arange(len(owner)) - (pieces.cumsum() - pieces)[owner]
        shard = (self.first_shard(*both)[owner] + piece) % self.count
        ends = np.bincount(shard, minlength=self.count).cumsum()[:-1]
        return np.split(owner[np.argsort(shard, kind="stable")], ends)
