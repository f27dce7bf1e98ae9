"""The few operations that NumPy and torch spell differently.

The model's maths is written once, in what the two share: training runs it on tensors and serving
on NumPy arrays. Each operation here takes its library's quickest kernel, because small fits and
single rows are bound by the number of calls.
"""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = Any  # of either library; annotations name its axes
Index: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_NUMPY = (np.ndarray, np.generic)
_DIRECT_SIDE = 24  # above it, NumPy inverts a triangle faster in halves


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
    if is_numpy(x):
        return np.add.reduceat(x, run.searchsorted(np.arange(count)), axis)
    shape = list(x.shape)
    shape[axis] = count
    return x.new_zeros(shape).index_add_(axis, run, x)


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
    return np.vecdot(x, x) if is_numpy(x) else x.norm(dim=-1).square_()


def diagonal(matrices: Array) -> Array:
    """A view, through which the matrices can be changed."""
    return namespace(matrices).einsum("...ii->...i", matrices)


def invert_lower(factor: Array) -> Array:
    if not is_numpy(factor):
        return namespace(factor).linalg.solve_triangular(factor, identity_like(factor), upper=False)
    if (side := factor.shape[-1]) <= _DIRECT_SIDE:
        return np.linalg.inv(factor.mT).mT  # upper triangles need no pivoting
    top, rest, inverse = slice(side // 2), slice(side // 2, side), np.zeros_like(factor)
    inverse[..., top, top] = first = invert_lower(factor[..., top, top])
    inverse[..., rest, rest] = second = invert_lower(factor[..., rest, rest])
    inverse[..., rest, top] = -second @ factor[..., rest, top] @ first
    return inverse


def sigmoid(x: Array) -> Array:
    return special.expit(x) if is_numpy(x) else x.sigmoid()


def silu(x: Array) -> Array:
    if not is_numpy(x):
        return namespace(x).nn.functional.silu(x)
    half = x / 2
    result = np.tanh(half)  # several times faster than by `special.expit`
    result += 1
    result *= half
    return result


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x) if is_numpy(x) else namespace(x).nn.functional.softplus(x)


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
