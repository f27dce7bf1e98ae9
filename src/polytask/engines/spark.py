"""A Spark DataFrame. Rows cross its shuffle as blocks of Arrow, which the JVM need not read."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import cloudpickle
import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from polytask.engines.base import Engine, Raw, Shipped, T
from polytask.engines.dealing import Deal
from polytask.tables import streams
from polytask.tables.frames import as_table
from polytask.tables.table import Table

_BLOCKS = "shard long, has_rows boolean, block binary"


@dataclass(frozen=True)
class Spark(Engine):
    frame: Any
    read: Callable[[Table], Raw]

    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        found = _mapped(
            self.frame, partial(_worked, work, self.read), "result binary", deal, parcels
        )
        # The workers keep the results, and the driver takes them one partition at a time.
        found = found.persist(StorageLevel.DISK_ONLY)
        try:
            found.count()
            yield from (pickle.loads(row.result) for row in found.toLocalIterator())
        finally:
            found.unpersist()


ENGINE = Spark


def extended(
    frame: Any,
    answer: Callable[[Table, Any], pl.DataFrame],
    empty: pl.DataFrame,
    deal: Deal | None,
    parcels: Sequence[Any],
) -> Any:
    """Add the answer's columns, lazily."""
    schema = StructType([*frame.schema, *from_arrow_schema(_as_arrow(empty).schema)])
    return _mapped(frame, partial(_answered, answer), schema, deal, parcels)


def _mapped(
    frame: Any,
    function: Callable[[Any, Any], Any],
    schema: Any,
    deal: Deal | None,
    parcels: Sequence[Any],
) -> Any:
    shipped, size = Shipped.of(function), streams.SHARD_ROWS
    if not deal:
        return frame.mapInArrow(partial(_of_partition, shipped, size), schema)
    blocks = frame.mapInArrow(partial(_dealt, deal, size), _BLOCKS)
    if parcels:
        sent = [(shard, False, pickle.dumps(parcel)) for shard, parcel in enumerate(parcels)]
        blocks = blocks.union(frame.sparkSession.createDataFrame(sent, _BLOCKS))
    blocks = blocks.repartition(deal.count, "shard").sortWithinPartitions("shard")
    return blocks.mapInArrow(partial(_of_shards, shipped), schema)


def _joined(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Join Spark's small batches into tables of about `size` rows."""
    held: list[Any] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= size:
            yield pa.Table.from_batches(held)
            held = []
    if any(map(len, held)):
        yield pa.Table.from_batches(held)


def _of_partition(function: Shipped, size: int, batches: Iterable[Any]) -> Iterator[Any]:
    for rows in _joined(batches, size):
        yield from function(rows, None).to_batches()


def _dealt(deal: Deal, size: int, batches: Iterable[Any]) -> Iterator[Any]:
    for rows in _joined(batches, size):
        order = np.argsort(shard := deal(_as_table(rows)), kind="stable")
        if len(order := order[shard[order] >= 0]):
            shards, starts = np.unique(shard[order], return_index=True)
            blocks = [_packed(rows.take(part)) for part in np.split(order, starts[1:])]
            yield pa.record_batch(
                {"shard": shards, "has_rows": [True] * len(blocks), "block": blocks}
            )


def _of_shards(function: Shipped, batches: Iterable[Any]) -> Iterator[Any]:
    blocks = (block for batch in batches for block in batch.to_pylist())
    for _, own in groupby(blocks, lambda block: block["shard"]):
        parts, parcel = [], None
        for block in own:
            if block["has_rows"]:
                parts.append(pa.ipc.open_stream(block["block"]).read_all())
            else:
                parcel = pickle.loads(block["block"])
        if parts:
            yield from function(pa.concat_tables(parts), parcel).to_batches()


def _packed(rows: Any) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def _as_table(rows: Any) -> Table:
    return as_table(pl.from_arrow(rows))


def _as_arrow(found: pl.DataFrame) -> Any:
    return pa.table(
        {
            c.name: pa.array(c.to_list(), pa.string()) if c.dtype == pl.String else c.to_numpy()
            for c in found
        }
    )


def _worked(
    work: Callable[[Raw, Any], T], read: Callable[[Table], Raw], rows: Any, parcel: Any
) -> Any:
    return pa.table({"result": [cloudpickle.dumps(work(read(_as_table(rows)), parcel))]})


def _answered(answer: Callable[[Table, Any], pl.DataFrame], rows: Any, parcel: Any) -> Any:
    found = _as_arrow(answer(_as_table(rows), parcel))
    return pa.table([*rows.columns, *found.columns], [*rows.column_names, *found.column_names])
