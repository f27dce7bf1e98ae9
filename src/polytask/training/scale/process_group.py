"""Messages between the ranks of a fit, through torch.distributed."""

from __future__ import annotations

import atexit
import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import distributed as dist

from polytask.errors import PolytaskError

# For a machine that vanishes; a dead process fails at once.
_TIMEOUT = datetime.timedelta(minutes=10)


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
def _cpu_group(world: object) -> dist.ProcessGroup | None:
    """Give a group that can carry objects. NCCL cannot, so it gets a gloo group beside it."""
    return (
        None if "gloo" in dist.get_backend() else dist.new_group(backend="gloo", timeout=_TIMEOUT)
    )


def _leave() -> None:
    """Close the process group, as gloo's threads can abort a process that exits with it open."""
    _cpu_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def join() -> tuple[int, int]:
    """Join the process group, and give this process's rank and how many there are."""
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise PolytaskError("A distributed fit must be started by torchrun.")
        with _talking():
            dist.init_process_group("gloo", timeout=_TIMEOUT)
        atexit.register(_leave)
    return dist.get_rank(), dist.get_world_size()


def gather(value: Any, size: int) -> list[Any]:
    values = [value] * size
    with _talking():
        dist.all_gather_object(values, value, _cpu_group(dist.group.WORLD))
    return values


def add_up(arrays: Sequence[Any], share: float) -> None:
    """Replace arrays or tensors by the ranks' weighted sums, in one message for each device."""
    every = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arrays]
    for device in dict.fromkeys(tensor.device for tensor in every):
        tensors = [tensor for tensor in every if tensor.device == device]
        flat = torch.cat([tensor.flatten() for tensor in tensors]).mul_(share)
        by_nccl = flat.is_cuda and "nccl" in dist.get_backend()
        with _talking():
            dist.all_reduce(flat, group=None if by_nccl else _cpu_group(dist.group.WORLD))
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))
