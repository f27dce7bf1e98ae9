"""The few operations that NumPy and torch spell differently.

The model's maths is written once, in what the two share: a network on a GPU trains on tensors,
and all else runs on NumPy. Each operation here takes its library's quickest kernel, because small
fits and single rows are bound by the number of calls.
"""

from __future__ import annotations

import math
import sys
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = Any  # of either library; annotations name its axes
Index: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_NUMPY = (np.ndarray, np.generic)
_REDUCED_AT_ONCE = 30_000  # entries, above which a sparse product adds them up faster
_SMALL_SIDE, _DIRECT_SIDE, _MANY_MATRICES = 16, 24, 24  # where the ways to invert break even


def is_numpy(x: Array) -> bool:
    return isinstance(x, _NUMPY)


def namespace(x: Array) -> Any:
    return np if is_numpy(x) else sys.modules["torch"]


def is_module(value: object) -> bool:
    """Whether it is a torch.nn.Module, found out without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def floats_like(x: Array, values: Any) -> Array:
    return np.asarray(values, x.dtype) if is_numpy(x) else x.new_tensor(values)


def index_like(x: Array, index: Index) -> Array:
    return index if is_numpy(x) else namespace(x).as_tensor(index, device=x.device)


def identity_like(matrices: Array) -> Array:
    return namespace(matrices).eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype, copy=False) if is_numpy(x) else x.to(dtype)


def contiguous(x: Array) -> Array:
    return np.ascontiguousarray(x) if is_numpy(x) else x.contiguous()


def take(x: Array, index: Array, axis: int) -> Array:
    return x.take(index, axis) if is_numpy(x) else x.index_select(axis, index)


def take_each(x: Array, index: Array) -> Array:
    """Along the last axis, with an index for each entry of the result."""
    return np.take_along_axis(x, index, -1) if is_numpy(x) else x.gather(-1, index)


def scatter(x: Array, index: Array, size: int, fill: float) -> Array:
    """Put the entries of the last axis at `index`, among `size` places."""
    if not is_numpy(x):
        return x.new_full((*x.shape[:-1], size), fill).index_copy_(-1, index, x)
    result = np.full((*x.shape[:-1], size), fill, x.dtype)
    result[..., index] = x
    return result


def sum_runs(x: Array, run: Array, count: int, axis: int) -> Array:
    """`run` numbers the entries along `axis` in rising order, from 0 to `count` - 1."""
    if is_numpy(x) and x.size < _REDUCED_AT_ONCE:
        return np.add.reduceat(x, run.searchsorted(np.arange(count)), axis)
    if is_numpy(x):
        before, after = x.shape[:axis], x.shape[axis:][1:]
        return sum_by(x.reshape(*before, len(run), -1), run, count).reshape(*before, count, *after)
    shape = list(x.shape)
    shape[axis] = count
    return x.new_zeros(shape).index_add_(axis, run, x)


def sum_by(x: Annotated[Array, "... rows i"], group: Array, count: int) -> Array:
    """Add up the rows of each group."""
    if not is_numpy(x):
        total = x.new_zeros(*x.shape[:-2], count, x.shape[-1])
        return total.scatter_add_(-2, group[:, None].expand_as(x), x)
    from scipy import sparse  # slow to import, and small jobs do without

    places = (count * np.arange(math.prod(x.shape[:-2]))[:, None] + group).ravel()
    ones = np.ones(len(places), x.dtype), places, np.arange(len(places) + 1)
    adding = sparse.csc_array(ones, shape=(len(places) // len(group) * count, len(places)))
    return (adding @ x.reshape(len(places), -1)).reshape(*x.shape[:-2], count, -1)


def max_runs(x: Array, run: Array, count: int) -> Array:
    """Like `sum_runs`, along the last axis."""
    if is_numpy(x):
        return np.maximum.reduceat(x, run.searchsorted(np.arange(count)), -1)
    lowest = x.new_full((*x.shape[:-1], count), -np.inf)
    return lowest.scatter_reduce(-1, run.expand_as(x), x, "amax")


def affine(bias: Array, a: Array, b: Array) -> Array:
    """bias + a @ b, for matrices or for equal stacks of them."""
    if is_numpy(a):
        product = a @ b
        product += bias
        return product
    return bias.addmm(a, b) if a.ndim == 2 else bias.baddbmm(a, b)


def add_product(x: Array, a: Array, b: Array) -> Array:
    return x + a * b if is_numpy(x) else x.addcmul(a, b)


def squared_norm(x: Array) -> Array:
    return np.einsum("...i,...i", x, x) if is_numpy(x) else x.norm(dim=-1).square_()


def diagonal(matrices: Array) -> Array:
    """A view, through which the matrices can be changed."""
    return namespace(matrices).einsum("...ii->...i", matrices)


def inverse_cholesky(matrices: Annotated[Array, "... i i"]) -> Annotated[Array, "... i i"]:
    """The lower triangular L⁻¹, where L Lᵀ is the matrix."""
    if not is_numpy(matrices):
        if matrices.is_cpu and not matrices.requires_grad:
            return namespace(matrices).from_numpy(inverse_cholesky(matrices.numpy()))
        linalg = namespace(matrices).linalg
        return linalg.solve_triangular(
            linalg.cholesky(matrices), identity_like(matrices), upper=False
        )
    side = matrices.shape[-1]
    if 0 < side <= _SMALL_SIDE and matrices.size >= _MANY_MATRICES * side**2:
        return _inverse_cholesky_of_many(matrices)
    return _invert_lower(np.linalg.cholesky(matrices))


def _inverse_cholesky_of_many(matrices: Floats) -> Floats:
    """Row operations turn [A, I] into [Lᵀ, L⁻¹], for all matrices at once.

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
    """NumPy has no triangular solver: by halves, and then row by row."""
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
    if not is_numpy(x):
        return x.sigmoid()
    with np.errstate(over="ignore"):  # several times faster than `special.expit`
        return 1 / (1 + np.exp(-x))


def silu(x: Array) -> Array:
    if not is_numpy(x):
        return namespace(x).nn.functional.silu(x)
    denominator = np.negative(x)
    with np.errstate(over="ignore"):
        np.exp(denominator, out=denominator)
    denominator += 1
    return np.divide(x, denominator, out=denominator)


def softplus(x: Array) -> Array:
    if not is_numpy(x):
        return namespace(x).nn.functional.softplus(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))  # several times faster than `logaddexp`


def softmax(x: Array, axis: int) -> Array:
    if not is_numpy(x):
        return x.softmax(axis)
    result = x - x.max(axis, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


def log_softmax(x: Array, axis: int) -> Array:
    return special.log_softmax(x, axis) if is_numpy(x) else x.log_softmax(axis)


def log_gamma(x: Array) -> Array:
    return special.gammaln(x) if is_numpy(x) else x.lgamma()


def log_normal_cdf(x: Array) -> Array:
    return special.log_ndtr(x) if is_numpy(x) else namespace(x).special.log_ndtr(x)


def log_sum_exp(x: Array) -> Array:
    return special.logsumexp(x, -1) if is_numpy(x) else x.logsumexp(-1)


def constant(x: Array) -> Array:
    """With no gradient."""
    return x if is_numpy(x) else x.detach()
