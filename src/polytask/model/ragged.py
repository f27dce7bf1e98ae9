"""Per-task products for tasks of any sizes, as batched matrix products."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from polytask.model import arrays
from polytask.model.arrays import Array, Index

_LENGTHS = np.unique(np.geomspace(1, 4096, 48).round().astype(int))
_BLOCK_OVERHEAD = 16  # one more block costs about as much as this many padded rows


def rank_within(group: Index, key: NDArray[np.generic]) -> Index:
    """Number the members of each group from 0, by increasing key."""
    order, sizes = np.lexsort((key, group)), np.bincount(group)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(group)) - (sizes.cumsum() - sizes)[group[order]]
    return rank


def distinct_rank_within(group: Index, key: Index) -> Index:
    """Number the members of each group by increasing key. Equal keys share a number."""
    pair = group * (key.max() + 1) + key
    _, first, same = np.unique(pair, return_index=True, return_inverse=True)
    return rank_within(group[first], key[first])[same]


def _cheapest_length(sizes: Index) -> int:
    if sizes.min() == (largest := int(sizes.max())) <= _LENGTHS[-1]:
        return largest
    distinct, repeats = np.unique(sizes, return_counts=True)
    cost = (repeats @ np.ceil(distinct[:, None] / _LENGTHS)) * (_LENGTHS + _BLOCK_OVERHEAD)
    return min(int(_LENGTHS[cost.argmin()]), largest)


class Blocks:
    """Rows laid out in blocks of one length, each within one task.

    A large task takes many blocks, so it costs the small ones no padding.
    """

    def __init__(self, task: Index, input: Index) -> None:
        sizes = np.bincount(task)
        self.n_tasks, self._length = len(sizes), _cheapest_length(sizes)
        per_task = -(-sizes // self._length)
        self.task = np.arange(len(sizes)).repeat(per_task)
        self._one_each = len(self.task) == self.n_tasks
        self._slot = None  # while the rows already lie as they should
        if len(self.task) * self._length > len(task) or (task[1:] < task[:-1]).any():
            slot = (per_task.cumsum() - per_task)[task] * self._length + rank_within(task, task)
            source = np.zeros(len(self.task) * self._length, dtype=np.intp)
            source[slot] = np.arange(len(task))
            self._slot, input = slot, input[source]
        self.input, self._adders = input, dict[Any, Any]()

    def pad(
        self, values: Annotated[Array, "... rows"], fill: float = 0.0
    ) -> Annotated[Array, "... blocks length 1"]:
        if self._slot is not None:
            values, rows = (
                np.full((*values.shape[:-1], len(self.input)), fill, values.dtype),
                values,
            )
            values[..., self._slot] = rows
        return values.reshape(*values.shape[:-1], -1, self._length, 1)

    def unpad(self, values: Annotated[Array, "... blocks length"]) -> Annotated[Array, "... rows"]:
        flat = values.reshape(*values.shape[:-2], len(self.input))
        return flat if self._slot is None else flat.take(self._slot, -1)

    def by_row(
        self, values: Annotated[Array, "... blocks length i"]
    ) -> Annotated[Array, "... rows i"]:
        flat = values.reshape(*values.shape[:-3], len(self.input), values.shape[-1])
        return flat if self._slot is None else flat.take(self._slot, -2)

    def from_inputs(
        self, values: Annotated[Array, "... inputs i"]
    ) -> Annotated[Array, "... blocks length i"]:
        """Lay out the inputs' values in blocks. Padding repeats a row, so give it no weight."""
        shape = (*values.shape[:-2], len(self.task), self._length, values.shape[-1])
        return values.take(self.input, -2).reshape(shape)

    def to_inputs(
        self, values: Annotated[Array, "... blocks length i"], n_inputs: int
    ) -> Annotated[Array, "... inputs i"]:
        """Add up the rows that share an input. It is the transpose of `from_inputs`."""
        flat = values.reshape(*values.shape[:-3], len(self.input), -1)
        if (key := (n_inputs, flat.shape[:-2], flat.dtype)) not in self._adders:
            self._adders[key] = arrays.adder(self.input, *key)
        return self._adders[key](flat)

    def per_task(
        self, matrices: Annotated[Array, "... blocks i j"]
    ) -> Annotated[Array, "... tasks i j"]:
        """Add up each task's blocks."""
        if self._one_each:
            return matrices
        return arrays.sum_runs(matrices, self.task, self.n_tasks, -3)

    def per_block(
        self, matrices: Annotated[Array, "... tasks i j"]
    ) -> Annotated[Array, "... blocks i j"]:
        """Give each block its task's matrix."""
        return matrices if self._one_each else matrices.take(self.task, -3)

    def is_short(self, width: int) -> bool:
        """Test whether each task is one block, of fewer rows than this."""
        return self._one_each and self._length < width

    def within_tasks(self, a: Array, b: Array, c: Array) -> Array:
        """Compute a bᵀ c for each task's rows, in the cheaper order."""
        if self.is_short(2 * a.shape[-1] * c.shape[-1] // (a.shape[-1] + c.shape[-1])):
            return a @ b.mT @ c
        return a @ self.per_block(self.per_task(b.mT @ c))

    def total(self, values: Annotated[Array, "... rows"]) -> Annotated[Array, "... tasks"]:
        return self.per_task(self.pad(values).sum(-2)[..., None])[..., 0, 0]

    def largest(self, values: Annotated[Array, "... rows"]) -> Annotated[Array, "... tasks"]:
        each = self.pad(values, -np.inf)[..., 0].max(-1)
        return np.maximum.reduceat(each, self.task.searchsorted(np.arange(self.n_tasks)), -1)


def is_constant(x: Annotated[Array, "rows ..."], group: Index) -> Array:
    """Test whether each column has one value within every group."""
    _, some_row, code = np.unique(group, return_index=True, return_inverse=True)
    return (x == x[some_row[code]]).all(0)
