"""The processes that train one trunk together (Baxter 4.2.1). A single one talks to nobody."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from polytask.model.arrays import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    share: float = 1.0  # of all rows, that this rank holds

    @classmethod
    def join(cls) -> Ranks:
        """Join the caller's own process group, or else a gloo one from torchrun's variables."""
        from polytask.training.scale.process_group import join

        rank, size = join()
        return cls(rank, size, 1 / size)

    def gather(self, value: T) -> list[T]:
        """Gather every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        from polytask.training.scale.process_group import gather

        return gather(value, self.size)

    def first(self, value: T) -> T:
        """Give every rank the value of rank 0. Machines round differently, so one must decide."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def average(self, arrays: Sequence[Array]) -> None:
        """Average arrays or tensors over the ranks, in place, with each counting by its share."""
        if self.size > 1:
            from polytask.training.scale.process_group import add_up

            add_up(arrays, self.share)
