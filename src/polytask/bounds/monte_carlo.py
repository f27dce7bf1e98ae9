"""The complexity of a class on the rows at hand, by simulation."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polytask import checks
from polytask.bounds.records import KINDS, Complexity, Kind, LowerEstimate
from polytask.checks import Floats

_CHUNK_ENTRIES = 4_000_000


class _Class(NamedTuple):
    supremum: Callable[[Floats], Floats]  # (draws, rows) → sup |Σ s_i f(x_i)| for each draw
    sizes: Floats  # (rows,) sup |f(x_i)|
    length: float  # sup |f(x_1 … x_n)|₂


def _l1_ball(z: Floats) -> _Class:
    length = np.linalg.norm(z, axis=0).max()
    return _Class(lambda s: np.abs(s @ z).max(1), np.abs(z).max(1), float(length))


def _l2_ball(z: Floats) -> _Class:
    sizes, length = np.linalg.norm(z, axis=1), float(np.linalg.norm(z, 2))
    return _Class(lambda s: np.linalg.norm(s @ z, axis=1), sizes, length)


def _stumps(x: Floats) -> _Class:
    orders = np.argsort(x.T)
    cuts = np.diff(np.sort(x.T), append=np.inf) > 0  # tied rows stay on one side

    def supremum(s: Floats) -> Floats:
        best, total = np.zeros(len(s)), s.sum(1, keepdims=True)
        for order, cut in zip(orders, cuts, strict=True):
            best = np.maximum(best, np.abs(total - 2 * s[:, order].cumsum(1)[:, cut]).max(1))
        return best

    return _Class(supremum, np.ones(len(x)), math.sqrt(len(x)))


# The l1 ball is the convex hull of the columns and their negatives, so it has their supremum.
_CLASSES = {"finite": _l1_ball, "l1_ball": _l1_ball, "l2_ball": _l2_ball, "stumps": _stumps}


def sample_complexity(
    values: ArrayLike,
    over: Literal["finite", "l1_ball", "l2_ball", "stumps"] = "finite",
    *,
    radius: float = 1.0,
    kind: Kind = "rademacher",
    draws: int = 1000,
    delta: float = 0.01,
    random_state: int | None = None,
) -> Complexity:
    """Bound a sample's complexity by simulation, with the exact supremum and a confidence term.

    Args:
        values: An array of (rows, functions or features).
        over: "finite" if the columns are the functions, "l1_ball" or "l2_ball" for linear functions
            of them, or "stumps" for ±1 splits of them.
        radius: The largest norm of a linear function.
        kind: "rademacher" or "gaussian".
        draws: The number of random draws.
        delta: The chance that the bound may fail.
        random_state: The same value gives the same result.

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.sample_complexity([[1.0]] * 100, random_state=0).value, 2)
        0.09
    """
    matrix, draws = checks.array("values", values, axes=2), checks.count("draws", draws)
    radius, delta = checks.positive("radius", radius), checks.fraction("delta", delta)
    is_gaussian = checks.one_of("kind", kind, KINDS) == "gaussian"
    functions = _CLASSES[checks.one_of("over", over, _CLASSES)](matrix)
    rng, total = np.random.default_rng(random_state), 0.0
    step = max(_CHUNK_ENTRIES // max(matrix.shape), 1)
    for start in range(0, draws, step):
        shape = (min(step, draws - start), len(matrix))
        s = rng.normal(size=shape) if is_gaussian else rng.choice([-1.0, 1.0], shape)
        total += functions.supremum(s).sum()
    spread = functions.length if is_gaussian else float(np.linalg.norm(functions.sizes))
    value = simulated_upper(total / draws, spread, draws, delta) * radius / len(matrix)
    return Complexity(value, len(matrix), kind, of_sample=True, delta=delta)


def simulated_upper(mean: float, spread: float, draws: int, delta: float) -> float:
    """McDiarmid's inequality for signs, and Gaussian concentration for normal draws."""
    return float(mean + spread * math.sqrt(-2 * math.log(delta) / draws))


def estimate_complexity(
    estimator: Any, X: Any, *, draws: int = 20, random_state: int | None = None
) -> LowerEstimate:
    """Estimate a class's complexity from below, by how well an estimator fits random signs.

    Args:
        estimator: A scikit-learn estimator.
        X: The inputs.
        draws: The number of random draws.
        random_state: The same value gives the same result.

    Returns:
        A `LowerEstimate`.

    Examples:
        >>> from polytask import bounds
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> bounds.estimate_complexity(DecisionTreeClassifier(), [[i] for i in range(20)]).estimate
        1.0
    """
    rng, n = np.random.default_rng(random_state), checks.count("The number of rows", len(X), 2)
    fits = []
    for signs in rng.choice([-1, 1], (checks.count("draws", draws, least=2), n)):
        # A classifier cannot be fitted to one label; 0 keeps the estimate on the low side.
        fitted = copy.deepcopy(estimator).fit(X, signs).predict(X) if np.ptp(signs) else 0
        fits.append(abs(np.mean(signs * np.ravel(fitted))))
    return LowerEstimate(float(np.mean(fits)), float(np.std(fits, ddof=1) / draws**0.5), n)
