"""Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from polytask.model.arrays import Array

_MOMENTUM, _MEMORY = 0.9, 0.99


class AdamW:
    """An optimiser of NumPy's arrays and torch's tensors alike, which it moves in place."""

    def __init__(self, weights: Sequence[Array], rate: float, decay: float) -> None:
        self.rate, self.count, self._weights, self._decay = rate, 0, weights, decay
        self.means, self.squares = ([0 * weight for weight in weights] for _ in range(2))

    def step(self, gradients: Sequence[Array]) -> None:
        """Take one step downhill."""
        self.count += 1
        unit = math.sqrt(1 - _MEMORY**self.count)
        size = self.rate * unit / (1 - _MOMENTUM**self.count)
        each = zip(self._weights, gradients, self.means, self.squares, strict=True)
        for weight, gradient, mean, square in each:
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            weight *= 1 - self.rate * self._decay
            weight -= size * mean / (square**0.5 + 1e-8 * unit)


class AutogradAdamW(AdamW):
    """The same for tensors, whose gradients `backward` leaves on them."""

    def __init__(self, tensors: Sequence[Array], rate: float, decay: float) -> None:
        self._tensors = [tensor.requires_grad_() for tensor in tensors]
        super().__init__([tensor.detach() for tensor in tensors], rate, decay)

    def descend(self) -> None:
        """Take one step downhill, and clear the gradients."""
        self.step([0 * t.detach() if t.grad is None else t.grad for t in self._tensors])
        for tensor in self._tensors:
            tensor.grad = None


def warm_then_cool(done: float) -> float:
    """Give the share of the full learning rate, once a share `done` of the steps is over."""
    return min(0.05 + 20 * done, 1) * (1 + math.cos(math.pi * done)) / 2
