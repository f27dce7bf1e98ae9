"""What the bounds return."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

from polytask import checks
from polytask.errors import PolytaskError

Kind = Literal["rademacher", "gaussian"]
KINDS = ("rademacher", "gaussian")

INDEPENDENT_ROWS = "Rows are drawn independently, from one distribution for each task."
INDEPENDENT_TASKS = "Tasks are drawn independently, from one distribution."
FIXED_IN_ADVANCE = "The class and its limits were fixed before these rows were seen."
HELD_OUT = "The data took no part in fitting or choosing the model."


@dataclass(frozen=True)
class Bound:
    """A statement that fails with probability at most `delta`, if its assumptions hold.

    Args:
        meaning: What is bounded.
        raw: The formula's value, before any cap.
        ceiling: The most that the quantity can be.
        delta: The chance that the bound may fail.
        terms: The parts of the formula, by name.
        assumptions: What must be true for it to hold.

    Examples:
        >>> from polytask import bounds
        >>> bound = bounds.kl_upper(mean=0.1, n=100, delta=0.05)
        >>> round(bound.value, 3), bound.is_vacuous
        (0.189, False)
    """

    meaning: str
    raw: float  # the formula's own value
    ceiling: float  # the value that is true without any data
    delta: float
    terms: Mapping[str, float]
    assumptions: tuple[str, ...]

    def __post_init__(self) -> None:
        if math.isnan(self.raw):
            raise PolytaskError(f"These arguments are too extreme to compute: {dict(self.terms)}.")

    @property
    def value(self) -> float:
        """The bound, capped at the most that the quantity can be."""
        return min(self.raw, self.ceiling)

    @property
    def is_vacuous(self) -> bool:
        """Whether it is at that cap, and so says nothing."""
        return bool(self.raw >= self.ceiling)

    def __float__(self) -> float:
        return float(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Convert the bound for JSON.

        Returns:
            A dict, with None for infinity.

        Examples:
            >>> bound.to_dict()["delta"]
            0.05
        """
        fields = {"value": self.value, "is_vacuous": self.is_vacuous, **asdict(self)}
        fields["terms"] = {name: _finite(value) for name, value in self.terms.items()}
        return {name: _finite(value) for name, value in fields.items()}

    def __repr__(self) -> str:
        note = f" (vacuous; the formula gives {_short(self.raw)})" if self.is_vacuous else ""
        terms = ", ".join(f"{name} = {_short(value)}" for name, value in self.terms.items())
        return (
            f"{self.meaning}: {_short(self.value)}{note}\n"
            f"  Fails with probability at most {self.delta:g}.\n"
            f"  Terms: {terms}.\n"
            f"  Assumes: {' '.join(self.assumptions)}"
        )


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and math.isinf(value) else value


def _short(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) and value < 1e15 else f"{value:.6g}"


def least_where(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Bisect a condition that is false, then true. It errs upwards, to `high` if never true."""
    while low < (middle := low + (high - low) / 2) < high and high - low > 1e-13 * high:
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


@dataclass(frozen=True)
class Complexity:
    """An upper bound on E sup |Σ s_i f(x_i)| / n, where the s_i are signs or standard normal.

    With `of_sample` it holds only for the rows at hand, and otherwise on average over samples.
    `delta` is the chance that it is wrong, if it was found by simulation.

    Args:
        value: The upper bound.
        n: The number of rows.
        kind: "rademacher" or "gaussian".
        of_sample: Whether it holds only for the rows at hand.
        delta: The chance that it is wrong.

    Examples:
        >>> from polytask import bounds
        >>> complexity = bounds.halfspace_complexity(n=10_000, dimension=2)
        >>> round(complexity.value, 3)
        0.061
    """

    value: float
    n: int
    kind: Kind = "rademacher"
    of_sample: bool = False
    delta: float = 0.0

    def __post_init__(self) -> None:
        if self.value != math.inf:
            checks.non_negative("value", self.value)
        checks.count("n", self.n)
        checks.one_of("kind", self.kind, KINDS)
        checks.at_most("delta", self.delta)

    def __float__(self) -> float:
        return float(self.value)

    def to(self, kind: Kind) -> Complexity:
        """Convert to the other kind, by R ≤ √(π/2) G or G ≤ √(2 ln 2n) R (Lemma 5).

        Args:
            kind: "rademacher" or "gaussian".

        Returns:
            A `Complexity`.

        Examples:
            >>> round(complexity.to("gaussian").value, 3)
            0.27
        """
        if checks.one_of("kind", kind, KINDS) == self.kind:
            return self
        squared = math.pi / 2 if kind == "rademacher" else 2 * math.log(2 * self.n)
        return replace(self, value=math.sqrt(squared) * self.value, kind=kind)


@dataclass(frozen=True)
class LowerEstimate:
    """A complexity found by optimisation, which may have missed the supremum. No bound takes it.

    It can show that a bound must be vacuous, never that one holds.

    Args:
        estimate: The mean over the draws.
        standard_error: Its standard error.
        n: The number of rows.

    Examples:
        >>> from polytask import bounds
        >>> bounds.LowerEstimate(0.3, 0.01, n=100).estimate
        0.3
    """

    estimate: float
    standard_error: float
    n: int


def proven(complexity: Complexity) -> Complexity:
    if isinstance(complexity, LowerEstimate):
        raise PolytaskError(
            "A bound needs an upper bound on the complexity, and this is a lower estimate. Use "
            "sample_complexity, or a formula such as halfspace_complexity."
        )
    if not isinstance(complexity, Complexity):
        checks.refuse("complexity", "a Complexity, such as Complexity(0.01, n=1000)", complexity)
    return complexity


class Bracket(NamedTuple):
    """A count is at least `lower` and at most `upper`.

    Args:
        lower: The least that it can be.
        upper: The most.

    Examples:
        >>> from polytask import bounds
        >>> bounds.Bracket(2, 3).upper
        3
    """

    lower: int
    upper: int
