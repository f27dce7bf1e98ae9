"""What a large fit has beyond the rows in hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Array, Index
from polytask.model.rows import Rows
from polytask.training.scale.ranks import Ranks


class Checkpoint(Protocol):
    def load(self) -> dict[str, Array] | None: ...

    def is_due(self) -> bool: ...

    def save(self, state: dict[str, Array]) -> None: ...

    def remove(self) -> None: ...


@dataclass(frozen=True)
class Workload:
    """The size of a whole fit.

    Every rank has the same rows in hand, and trains on its own of them.
    """

    n_rows: int  # of all shards on all ranks
    n_tasks: int
    # This rank's further rows, and the number that each of their tasks has in hand, or -1.
    shards: Sequence[Callable[[], tuple[Rows, Index]]] = ()
    is_own: NDArray[np.bool_] | None = None  # for each task in hand
    ranks: Ranks = field(default_factory=Ranks)
    checkpoint: Checkpoint | None = None
