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

    def __init__(self, task: Index, device: torch.device) -> None:
        sizes = np.bincount(task)
        distinct, repeats = np.unique(sizes, return_counts=True)
        cost = (repeats @ np.ceil(distinct[:, None] / _LENGTHS)) * (_LENGTHS + _BLOCK_OVERHEAD)
        length = int(min(_LENGTHS[cost.argmin()], distinct[-1]))
        per_task = -(-sizes // length)
        slot = (per_task.cumsum() - per_task)[task] * length + rank_within(task, task)
        source = np.zeros(per_task.sum() * length, dtype=np.intp)
        source[slot] = np.arange(len(task))

        self.n_tasks, self._length = len(sizes), length
        self._slot = torch.as_tensor(slot, device=device)
        self._source = torch.as_tensor(source, device=device)
        self._task = torch.as_tensor(np.repeat(np.arange(len(sizes)), per_task), device=device)
        self._one_each = len(self._task) == self.n_tasks

    def _pad(self, values: Tensor) -> Tensor:
        """Padding repeats the first row; `outer` gives it no weight and `times` drops it."""
        return values.index_select(-2, self._source).unflatten(-2, (-1, self._length))

    def outer(self, left: Tensor, right: Tensor, weight: Tensor) -> Tensor:
        """Σ weight · left rightᵀ over each task's rows: (…, rows, i or j) → (…, tasks, i, j)."""
        padded = weight.new_zeros(*weight.shape[:-1], len(self._source))
        padded = padded.index_copy(-1, self._slot, weight).unflatten(-1, (-1, self._length))
        rows = self._pad(right)
        products = ((rows if left is right else self._pad(left)) * padded[..., None]).mT @ rows
        if self._one_each:
            return products
        total = products.new_zeros(*products.shape[:-3], self.n_tasks, *products.shape[-2:])
        return total.index_add_(-3, self._task, products)

    def times(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row times its task's matrix: (…, rows, i), (…, tasks, i, j) → (…, rows, j)."""
        if not self._one_each:
            matrices = matrices.index_select(-3, self._task)
        return (self._pad(rows) @ matrices).flatten(-3, -2).index_select(-2, self._slot)
