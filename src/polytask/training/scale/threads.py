"""How a fit uses the cores.

A fit is thousands of short operations. Threads within each would gain little, and would spin
while they wait, which is ruinous when cores are shared. So each operation gets one thread, and a
large table's trunks are fitted side by side.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_pools, _all_cores = cache(ThreadpoolController), cache(cpu_count)  # slow to find


@contextmanager
def one_thread_each() -> Iterator[None]:
    with _pools().limit(limits=1, user_api="blas"):
        yield


def side_by_side(calls: Sequence[Callable[[], T]], *, at_once: bool = True) -> list[T]:
    """Run calls in threads.

    The first runs in the calling thread, where an interrupt can reach it.
    """
    if min(len(calls), _n_cores()) < 2 or not at_once:
        return [call() for call in calls]
    with ThreadPoolExecutor(_n_cores()) as pool:
        queued = [pool.submit(call) for call in calls[1:]]
        try:
            return [calls[0](), *(future.result() for future in queued)]
        finally:
            pool.shutdown(cancel_futures=True)


def in_threads(calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Run calls on all cores, and yield their results in order. Few are begun ahead of that."""
    with one_thread_each(), ThreadPoolExecutor(_n_cores()) as pool:
        running: deque[Future[T]] = deque()
        for call in calls:
            running.append(pool.submit(call))
            if len(running) > _n_cores():
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _n_cores() -> int:
    """Count the cores to use. A worker of joblib or torchrun is told its share by a variable."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return int(share) if share.isdigit() else _all_cores()
