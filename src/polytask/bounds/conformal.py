"""Conformal quantiles: a new row's score is at most the result, with probability `level`.

That is an average over calibration sets and tasks, not a promise for one task or input. Too few
scores give infinity. Weights are compared as exact fractions.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from polytask.bounds import checks
from polytask.bounds.checks import Floats
from polytask.bounds.records import HELD_OUT, Bound

_ROWS = "A task's rows are exchangeable."


def exact(value: float) -> Fraction:
    """The number as it was typed: 0.9 is nine tenths."""
    return Fraction(repr(float(value)))


def conformal_one_task(scores: ArrayLike, *, level: float) -> Bound:
    """For a new row of the one task that gave these scores."""
    own = checks.array("scores", scores)
    reach = exact(checks.fraction("level", level))
    return _quantile([own], [Fraction(1, len(own) + 1)], reach, level, _ROWS)


def conformal_known_tasks(
    scores: Sequence[ArrayLike], *, level: float, weights: ArrayLike | None = None
) -> Bound:
    """For a new row of one of these tasks, drawn by `weights` (Bhattacharyya and Barber)."""
    tasks = _tasks(scores)
    shares = [exact(weight) for weight in checks.weights(weights, tasks)]
    total = sum(shares, Fraction())
    per_row = [share / total / len(own) for share, own in zip(shares, tasks, strict=True)]
    reach = exact(checks.fraction("level", level)) + max(per_row)
    return _quantile(tasks, per_row, reach, level, _ROWS)


def conformal_new_task(scores: Sequence[ArrayLike], *, level: float) -> Bound:
    """For a row of a new task, adapted as these held-out tasks were (Lee, Barber and Willett)."""
    tasks = _tasks(scores)
    per_row = [Fraction(1, (len(tasks) + 1) * len(own)) for own in tasks]
    reach = exact(checks.fraction("level", level))
    return _quantile(tasks, per_row, reach, level, _ROWS, "Tasks are exchangeable.")


def _tasks(scores: Sequence[ArrayLike]) -> list[Floats]:
    checks.count("The number of tasks", len(scores))
    return [checks.array("Each task's scores", own) for own in scores]


def _quantile(
    tasks: list[Floats], per_row: list[Fraction], reach: Fraction, level: float, *assumptions: str
) -> Bound:
    """The least score whose cumulative weight gets to `reach`."""
    distinct = {weight: i for i, weight in enumerate(set(per_row))}
    scores = np.concatenate(tasks)
    order = np.argsort(scores)
    group = np.repeat([distinct[weight] for weight in per_row], list(map(len, tasks)))[order]

    def cumulative(last: int) -> Fraction:
        counts = np.bincount(group[: last + 1], minlength=len(distinct)).tolist()
        return sum((weight * counts[i] for weight, i in distinct.items()), Fraction())

    at = bisect.bisect_left(range(len(scores)), reach, key=cumulative)
    value = float(scores[order[at]]) if at < len(scores) else math.inf
    terms = {"tasks": len(tasks), "rows": len(scores), "weight to reach": float(reach)}
    failure = float(1 - exact(level))
    return Bound("Score at most", value, math.inf, failure, terms, (*assumptions, HELD_OUT))
