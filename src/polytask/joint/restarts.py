"""Escape local minima by rounds of restarts, each round as one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from polytask.joint.conjugate import conjugate_gradients
from polytask.training.learners.adam import AutogradAdamW

METHODS = ("redraw", "thesis")

_RATE = 0.3
_STRETCH, _MAX_STRETCHES = 75, 30
_QUICK_GAIN = 0.08  # of the loss, in one stretch


class Problems(Protocol):
    """Independent minimisations. Weights are (restarts, problems, weights)."""

    @property
    def limits(self) -> Tensor: ...

    def draw(self, rng: np.random.Generator, n_restarts: int) -> Tensor: ...

    def measure(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each error, and whether it meets the stopping rule."""

    def only(self, problems: Tensor) -> Self:
        """Those that a mask keeps."""


class Redrawable(Problems, Protocol):
    def loss(self, weights: Tensor) -> Tensor:
        """What Adam descends. It has the error's zeros, but may have fewer plateaus."""

    def redraw(self, weights: Tensor, rng: np.random.Generator) -> Tensor:
        """The next round's start."""


P = TypeVar("P", bound=Problems)


class Solution(NamedTuple):
    weights: Tensor  # (problems, weights) of the best restart
    error: Tensor
    solved: Tensor
    n_rounds: Tensor


class Budget(NamedTuple):
    n_restarts: int
    max_rounds: int
    rng: np.random.Generator
    on_round: Callable[[float], None] = lambda done: None


def by_the_thesis(problems: Problems, budget: Budget) -> Solution:
    """Conjugate gradients, from wholly new weights in every round."""

    def descend(left: Problems, _: Tensor | None) -> Tensor:
        return conjugate_gradients(
            left.measure, left.draw(budget.rng, budget.n_restarts), left.limits
        )

    return _best_of_rounds(problems, descend, budget)


def by_redrawing(problems: Redrawable, budget: Budget) -> Solution:
    """Adam, in rounds that keep the part of the weights that is doing well."""

    def descend(left: Redrawable, last: Tensor | None) -> Tensor:
        rng = budget.rng
        weights = left.draw(rng, budget.n_restarts) if last is None else left.redraw(last, rng)
        return _adam(left, weights)

    return _best_of_rounds(problems, descend, budget)


def _adam(problems: Redrawable, weights: Tensor) -> Tensor:
    """Go on while some restart gains quickly, and then cool down."""
    optimiser = AutogradAdamW([weights], _RATE, 0.0)

    def stretch(rates: Iterable[float]) -> Tensor:
        for optimiser.rate in rates:
            (loss := problems.loss(weights)).sum().backward()
            optimiser.descend()
        return loss.detach()

    lowest = stretch(np.linspace(0.1 * _RATE, _RATE, _STRETCH))
    for _ in range(_MAX_STRETCHES):
        loss = stretch([_RATE] * _STRETCH)
        is_open = ~problems.measure(weights.detach())[1].any(0)
        if not is_open.any():
            return weights.detach()
        if not ((loss < (1 - _QUICK_GAIN) * lowest) & is_open).any():
            break
        lowest = lowest.minimum(loss)
    stretch(np.geomspace(_RATE, 0.01 * _RATE, _STRETCH))
    return weights.detach()


def _best_of_rounds(
    problems: P, descend: Callable[[P, Tensor | None], Tensor], budget: Budget
) -> Solution:
    last: Tensor | None = None
    for done in range(1, budget.max_rounds + 1):
        weights = descend(problems, last)
        error, solved = problems.measure(weights)
        error = error.nan_to_num(math.inf)
        pick = torch.where(solved | ~solved.any(0), error, math.inf).argmin(0)
        at = (pick, torch.arange(len(pick)))
        found = Solution(weights[at], error[at], solved[at], torch.full_like(pick, done))
        if done == 1:
            best, left = found, at[1]
        better = found.solved | (found.error < best.error[left])
        for kept, new in zip(best, found, strict=True):
            kept[left[better]] = new[better]
        best.n_rounds[left] = done
        if not (unsolved := ~found.solved).any():
            break
        problems, last, left = problems.only(unsolved), weights[:, unsolved], left[unsolved]
        budget.on_round(done / budget.max_rounds)
    return best
