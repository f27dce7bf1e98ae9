"""What a model remembers of the rows that it has learnt from: enough to know them in bulk when they
come again, and too little to give any one of them back.

A *digest* is the sum of some rows' hashes, so it ignores their order. A *sketch* is a Bloom filter
of two bits for each row, which about two in five of all other rows pass too.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model import hashes
from polytask.model.arrays import Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.hashes import Hashes
from polytask.model.store import HeadStore

TASK_DIGESTS, BATCH_DIGESTS = 2**16, 2**32  # how many different ones there are
ROW_BITS = 52  # of a row's hash
_RECENT = 8  # batches that a task remembers
_LEAST_BITS, _MOST_BITS = 16, 256  # of a sketch
_CAPACITY = 1.4  # rows for each bit, at which a sketch is three quarters full


class Entries(NamedTuple):
    """Of some tasks. A task of which nothing is recorded has zeros."""

    n_rows: Annotated[Index, "tasks"]
    digest: Annotated[Index, "tasks"]  # of all those rows
    n_last: Annotated[Index, "tasks"]  # of its rows in its last batch
    n_sketched: Annotated[Index, "tasks"]
    n_bits: Annotated[Index, "tasks"]  # that its sketch uses
    halvings: Annotated[Index, "tasks"]  # a large task sketches one row in two to this power
    batches: Annotated[Index, "tasks recent"]  # the digest of each as a whole, latest first
    sketch: Annotated[Mask, "tasks bits"]

    @classmethod
    def unpacked(cls, records: Annotated[np.ndarray, "tasks entries"]) -> Entries:
        numbers, words = np.split(records, [6 + _RECENT], 1)
        sketch = np.unpackbits(np.ascontiguousarray(words, "<u4").view(np.uint8), 1)
        numbers = numbers.astype(np.intp)
        return cls._make([*numbers.T[:6], numbers[:, 6:], sketch.astype(bool)])

    def packed(self) -> Annotated[np.ndarray, "tasks entries"]:
        words = np.packbits(self.sketch, 1).view("<u4")
        return np.column_stack([*self[:-1], words]).astype(np.uint32)

    def only(self, is_kept: Annotated[Mask, "tasks"]) -> Entries:
        """With nothing recorded of the other tasks."""
        return Entries._make((part.T * is_kept).T for part in self)

    @property
    def fill(self) -> Annotated[np.ndarray, "tasks"]:
        """The chance that a fresh row passes the sketch, if it is sampled."""
        return self.sketch.sum(1) / np.maximum(self.n_bits, 1)

    def places(self, task: Index, rows: Hashes) -> tuple[Annotated[Mask, "rows"], Index]:
        """Whether its task's sketch samples each row, and the row's bit there."""
        row, n_bits = rows.astype(np.intp), self.n_bits[task]
        is_sampled = (row >> (ROW_BITS - self.halvings[task]) == 0) & (n_bits > 0)
        return is_sampled, row % np.maximum(n_bits, 1)

    def sketch_of(self, task: Index, rows: Hashes) -> Annotated[Mask, "tasks bits"]:
        is_sampled, bit = self.places(task, rows)
        sketch = np.zeros_like(self.sketch)
        sketch[task[is_sampled], bit[is_sampled]] = True
        return sketch

    def with_rows(self, task: Index, rows: Hashes) -> Entries:
        """A full sketch starts again if the new rows outnumber its own, and otherwise stays."""
        count = np.bincount(task, minlength=len(self.n_rows))
        has_room = (self.n_sketched + count) / 2.0**self.halvings <= _CAPACITY * self.n_bits
        restarts = ~has_room & (count > self.n_sketched)
        halvings = np.ceil(np.log2(np.maximum(2 * count / _MOST_BITS, 1))).astype(np.intp)
        n_bits = np.maximum(2 * count >> halvings, _LEAST_BITS)
        sized = self._replace(
            n_bits=np.where(restarts, n_bits, self.n_bits),
            halvings=np.where(restarts, halvings, self.halvings),
        )
        grows = has_room | restarts
        return sized._replace(
            n_rows=self.n_rows + count,
            digest=(self.digest + digests(task, rows, len(count))) % TASK_DIGESTS,
            n_sketched=self.n_sketched * ~restarts + count * grows,
            sketch=self.sketch & ~restarts[:, None] | sized.sketch_of(task, rows) & grows[:, None],
        )


def digests(group: Index, rows: Hashes, n_groups: int) -> Annotated[Index, "groups"]:
    totals = np.zeros(n_groups, dtype=np.uint64)
    np.add.at(totals, group, rows)
    return (totals % np.uint64(BATCH_DIGESTS)).astype(np.intp)


@dataclass(frozen=True)
class Batch:
    """Rows as a ledger sees them."""

    ids: Sequence[str]
    task: Annotated[Index, "rows"]
    rows: Hashes
    signed: Hashes  # with each row's task and weight, so that they add up over tasks

    @classmethod
    def of(cls, encoded: Encoded) -> Batch:
        task, rows = encoded.rows.task, hashes.of_rows(encoded) >> np.uint64(64 - ROW_BITS)
        weight = hashes.of_numbers(encoded.rows.weight[:, None])
        signed = hashes.mixed(rows ^ hashes.of_ids(encoded.ids)[task] ^ weight)
        return cls(encoded.ids, task, rows, signed)

    @cached_property
    def sizes(self) -> Annotated[Index, "tasks"]:
        return np.bincount(self.task)

    @cached_property
    def digest(self) -> int:
        return int(self.signed.sum()) % BATCH_DIGESTS


@dataclass(frozen=True)
class Ledger:
    store: HeadStore = field(default_factory=HeadStore)
    unrepeated: tuple[str, ...] = ()  # columns in which the fit saw no task have a value twice
    ties: float = 0.0  # the chance that two of a task's rows at the fit had the same targets

    def recall(self, ids: Sequence[str]) -> Entries:
        blank = np.zeros(6 + _RECENT + _MOST_BITS // 32, dtype=np.uint32)
        return Entries.unpacked(self.store.recall(ids, blank))

    def keeping(self, ids: Sequence[str], entries: Entries) -> Ledger:
        return replace(self, store=self.store.keeping(ids, entries.packed()))

    def recording(
        self,
        batch: Batch,
        is_learnt: Annotated[Mask, "rows"] | bool = True,
        is_whole: Annotated[Mask, "tasks"] | bool = False,
    ) -> Ledger:
        """`is_whole` marks the tasks that have, from now on, just their rows in this batch."""
        is_whole = np.broadcast_to(is_whole, len(batch.ids))
        old, counts = self.recall(batch.ids), is_learnt | is_whole[batch.task]
        new = old.only(~is_whole).with_rows(batch.task[counts], batch.rows[counts])
        latest = np.full((len(batch.ids), 1), batch.digest)
        batches = np.hstack([latest, old.batches[:, :-1]])
        return self.keeping(batch.ids, new._replace(n_last=batch.sizes, batches=batches))

    def blanked(self, ids: Sequence[str]) -> Ledger:
        """Unlike `without`, this copies no other task's entry."""
        return self.keeping(ids, Ledger().recall(ids))

    def without(self, ids: Collection[str]) -> Ledger:
        return replace(self, store=self.store.without(ids))
