"""The conditions on arguments. Each check returns its argument as a plain number or array."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polytask.errors import PolytaskError

Floats = NDArray[np.float64]

_MAX_COUNT = 10**150  # the product of two still fits in a float


def refuse(name: str, rule: str, value: object) -> NoReturn:
    raise PolytaskError(f"{name} must be {rule}, not {value!r}.")


def _real(name: str, value: Any, rule: str, holds: Callable[[Any], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not holds(value):
        refuse(name, rule, value)
    return float(value)


def fraction(name: str, value: float) -> float:
    return _real(name, value, "above 0 and below 1", lambda x: 0 < x < 1)


def positive(name: str, value: float) -> float:
    return _real(name, value, "finite and above 0", lambda x: 0 < x < math.inf)


def non_negative(name: str, value: float) -> float:
    return _real(name, value, "finite and at least 0", lambda x: 0 <= x < math.inf)


def at_most(name: str, value: float, top: float = 1.0) -> float:
    return _real(name, value, f"from 0 to {top:g}", lambda x: 0 <= x <= top)


def count(name: str, value: int, least: int = 1) -> int:
    rule = f"a whole number from {least} to 1e150"
    _real(name, value, rule, lambda x: least <= x <= _MAX_COUNT and x % 1 == 0)
    return int(value)


def one_of(name: str, value: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        refuse(name, f"one of {', '.join(map(repr, options))}", value)
    return value


def array(name: str, values: ArrayLike, axes: int = 1) -> Floats:
    try:
        numeric = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise PolytaskError(f"{name} must be an array of numbers.") from None
    if numeric.ndim != axes or not numeric.size:
        raise PolytaskError(
            f"{name} must be {axes}-D and not empty, but has shape {numeric.shape}."
        )
    return _every(name, numeric, "finite", np.isfinite(numeric))


def _every(name: str, values: Floats, rule: str, holds: NDArray[np.bool_]) -> Floats:
    if not holds.all():
        refuse(f"Every entry of {name}", rule, float(values[~holds][0]))
    return values


def unit_array(name: str, values: ArrayLike) -> Floats:
    numeric = array(name, values)
    return _every(name, numeric, "from 0 to 1", (numeric >= 0) & (numeric <= 1))


def non_negative_array(name: str, values: ArrayLike) -> Floats:
    numeric = array(name, values)
    return _every(name, numeric, "at least 0", numeric >= 0)


def counts(name: str, values: ArrayLike) -> Floats:
    numeric = non_negative_array(name, values)
    return _every(name, numeric, "a whole number", numeric % 1 == 0)


def signs(name: str, values: ArrayLike) -> Floats:
    numeric = array(name, values)
    return _every(name, numeric, "-1 or 1", np.abs(numeric) == 1)


def same_length(**arrays: Collection[Any]) -> None:
    lengths = {name: len(values) for name, values in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise PolytaskError(f"These must have one length, but have {lengths}.")


def weights(values: ArrayLike | None, tasks: Collection[Any]) -> Floats:
    """Check that there is a positive weight for each task. With none given, they are equal."""
    numeric = np.ones(len(tasks)) if values is None else array("weights", values)
    same_length(weights=numeric, tasks=tasks)
    return _every("weights", numeric, "above 0", numeric > 0)


def exact(value: float) -> Fraction:
    """Give the number as it was typed: 0.9 is nine tenths."""
    return Fraction(repr(float(value)))
