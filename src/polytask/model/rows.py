"""Encoded rows of many tasks, and ways to take some of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Array, Floats, Index
from polytask.model.ragged import Blocks, rank_within

_RELATIVES = 8  # neighbouring tasks are sampled together, so that a sample shows what they share


@dataclass(frozen=True)
class Rows:
    """Rows that point into a table of distinct inputs, so that a trunk sees each input once."""

    inputs: Annotated[Array, "inputs columns"]
    input: Annotated[Index, "rows"]  # into `inputs`
    task: Annotated[Index, "rows"]  # from 0 to n_tasks - 1, none skipped
    y: Annotated[Array, "outputs rows"]  # 0 where not observed
    observed: Annotated[Array, "outputs rows"]  # 1 or 0
    offset: Annotated[Array, "outputs rows"]  # the known part of the score
    part: Annotated[Array, "outputs rows"]  # which part of a mixed likelihood applies
    weight: Annotated[Array, "rows"]  # positive
    time: Annotated[Floats, "rows"]  # all 0 unless the user forecasts
    origin: Annotated[Index, "rows"]  # position before any `take`
    given: Annotated[Array, "outputs rows"] = None  # trials, or the side of censoring, if needed
    outer: tuple[Annotated[Index, "rows"], ...] = ()  # the groups around the task, innermost first
    crossed: tuple[Annotated[Index, "rows"], ...] = ()  # into each crossed column's ids

    def __len__(self) -> int:
        return len(self.task)

    @cached_property
    def sizes(self) -> Index:
        return np.bincount(self.task)

    @property
    def n_tasks(self) -> int:
        return len(self.sizes)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.task, self.input)

    @cached_property
    def some_row(self) -> Annotated[Index, "tasks"]:
        row = np.empty(self.n_tasks, dtype=np.intp)
        row[self.task] = np.arange(len(self))
        return row

    def take(self, which: NDArray[Any]) -> Rows:
        """Take some of the rows, and number their tasks and inputs afresh."""
        used, input = np.unique(self.input[which], return_inverse=True)
        return Rows(
            inputs=self.inputs[used],
            input=input,
            task=np.unique(self.task[which], return_inverse=True)[1],
            y=self.y[:, which],
            observed=self.observed[:, which],
            offset=self.offset[:, which],
            part=self.part[:, which],
            weight=self.weight[which],
            time=self.time[which],
            origin=self.origin[which],
            given=None if self.given is None else self.given[:, which],
            outer=tuple(group[which] for group in self.outer),
            crossed=tuple(code[which] for code in self.crossed),
        )

    def shuffled_rank(self, rng: np.random.Generator) -> Index:
        """Number each task's rows from 0, in random order."""
        return rank_within(self.task, rng.random(len(self)))

    def sample(self, rng: np.random.Generator, *, max_rows: int, max_tasks: int) -> Rows:
        """Sample whole tasks where they fit, and the larger tasks' rows otherwise."""
        if len(self) <= max_rows and self.n_tasks <= max_tasks:
            return self
        n_tasks = int(np.clip(max_rows / np.median(self.sizes), max_tasks // 4, max_tasks))
        run = _RELATIVES if self.outer else 1
        chosen = rng.permutation(-(-self.n_tasks // run))[self.task // run] < -(-n_tasks // run)
        candidates = np.flatnonzero(chosen)
        by_rank = np.argsort(self.shuffled_rank(rng)[candidates], kind="stable")
        return self.take(np.sort(candidates[by_rank[:max_rows]]))

    def batches(self, rng: np.random.Generator, size: int) -> list[Rows]:
        """Split the rows into equal batches of about `size`.

        Only a task larger than that is cut.
        """
        if len(self) <= size:
            return [self]
        place = rng.permutation(self.n_tasks)[self.task]
        pieces = np.ceil(self.sizes / size).astype(int)[self.task]
        piece = self.shuffled_rank(rng) % pieces
        _, unit, counts = np.unique(
            place * (piece.max() + 1) + piece, return_inverse=True, return_counts=True
        )
        n_batches = -(-len(self) // size)
        batch = ((counts.cumsum() - counts / 2) * n_batches / len(self)).astype(int)[unit]
        order = np.argsort(batch, kind="stable")
        return [
            self.take(part) for part in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1)
        ]

    def chunks(self, size: int) -> list[Index]:
        """List positions of about `size` rows at a time, by task and time.

        Only huge tasks are cut.
        """
        order = np.lexsort((self.time, self.task))
        chunk = ((self.sizes.cumsum() - 1) // size)[self.task[order]]
        whole = np.split(order, np.flatnonzero(np.diff(chunk)) + 1)
        return [
            part for rows in whole for part in np.array_split(rows, -(-len(rows) // (4 * size)))
        ]
