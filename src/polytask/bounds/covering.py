"""Covering and packing numbers of a finite set of functions, in mean absolute difference."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from polytask import checks
from polytask.bounds.records import Bracket
from polytask.checks import Floats

_EXACT = 100  # distinct functions; both problems are NP-hard
_MAX_FUNCTIONS = 10_000


def covering_number(values: ArrayLike, scale: float) -> Bracket:
    """Count the fewest of some functions that have every other within `scale`.

    Args:
        values: An array of (inputs, functions).
        scale: The radius of the covering balls.

    Returns:
        A `Bracket`, which is exact for up to 100 functions.

    Examples:
        >>> from polytask import bounds
        >>> bounds.covering_number([[0, 1, 2]], 1).upper
        1
    """
    distance, scale = _distances(values), checks.positive("scale", scale)
    if len(distance) > _EXACT:
        return Bracket(_greedy_packing(distance, 2 * scale), _greedy_packing(distance, scale))
    return _integer_optimum(1, distance <= scale, lb=1)


def packing_number(values: ArrayLike, scale: float) -> Bracket:
    """Count the most of some functions that are all more than `scale` apart.

    Args:
        values: An array of (inputs, functions).
        scale: The distance that they must exceed.

    Returns:
        A `Bracket`, which is exact for up to 100 functions.

    Examples:
        >>> from polytask import bounds
        >>> bounds.packing_number([[0, 1, 2]], 1).lower
        2
    """
    distance, scale = _distances(values), checks.positive("scale", scale)
    if len(distance) > _EXACT:
        return Bracket(_greedy_packing(distance, scale), _greedy_packing(distance, scale / 2))
    first, second = np.nonzero(np.triu(distance <= scale))
    each = np.eye(len(distance), dtype=bool)
    return _integer_optimum(-1, each[first] | each[second], ub=1)


def _distances(values: ArrayLike) -> Floats:
    from scipy.spatial.distance import cdist

    functions = np.unique(checks.array("values", values, axes=2).T, axis=0)
    if len(functions) > _MAX_FUNCTIONS:
        checks.refuse("The number of functions", f"at most {_MAX_FUNCTIONS:,}", len(functions))
    return cdist(functions, functions, "cityblock") / functions.shape[1]


def _greedy_packing(distance: Floats, scale: float) -> int:
    """A packing to which nothing can be added is also a cover."""
    free, size = np.ones(len(distance), dtype=bool), 0
    while free.any():
        free &= distance[free.argmax()] > scale
        size += 1
    return size


def _integer_optimum(sign: int, rows: np.typing.NDArray[np.bool_], **limit: float) -> Bracket:
    from scipy.optimize import LinearConstraint, milp

    ones = np.ones(rows.shape[1])
    constraint = LinearConstraint(rows.astype(float), **limit)
    size = round(sign * milp(sign * ones, constraints=constraint, integrality=ones).fun)
    return Bracket(size, size)
