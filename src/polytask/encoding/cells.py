"""A table's labels by task, whether it is long or wide. A *cell* is one target of one row."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.ragged import rank_within
from polytask.tables.ids import read_ids


@dataclass(frozen=True)
class Cells:
    """A table's labelled cells, grouped by task. Its arrays are (targets, rows)."""

    data: Labelled
    ids: list[str]
    task: Index
    counted: Mask  # one cell for each of a task's rows
    time: Floats | None  # (rows,)
    original: Index | None = None  # the row that each cell copies, or its own

    @classmethod
    def of(
        cls, schema: Schema, data: Labelled, time: Floats | None, original: Index | None = None
    ) -> Cells:
        counted = ~np.isnan(data.values)
        if schema.targets_are_tasks:
            present = np.asarray(counted.any(1))
            ids = [name for name, has in zip(schema.targets.names, present, strict=True) if has]
            task = np.maximum(present.cumsum() - 1, 0)[:, None]
        else:
            ids, task = read_ids(data.table, schema.task)
            counted = counted & ((counted.cumsum(0) == 1) | schema.targets_are_ids)
        return cls(data, ids, np.broadcast_to(task, counted.shape), counted, time, original)

    @cached_property
    def observed(self) -> Mask:
        return ~np.isnan(self.data.values)

    @cached_property
    def sizes(self) -> Index:
        """The number of rows in each task.

        Exact copies count once, since a split never parts them.
        """
        return np.bincount(self.task[self._distinct], minlength=len(self.ids))

    @cached_property
    def _distinct(self) -> Mask:
        if self.original is None:
            return self.counted
        return self.counted & (self.original == np.arange(self.counted.shape[1]))

    def ranks(self, rng: np.random.Generator) -> Index:
        """Number each task's rows from 0: by time if there is one, and otherwise at random."""
        counted = self._distinct
        key: NDArray[np.generic] = rng.random(counted.sum())
        if self.time is not None:
            key = np.lexsort((key, self.time[np.nonzero(counted)[1]])).argsort()
        rank = np.zeros(counted.shape, dtype=np.intp)
        rank[counted] = rank_within(self.task[counted], key)
        rank = np.where(counted, rank, rank.max(0))
        return rank if self.original is None else np.take_along_axis(rank, self.original, 1)

    def after(self, rank: Index, count: Index) -> Mask:
        """Mark the cells beyond each task's first `count` rows.

        Rows at one time stay on one side.
        """
        later = self.observed & (rank >= count[self.task])
        if self.time is None:
            return later
        time, last = np.broadcast_to(self.time, later.shape), np.full(len(self.ids), -np.inf)
        np.maximum.at(last, self.task[self.observed & ~later], time[self.observed & ~later])
        return later & (time > last[self.task])

    def spread(self, values: Floats, cells: Mask) -> Floats:
        """Put results for `data.only(cells)` back among all rows, with NaN elsewhere."""
        whole = np.full(cells.shape, np.nan)
        whole[:, cells.any(0)] = values
        return np.where(cells, whole, np.nan)

    def means(self, values: Floats, *, weighted: bool = False) -> Floats:
        """Average each task's cells, skipping NaN. A task with no cells gets NaN."""
        known, weight = ~np.isnan(values), np.ones(values.shape)
        if weighted and self.data.weight is not None:
            weight *= self.data.weight
        total, mass = (
            np.bincount(self.task[known], part[known], len(self.ids))
            for part in (weight * values, weight)
        )
        return total / np.where(mass > 0, mass, np.nan)

    def weights(self, cells: Mask) -> Floats:
        """Share a weight of 1 among each task's cells.

        A row's cells are one draw, so they add up.
        """
        counts = np.bincount(self.task[cells], minlength=len(self.ids))
        return cells / np.maximum(counts, 1)[self.task]

    def by_task(self, values: Floats) -> dict[str, Floats]:
        known = ~np.isnan(values)
        order = np.argsort(self.task[known], kind="stable")
        tasks, starts = np.unique(self.task[known][order], return_index=True)
        parts = np.split(values[known][order], starts[1:])
        return {self.ids[task]: part for task, part in zip(tasks, parts, strict=False)}
