"""What a model remembers of its rows, so that it knows them when they come again.

A row's *identity* is a hash of its key, its time or its inputs. A *digest* is the sum of the hashes
of whole rows, targets included, so it ignores their order. It is kept only where the targets have
too much entropy to guess, which also rules out a match by chance.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model import hashes
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.hashes import Hashes
from polytask.model.ragged import rank_within
from polytask.model.store import HeadStore

SAFE_BITS = 40  # of entropy: a trillion guesses
_RECENT = 8  # batches that a task remembers
_ALL_BITS = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Batch:
    """Rows as a ledger sees them."""

    ids: Sequence[str]
    task: Annotated[Index, "rows"]
    time: Annotated[Floats, "rows"]
    whole: Hashes  # of each row's inputs and targets
    signed: Hashes  # the same with its task and weight, so that they add up over tasks
    target: Hashes
    identity: Hashes | None  # with its task

    @property
    def digest(self) -> Annotated[Hashes, "1"]:
        return sealed(self.signed.sum(keepdims=True))

    def count(self, rows: Mask | bool = True) -> Annotated[Index, "tasks"]:
        """Count how many of these rows each task has."""
        return np.bincount(self.task, rows * np.ones(len(self.task))).astype(np.intp)

    def ends(self, count: Annotated[np.ndarray, "tasks"]) -> Iterator[Mask]:
        """Mark each task's first rows, and then its last, since an export may run either way."""
        rank, count = rank_within(self.task, self.time), count.astype(np.intp)
        yield rank < count[self.task]
        yield rank >= (self.count() - count)[self.task]


class Entries(NamedTuple):
    """The records of some tasks. A task of which nothing is recorded has zeros."""

    n_rows: Annotated[np.ndarray, "tasks"]
    digest: Annotated[Hashes, "tasks"]  # of all those rows
    mask: Annotated[Hashes, "tasks"]  # the bits of that digest which are kept
    is_partial: Annotated[np.ndarray, "tasks"]  # whether some of those rows left no other trace
    n_last: Annotated[np.ndarray, "tasks"]  # its rows in the latest of `batches`
    batches: Annotated[Hashes, "tasks recent"]  # the digest of each as a whole, latest first
    n_tasks: Annotated[Hashes, "tasks recent"]  # in each of those


def digests(group: Index, rows: Hashes, n_groups: int) -> Annotated[Hashes, "groups"]:
    """Add up each group's hashes."""
    totals = np.zeros(n_groups, dtype=np.uint64)
    np.add.at(totals, group, rows)
    return totals


def sealed(sums: Hashes) -> Hashes:
    """Hash digests again, or the difference of two would give away the rows between them."""
    return hashes.of_ids(list(map(str, sums.tolist())))


def tie_chance(keys: Hashes, group: Index) -> float:
    """Estimate the chance that two rows of one group have the same key."""
    ties = np.unique(keys ^ hashes.mixed(group.astype(np.uint64)), return_counts=True)[1]
    sizes = np.bincount(group)
    return float((ties @ (ties - 1) + 1) / (sizes @ (sizes - 1) + 2))


@dataclass(frozen=True)
class Ledger:
    # What tells rows apart: "key", "time", "inputs", a day's "totals", or nothing.
    identity: str = ""
    ties: float = 0.5  # the chance that two rows at the fit had the same targets
    hidden_share: float = 1.0  # of a target's entropy, which its task does not give away
    store: HeadStore = field(default_factory=HeadStore)
    identities: HeadStore = field(default_factory=HeadStore)  # an array for each task
    total: int = 0  # the digest of all rows of all tasks, or 0

    def recall(self, ids: Sequence[str]) -> Entries:
        records = self.store.recall(ids, np.zeros(5 + 2 * _RECENT, dtype=np.uint64))
        return Entries._make([*records.T[:5], *np.split(records[:, 5:], 2, 1)])

    def keeping(self, ids: Sequence[str], entries: Entries) -> Ledger:
        records = np.column_stack([np.asarray(part, np.uint64) for part in entries])
        return replace(self, store=self.store.keeping(ids, records))

    def is_unguessable(self, target: Hashes, group: Index | int = 0) -> Annotated[Mask, "groups"]:
        """Test if each group's targets have too much entropy to guess, or to recur by chance."""
        group = group + np.zeros(len(target), dtype=np.intp)
        keys = target ^ hashes.mixed(group.astype(np.uint64))
        _, value, counts = np.unique(keys, return_inverse=True, return_counts=True)
        # A value that the group repeats is as likely as it is common there.
        share = (counts[value] - 1) / np.maximum(np.bincount(group)[group] - 1, 1)
        bits = np.bincount(group, -np.log2(np.where(share > 0, share, self.ties)), 1)
        return np.asarray(self.hidden_share * bits >= SAFE_BITS)

    def _identities(self, ids: Sequence[str]) -> Annotated[np.ndarray, "tasks"]:
        none = np.fromiter([np.zeros(0, np.uint64)], dtype=object)
        return np.asarray(self.identities.recall(ids, none)[:, 0])

    def has_identity(self, batch: Batch) -> Annotated[Mask, "rows"]:
        """Mark the rows whose identity is that of a row which was learnt."""
        if batch.identity is None:
            return np.zeros(len(batch.task), dtype=bool)
        return np.isin(batch.identity, np.concatenate(self._identities(batch.ids)))

    def replays(self, batch: Batch, suspects: Annotated[Mask, "rows"]) -> Annotated[Mask, "rows"]:
        """Mark the rows that add up to a digest: of a recent batch, of a task, or of all tasks.

        The `suspects` are tried, and the rows at either end of each task.
        """
        entries, task = self.recall(batch.ids), batch.task
        found = (entries.batches == batch.digest).any(1)[task]
        last, group = np.unique(entries.batches[:, 0], return_inverse=True)
        for rows in batch.ends(entries.n_last):
            sums = digests(group[task][rows], batch.signed[rows], len(last))
            found |= rows & (sealed(sums) == last)[group[task]]
        for rows in (suspects, *batch.ends(entries.n_rows)):
            sums = digests(task[rows], batch.whole[rows], len(batch.ids))
            is_match = (sums & entries.mask == entries.digest) & (entries.mask > 0)
            is_match |= int(hashes.mixed(batch.signed[rows]).sum()) == self.total > 0
            found |= rows & (is_match & (batch.count(found) < entries.n_rows))[task]
        return np.asarray(found)

    def recording(self, batch: Batch, is_new: Annotated[Mask, "rows"] | bool = True) -> Ledger:
        """Record a batch. The model already had the rows that are not `is_new`."""
        old, task, is_new = self.recall(batch.ids), batch.task, is_new | (batch.task < 0)
        # A batch that has all of a task's rows starts its record afresh.
        is_whole = batch.count(~is_new) == old.n_rows
        added = is_new | is_whole[task]
        has_digests = self.identity not in ("key", "time")
        is_safe = self.is_unguessable(batch.target, task) & has_digests
        mask = np.where(is_whole, is_safe * _ALL_BITS, old.mask)
        sums = old.digest * ~is_whole + digests(task[added], batch.whole[added], len(mask))
        n_rows = old.n_rows.astype(np.intp) + batch.count(is_new)
        new = Entries(n_rows, sums & mask, mask, old.is_partial * ~is_whole, *old[4:])
        if is_kept := has_digests and self.is_unguessable(batch.target)[0]:
            batches = np.insert(old.batches[:, :-1], 0, batch.digest[0], 1)
            n_tasks = np.insert(old.n_tasks[:, :-1], 0, len(mask), 1)
            new = new._replace(n_last=batch.count(), batches=batches, n_tasks=n_tasks)
        total = (self.total + int(hashes.mixed(batch.signed[is_new]).sum())) % 2**64
        has_total = self.total or (is_kept and not self.store.segments)
        ledger = replace(self.keeping(batch.ids, new), total=total * bool(has_total))
        if batch.identity is None:
            return ledger
        order = np.argsort(task[added], kind="stable")
        parts = np.split(batch.identity[added][order], batch.count(added).cumsum()[:-1])
        joined = map(np.union1d, self._identities(batch.ids), parts)
        records = np.fromiter(joined, dtype=object)[:, None]
        return replace(ledger, identities=self.identities.keeping(batch.ids, records))

    def without(self, ids: Collection[str]) -> Ledger:
        """Forget these tasks, and any digest that their rows went into."""
        if not any(task in self.store for task in ids):
            return self
        store, identities = self.store.without(ids), self.identities.without(ids)
        ledger = replace(self, store=store, identities=identities, total=0)
        entries = ledger.recall(kept := store.ids)
        _, batch, holders = np.unique(entries.batches, return_inverse=True, return_counts=True)
        is_whole = holders[batch] >= entries.n_tasks
        entries = entries._replace(batches=entries.batches * is_whole)
        return replace(ledger, store=HeadStore()).keeping(kept, entries) if kept else ledger

    def blank(self) -> Ledger:
        """Make a ledger of the same kind that has no rows."""
        return Ledger(self.identity, self.ties, self.hidden_share)
