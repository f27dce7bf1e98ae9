"""How many ways a class can label points (Fan & Wang, Lemmas 8 and 9)."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from polytask import checks
from polytask.errors import PolytaskError

_MAX_TERMS = 1_000_000
_MAX_WORK = 500_000_000  # labels compared in the search for a shattered set


def log_growth(*, n: int, vc_dimension: int) -> float:
    """Bound the number of labellings of n points by Sauer's lemma: Σ_{i ≤ V} C(n, i).

    Beyond a million terms it is the entropy bound on that sum, which is slightly larger.

    Args:
        n: The number of points.
        vc_dimension: The class's VC dimension.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_growth(n=100, vc_dimension=3), 2)
        12.02
    """
    n, dimension = checks.count("n", n, least=0), checks.count("vc_dimension", vc_dimension, 0)
    if dimension >= n:
        return n * math.log(2)
    if dimension > _MAX_TERMS:
        share = min(dimension / n, 0.5)
        return n * (-share * math.log(share) - (1 - share) * math.log1p(-share))
    i = np.arange(dimension)  # a running product, since log-gamma cancels badly for huge n
    log_choose = np.cumsum(np.log(float(n) - i) - np.log1p(i))
    return min(float(special.logsumexp(np.append(log_choose, 0.0))), n * math.log(2))


def log_halfspace_count(*, n: int, dimension: int) -> float:
    """Bound the number of labellings by affine half-spaces, more sharply than Sauer (Cover).

    Args:
        n: The number of points.
        dimension: The number of inputs.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_halfspace_count(n=100, dimension=2), 2)
        9.2
    """
    n, dimension = checks.count("n", n), checks.count("dimension", dimension)
    return math.log(2) + log_growth(n=n - 1, vc_dimension=dimension)


def _binary(labels: ArrayLike) -> NDArray[np.bool_]:
    values = checks.array("labels", labels, axes=2)
    if len(distinct := np.unique(values)) > 2:
        checks.refuse("labels", "of two values", distinct[:5].tolist())
    return np.unique(values == distinct[-1], axis=1)


def shatters(labels: ArrayLike) -> bool:
    """Test whether some functions label these points in every possible way.

    Args:
        labels: An array of (points, functions).

    Returns:
        True or False.

    Examples:
        >>> from polytask import bounds
        >>> bounds.shatters([[0, 1, 0, 1], [0, 0, 1, 1]])
        True
    """
    points, functions = _binary(labels).shape
    return functions == 2**points


def vc_dimension(labels: ArrayLike) -> int:
    """Find the size of the largest set of these points that the functions shatter.

    Args:
        labels: An array of (points, functions).

    Returns:
        That size.

    Examples:
        >>> from polytask import bounds
        >>> bounds.vc_dimension([[0, 1, 1], [0, 0, 1]])
        1
    """
    table = np.unique(_binary(labels), axis=0).astype(np.int64)
    most = min(len(table), table.shape[1].bit_length() - 1)
    best = work = 0
    # Every subset of a shattered set is shattered, so sets grow by one point at a time.
    stack = [(0, np.zeros(table.shape[1], dtype=np.int64), np.arange(len(table)))]
    while stack and best < most:
        size, pattern, candidates = stack.pop()
        if size + len(candidates) <= best:
            continue
        work += len(candidates) * table.shape[1] + 5000
        if work > _MAX_WORK:
            raise PolytaskError(
                f"The class is too large to search. Its VC dimension is from {best} to {most}."
            )
        patterns = 2 * pattern + table[candidates]
        seen = np.zeros((len(candidates), 2 ** (size + 1)), dtype=bool)
        np.put_along_axis(seen, patterns, True, axis=1)
        patterns, candidates = patterns[seen.all(1)], candidates[seen.all(1)]
        best = max(best, size + bool(len(candidates)))
        stack += [(size + 1, patterns[i], candidates[i + 1 :]) for i in range(len(candidates))][
            ::-1
        ]
    return best


def halfspaces_shatter(points: ArrayLike) -> bool:
    """Test whether half-spaces shatter some points, as they do if those are affinely independent.

    Args:
        points: An array of (points, coordinates).

    Returns:
        True or False.

    Examples:
        >>> from polytask import bounds
        >>> bounds.halfspaces_shatter([[0, 0], [1, 0], [0, 1]])
        True
    """
    coordinates = checks.array("points", points, axes=2)
    if len(coordinates) > coordinates.shape[1] + 1:
        return False
    size = np.abs(coordinates).max(0)  # so that no column's units hide another's
    lifted = np.column_stack([np.ones(len(coordinates)), coordinates / np.where(size, size, 1)])
    return bool(np.linalg.matrix_rank(lifted) == len(coordinates))
