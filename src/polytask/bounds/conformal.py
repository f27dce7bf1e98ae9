"""Conformal quantiles: a new row's score is at most the result, with probability `level`.

That is an average over calibration sets and tasks, not a promise for one task or input. Too few
scores give infinity. Weights are compared as exact fractions.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from polytask import checks
from polytask.bounds.records import HELD_OUT, Bound
from polytask.checks import Floats, exact


class Ladder:
    """Scores in order, with their cumulative weights as whole numbers of one small unit."""

    def __init__(self, tasks: list[Floats], per_row: list[Fraction], slack: Fraction) -> None:
        scores = np.concatenate(tasks)
        order, self._slack = np.argsort(scores), slack
        self._unit = math.lcm(*{weight.denominator for weight in per_row})
        steps = [int(weight * self._unit) for weight in per_row]
        task = np.repeat(np.arange(len(tasks)), list(map(len, tasks)))[order]
        self._cumulative = list(itertools.accumulate(steps[i] for i in task.tolist()))
        self._scores, self._n_tasks = [*scores[order].tolist(), math.inf], len(tasks)

    @classmethod
    def of_known_tasks(
        cls, scores: Sequence[ArrayLike], weights: ArrayLike | None = None
    ) -> Ladder:
        tasks = _tasks(scores)
        shares = [exact(weight) for weight in checks.weights(weights, tasks)]
        total = sum(shares, Fraction())
        per_row = [share / total / len(task) for share, task in zip(shares, tasks, strict=True)]
        return cls(tasks, per_row, slack=max(per_row))

    @classmethod
    def of_new_tasks(cls, scores: Sequence[ArrayLike]) -> Ladder:
        tasks = _tasks(scores)
        return cls(tasks, [Fraction(1, (len(tasks) + 1) * len(task)) for task in tasks], Fraction())

    def quantile(self, level: Fraction) -> float:
        return self._scores[
            bisect.bisect_left(self._cumulative, (level + self._slack) * self._unit)
        ]

    def bound(self, level: float, *assumptions: str) -> Bound:
        reach = exact(checks.fraction("level", level))
        terms = {"tasks": self._n_tasks, "rows": len(self._cumulative)}
        assumptions = ("A task's rows are exchangeable.", *assumptions, HELD_OUT)
        return Bound(
            "Score at most", self.quantile(reach), math.inf, float(1 - reach), terms, assumptions
        )


def _tasks(scores: Sequence[ArrayLike]) -> list[Floats]:
    checks.count("The number of tasks", len(scores))
    return [checks.array("Each task's scores", family) for family in scores]


def conformal_one_task(scores: ArrayLike, *, level: float) -> Bound:
    """Find the conformal quantile for a new row of one task.

    Args:
        scores: Its held-out scores, such as absolute errors.
        level: The share of rows to cover.

    Returns:
        A `Bound` on a new row's score.

    Examples:
        >>> from polytask import bounds
        >>> bounds.conformal_one_task(range(1, 20), level=0.9).value
        18.0
    """
    own = checks.array("scores", scores)
    return Ladder([own], [Fraction(1, len(own) + 1)], Fraction()).bound(level)


def conformal_known_tasks(
    scores: Sequence[ArrayLike], *, level: float, weights: ArrayLike | None = None
) -> Bound:
    """Find the conformal quantile for a new row of these tasks (Bhattacharyya and Barber).

    Args:
        scores: Each task's held-out scores, such as absolute errors.
        level: The share of rows to cover.
        weights: The chance that the new row is of each task.

    Returns:
        A `Bound` on a new row's score.

    Examples:
        >>> from polytask import bounds
        >>> bounds.conformal_known_tasks([range(20), range(30)], level=0.9).value
        25.0
    """
    return Ladder.of_known_tasks(scores, weights).bound(level)


def conformal_new_task(scores: Sequence[ArrayLike], *, level: float) -> Bound:
    """Find the conformal quantile for a new task, adapted as these were (Lee, Barber and Willett).

    Args:
        scores: Each task's held-out scores, such as absolute errors.
        level: The share of rows to cover.

    Returns:
        A `Bound` on a new row's score.

    Examples:
        >>> from polytask import bounds
        >>> bounds.conformal_new_task([[1, 2]] * 5, level=0.9).value
        inf
    """
    return Ladder.of_new_tasks(scores).bound(level, "Tasks are exchangeable.")
