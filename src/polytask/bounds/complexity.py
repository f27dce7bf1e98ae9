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
    """Bound ln Pr(f − E f ≥ deviation) by McDiarmid's inequality.

    Args:
        deviation: How far above its mean.
        differences: How far each argument can move f.

    Returns:
        −2 t² / Σ c², for the deviation t and the differences c.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.mcdiarmid_log_tail(deviation=0.05, differences=[0.001] * 1000), 2)
        -5.0
    """
    deviation = checks.non_negative("deviation", deviation)
    spread = float(np.hypot.reduce(checks.non_negative_array("differences", differences)))
    ratio = deviation / checks.positive("The norm of the differences", spread)
    return -2 * ratio * ratio


def symmetrisation(complexity: Complexity) -> float:
    """Bound E sup |sample mean − true mean| over a class.

    Args:
        complexity: A `Complexity` of the class.

    Returns:
        Twice the Rademacher complexity.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.symmetrisation(bounds.halfspace_complexity(n=10_000, dimension=2)), 2)
        0.12
    """
    if proven(complexity).of_sample:
        raise PolytaskError("Symmetrisation needs the complexity's mean over samples, not one's.")
    return 2 * complexity.to("rademacher").value


def contraction(complexity: Complexity, *, lipschitz: float) -> Complexity:
    """Bound the complexity after a Lipschitz map that takes 0 to 0 (Lemma 6).

    Args:
        complexity: A `Complexity` of the class.
        lipschitz: The map's Lipschitz constant.

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> bounds.contraction(bounds.Complexity(0.01, n=100), lipschitz=2).value
        0.04
    """
    factor = 2 * checks.non_negative("lipschitz", lipschitz)
    return replace(proven(complexity), value=_times(factor, complexity.value))


def _times(factor: float, value: float) -> float:
    return factor * value if factor else 0.0


def _finite_class(log_count: float, n: int, kind: Kind, limit: float = 1.0) -> Complexity:
    """Massart's bound for a class closed under negation, and no more than E|s|."""
    trivial = math.sqrt(2 / math.pi) if kind == "gaussian" else 1.0
    return Complexity(limit * min(math.sqrt(2 * log_count / n), trivial), n, kind)


def halfspace_complexity(*, n: int, dimension: int, kind: Kind = "rademacher") -> Complexity:
    """Bound the complexity of the ±1 signs of affine functions, in place of the paper's (18).

    Args:
        n: The number of rows.
        dimension: The number of inputs.
        kind: "rademacher" or "gaussian".

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.halfspace_complexity(n=10_000, dimension=2).value, 3)
        0.061
    """
    return _finite_class(log_halfspace_count(n=n, dimension=dimension), n, kind)


def vc_complexity(*, n: int, vc_dimension: int, kind: Kind = "rademacher") -> Complexity:
    """Bound the complexity of any class of ±1 functions, by its VC dimension.

    Args:
        n: The number of rows.
        vc_dimension: The class's VC dimension.
        kind: "rademacher" or "gaussian".

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.vc_complexity(n=10_000, vc_dimension=3).value, 3)
        0.073
    """
    log_count = math.log(2) + log_growth(n=checks.count("n", n), vc_dimension=vc_dimension)
    return _finite_class(log_count, n, kind)


def coordinate_complexity(
    *, n: int, dimension: int, input_limit: float, kind: Kind = "rademacher"
) -> Complexity:
    """Bound the complexity of the raw coordinates.

    Args:
        n: The number of rows.
        dimension: The number of inputs.
        input_limit: A size that no coordinate can exceed, in any row ever.
        kind: "rademacher" or "gaussian".

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.coordinate_complexity(n=1000, dimension=10, input_limit=1).value, 3)
        0.077
    """
    log_count = math.log(2 * checks.count("dimension", dimension))
    limit = checks.positive("input_limit", input_limit)
    return _finite_class(log_count, checks.count("n", n), kind, limit)


@dataclass(frozen=True)
class Layer:
    """The limits of one layer, for `network_complexity`.

    Args:
        weight_norm: The largest l1 norm of a neuron's weights.
        bias: The largest size of its bias.
        activation: "identity", "relu", "tanh" or "logistic".

    Examples:
        >>> from polytask import bounds
        >>> bounds.Layer(weight_norm=2, activation="tanh").bias
        0.0
    """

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
    """Bound the complexity of networks. With `margin_bound`, this is Theorem 3, corrected.

    Args:
        base: The complexity of the class that the first layer reads.
        layers: Each layer's limits.
        skip_connections: Whether a layer may read all earlier ones (Koltchinskii and Panchenko).

    Returns:
        A `Complexity`.

    Examples:
        >>> from polytask import bounds
        >>> layers = [bounds.Layer(2, activation="tanh")] * 2
        >>> bounds.network_complexity(bounds.Complexity(0.01, n=10_000), layers).value
        0.04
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
