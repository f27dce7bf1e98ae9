"""Margin bounds on a classifier's error rate (Fan & Wang, Theorems 1 and 2, sharpened)."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from polytask import checks
from polytask.bounds.records import FIXED_IN_ADVANCE, Bound, Complexity, proven
from polytask.checks import Floats
from polytask.errors import PolytaskError

_HALVINGS: Floats = 0.5 ** np.arange(60, dtype=np.float64)
_HEAD_MARGINS, _HEAD_RADII = 2 ** (np.arange(-8, 8) / 2), 2 ** (np.arange(-16, 16) / 4)
_ROWS = "Rows are drawn independently, from one distribution."


def margin_terms(
    ramp_loss: float, complexity: Complexity, margin: float, log_odds: float
) -> dict[str, float]:
    """At one margin, which may fail with probability exp(−log_odds)."""
    kappa = 3 if complexity.of_sample else 1
    return {
        "ramp loss": ramp_loss,
        "complexity": 2 * complexity.to("rademacher").value / margin,
        "confidence": kappa * math.sqrt(log_odds / (2 * complexity.n)),
    }


def _best(
    margins: Floats,
    complexity: Complexity,
    grid: Floats,
    log_odds: Floats,
    delta: float,
    *more: str,
) -> Bound:
    options = {
        gamma: margin_terms(
            float(1 - (margins.clip(0, gamma) / gamma).mean()), complexity, gamma, odds
        )
        for gamma, odds in zip(grid[::-1].tolist(), log_odds[::-1].tolist(), strict=True)
    }
    gamma, terms = min(options.items(), key=lambda option: sum(option[1].values()))
    total = sum(terms.values())
    return Bound("Error rate at most", total, 1.0, delta, terms | {"margin": gamma}, (_ROWS, *more))


def margin_bound(
    margins: ArrayLike, complexity: Complexity, *, delta: float, grid: ArrayLike | None = None
) -> Bound:
    """Bound a classifier's error rate by its margins on the training rows.

    Args:
        margins: Label × score for the training rows, with labels ±1.
        complexity: A `Complexity` of the class.
        delta: The chance that the bound may fail, with the complexity's own.
        grid: The margins to try, by default 1, 1/2, 1/4 and so on. It must be fixed before the rows
            are seen, and its earlier entries cost less.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> complexity = bounds.halfspace_complexity(n=10_000, dimension=2)
        >>> round(bounds.margin_bound([1] * 10_000, complexity, delta=0.05).value, 2)
        0.13
    """
    observed = checks.array("margins", margins)
    if proven(complexity).n != len(observed):
        raise PolytaskError(f"The complexity is for {complexity.n} rows, not {len(observed)}.")
    if checks.fraction("delta", delta) <= complexity.delta:
        checks.refuse("delta", f"above the complexity's own, {complexity.delta:g}", delta)
    gammas = _HALVINGS if grid is None else checks.array("grid", grid)
    checks.positive("Every margin of the grid", gammas.min())
    k = np.arange(1, len(gammas) + 1)
    log_odds = np.log(k * (k + 1.0)) - math.log(delta - complexity.delta)
    return _best(observed, complexity, gammas, log_odds, delta, FIXED_IN_ADVANCE)


def head_margin_bound(
    features: ArrayLike,
    labels: ArrayLike,
    head: ArrayLike,
    *,
    typical_margin: float,
    typical_radius: float,
    delta: float,
    centre: ArrayLike | None = None,
    feature_limit: float | None = None,
) -> Bound:
    """Bound the error rate of a linear head on frozen features, from the rows that fitted it.

    The features, the `centre`, and the typical sizes of a score and of head − centre must all come
    from other tasks. A `feature_limit` on the norm must hold for every input there can be.

    Args:
        features: An array of (rows, features).
        labels: The labels, ±1.
        head: The fitted weights.
        typical_margin: A typical size of a score.
        typical_radius: A typical size of head − centre.
        delta: The chance that the bound may fail.
        centre: A typical head. By default it is 0.
        feature_limit: A limit on the features' norm.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> rows = [[1.0], [-1.0]] * 500, [1, -1] * 500
        >>> sizes = dict(typical_margin=1, typical_radius=1)
        >>> bound = bounds.head_margin_bound(*rows, [1], delta=0.05, **sizes)
        >>> round(bound.value, 2)
        0.27
    """
    z, y = checks.array("features", features, axes=2), checks.signs("labels", labels)
    w = checks.array("head", head)
    origin = np.zeros_like(w) if centre is None else checks.array("centre", centre)
    checks.same_length(features=z, labels=y)
    checks.same_length(feature_columns=z.T, head=w, centre=origin)
    norms = np.linalg.norm(z, axis=1)
    size = math.sqrt(np.mean(norms**2))
    if feature_limit is not None:
        size = checks.positive("feature_limit", feature_limit)
        checks.at_most("The norm of a row of features", norms.max(), size)
    radii = checks.positive("typical_radius", typical_radius) * _HEAD_RADII
    radius = radii[radii >= np.linalg.norm(w - origin)].min(initial=np.inf)
    value = float(radius * size / math.sqrt(len(z))) if size else 0.0
    complexity = Complexity(value, len(z), of_sample=feature_limit is None)
    grid = checks.positive("typical_margin", typical_margin) * _HEAD_MARGINS
    log_odds = math.log(len(grid) * len(radii)) - math.log(checks.fraction("delta", delta))
    frozen = "The features, the centre and the typical sizes come from other tasks."
    return _best(y * (z @ w), complexity, grid, np.full(len(grid), log_odds), delta, frozen)
