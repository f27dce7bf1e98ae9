"""PyTorch's AdamW, in its functional form.

Its optimiser classes import the compiler when first built, which takes longer than a small fit.
A step here also clears the gradients.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


def warm_then_cool(done: float) -> float:
    """Give the share of the full learning rate, once a share `done` of the steps is over."""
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
