"""A Dask DataFrame, on whichever scheduler is the default."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import polars as pl
from dask.base import persist
from dask.delayed import delayed

from polytask.engines.base import Engine, Raw, Shipped, T
from polytask.engines.dealing import Deal
from polytask.tables.frames import as_table
from polytask.tables.table import Table

_SHARD, _INDEX = "polytask shard", "polytask index"


@dataclass(frozen=True)
class Dask(Engine):
    frame: Any
    read: Callable[[Table], Raw]

    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        calls = _calls(self.frame, partial(_worked, work, self.read), deal, parcels)
        # The workers keep the results, and the driver takes them one at a time.
        for each in persist(*calls):
            yield from each.compute()


ENGINE = Dask


def extended(
    frame: Any,
    answer: Callable[[Table, Any], pl.DataFrame],
    empty: pl.DataFrame,
    deal: Deal | None,
    parcels: Sequence[Any],
) -> Any:
    """Add the answer's columns, lazily."""
    meta = _beside(frame._meta, empty)
    calls = _calls(frame, partial(_answered, answer, empty), deal, parcels)
    return dd.from_delayed(
        calls,
        meta,
        None if deal or not frame.known_divisions else frame.divisions,
        verify_meta=False,
    )


def _calls(
    frame: Any, function: Callable[[Any, Any], Any], deal: Deal | None, parcels: Sequence[Any]
) -> list[Any]:
    shipped, index = delayed(Shipped.of(function), traverse=False), frame.index.name
    if deal:
        frame = frame.map_partitions(partial(_dealt, deal), meta=_dealt(deal, frame._meta))
        frame = frame.set_index(_SHARD, divisions=[*range(deal.count + 1)])
    sent = [delayed(each, traverse=False) for each in parcels]
    return [
        delayed(_call)(shipped, part, index, sent[i] if sent else None)
        for i, part in enumerate(frame.to_delayed())
    ]


def _dealt(deal: Deal, part: Any) -> Any:
    shard = deal(as_table(part)) if len(part) else np.zeros(0, np.intp)
    return part.assign(**{_SHARD: shard, _INDEX: part.index})[shard >= 0]


def _call(function: Shipped, part: Any, index: str | None, parcel: Any) -> Any:
    return function(part.set_index(_INDEX).rename_axis(index) if _INDEX in part else part, parcel)


def _worked(
    work: Callable[[Raw, Any], T], read: Callable[[Table], Raw], part: Any, parcel: Any
) -> list[T]:
    return [work(read(as_table(part)), parcel)] if len(part) else []


def _answered(
    answer: Callable[[Table, Any], pl.DataFrame], empty: pl.DataFrame, part: Any, parcel: Any
) -> Any:
    return _beside(part, answer(as_table(part), parcel) if len(part) else empty)


def _beside(part: Any, found: pl.DataFrame) -> Any:
    return part.assign(**{column.name: column.to_numpy() for column in found})
