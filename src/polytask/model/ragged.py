"""Per-task products for tasks of any sizes, as batched matrix products."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Index = NDArray[np.intp]

_LENGTHS = np.unique(np.geomspace(1, 4096, 48).round().astype(int))
_BLOCK_OVERHEAD = 16  # one more block costs about as much as this many padded rows


def rank_within(group: Index, key: NDArray[np.generic]) -> Index:
    """Number the members of each group from 0, by increasing key."""
    order, sizes = np.lexsort((key, group)), np.bincount(group)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(group)) - (sizes.cumsum() - sizes)[group[order]]
    return rank


class Blocks:
    """Rows laid out in blocks of one length, each within one task.

    A large task takes many blocks, so it costs the small ones no padding.
    """

    def __init__(self, task: Index, input: Index, device: torch.device) -> None:
        sizes = np.bincount(task)
        distinct, repeats = np.unique(sizes, return_counts=True)
        cost = (repeats @ np.ceil(distinct[:, None] / _LENGTHS)) * (_LENGTHS + _BLOCK_OVERHEAD)
        length = int(min(_LENGTHS[cost.argmin()], distinct[-1]))
        per_task = -(-sizes // length)
        slot = (per_task.cumsum() - per_task)[task] * length + rank_within(task, task)
        source = np.zeros(per_task.sum() * length, dtype=np.intp)
        source[slot] = np.arange(len(task))

        self.n_tasks, self._length = len(sizes), length
        self._slot, self._source, self._input, self._task = (
            torch.as_tensor(index, device=device)
            for index in (slot, source, input[source], np.repeat(np.arange(len(sizes)), per_task))
        )
        self._one_each = len(self._task) == self.n_tasks

    def pad(self, values: Tensor) -> Tensor:
        """(…, rows) → (…, blocks, length, 1), with zeros for padding."""
        padded = values.new_zeros(*values.shape[:-1], len(self._source))
        return padded.index_copy_(-1, self._slot, values).unflatten(-1, (-1, self._length, 1))

    def unpad(self, values: Tensor) -> Tensor:
        """(…, blocks, length) → (…, rows)."""
        return values.flatten(-2).index_select(-1, self._slot)

    def from_rows(self, values: Tensor) -> Tensor:
        """(…, rows, i) → (…, blocks, length, i). Padding repeats a row, so give it no weight."""
        return values.index_select(-2, self._source).unflatten(-2, (-1, self._length))

    def from_inputs(self, values: Tensor) -> Tensor:
        """The same from (…, distinct inputs, i)."""
        return values.index_select(-2, self._input).unflatten(-2, (-1, self._length))

    def to_inputs(self, values: Tensor, n_inputs: int) -> Tensor:
        """The transpose of `from_inputs`, which adds up the rows that share an input."""
        flat = values.flatten(-3, -2)
        total = flat.new_zeros(*flat.shape[:-2], n_inputs, flat.shape[-1])
        return total.scatter_add_(-2, self._input[:, None].expand_as(flat), flat)

    def per_task(self, matrices: Tensor) -> Tensor:
        """Add up each task's blocks: (…, blocks, i, j) → (…, tasks, i, j)."""
        if self._one_each:
            return matrices
        total = matrices.new_zeros(*matrices.shape[:-3], self.n_tasks, *matrices.shape[-2:])
        return total.index_add_(-3, self._task, matrices)

    def per_block(self, matrices: Tensor) -> Tensor:
        """Give each block its task's matrix: (…, tasks, i, j) → (…, blocks, i, j)."""
        return matrices if self._one_each else matrices.index_select(-3, self._task)
