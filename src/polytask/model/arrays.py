"""Array types, and the few operations for which NumPy or SciPy has no quick call.

Small fits and single rows are bound by the number of calls, so each takes the cheapest way.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # annotations name its axes
Index: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_REDUCED_AT_ONCE = 30_000  # entries, above which a sparse product adds them up faster
_SMALL_SIDE, _MANY_MATRICES = 16, 60  # where the ways to invert break even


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
    return adder(group, count, x.shape[:-2], x.dtype)(x)


def adder(
    group: Array, count: int, leading: tuple[int, ...], dtype: Any
) -> Callable[[Array], Array]:
    """Build `sum_by` once, for arrays of one shape and type. That is half of its cost."""
    from scipy import sparse  # slow to import, and small jobs do without

    places = (count * np.arange(math.prod(leading))[:, None] + group).ravel()
    ones = np.ones(len(places), dtype), places, np.arange(len(places) + 1)
    adding = sparse.csc_array(ones, shape=(math.prod(leading) * count, len(places)))
    return lambda x: (adding @ x.reshape(len(places), -1)).reshape(*leading, count, -1)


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
    factors = np.linalg.cholesky(matrices)
    if factors.size < _SMALL_SIDE**3:
        return np.asarray(np.linalg.inv(factors.mT).mT)  # upper triangles need no pivoting
    from scipy.linalg import get_lapack_funcs  # slow to import, and single rows do without

    invert, flat = get_lapack_funcs("trtri", [factors]), factors.reshape(-1, side, side)
    for factor in flat:  # at these sizes a call costs less than its work
        invert(factor.T, overwrite_c=True)
    return flat.reshape(matrices.shape)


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
