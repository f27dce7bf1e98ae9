"""How many rows and tasks suffice (Baxter, chapters 2, 3 and 5, and appendix B).

The promise is d_nu(empirical risk, true risk) ≤ alpha for every hypothesis at once. A log
capacity is a function of the scale, or a number that the caller vouches for at the scale needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from polytask import checks
from polytask.bounds.records import (
    FIXED_IN_ADVANCE,
    INDEPENDENT_ROWS,
    INDEPENDENT_TASKS,
    Bound,
    least_where,
)

Capacity = float | Callable[[float], float]

_SHARES = tuple(i / 100 for i in range(1, 100))
_JOINT = (
    "The joint capacity is measured by the mean over tasks of E|h - h'|, so that differences "
    "on two tasks cannot cancel."
)
_BEST_HEAD = "A new task's risk is that of its best possible head, not one fitted to a few rows."


def d_nu(x: float, y: float, nu: float) -> float:
    """Measure the distance between two risks: relative if they are large, absolute if small.

    Args:
        x: One risk.
        y: The other.
        nu: The scale of `d_nu`, below which differences count as absolute.

    Returns:
        |x − y| / (nu + x + y).

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.d_nu(0.1, 0.3, nu=0.1), 2)
        0.4
    """
    x, y = checks.non_negative("x", x), checks.non_negative("y", y)
    return abs(x - y) / (checks.positive("nu", nu) + x + y)


def risk_interval(
    *, empirical_risk: float, alpha: float, nu: float, max_loss: float = 1.0
) -> tuple[float, float]:
    """Find the true risks that lie within `alpha` of an empirical one.

    Args:
        empirical_risk: The mean loss on the sample.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        max_loss: The largest possible loss.

    Returns:
        Their lower and upper end. With fitted heads, use the upper.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.risk_interval(empirical_risk=0.1, alpha=0.1, nu=0.1)[1], 2)
        0.13
    """
    nu, max_loss = checks.positive("nu", nu), checks.positive("max_loss", max_loss)
    risk = checks.at_most("empirical_risk", empirical_risk, max_loss)
    if checks.at_most("alpha", alpha) == 1:
        return 0.0, max_loss
    lower = (risk * (1 - alpha) - alpha * nu) / (1 + alpha)
    upper = (risk * (1 + alpha) + alpha * nu) / (1 - alpha)
    return max(lower, 0.0), min(upper, max_loss)


@dataclass(frozen=True)
class _Goal:
    """For transfer, half of alpha and of delta go to the rows, and half to the tasks."""

    alpha: float
    nu: float
    delta: float
    max_loss: float
    transfer: bool = False

    def __post_init__(self) -> None:
        checks.fraction("alpha", self.alpha)
        checks.positive("nu", self.nu)
        checks.fraction("delta", self.delta)
        checks.positive("max_loss", self.max_loss)

    @property
    def scale(self) -> float:
        return self.alpha * self.nu / (16 if self.transfer else 8)

    @property
    def factor(self) -> float:
        return (32 if self.transfer else 8) * self.max_loss / self.alpha / self.alpha / self.nu

    @property
    def confidence(self) -> float:
        return math.log(8 if self.transfer else 4) - math.log(self.delta)

    def joint_terms(self, name: str, capacity: Capacity, n_tasks: int = 1) -> dict[str, float]:
        return {
            "capacity": self.factor * (_at(name, capacity, self.scale) / n_tasks),
            "confidence": self.factor * (self.confidence / n_tasks),
        }

    def shared_terms(
        self, n_tasks: int, heads: Capacity, trunk: Capacity, heads_share: float | None
    ) -> dict[str, float]:
        def at(share: float) -> tuple[float, float]:
            own = _at("log_capacity_heads", heads, share * self.scale)
            return own, _at("log_capacity_trunk", trunk, (1 - share) * self.scale) / n_tasks

        shares = _SHARES if heads_share is None else [checks.fraction("heads_share", heads_share)]
        own, shared = min(map(at, shares), key=sum)
        terms = {"heads": own, "trunk": shared, "confidence": self.confidence / n_tasks}
        return {name: self.factor * term if term else 0.0 for name, term in terms.items()}

    def assumptions(self, *more: str) -> tuple[str, ...]:
        transfer = (INDEPENDENT_TASKS, _BEST_HEAD) if self.transfer else ()
        losses = f"Losses lie in [0, {self.max_loss:g}]."
        scale = f"The capacities hold at scales that add up to {self.scale:.6g}."
        return (INDEPENDENT_ROWS, *transfer, FIXED_IN_ADVANCE, losses, scale, *more)

    def size(self, meaning: str, terms: dict[str, float], *more: str) -> Bound:
        return _size(meaning, terms, self.delta, self.assumptions(*more))


def _at(name: str, capacity: Capacity, scale: float) -> float:
    return checks.non_negative(name, capacity(scale) if callable(capacity) else capacity)


def _size(
    meaning: str, terms: dict[str, float], delta: float, assumptions: tuple[str, ...]
) -> Bound:
    threshold = sum(terms.values())
    size = math.floor(threshold) + 1 if math.isfinite(threshold) else threshold
    return Bound(meaning, size, math.inf, delta, terms | {"threshold": threshold}, assumptions)


def log_failure_probability(
    *,
    n_rows: int,
    log_capacity: Capacity,
    alpha: float,
    nu: float,
    n_tasks: int = 1,
    max_loss: float = 1.0,
) -> float:
    """Bound the chance that some hypothesis has d_nu > alpha (Theorems 2.1, 3.4 and B.6).

    With several tasks, `log_capacity` is joint, as in `family_rows_per_task`.

    Args:
        n_rows: The number of rows of each task.
        log_capacity: The log capacity, as a number or a function of the scale.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        n_tasks: The number of tasks.
        max_loss: The largest possible loss.

    Returns:
        Its logarithm, which is at most 0.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_failure_probability(n_rows=10**6, log_capacity=50, alpha=0.1, nu=0.1))
        -74
    """
    goal = _Goal(alpha, nu, 0.5, max_loss)
    draws = checks.count("n_rows", n_rows) * checks.count("n_tasks", n_tasks)
    capacity = _at("log_capacity", log_capacity, goal.scale)
    return min(math.log(4) + capacity - draws / goal.factor, 0.0)


def rows_for_one_task(
    *, log_capacity: Capacity, alpha: float, nu: float, delta: float, max_loss: float = 1.0
) -> Bound:
    """Count the rows that suffice for ordinary learning (2.4).

    The capacity is that of the loss class.

    Args:
        log_capacity: The log capacity, as a number or a function of the scale.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.rows_for_one_task(log_capacity=50, alpha=0.1, nu=0.1, delta=0.05)
        >>> round(bound.value)
        435057
    """
    goal = _Goal(alpha, nu, delta, max_loss)
    return goal.size("Rows that suffice", goal.joint_terms("log_capacity", log_capacity))


def rows_per_task(
    *,
    n_tasks: int,
    log_capacity_heads: Capacity,
    log_capacity_trunk: Capacity,
    alpha: float,
    nu: float,
    delta: float,
    max_loss: float = 1.0,
    transfer: bool = False,
    heads_share: float | None = None,
) -> Bound:
    """Count the rows that suffice for each task that shares a trunk (3.10).

    With tasks of unequal sizes, it is the smallest that counts.

    `transfer=True` gives the rows of Theorem 3.8, which also needs `tasks_for_transfer`. The scale
    is split between heads and trunk in the best way, unless `heads_share` fixes it.

    Args:
        n_tasks: The number of tasks.
        log_capacity_heads: The log capacity of one task's head.
        log_capacity_trunk: The log capacity of the trunk.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.
        transfer: Whether the result must also hold for new tasks.
        heads_share: The heads' share of the scale.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> capacities = dict(log_capacity_heads=10, log_capacity_trunk=500)
        >>> bound = bounds.rows_per_task(n_tasks=20, alpha=0.1, nu=0.1, delta=0.05, **capacities)
        >>> round(bound.value)
        281753
    """
    goal, n_tasks = _Goal(alpha, nu, delta, max_loss, transfer), checks.count("n_tasks", n_tasks)
    terms = goal.shared_terms(n_tasks, log_capacity_heads, log_capacity_trunk, heads_share)
    return goal.size("Rows per task that suffice", terms, *_needs_tasks(transfer))


def family_rows_per_task(
    *,
    n_tasks: int,
    log_capacity: Capacity,
    alpha: float,
    nu: float,
    delta: float,
    max_loss: float = 1.0,
    transfer: bool = False,
) -> Bound:
    """Count the rows for each task, in any family of hypothesis spaces (Theorems 3.9 and 3.10).

    `log_capacity` is that of the joint loss class of all tasks, under the distance (1/n) Σ E|h_i −
    h'_i|. Under the printed one, E|(1/n) Σ (h_i − h'_i)|, the theorems are false.

    Args:
        n_tasks: The number of tasks.
        log_capacity: The log capacity, as a number or a function of the scale.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.
        transfer: Whether the result must also hold for new tasks.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> goal = dict(alpha=0.1, nu=0.1, delta=0.05)
        >>> bound = bounds.family_rows_per_task(n_tasks=20, log_capacity=700, **goal)
        >>> round(bound.value)
        281753
    """
    goal, n_tasks = _Goal(alpha, nu, delta, max_loss, transfer), checks.count("n_tasks", n_tasks)
    terms = goal.joint_terms("log_capacity", log_capacity, n_tasks)
    return goal.size("Rows per task that suffice", terms, _JOINT, *_needs_tasks(transfer))


def _needs_tasks(transfer: bool) -> list[str]:
    return ["There are at least as many tasks as tasks_for_transfer asks for."] * transfer


def tasks_for_transfer(
    *, log_capacity_trunk: Capacity, alpha: float, nu: float, delta: float, max_loss: float = 1.0
) -> Bound:
    """Count the tasks that suffice for a trunk to suit new ones (Theorem 3.8).

    For any other family (Theorem 3.10), give the capacity of the maps from a task to the least risk
    in each hypothesis space.

    Args:
        log_capacity_trunk: The log capacity of the trunk.
        alpha: How far the true risk may lie from the empirical one, by `d_nu`.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> goal = dict(alpha=0.1, nu=0.1, delta=0.05)
        >>> bound = bounds.tasks_for_transfer(log_capacity_trunk=500, **goal)
        >>> round(bound.value)
        16162406
    """
    goal = _Goal(alpha, nu, delta, max_loss, transfer=True)
    terms = goal.joint_terms("log_capacity_trunk", log_capacity_trunk)
    rows = "Each task has as many rows as rows_per_task asks for with transfer=True."
    return goal.size("Tasks that suffice", terms, rows)


def guaranteed_accuracy(
    *,
    n_tasks: int,
    n_rows: int,
    log_capacity_heads: Capacity,
    log_capacity_trunk: Capacity,
    nu: float,
    delta: float,
    max_loss: float = 1.0,
    transfer: bool = False,
) -> Bound:
    """Find the least alpha that so many tasks and rows guarantee.

    Fix `nu` before seeing the empirical risk.

    Args:
        n_tasks: The number of tasks.
        n_rows: The number of rows of each task.
        log_capacity_heads: The log capacity of one task's head.
        log_capacity_trunk: The log capacity of the trunk.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.
        transfer: Whether the result must also hold for new tasks.

    Returns:
        A `Bound` on alpha, which `risk_interval` turns into a risk.

    Examples:
        >>> from polytask import bounds
        >>> capacities = dict(log_capacity_heads=10, log_capacity_trunk=500)
        >>> size = dict(n_tasks=20, n_rows=10**5)
        >>> bound = bounds.guaranteed_accuracy(nu=0.1, delta=0.05, **size, **capacities)
        >>> round(bound.value, 3)
        0.168
    """
    return _least_alpha(
        _Goal(0.5, nu, delta, max_loss, transfer),
        n_tasks,
        n_rows,
        lambda goal: goal.shared_terms(n_tasks, log_capacity_heads, log_capacity_trunk, None),
        log_capacity_trunk,
    )


def family_accuracy(
    *,
    n_tasks: int,
    n_rows: int,
    log_capacity: Capacity,
    nu: float,
    delta: float,
    max_loss: float = 1.0,
    log_capacity_family: Capacity | None = None,
) -> Bound:
    """Find the least alpha from the joint capacity of all tasks.

    Args:
        n_tasks: The number of tasks.
        n_rows: The number of rows of each task.
        log_capacity: The log capacity, as a number or a function of the scale.
        nu: The scale of `d_nu`, below which differences count as absolute.
        delta: The chance that the bound may fail.
        max_loss: The largest possible loss.
        log_capacity_family: The family's log capacity. With it, the result is for new tasks.

    Returns:
        A `Bound` on alpha.

    Examples:
        >>> from polytask import bounds
        >>> size = dict(n_tasks=20, n_rows=10**5)
        >>> bound = bounds.family_accuracy(log_capacity=700, nu=0.1, delta=0.05, **size)
        >>> round(bound.value, 3)
        0.168
    """
    bound = _least_alpha(
        _Goal(0.5, nu, delta, max_loss, transfer=log_capacity_family is not None),
        n_tasks,
        n_rows,
        lambda goal: goal.joint_terms("log_capacity", log_capacity, n_tasks),
        log_capacity_family or 0.0,
    )
    return replace(bound, assumptions=(*bound.assumptions, _JOINT))


def _least_alpha(
    goal: _Goal,
    n_tasks: int,
    n_rows: int,
    row_terms: Callable[[_Goal], dict[str, float]],
    trunk: Capacity,
) -> Bound:
    have = {"rows needed": checks.count("n_rows", n_rows)}
    have["tasks needed"] = checks.count("n_tasks", n_tasks)

    def needs(alpha: float) -> dict[str, float]:
        aim = replace(goal, alpha=alpha)
        needed = {"rows needed": sum(row_terms(aim).values())}
        if goal.transfer:
            needed["tasks needed"] = sum(aim.joint_terms("log_capacity_trunk", trunk).values())
        return needed

    alpha = least_where(lambda a: all(have[k] > need for k, need in needs(a).items()), 0.0, 1.0)
    reached = replace(goal, alpha=min(alpha, math.nextafter(1, 0)))
    meaning = "Largest d_nu between empirical and true risk"
    return Bound(meaning, alpha, 1.0, goal.delta, needs(reached.alpha), reached.assumptions())


def tasks_for_distance(
    *, n_inputs: int, accuracy: float, delta: float, max_discrepancy: float = 1.0
) -> Bound:
    """Count the sampled tasks that make every pair's estimated distance accurate.

    Baxter's 5.4 leaves this open. It is Hoeffding's inequality, with a union over the pairs.

    Args:
        n_inputs: The number of inputs.
        accuracy: The largest error of any distance.
        delta: The chance that the bound may fail.
        max_discrepancy: The largest possible discrepancy.

    Returns:
        A `Bound`.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.tasks_for_distance(n_inputs=100, accuracy=0.05, delta=0.05)
        >>> round(bound.value)
        2440
    """
    pairs = math.comb(checks.count("n_inputs", n_inputs, least=2), 2)
    top = checks.positive("max_discrepancy", max_discrepancy)
    ratio = top / checks.positive("accuracy", accuracy)
    logs = {"pairs": math.log(2 * pairs), "confidence": -math.log(checks.fraction("delta", delta))}
    terms = {name: ratio * ratio / 2 * log for name, log in logs.items()}
    limits = f"Discrepancies lie in [0, {top:g}], and the inputs do not depend on the tasks."
    return _size("Tasks that suffice", terms, delta, (INDEPENDENT_TASKS, limits))
