"""The ranks that torchrun started, each with the rows of its own tasks. All get the whole model."""

from __future__ import annotations

import atexit
import datetime
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from torch import distributed as dist

from polytask.engines.base import Engine, Raw, T
from polytask.engines.dealing import Deal
from polytask.errors import PolytaskError
from polytask.tables.ids import key_of, read_ids
from polytask.tables.table import listing

# The others wait while one rank fits the sample. A process that dies is noticed at once.
_TIMEOUT = datetime.timedelta(hours=2)


@dataclass(frozen=True)
class Ranks(Engine):
    own: Engine

    @classmethod
    def of(cls, own: Engine, task: Sequence[str]) -> Ranks:
        join()

        def ids(raw: Raw) -> list[str]:
            return read_ids(table, task)[0] if (table := raw.usable().table).n_rows else []

        counts = Counter(chain.from_iterable(_gathered(lambda: {*chain(*own.map(ids))})))
        if repeated := sorted(key for key, count in counts.items() if count > 1):
            raise PolytaskError(
                f"The task(s) {listing(map(key_of, repeated))} are on more than one rank. Give "
                "each rank its own tasks."
            )
        return cls(own)

    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        return chain.from_iterable(_gathered(lambda: list(self.own.run(work, deal, parcels))))

    def once(self, work: Callable[[], T]) -> T:
        """Run it on rank 0. Machines round differently, so one must decide."""
        found: T = _gathered(lambda: None if dist.get_rank() else work())[0]
        return found


def join() -> tuple[int, int]:
    """Join the caller's process group or a new one, and give this rank and how many there are."""
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise PolytaskError("A distributed fit must be started by torchrun.")
        with _talking():
            dist.init_process_group("gloo", timeout=_TIMEOUT)
        atexit.register(_leave)
    return dist.get_rank(), dist.get_world_size()


def _gathered(work: Callable[[], Any]) -> list[Any]:
    """Give every rank all ranks' results. If one refuses its input, all do."""
    try:
        found = work()
    except PolytaskError as error:
        found = error
    values = [None] * dist.get_world_size()
    with _talking():
        dist.all_gather_object(values, found, _group(dist.group.WORLD))
    for value in values:
        if isinstance(value, PolytaskError):
            raise value
    return values


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise PolytaskError(
            f"Lost contact with another rank, so the fit stopped ({cause})"
        ) from None


@lru_cache(maxsize=1)
def _group(world: object) -> Any:
    """Make a group that can carry objects, which NCCL cannot, and that waits long enough."""
    return dist.new_group(backend="gloo", timeout=_TIMEOUT)


def _leave() -> None:
    """Close the process group, as gloo's threads can abort a process that exits with it open."""
    _group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
