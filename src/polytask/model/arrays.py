"""Array types, and the few operations for which NumPy or SciPy has no quick call.

Small fits and single rows are bound by the number of calls, so each takes the cheapest way.
"""

from __future__ import annotations

import math
import sys
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # annotations name its axes
Index: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_REDUCED_AT_ONCE = 30_000  # entries, above which a sparse product adds them up faster
_SMALL_SIDE, _DIRECT_SIDE, _MANY_MATRICES = 16, 24, 24  # where the ways to invert break even


def is_module(value: object) -> bool:
    """Test whether a value is a torch.nn.Module, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def identity_like(matrices: Array) -> Array:
    return np.eye(matrices.shape[-1], dtype=matrices.dtype)


def sum_runs(x: Array, run: Array, count: int, axis: int) -> Array:
    """Add up runs of entries along an axis. `run` numbers them in rising order, from 0."""
    if x.size < _REDUCED_AT_ONCE:
        return np.add.reduceat(x, run.searchsorted(np.arange(count)), axis)
    before, after = x.shape[:axis], x.shape[axis:][1:]
    return sum_by(x.reshape(*before, len(run), -1), run, count).reshape(*before, count, *after)


def sum_by(x: Annotated[Array, "... rows i"], group: Array, count: int) -> Array:
    """Add up the rows of each group."""
    from scipy import sparse  # slow to import, and small jobs do without

    places = (count * np.arange(math.prod(x.shape[:-2]))[:, None] + group).ravel()
    ones = np.ones(len(places), x.dtype), places, np.arange(len(places) + 1)
    adding = sparse.csc_array(ones, shape=(len(places) // len(group) * count, len(places)))
    return (adding @ x.reshape(len(places), -1)).reshape(*x.shape[:-2], count, -1)


def squared_norm(x: Array) -> Array:
    return np.einsum("...i,...i", x, x)


def diagonal(matrices: Array) -> Array:
    """Give a writable view of the matrices' diagonals."""
    return np.einsum("...ii->...i", matrices)


def inverse_cholesky(matrices: Annotated[Array, "... i i"]) -> Annotated[Array, "... i i"]:
    """Compute the lower triangular L⁻¹, where L Lᵀ is the matrix."""
    side = matrices.shape[-1]
    if 0 < side <= _SMALL_SIDE and matrices.size >= _MANY_MATRICES * side**2:
        return _inverse_cholesky_of_many(matrices)
    return _invert_lower(np.linalg.cholesky(matrices))


def _inverse_cholesky_of_many(matrices: Floats) -> Floats:
    """Invert many small Cholesky factors at once, by row operations from [A, I] to [Lᵀ, L⁻¹].

    LAPACK is called for each in turn, and for a small one the call costs more than the work.
    """
    side = matrices.shape[-1]
    both = np.zeros((side, 2 * side, matrices.size // side**2), matrices.dtype)
    both[:, :side] = matrices.reshape(-1, side, side).T
    for i in range(side):
        band = slice(i, side + i + 1)
        row = both[i, band]
        row[-1] = 1
        row -= np.einsum("kn,kjn->jn", both[:i, i], both[:i, band])
        row /= np.sqrt(row[0])
    return np.ascontiguousarray(both[:, side:].transpose(2, 0, 1)).reshape(matrices.shape)


def _invert_lower(factor: Floats) -> Floats:
    """Invert triangular matrices by halves, and then row by row. NumPy has no triangular solver."""
    side, inverse = factor.shape[-1], np.zeros_like(factor)
    if side > _DIRECT_SIDE:
        top, rest = slice(side // 2), slice(side // 2, side)
        inverse[..., top, top] = first = _invert_lower(factor[..., top, top])
        inverse[..., rest, rest] = second = _invert_lower(factor[..., rest, rest])
        inverse[..., rest, top] = -second @ factor[..., rest, top] @ first
        return inverse
    if factor.size < _MANY_MATRICES * side**2 // 2:
        return np.asarray(np.linalg.inv(factor.mT).mT)  # upper triangles need no pivoting
    diagonal(inverse)[:] = reciprocal = 1 / diagonal(factor)
    factor = factor * -reciprocal[..., None]
    for i in range(1, side):
        np.matmul(factor[..., i : i + 1, :i], inverse[..., :i, :i], inverse[..., i : i + 1, :i])
    return inverse


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # several times faster than `special.expit`
        return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))  # several times faster than `logaddexp`


def softmax(x: Array, axis: int) -> Array:
    result = x - x.max(axis, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
