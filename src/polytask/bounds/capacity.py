"""Log capacities: how many L1 balls of a given scale cover a class (Baxter, appendices C and D)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from polytask import checks
from polytask.bounds.activations import ACTIVATIONS
from polytask.errors import PolytaskError


def log_capacity(scale: float, *, pseudo_dimension: int, max_loss: float = 1.0) -> float:
    """Bound a class's capacity by Theorem C.3 or Haussler's packing bound, whichever is less.

    A monotone function of an affine map of p inputs has pseudo-dimension at most p + 1.

    Args:
        scale: The radius of the covering balls.
        pseudo_dimension: The class's pseudo-dimension.
        max_loss: The largest possible loss.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_capacity(0.1, pseudo_dimension=3), 2)
        14.37
    """
    log_range = math.log(checks.positive("max_loss", max_loss))
    log_scale = math.log(checks.positive("scale", scale))
    return _from_dimension(
        log_range - log_scale, checks.count("pseudo_dimension", pseudo_dimension)
    )


def _from_dimension(log_range_over_scale: float, dimension: int) -> float:
    if log_range_over_scale <= 0:
        return 0.0
    log_x = math.log(2 * math.e) + log_range_over_scale
    return dimension * log_x + min(
        math.log(2) + dimension * math.log(log_x), 1 + math.log(dimension + 1)
    )


def log_capacity_composition(
    parts: Sequence[Callable[[float], float]],
    scales: Sequence[float],
    stretches: Sequence[float] | None = None,
) -> float:
    """Bound the capacity of layers in turn, at the sum of their scales (Lemmas C.4 and C.5).

    A part's stretch is the Lipschitz constant of all that follows it, the loss included. Leave the
    stretches out if the parts are already measured through the later layers.

    Args:
        parts: Each layer's log capacity, as a function of the scale.
        scales: Each layer's scale.
        stretches: Each layer's stretch.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_capacity_composition([lambda scale: 1 / scale] * 2, [0.1, 0.1]), 2)
        20.0
    """
    stretches = [1.0] * len(parts) if stretches is None else stretches
    checks.same_length(parts=parts, scales=scales, stretches=stretches)
    return log_capacity_product(
        [
            part(checks.positive("Each scale", scale) / checks.positive("Each stretch", stretch))
            for part, scale, stretch in zip(parts, scales, stretches, strict=True)
        ]
    )


def log_capacity_product(log_capacities: Sequence[float]) -> float:
    """Bound the capacity of one class for each task, all at one scale (Lemma C.7).

    Args:
        log_capacities: Each class's log capacity.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> round(bounds.log_capacity_product([2.0, 3.0]), 2)
        5.0
    """
    return float(checks.non_negative_array("log_capacities", log_capacities).sum())


def log_capacity_shared(
    *, n_tasks: int, log_capacity_heads: float, log_capacity_trunk: float
) -> float:
    """Bound the capacity of heads on one trunk, at the sum of their scales (Theorem C.10).

    Args:
        n_tasks: The number of tasks.
        log_capacity_heads: The log capacity of one task's head.
        log_capacity_trunk: The log capacity of the trunk.

    Returns:
        A natural logarithm.

    Examples:
        >>> from polytask import bounds
        >>> bounds.log_capacity_shared(n_tasks=20, log_capacity_heads=10, log_capacity_trunk=500)
        700.0
    """
    heads = checks.non_negative("log_capacity_heads", log_capacity_heads)
    trunk = checks.non_negative("log_capacity_trunk", log_capacity_trunk)
    return checks.count("n_tasks", n_tasks) * heads + trunk


def learning_impedance(
    *, n_tasks: int, log_capacity_heads: float, log_capacity_trunk: float
) -> float:
    """Compare the rows that each task needs with and without sharing.

    Args:
        n_tasks: The number of tasks.
        log_capacity_heads: The log capacity of one task's head.
        log_capacity_trunk: The log capacity of the trunk.

    Returns:
        A ratio from 1 / n_tasks, where all is shared, to 1. As a ratio of upper bounds, it promises
        nothing.

    Examples:
        >>> from polytask import bounds
        >>> capacities = dict(log_capacity_heads=10, log_capacity_trunk=500)
        >>> round(bounds.learning_impedance(n_tasks=20, **capacities), 2)
        0.07
    """
    parts = {"log_capacity_heads": log_capacity_heads, "log_capacity_trunk": log_capacity_trunk}
    alone = checks.positive("The sum of the capacities", log_capacity_shared(n_tasks=1, **parts))
    return log_capacity_shared(n_tasks=n_tasks, **parts) / n_tasks / alone


@dataclass(frozen=True)
class LayeredNetwork:
    """A class of networks, whose methods are capacities to pass to `rows_per_task`.

    Args:
        trunk: The trunk's widths, inputs first.
        head: The head's widths, which start with the trunk's last.
        weight_limit: A declared limit on the weights. It must not be read off a fit.
        loss_lipschitz: The loss's Lipschitz constant. A squared loss of outputs and targets in an
            interval of length D has 2D, and a largest loss of D².
        activation: "identity", "relu", "tanh" or "logistic".
        node_range: For ReLU and identity nodes, the length of the interval to which the model
            really clips them.

    Examples:
        >>> from polytask import bounds
        >>> network = bounds.LayeredNetwork((10, 3, 2), (2, 2, 1), weight_limit=20)
        >>> round(network.log_capacity(0.01))
        714
    """

    trunk: Sequence[int]
    head: Sequence[int]
    _: KW_ONLY
    weight_limit: float
    loss_lipschitz: float = 2.0
    activation: str = "logistic"
    node_range: float | None = None

    def __post_init__(self) -> None:
        for name, widths in (("trunk", self.trunk), ("head", self.head)):
            if len(checks.array(name, widths)) < 2:
                checks.refuse(name, "at least two widths, inputs first", widths)
            for width in widths:
                checks.count(f"Each width of the {name}", width)
        if self.head[0] != self.trunk[-1]:
            checks.refuse(
                "The head's first width", f"the trunk's last, {self.trunk[-1]}", self.head[0]
            )
        checks.positive("weight_limit", self.weight_limit)
        checks.positive("loss_lipschitz", self.loss_lipschitz)
        checks.one_of("activation", self.activation, ACTIVATIONS)
        if self.node_range is not None:
            checks.positive("node_range", self.node_range)
        elif math.isinf(ACTIVATIONS[self.activation].range):
            raise PolytaskError(
                f"{self.activation} nodes are unbounded. Give node_range, the length of the "
                "interval to which the model clips them."
            )

    def log_capacity_trunk(self, scale: float) -> float:
        """Bound the capacity of the shared layers.

        Args:
            scale: The radius of the covering balls.

        Returns:
            A natural logarithm.

        Examples:
            >>> round(network.log_capacity_trunk(0.01))
            601
        """
        return self._log_capacity(scale, range(1, len(self.trunk)))

    def log_capacity_heads(self, scale: float) -> float:
        """Bound the capacity of one task's own layers.

        Args:
            scale: The radius of the covering balls.

        Returns:
            A natural logarithm.

        Examples:
            >>> round(network.log_capacity_heads(0.01))
            90
        """
        return self._log_capacity(scale, range(len(self.trunk), len(self._widths)))

    def log_capacity(self, scale: float) -> float:
        """Bound the capacity of the whole network, for one task.

        Args:
            scale: The radius of the covering balls.

        Returns:
            A natural logarithm.

        Examples:
            >>> round(network.log_capacity(0.01))
            714
        """
        return self._log_capacity(scale, range(1, len(self._widths)))

    def log_capacity_closed_form(self, scale: float) -> float:
        """Bound the capacity by 2 · weights · ln x, which is looser but shows how it grows.

        Args:
            scale: The radius of the covering balls.

        Returns:
            A natural logarithm.

        Examples:
            >>> round(network.log_capacity_closed_form(0.01))
            1569
        """
        layers = range(1, len(self._widths))
        log_ratio = (
            self._log_range
            + math.log(self.loss_lipschitz * len(layers) * max(self._widths[1:]))
            + sum(max(self._log_stretch(layer), 0) for layer in layers[1:])
            - math.log(checks.positive("scale", scale))
        )
        weights = sum(map(self._weights, layers))
        return 2 * weights * (math.log(2 * math.e) + log_ratio) if log_ratio > 0 else 0.0

    def _log_capacity(self, scale: float, layers: range) -> float:
        """Layers share the scale by their weights, and a layer's nodes share its part equally."""
        widths, total = self._widths, 0.0
        per_weight = math.log(checks.positive("scale", scale)) - math.log(
            sum(map(self._weights, layers))
        )
        for layer in layers:
            later = sum(map(self._log_stretch, range(layer + 1, len(widths))))
            dimension = widths[layer - 1] + 1
            per_node = per_weight + math.log(dimension) - math.log(self.loss_lipschitz) - later
            total += widths[layer] * _from_dimension(self._log_range - per_node, dimension)
        return total

    @property
    def _widths(self) -> list[int]:
        return [*self.trunk, *self.head[1:]]

    @property
    def _log_range(self) -> float:
        return math.log(self.node_range or ACTIVATIONS[self.activation].range)

    def _weights(self, layer: int) -> int:
        return self._widths[layer] * (self._widths[layer - 1] + 1)

    def _log_stretch(self, layer: int) -> float:
        """The layer's Lipschitz constant, in the sum of absolute differences over its nodes."""
        slope = ACTIVATIONS[self.activation].lipschitz
        return math.log(slope * self._widths[layer]) + math.log(self.weight_limit)
