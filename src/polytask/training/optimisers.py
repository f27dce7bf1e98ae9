"""PyTorch's update rules, in their functional form.

Its optimiser classes import the compiler when first built, which takes longer than a small fit.
A step here also clears the gradients.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.rprop import rprop


def warm_then_cool(done: float) -> float:
    """The share of the full learning rate, once a share `done` of the steps is over."""
    return min(0.05 + 20 * done, 1) * (1 + math.cos(math.pi * done)) / 2


def _take_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


class AdamW:
    def __init__(self, parameters: Sequence[Tensor], rate: float, decay: float) -> None:
        self.parameters = [parameter.requires_grad_() for parameter in parameters]
        self.rate, self._decay = rate, decay
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in parameters]

    def state(self) -> list[Tensor]:
        return [*self._means, *self._squares, *self._steps]

    @torch.no_grad()
    def step(self) -> None:
        adamw(
            self.parameters,
            _take_gradients(self.parameters),
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=self.rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )


class Rprop:
    """Each parameter's step starts at `first`, and stays between `least` and `most`."""

    def __init__(
        self, parameters: Sequence[Tensor], first: float, least: float, most: float
    ) -> None:
        self._parameters, self._least, self._most = list(parameters), least, most
        self._counts = [parameter.numel() for parameter in parameters]
        self._previous = parameters[0].new_zeros(sum(self._counts))
        self._sizes = self._previous + first

    @torch.no_grad()
    def step(self) -> None:
        """On one flat vector, since the calls cost more than the arithmetic."""
        move, gradient = torch.zeros_like(self._sizes), _take_gradients(self._parameters)
        rprop(
            [move],
            [torch.cat([own.flatten() for own in gradient])],
            [self._previous],
            [self._sizes],
            [torch.zeros(())],
            foreach=False,
            step_size_min=self._least,
            step_size_max=self._most,
            etaminus=0.5,
            etaplus=1.2,
        )
        for parameter, own in zip(self._parameters, move.split(self._counts), strict=True):
            parameter += own.view_as(parameter)
