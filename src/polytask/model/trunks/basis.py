"""Fixed functions of the inputs: piecewise-linear ramps, and a Matérn kernel at landmarks."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from polytask.model.heads.linear import identity_like

_MAX_RAMPS = 16  # for one column
_RAMP_BUDGET = 96  # for all columns
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Ramps:
    """Functions that rise from one quantile of a column to the next.

    With equal weights they add up to the column's rank; with independent ones, to a random walk.
    """

    column: Tensor  # (ramps,)
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, x: Tensor) -> Ramps:
        values = x.cpu().numpy()
        distinct = [np.unique(column) for column in values.T]
        graded = [j for j, levels in enumerate(distinct) if len(levels) > 2][:_RAMP_BUDGET]
        most = int(np.clip(_RAMP_BUDGET // max(len(graded), 1), 3, _MAX_RAMPS))
        ramps: list[tuple[float, ...]] = []
        for j in graded:
            knots = distinct[j]
            if len(knots) > most + 1:
                knots = np.unique(np.quantile(values[:, j], np.linspace(0, 1, most + 1)))
            for low, high in pairwise(knots):
                centre = np.clip((values[:, j] - low) / (high - low), 0, 1).mean()
                ramps.append((j, low, high, centre, 2 / np.sqrt(len(knots) - 1)))
        column, *rest = x.new_tensor(ramps).reshape(-1, 5).T.contiguous()
        return cls(column.long(), *rest)

    def __call__(self, x: Tensor) -> Tensor:
        height = ((x[:, self.column] - self.low) / (self.high - self.low)).clamp(0, 1)
        return (height - self.centre) * self.scale


def matern(a: Tensor, b: Tensor) -> Tensor:
    """The Matérn kernel of smoothness 3/2 between the rows of a and of b, at unit length."""
    squared = torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=-2)
    return _Matern.apply(squared)  # type: ignore[no-untyped-call]


class _Matern(torch.autograd.Function):
    """(1 + r) exp(-r) with r² = 3 · squared. Its derivative is finite at 0; that of √ is not."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, squared: Tensor) -> Tensor:
        r = (3 * squared).clamp_(0, 1e4).sqrt_()
        decay = (-r).exp_()
        ctx.save_for_backward(decay)
        return r.add_(1).mul_(decay)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> Tensor:
        return -1.5 * ctx.saved_tensors[0] * gradient  # type: ignore[attr-defined]


def whitener(landmarks: Tensor) -> Tensor:
    """W for which matern(x, landmarks) @ W has the kernel as inner product (Nyström)."""
    kernel = matern(landmarks, landmarks)
    identity = identity_like(kernel)
    factor = torch.linalg.cholesky(kernel + 1e-6 * identity)
    whitened: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False).T
    return whitened


def choose_landmarks(
    points: Tensor, scale: Tensor, rng: np.random.Generator, *, most: int, tolerance: float
) -> Tensor:
    """Points that explain all but `tolerance` of the kernel: randomly pivoted Cholesky.

    Each is then averaged with its nearest neighbours, so that a model file holds no single row.
    """
    scaled = points * scale
    factor = points.new_zeros(most, len(points))
    unexplained = points.new_ones(len(points))
    chosen: list[int] = []
    while len(chosen) < most and unexplained.mean() > max(tolerance, 1e-5):
        odds = unexplained.cpu().numpy()
        pivot = int(rng.choice(len(odds), p=odds / odds.sum()))
        done = factor[: len(chosen)]
        column = matern(scaled[pivot, None], scaled)[0] - done[:, pivot] @ done
        factor[len(chosen)] = column / unexplained[pivot].sqrt()
        unexplained = (unexplained - factor[len(chosen)] ** 2).clamp_min(0)
        chosen.append(pivot)
    nearest = torch.cdist(scaled[chosen], scaled).topk(min(_NEIGHBOURS, len(points)), largest=False)
    return points[nearest.indices].mean(1)
