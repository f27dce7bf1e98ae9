"""One machine's threads, on a table in memory or in a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polytask.engines.base import Engine, Raw, T
from polytask.engines.dealing import Deal
from polytask.model.store import in_chunks
from polytask.tables import streams
from polytask.tables.streams import Stream
from polytask.tables.table import Table
from polytask.training.scale.threads import in_threads


@dataclass(frozen=True)
class InMemory(Engine):
    raw: Raw

    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        parts = list(in_chunks(np.arange(self.raw.table.n_rows), streams.SHARD_ROWS))
        if deal:
            shard = np.concatenate([deal(self.raw.table.take(rows)) for rows in parts])
            parts = np.split(
                np.argsort(shard, kind="stable"), np.bincount(shard + 1).cumsum()[:-1]
            )[1:]
        loaders = ((i, partial(self.raw.take, rows)) for i, rows in enumerate(parts) if len(rows))
        return _run(work, loaders, parcels)


@dataclass(frozen=True)
class FromFile(Engine):
    stream: Stream
    read: Callable[[Table], Raw]

    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        with ExitStack() as stack:
            loaders: Iterable[tuple[int, Callable[[], Table]]] = (
                stack.enter_context(self.stream.shards(deal)).items()
                if deal
                else enumerate(partial(lambda table: table, each) for each in self.stream.chunks())
            )
            yield from _run(lambda table, parcel: work(self.read(table), parcel), loaders, parcels)


def _run(
    work: Callable[[Any, Any], T],
    loaders: Iterable[tuple[int, Callable[[], Any]]],
    parcels: Sequence[Any],
) -> Iterator[T]:
    def job(shard: int, load: Callable[[], Any]) -> T:
        return work(load(), parcels[shard] if parcels else None)

    return in_threads(partial(job, *each) for each in loaders)
