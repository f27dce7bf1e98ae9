"""The processes that train one trunk together (Baxter 4.2.1). A single one talks to nobody."""

from __future__ import annotations

import atexit
import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from polytask.errors import PolytaskError

T = TypeVar("T")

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
    """NCCL carries only tensors on a GPU, so a caller's NCCL group gets a gloo one beside it."""
    return (
        None if "gloo" in dist.get_backend() else dist.new_group(backend="gloo", timeout=_TIMEOUT)
    )


def _leave() -> None:
    """Gloo's threads can abort a process that exits with its group still open."""
    _cpu_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    share: float = 1.0  # of all rows, that this rank holds

    @classmethod
    def join(cls) -> Ranks:
        """The caller's own process group, or else a gloo one from torchrun's variables."""
        if not dist.is_initialized():
            if "RANK" not in os.environ:
                raise PolytaskError("A distributed fit must be started by torchrun.")
            with _talking():
                dist.init_process_group("gloo", timeout=_TIMEOUT)
            atexit.register(_leave)
        return cls(dist.get_rank(), size := dist.get_world_size(), 1 / size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _talking():
                dist.all_gather_object(values, value, _cpu_group(dist.group.WORLD))
        return values

    def first(self, value: T) -> T:
        """Rank 0's value. Machines round differently, so decisions must come from one."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place and in one message, with each rank counting by its share."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]).mul_(self.share)
            by_nccl = flat.is_cuda and "nccl" in dist.get_backend()
            with _talking():
                dist.all_reduce(flat, group=None if by_nccl else _cpu_group(dist.group.WORLD))
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))
