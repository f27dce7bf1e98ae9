"""How a fit uses the cores.

A small fit is thousands of short operations. Threads within each would gain little, and would spin
while they wait, which is ruinous when cores are shared. So each operation gets one thread, and the
trunks are fitted side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_pools = cache(ThreadpoolController)  # slow to find


@contextmanager
def one_thread_each() -> Iterator[None]:
    before = torch.get_num_threads()
    with _pools().limit(limits=1, user_api="blas"):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def side_by_side(calls: Sequence[Callable[[], T]], *, at_once: bool) -> list[T]:
    """The first runs in the calling thread, where an interrupt can reach it."""
    if not at_once:
        return [call() for call in calls]
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(call) for call in calls[1:]]
        return [calls[0](), *(other.result() for other in others)]
