"""The prior of a linear part plus a Gaussian process, approximated at landmarks."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from polytask.model.arrays import identity_like
from polytask.model.trunks.basis import matern_and_decay, squared_distances
from polytask.model.trunks.kernel import Expansion

_NEIGHBOURS = 3


def matern(a: Tensor, b: Tensor) -> Tensor:
    return _Matern.apply(squared_distances(a, b))  # type: ignore[no-untyped-call]


class _Matern(torch.autograd.Function):
    """The kernel's derivative is finite at 0, though that of the root within it is not."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, squared: Tensor) -> Tensor:
        kernel, decay = matern_and_decay(squared)
        ctx.save_for_backward(decay)
        return kernel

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
    pool = scaled.numpy(force=True)
    factor, unexplained = np.zeros((most, len(pool))), np.ones(len(pool))
    norms = (pool**2).sum(1)
    pivots: list[int] = []
    while len(pivots) < most and unexplained.mean() > max(tolerance, 1e-5):
        odds, done = unexplained.cumsum(), factor[: len(pivots)]
        pivot = int(odds.searchsorted(rng.random() * odds[-1]))
        column = matern_and_decay(norms + norms[pivot] - 2 * pool @ pool[pivot])[0]
        factor[len(pivots)] = (column - done[:, pivot] @ done) / unexplained[pivot] ** 0.5
        unexplained = np.maximum(unexplained - factor[len(pivots)] ** 2, 0)
        pivots.append(pivot)
    nearest = torch.cdist(scaled[pivots], scaled).topk(min(_NEIGHBOURS, len(points)), largest=False)
    return points[nearest.indices].mean(1)


def _size(log_scale: Tensor) -> Tensor:
    return log_scale.clamp(-12, 5).exp()


class Process(nn.Module):
    """The prior scales of one linear part and one Gaussian process, on the log scale."""

    def __init__(
        self, term: Tensor, start: Tensor, axis: Tensor, used: Tensor, outputs: int
    ) -> None:
        """`term` and `axis` say which scale each linear term and each coordinate takes."""
        super().__init__()
        self.term, self.axis, self.used = term, axis, used
        self.start = start
        self.start_length = -0.5 * math.log(max(len(axis[used].unique()), 1))
        # Parameters are steps away from the start, which is also the centre of their prior.
        self.linear = nn.Parameter(start.new_zeros(int(term.max()) + 1))
        self.inverse_length = nn.Parameter(start.new_zeros(int(axis.max()) + 1 if len(axis) else 0))
        self.amplitude = nn.Parameter(start.new_zeros(()))
        self.gain = nn.Parameter(start.new_zeros(outputs, 1, 1))
        self.landmarks = start.new_zeros(0, len(axis))

    def term_scale(self) -> Tensor:
        return _size(self.start + self.linear[self.term])

    def coordinate_scale(self) -> Tensor:
        return _size(self.start_length + self.inverse_length[self.axis]) * self.used

    def kernel_scale(self) -> Tensor:
        return _size(self.amplitude - 1.5)

    def penalty(self) -> Tensor:
        broad = (self.linear.square().sum() + self.amplitude**2) / 2.5**2
        return 0.5 * (
            broad + self.inverse_length.square().sum() / 1.5**2 + self.gain.square().sum() / 0.5**2
        )

    def place_landmarks(
        self, points: Tensor, most: int, noise: float, rng: np.random.Generator
    ) -> None:
        """Use no more landmarks than it takes to leave out little beside the noise."""
        if most and self.used.any():
            tolerance = min(0.01 * noise / float(self.kernel_scale()) ** 2, 0.1)
            scale = self.coordinate_scale()
            self.landmarks = choose_landmarks(points, scale, rng, most=most, tolerance=tolerance)

    def _kernel(self) -> tuple[Tensor, Tensor, Tensor]:
        """The coordinates' scale, the scaled landmarks, and the mixing of the kernel's values."""
        scale = self.coordinate_scale()
        landmarks = self.landmarks * scale
        return scale, landmarks, whitener(landmarks) * self.kernel_scale()

    def _gain(self) -> Tensor:
        return _size(self.gain - self.gain.mean())  # a common gain would repeat the other scales

    def expansion(self, correlation: Tensor | None = None) -> Expansion:
        (scale, landmarks, whiten), linear = self._kernel(), self.term_scale().diag()
        linear = linear if correlation is None else linear @ correlation
        return Expansion(scale, landmarks, (torch.block_diag(linear, whiten) * self._gain())[None])

    def forward(self, terms: Tensor, points: Tensor, correlation: Tensor | None = None) -> Tensor:
        """What `expansion` would give, without multiplying by the zeros off its diagonal."""
        values = terms * self.term_scale()
        values = values if correlation is None else values @ correlation
        if len(self.landmarks):
            scale, landmarks, whiten = self._kernel()
            values = torch.cat([values, matern(points * scale, landmarks) @ whiten], 1)
        return values * self._gain() if len(self.gain) > 1 else values[None]
