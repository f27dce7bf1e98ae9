"""Which rows of a batch a model already has.

Rows count as seen only if chance is ruled out twice: that their hashes match by accident, and that
new rows honestly equal old ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.encoding.schema import Labelled
from polytask.model.arrays import Floats, Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.ledger import TASK_DIGESTS, Batch, Entries, digests
from polytask.model.predictive import Predictive
from polytask.model.ragged import rank_within
from polytask.model.terms import Dynamic
from polytask.serving import coincidence

_CHANCE = np.log(1e-5)  # the log of that below which a match is no coincidence
_LEAST_SHARE = 0.05  # of the rows: fewer that seem seen may be the sketches' own error
_EDITED = 0.1  # of a sketch, which a cumulative export may miss since its rows were corrected

PerTask = Annotated[Mask, "tasks"]


class Seen(NamedTuple):
    rows: Annotated[Mask, "rows"]  # the model has these
    is_whole: PerTask  # the batch has all of the task's earlier rows
    is_unsorted: PerTask  # the same, but which rows those are is unknown
    share: float  # of the other rows, roughly, that the model has too


@dataclass(frozen=True)
class Replays:
    fitted: Fitted
    data: Labelled
    encoded: Encoded

    @classmethod
    def of(cls, fitted: Fitted, data: Labelled) -> Replays:
        return cls(fitted, data, fitted.schema.encode(data.table, data))

    @cached_property
    def batch(self) -> Batch:
        return Batch.of(self.encoded)

    @cached_property
    def entries(self) -> Entries:
        return self.fitted.ledger.recall(self.encoded.ids)

    @cached_property
    def predictive(self) -> Predictive:
        return self.fitted.with_conformal(()).predict(self.data.table, needs_spread=False)

    @cached_property
    def _tie_chance(self) -> Annotated[Floats, "rows"]:
        given = self.data, self.encoded
        schema, ledger = self.fitted.schema, self.fitted.ledger
        chance = coincidence.of_inputs(schema, ledger.unrepeated, *given)
        return (
            chance * coincidence.of_targets(schema, ledger.ties, *given, self.predictive) + 1e-300
        )

    @cached_property
    def _recurrence(self) -> Annotated[Floats, "rows"]:
        """The chance that a new row honestly equals any of its task's earlier rows."""
        return np.minimum(self._tie_chance * self.entries.n_rows[self.batch.task], 1)

    @property
    def is_last_batch(self) -> bool:
        """Whether these very rows were the tasks' last batch, and are all that they have."""
        entries, batch = self.entries, self.batch
        is_last = entries.batches[:, 0] == batch.digest
        return bool((is_last & (entries.n_rows == batch.sizes)).all())

    def find(self) -> Seen:
        entries, task = self.entries, self.batch.task
        rows, is_whole = self._at_known_times(), np.zeros(len(entries.n_rows), dtype=bool)
        if not entries.n_rows.any():
            return Seen(rows, is_whole, is_whole, 0.0)
        for claimed in self._earlier_batches():
            if claimed.any() and np.log(self._tie_chance[claimed]).sum() < _CHANCE:
                rows = rows | claimed
        held, is_whole = self._whole_histories(is_settled=self._total(rows) > 0)
        is_unsorted = is_whole & (self._total(held) == 0)
        rows = rows | held
        share, is_all = self._overlap((self._total(rows) == 0)[task] & ~is_whole[task])
        return Seen(rows | is_all, is_whole, is_unsorted, share * (not is_all.any()))

    def share_seen(self) -> float:
        rows, _, is_unsorted, share = self.find()
        n_seen = rows.sum() + self.entries.n_rows[is_unsorted].sum()
        return min(float(n_seen / len(rows) + share * (1 - n_seen / len(rows))), 1)

    def _total(self, values: Floats | Mask) -> Annotated[Floats, "tasks"]:
        return np.bincount(self.batch.task, values).astype(float)

    def _at_known_times(self) -> Mask:
        """Where a series has one row at each time."""
        fitted, clock = self.fitted, self.fitted.schema.clock
        moving = fitted.terms_of(Dynamic)
        if not (clock and moving and clock.name in fitted.ledger.unrepeated):
            return np.zeros(len(self.batch.task), dtype=bool)
        rows, ids = self.encoded.rows, self.encoded.ids
        time = moving[0].calendar.time(clock.moments(rows.time))
        return moving[0].has_rows_at(ids, rows, time, fitted.recall(ids).n_rows[0][:, rows.task])

    def _ends(self, count: Annotated[np.ndarray, "tasks"]) -> Iterator[Mask]:
        """Each task's first rows, and then its last, since an export may run either way."""
        task, sizes = self.batch.task, self.batch.sizes
        rank, fits = rank_within(task, self.encoded.rows.time), (count <= sizes)[task]
        yield fits & (rank < count[task])
        yield fits & (rank >= (sizes - count)[task])

    def _earlier_batches(self) -> Iterator[Mask]:
        """The rows of a batch that is sent again: a recent one alone, or the last with more."""
        entries, batch = self.entries, self.batch
        yield (entries.batches == batch.digest).any(1)[batch.task]
        last, group = np.unique(entries.batches[:, 0], return_inverse=True)
        group = group[batch.task]
        for rows in self._ends(entries.n_last):
            yield rows & (digests(group[rows], batch.signed[rows], len(last)) == last)[group]

    def _whole_histories(self, is_settled: PerTask) -> tuple[Mask, PerTask]:
        """The tasks all of whose earlier rows are here, and those rows where they can be told."""
        entries, batch = self.entries, self.batch
        is_sketched = (entries.n_sketched == entries.n_rows) & (entries.n_rows > 0)
        n_set = entries.sketch.sum(1)
        missed = (entries.sketch & ~entries.sketch_of(batch.task, batch.rows)).sum(1)
        held = np.zeros(len(batch.task), dtype=bool)
        for rows in self._ends(entries.n_rows * (missed == 0)):
            found = digests(batch.task[rows], batch.rows[rows], len(missed)) % TASK_DIGESTS
            held |= rows & ((found == entries.digest) & (self._total(held) == 0))[batch.task]
        is_exact, has_enough = self._total(held) > 0, is_sketched & (batch.sizes >= entries.n_rows)
        matches = is_exact | (has_enough & (missed == 0) & ~is_settled)
        if not matches.any():
            return held, matches

        hit = -np.expm1(-batch.sizes / 2.0**entries.halvings / np.maximum(entries.n_bits, 1))
        hit += self._total(self._recurrence) / np.maximum(entries.n_rows, 1)
        by_sketch = n_set * np.log(np.minimum(hit, 1))
        honest = self._total(held * np.log(self._tie_chance))
        by_digest = np.logaddexp(honest, by_sketch + np.log(2 / TASK_DIGESTS))
        chance, n_known = np.where(is_exact, by_digest, by_sketch), (entries.n_rows > 0).sum()
        # If most tasks match, beyond what the luckiest of them would, it is a cumulative export.
        luck = -special.betaln(matches.sum() + 1, n_known - matches.sum() + 1) - np.log(n_known + 1)
        if 2 * matches.sum() > n_known and chance[matches].sum() + luck < _CHANCE:
            is_edited = has_enough & (missed <= np.ceil(_EDITED * n_set)) & (missed < n_set / 2)
            matches |= is_edited & ~is_settled
        else:
            matches &= chance + np.log(n_known) < _CHANCE
        return held & matches[batch.task], matches

    def _overlap(self, is_open: Mask) -> tuple[float, Mask]:
        """The share of these rows that the sketches know beyond chance; and the rows, if all."""
        entries, batch, none = self.entries, self.batch, np.zeros_like(is_open)
        is_open = is_open & (entries.n_rows > 0)[batch.task]
        is_sampled, bit = entries.places(batch.task, batch.rows)
        at = np.flatnonzero(is_open & is_sampled)
        at = at[np.unique(batch.signed[at], return_index=True)[1]]
        passes, fill = entries.sketch[batch.task[at], bit[at]], entries.fill[batch.task[at]]
        if not _is_excess(passes, fill):  # which spares most batches a prediction
            return 0.0, none
        expected = fill + (1 - fill) * self._recurrence[at]
        if not _is_excess(passes, expected):
            return 0.0, none
        is_all = passes.all() and is_sampled[is_open].all()
        return float((passes - expected).sum() / (1 - expected).sum()), is_open if is_all else none


def _is_excess(passes: Mask, chance: Floats) -> bool:
    """By Chernoff's bound on the number that pass."""
    if (passes - chance).sum() <= _LEAST_SHARE * (1 - chance).sum():
        return False
    seen, expected = passes.mean(), chance.mean()
    divergence = special.rel_entr([seen, 1 - seen], [expected, 1 - expected]).sum()
    return bool(-len(passes) * divergence < _CHANCE)
