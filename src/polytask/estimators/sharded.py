"""Training rows as a sample in hand and further shards, for tables that are large or spread out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polytask.core.ragged import Index
from polytask.core.rows import Rows
from polytask.core.team import Team
from polytask.core.workload import Checkpoint, Workload
from polytask.errors import PolytaskError, warn
from polytask.estimators.inputs import read_weights, split_target
from polytask.estimators.schema import Batch, Labelled, Schema
from polytask.tables import limits, streams
from polytask.tables.columns import Floats
from polytask.tables.ids import key_of, read_ids
from polytask.tables.splits import ColumnRef
from polytask.tables.streams import Stream
from polytask.tables.table import Table, listing


class Raw(NamedTuple):
    """Rows whose targets have not been read yet."""

    table: Table
    targets: Table
    weight: Floats | None

    def take(self, rows: Index) -> Raw:
        weight = None if self.weight is None else self.weight[rows]
        return Raw(self.table.take(rows), self.targets.take(rows), weight)

    def labelled(self, schema: Schema) -> Labelled:
        """Without the rows that have no target or no weight, of which there may be none."""
        data = Labelled(self.table, schema.targets.read(self.targets), self.weight)
        kept = ~np.isnan(data.values).all(0) & (self.weight is None or self.weight > 0)
        return data if kept.all() else data.take(np.flatnonzero(kept))


@dataclass(frozen=True)
class Shards:
    """This rank's rows. The first shard's, from every rank, make up `in_hand`."""

    loaders: Sequence[Callable[[], Raw]]
    in_hand: Raw
    labels: Table  # target cells among which every class occurs
    ids: frozenset[str]  # this rank's
    n_rows: int  # on all ranks
    n_tasks: int
    team: Team = field(default_factory=Team)

    def workload(self, schema: Schema, batch: Batch, checkpoint: Checkpoint | None) -> Workload:
        def rows(load: Callable[[], Raw]) -> Rows | None:
            data = load().labelled(schema)
            return schema.batch(data.table, data).rows if data.table.n_rows else None

        is_own = np.array([task in self.ids for task in batch.ids]) if self.team.size > 1 else None
        if not all(self.team.gather(is_own is None or is_own.any())):
            raise PolytaskError("Every rank needs rows that have a target.")
        further = [partial(rows, load) for load in self.loaders[1:]]
        n_rows = round(self.n_rows * len(batch.rows) / self.in_hand.table.n_rows)
        n_tasks = max(self.n_tasks, batch.rows.n_tasks)
        return Workload(n_rows, n_tasks, further, is_own, self.team, checkpoint)

    def each(self, schema: Schema) -> Iterator[Labelled]:
        left_out = 0
        for load in self.loaders:
            data = (raw := load()).labelled(schema)
            left_out += raw.table.n_rows - data.table.n_rows
            if data.table.n_rows:
                yield data
        if left_out:
            warn(f"Left out {left_out:,} row(s) with an empty target or a weight of zero.")


@contextmanager
def open_shards(
    source: Stream | Raw,
    y: Any,
    sample_weight: Any,
    task: Sequence[ColumnRef],
    team: Team,
    rng: np.random.Generator,
) -> Iterator[Shards]:
    size = max(streams.SHARD_ROWS // team.size, 1)
    if isinstance(source, Raw):
        names = list(map(source.table.resolve, task))
        own, count = read_ids(source.table, names)[1], -(-source.table.n_rows // size)
        shard = streams.dealer(np.bincount(own), count, rng)(own)
        parts = np.split(np.argsort(shard, kind="stable"), np.bincount(shard).cumsum()[:-1])
        yield _survey([partial(source.take, rows) for rows in parts if len(rows)], names, team)
        return
    weight = read_weights(sample_weight, source.n_rows)

    def raw(load: Callable[[], Table]) -> Raw:
        table, targets, _, _ = split_target(whole := load(), y, [])
        assert whole.row_numbers is not None
        return Raw(table, targets, None if weight is None else weight[whole.row_numbers - 1])

    names = list(map(split_target(source.head(), y, [])[0].resolve, task))
    with source.shards(names, size, rng) as loaders:
        yield _survey([partial(raw, load) for load in loaders], names, team)


def _survey(loaders: Sequence[Callable[[], Raw]], task: list[str], team: Team) -> Shards:
    """Find the tasks and the classes, and share a sample with the other ranks."""
    ids: set[str] = set()
    n_rows, labels = 0, []
    for load in loaders:
        table, targets, _ = load()
        ids.update(read_ids(table, task)[0])
        n_rows += table.n_rows
        labels.append(_joined([targets.take(_first_of_each_value(targets))]))  # a copy, not a view
    everyone = team.gather((n_rows, ids, loaders[0](), _joined(labels)))
    counts, each_ids, samples, each_labels = zip(*everyone, strict=True)
    all_ids = list(chain.from_iterable(each_ids))
    if len(set(all_ids)) < len(all_ids):
        found, repeats = np.unique(all_ids, return_counts=True)
        raise PolytaskError(
            f"The task(s) {listing(map(key_of, found[repeats > 1].tolist()))} are on more than one "
            "rank. Give each rank its own tasks."
        )
    tables, target_tables, weights = zip(*samples, strict=True)
    weight = None
    if any(own is not None for own in weights):
        weight = np.concatenate(
            [np.ones(s.table.n_rows) if s.weight is None else s.weight for s in samples]
        )
    in_hand = Raw(_joined(tables), _joined(target_tables), weight)
    team = replace(team, share=n_rows / sum(counts))
    return Shards(
        loaders, in_hand, _joined(each_labels), frozenset(ids), sum(counts), len(all_ids), team
    )


def _first_of_each_value(targets: Table) -> Index:
    """Up to one more for each column than there may be classes."""
    firsts = [targets[name].arg_unique().head(limits.CLASSES + 2) for name in targets.names]
    return np.unique(pl.concat(firsts).to_numpy()).astype(np.intp)


def _joined(tables: Sequence[Table]) -> Table:
    first = tables[0]
    if any(table.names != first.names for table in tables):
        raise PolytaskError("Every rank's table must have the same columns, in the same order.")
    frames = [pl.DataFrame({name: table[name] for name in first.names}) for table in tables]
    frame = pl.concat(frames, how="vertical_relaxed")
    numbers = [np.arange(t.n_rows) if t.row_numbers is None else t.row_numbers for t in tables]
    return replace(
        first, n_rows=len(frame), fetch=frame.to_series, row_numbers=np.concatenate(numbers)
    )
