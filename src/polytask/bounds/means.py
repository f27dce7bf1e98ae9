"""Tight upper bounds on the mean of losses in [0, 1], from held-out data."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from polytask import checks
from polytask.bounds.records import HELD_OUT, INDEPENDENT_ROWS, Bound, least_where

_MEANING = "Expected loss at most"
_DRAWS = "The losses are independent draws from one distribution on [0, 1]."


def kl_inverse(mean: float, budget: float) -> float:
    """The largest q with kl(mean ‖ q) ≤ budget, between Bernoulli distributions."""

    def exceeds(q: float) -> bool:
        # As ratios near 1, since two logarithms would cancel where q is close to the mean.
        ones = special.xlog1py(mean, (mean - q) / q) if 2 * mean > q else special.rel_entr(mean, q)
        return bool(ones + special.xlog1py(1 - mean, (q - mean) / (1 - q)) >= budget)

    return least_where(exceeds, mean, 1.0)


def kl_upper(*, mean: float, n: int, delta: float) -> Bound:
    """Bound a risk from the mean of independent losses (Chernoff).

    A task's rows count as one loss.

    Args:
        mean: The mean of losses from 0 to 1.
        n: The number of losses.
        delta: The chance that the bound may fail.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.kl_upper(mean=0.1, n=100, delta=0.05)
        >>> round(bound.value, 3)
        0.189
    """
    mean = checks.at_most("mean", mean)
    upper = kl_inverse(mean, -math.log(checks.fraction("delta", delta)) / checks.count("n", n))
    return _above(mean, upper, delta, _DRAWS)


def _above(mean: float, upper: float, delta: float, *assumptions: str) -> Bound:
    terms = {"observed": mean, "slack": upper - mean}
    return Bound(_MEANING, upper, 1.0, delta, terms, (*assumptions, HELD_OUT))


def betting_upper(
    losses: ArrayLike, *, delta: float, shuffle: bool = True, random_state: int | None = 0
) -> Bound:
    """Bound a risk by betting (Waudby-Smith and Ramdas), which gains where losses vary little.

    The order must not depend on the losses, so they are shuffled once. Never retry seeds.

    Args:
        losses: Independent losses from 0 to 1.
        delta: The chance that the bound may fail.
        shuffle: False if their order is random already.
        random_state: The same value gives the same result.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.betting_upper([0.1] * 100, delta=0.05)
        >>> round(bound.value, 3)
        0.127
    """
    x, log_odds = checks.unit_array("losses", losses), -math.log(checks.fraction("delta", delta))
    if shuffle:
        x = np.random.default_rng(random_state).permutation(x)
    t = np.arange(1, len(x) + 1)
    squares = (x - (0.5 + x.cumsum()) / (t + 1)) ** 2
    earlier_variance = (0.25 + np.append(0, squares[:-1].cumsum())) / t
    stakes = np.sqrt(2 * log_odds / (len(x) * earlier_variance))

    def is_rejected(mean: float) -> bool:
        gains = np.log1p(np.minimum(stakes, 0.99 / (1 - mean)) * (mean - x))
        return bool(gains.cumsum().max() >= log_odds)

    observed = float(x.mean())
    return _above(observed, least_where(is_rejected, observed, 1.0), delta, _DRAWS)


def bernstein_upper(losses: ArrayLike, *, delta: float) -> Bound:
    """Bound a risk by the empirical Bernstein inequality.

    It needs no seed, but `betting_upper` is usually tighter.

    Args:
        losses: Independent losses from 0 to 1.
        delta: The chance that the bound may fail.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.bernstein_upper([0.1] * 100, delta=0.05)
        >>> round(bound.value, 3)
        0.187
    """
    x = checks.unit_array("losses", losses)
    n = checks.count("The number of losses", len(x), least=2)
    log_odds = math.log(2) - math.log(checks.fraction("delta", delta))
    slack = math.sqrt(2 * x.var(ddof=1) * log_odds / n) + 7 * log_odds / (3 * (n - 1))
    return _above(float(x.mean()), float(x.mean()) + slack, delta, _DRAWS)


def known_tasks_upper(
    means: ArrayLike, sizes: ArrayLike, *, delta: float, weights: ArrayLike | None = None
) -> Bound:
    """Bound the weighted mean risk of these very tasks, from held-out rows.

    Args:
        means: Each task's mean loss, from 0 to 1.
        sizes: Each task's number of rows. A task with none counts as having the largest loss.
        delta: The chance that the bound may fail.
        weights: Each task's weight, equal by default. They must not depend on the losses.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.known_tasks_upper([0.1, 0.2], [100, 200], delta=0.05)
        >>> round(bound.value, 3)
        0.218
    """
    risks, m = checks.unit_array("means", means), checks.counts("sizes", sizes)
    checks.same_length(means=risks, sizes=m)
    w, log_odds = checks.weights(weights, m), -math.log(checks.fraction("delta", delta))
    if not (tested := m > 0).any():
        return _above(1.0, 1.0, delta, INDEPENDENT_ROWS)
    untested = float(w[~tested].sum() / w.sum())
    risks, m, w = risks[tested], m[tested], w[tested] / w[tested].sum()
    mean = min(float(w @ risks), 1.0)
    # One failure event contains the other, so taking the lesser needs no split of delta.
    upper = min(
        kl_inverse(mean, log_odds * float((w / m).max())),
        mean + math.sqrt(log_odds / 2 * (w**2 / m).sum()),
    )
    observed, upper = (untested + (1 - untested) * value for value in (mean, upper))
    return _above(observed, upper, delta, INDEPENDENT_ROWS)
