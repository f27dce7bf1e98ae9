"""Concentration, and formulas for Rademacher and Gaussian complexity (Fan & Wang)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from polytask import checks
from polytask.bounds.activations import ACTIVATIONS
from polytask.bounds.records import Complexity, Kind, proven
from polytask.bounds.shattering import log_growth, log_halfspace_count
from polytask.errors import PolytaskError


def mcdiarmid_log_tail(*, deviation: float, differences: ArrayLike) -> float:
    """ln Pr(f − E f ≥ deviation) ≤ −2 t² / Σ c², if argument i can move f by `differences[i]`."""
    deviation = checks.non_negative("deviation", deviation)
    spread = float(np.hypot.reduce(checks.non_negative_array("differences", differences)))
    ratio = deviation / checks.positive("The norm of the differences", spread)
    return -2 * ratio * ratio


def symmetrisation(complexity: Complexity) -> float:
    """An upper bound on E sup |sample mean − true mean|: twice the Rademacher complexity."""
    if proven(complexity).of_sample:
        raise PolytaskError("Symmetrisation needs the complexity's mean over samples, not one's.")
    return 2 * complexity.to("rademacher").value


def contraction(complexity: Complexity, *, lipschitz: float) -> Complexity:
    """The complexity after a map that is `lipschitz` and takes 0 to 0 (Lemma 6)."""
    factor = 2 * checks.non_negative("lipschitz", lipschitz)
    return replace(proven(complexity), value=_times(factor, complexity.value))


def _times(factor: float, value: float) -> float:
    return factor * value if factor else 0.0


def _finite_class(log_count: float, n: int, kind: Kind, limit: float = 1.0) -> Complexity:
    """Massart's bound for a class closed under negation, and no more than E|s|."""
    trivial = math.sqrt(2 / math.pi) if kind == "gaussian" else 1.0
    return Complexity(limit * min(math.sqrt(2 * log_count / n), trivial), n, kind)


def halfspace_complexity(*, n: int, dimension: int, kind: Kind = "rademacher") -> Complexity:
    """Of the ±1 signs of affine functions; it replaces the paper's (18)."""
    return _finite_class(log_halfspace_count(n=n, dimension=dimension), n, kind)


def vc_complexity(*, n: int, vc_dimension: int, kind: Kind = "rademacher") -> Complexity:
    """Of any class of ±1 functions with this VC dimension."""
    log_count = math.log(2) + log_growth(n=checks.count("n", n), vc_dimension=vc_dimension)
    return _finite_class(log_count, n, kind)


def coordinate_complexity(
    *, n: int, dimension: int, input_limit: float, kind: Kind = "rademacher"
) -> Complexity:
    """Of the raw coordinates, if none can exceed `input_limit` in size, in any row ever."""
    log_count = math.log(2 * checks.count("dimension", dimension))
    limit = checks.positive("input_limit", input_limit)
    return _finite_class(log_count, checks.count("n", n), kind, limit)


@dataclass(frozen=True)
class Layer:
    """Limits on the l1 norm of each neuron's weights and on the size of its bias."""

    weight_norm: float
    bias: float = 0.0
    activation: str = "identity"

    def __post_init__(self) -> None:
        checks.non_negative("weight_norm", self.weight_norm)
        checks.non_negative("bias", self.bias)
        checks.one_of("activation", self.activation, ACTIVATIONS)


def network_complexity(
    base: Complexity, layers: Sequence[Layer], *, skip_connections: bool = False
) -> Complexity:
    """Of networks over a base class. With `margin_bound`, this is Theorem 3, corrected.

    With `skip_connections`, a layer may read all earlier ones (Koltchinskii and Panchenko).
    """
    value = proven(base).value
    constant = math.sqrt((2 / math.pi if base.kind == "gaussian" else 1) / base.n)
    for layer in layers:
        slope, _, at_zero, is_odd = ACTIVATIONS[layer.activation]
        if not skip_connections:
            before = _times(layer.weight_norm, value) + layer.bias * constant
            value = (1 if is_odd else 2) * slope * before + at_zero * constant
        elif layer.bias or at_zero:
            raise PolytaskError("Skip connections need no biases, and activations that keep 0.")
        else:
            value *= 2 * slope * layer.weight_norm + 1
    return replace(base, value=value)
