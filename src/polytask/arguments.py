"""Arguments that every product takes in the same forms."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from polytask.errors import PolytaskError

ColumnRef = str | int
ColumnRefs = ColumnRef | Sequence[ColumnRef] | None
RandomState = int | np.random.RandomState | np.random.Generator | None


def listed(columns: ColumnRefs) -> list[ColumnRef]:
    """Turn no column, one or several into a list."""
    if isinstance(columns, list | tuple | np.ndarray):
        return list(columns)
    return [] if columns is None else [columns]  # type: ignore[list-item]


def generator(random_state: RandomState) -> np.random.Generator:
    """Make a random generator. Unlike scikit-learn's helper, it never uses NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise PolytaskError(
            "random_state must be None, a generator or a whole number from 0, "
            f"not {random_state!r}."
        ) from None


def check_level(level: float, name: str = "level") -> float:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise PolytaskError(f"{name} must be between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)


def check_quantiles(levels: Any, name: str = "quantiles") -> Any:
    if not np.size(levels) or np.ndim(levels) > 1:
        raise PolytaskError(f"{name} must be a list of levels, such as [0.1, 0.5, 0.9].")
    return np.array([check_level(level, f"Each of {name}") for level in np.ravel(levels).tolist()])
