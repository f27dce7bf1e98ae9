"""Training rows as a sample in hand and further shards, for tables that are large or spread out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.arguments import ColumnRef
from polytask.encoding.crossed import CrossedColumn
from polytask.encoding.inputs import COUNT, is_list_of_text, read_weights
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats, Index
from polytask.model.encoded import Encoded
from polytask.model.rows import Rows
from polytask.tables import streams
from polytask.tables.frames import as_table
from polytask.tables.ids import key_of, read_ids
from polytask.tables.numbers import tidy_text
from polytask.tables.streams import Stream
from polytask.tables.table import Table, listing
from polytask.training.scale.census import Census
from polytask.training.scale.ranks import Ranks
from polytask.training.scale.workload import Workload

_RARE_ROWS = 200  # taken in hand, of a target that the first shard lacks


class Raw(NamedTuple):
    """Rows whose targets have not been read yet."""

    table: Table
    targets: Table
    weight: Floats | None

    def take(self, rows: Index) -> Raw:
        weight = None if self.weight is None else self.weight[rows]
        return Raw(self.table.take(rows), self.targets.take(rows), weight)

    def usable(self) -> Raw:
        """Drop the rows that have no target or no weight, which may be all of them."""
        kept = self.filled().any(0) & (self.weight is None or self.weight > 0)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def filled(self) -> NDArray[np.bool_]:
        """Mark the cells that have a target: (targets, rows)."""
        columns = (self.targets[name] for name in self.targets.names)
        cells = (
            c.cast(pl.Float64).fill_nan(None) if c.dtype.is_numeric() else tidy_text(c)
            for c in columns
        )
        return np.array([column.is_not_null().to_numpy() for column in cells])

    def labelled(self, schema: Schema) -> Labelled:
        return Labelled(self.table, schema.targets.read(self.targets), self.weight)


@dataclass(frozen=True)
class Shards:
    """This rank's rows. Each rank's first shard, and rows with what it lacks, are `in_hand`."""

    loaders: Sequence[Callable[[], Raw]]
    in_hand: Raw
    originals: NDArray[np.object_] | None  # its targets as the user gave them, if not by name
    ids: frozenset[str]  # this rank's
    n_rows: int  # on all ranks
    n_tasks: int
    ranks: Ranks
    recurring: tuple[str, ...]  # categories of so many levels that in hand they look like ids

    def with_recurring(self, schema: Schema) -> Schema:
        taken = {
            *schema.timetable.columns,
            *schema.timetable.unread,
            *schema.ids,
            *schema.measures,
            *schema.unread,
        }
        names = (name for name in self.recurring if name not in taken)
        found = (CrossedColumn(name, is_category=True) for name in names)
        return replace(schema, crossed=(*schema.crossed, *found))

    def each(self, schema: Schema) -> Iterator[Labelled]:
        """Yield each shard's labelled rows, before any sum into periods."""
        return (schema.each_key_once(load().usable().labelled(schema)) for load in self.loaders)

    def workload(self, schema: Schema, in_hand: Encoded) -> Workload:
        place = {task: i for i, task in enumerate(in_hand.ids)}

        def further(load: Callable[[], Raw]) -> tuple[Rows, Index]:
            data = schema.in_periods(schema.each_key_once(load().usable().labelled(schema)))
            encoded = schema.encode(data.table, data)
            return encoded.rows, np.array([place.get(task, -1) for task in encoded.ids])

        is_own = (
            np.array([schema.stated(task) in self.ids for task in place])
            if self.ranks.size > 1
            else None
        )
        n_rows = round(self.n_rows * len(in_hand.rows) / self.in_hand.table.n_rows)
        shards = [partial(further, load) for load in self.loaders[1:]]
        return Workload(n_rows, max(self.n_tasks, len(place)), shards, is_own, self.ranks)


@contextmanager
def open_shards(
    source: Stream | Raw,
    y: Any,
    sample_weight: Any,
    task: Sequence[ColumnRef],
    ranks: Ranks,
    rng: np.random.Generator,
) -> Iterator[Shards]:
    """Deal a table into shards.

    For a stream, `y` names the targets, or is None to count rows. Otherwise it is what they were
    read from, or None.
    """
    size = max(streams.SHARD_ROWS // ranks.size, 1)
    if isinstance(source, Raw):
        names, kept = list(map(source.table.resolve, task)), source.usable()
        code = read_ids(kept.table, names)[1]
        shard = streams.dealer(np.bincount(code), -(-len(code) // size) or 1, rng)(code)
        parts = np.split(np.argsort(shard, kind="stable"), np.bincount(shard).cumsum()[:-1])
        loaders: list[Callable[[], Raw]] = [partial(kept.take, rows) for rows in parts]
        cells = None if y is None or isinstance(y, Table) else np.asarray(y, dtype=object)
        if cells is not None and (numbers := source.targets.row_numbers) is not None:
            cells = cells[np.searchsorted(numbers, np.arange(numbers[-1] + 1))]  # rows were copied
        yield _survey(loaders, names, source.table.n_rows - len(code), cells, ranks)
        return
    named = [y] if isinstance(y, str) else y if is_list_of_text(y) else [] if y is None else None
    if named is None or len(named) > len(source.sample.names):
        raise PolytaskError("X is too large to read at once, so y must name its target column(s).")
    weight = read_weights(sample_weight, source)

    def raw(load: Callable[[], Table]) -> Raw:
        whole = load()
        assert whole.row_numbers is not None
        weights = None if weight is None else weight[whole.row_numbers - 1]
        targets = whole.select(named) if named else as_table({COUNT: np.ones(whole.n_rows)})
        return Raw(whole.without(named), targets, weights)

    names = list(map(source.sample.without(named).resolve, task))
    with source.shards(names, size, rng) as tables:
        yield _survey([partial(raw, load) for load in tables], names, 0, None, ranks)


def _survey(
    loaders: Sequence[Callable[[], Raw]],
    task: list[str],
    left_out: int,
    y: NDArray[np.object_] | None,
    ranks: Ranks,
) -> Shards:
    """Find this rank's tasks, and a sample in which every target, class and level occurs."""
    ids: set[str] = set()
    sample: list[Raw] = []
    has_values: Any = np.False_  # for each target
    n_rows, useful, census = 0, [], None
    for load in loaders:
        raw = (whole := load()).usable()
        n_rows += raw.table.n_rows
        left_out += whole.table.n_rows - raw.table.n_rows
        if not raw.table.n_rows:
            continue
        useful.append(load)
        names, own_task = read_ids(raw.table, task)
        ids.update(names)
        filled = raw.filled()
        wanted = filled & ~np.reshape(has_values, (-1, 1))
        if census is None:
            census, rows = Census(raw.table, raw.targets, own_task, task), np.arange(len(own_task))
        else:
            wanted &= wanted.cumsum(1) <= _RARE_ROWS
            telling = census.wanted(raw.table, raw.targets, own_task)
            rows = np.union1d(np.flatnonzero(wanted.any(0)), telling)
        if rows.size:
            sample.append(_stacked([raw.take(rows)]))
        has_values = has_values | filled.any(1)
    if not all(ranks.gather(n_rows > 0)):
        where = " of one rank" * (ranks.size > 1)
        raise PolytaskError(f"The target is empty or has a weight of zero in every row{where}.")
    if left_out:
        warn(f"Left out {left_out:,} row(s) with an empty target or a weight of zero.")
    assert census is not None
    in_hand = _stacked(sample)
    originals = None if y is None else y[in_hand.targets.row_numbers]
    local = Shards(
        useful, in_hand, originals, frozenset(ids), n_rows, len(ids), ranks, census.recurring
    )
    return _with_other_ranks(local) if ranks.size > 1 else local


def _with_other_ranks(local: Shards) -> Shards:
    each_rank = local.ranks.gather(replace(local, loaders=()))
    counts = Counter(chain.from_iterable(rank.ids for rank in each_rank))
    if repeated := sorted(task for task, count in counts.items() if count > 1):
        raise PolytaskError(
            f"The task(s) {listing(map(key_of, repeated))} are on more than one rank. Give each "
            "rank its own tasks."
        )
    n_rows = sum(rank.n_rows for rank in each_rank)
    originals = [rank.originals for rank in each_rank if rank.originals is not None]
    return replace(
        local,
        in_hand=_stacked([rank.in_hand for rank in each_rank]),
        originals=np.concatenate(originals) if len(originals) == len(each_rank) else None,
        n_rows=n_rows,
        n_tasks=len(counts),
        ranks=replace(local.ranks, share=local.n_rows / n_rows),
    )


def _stacked(parts: Sequence[Raw]) -> Raw:
    tables, targets, weights = zip(*parts, strict=True)
    each = [np.ones(part.table.n_rows) if part.weight is None else part.weight for part in parts]
    weight = None if all(weight is None for weight in weights) else np.concatenate(each)
    return Raw(_joined(tables), _joined(targets), weight)


def _joined(tables: Sequence[Table]) -> Table:
    """Stack tables into a copy, which keeps no shard alive."""
    first = tables[0]
    if any(table.names != first.names for table in tables):
        raise PolytaskError("Every rank's table must have the same columns, in the same order.")
    frames = [pl.DataFrame({name: table[name] for name in first.names}) for table in tables]
    frame = pl.concat(frames, how="vertical_relaxed")
    numbers = np.concatenate([table.numbers for table in tables])
    n_rows = len(numbers)
    return replace(first, n_rows=n_rows, fetch=frame.to_series, row_numbers=numbers).spelt_like(
        first
    )
