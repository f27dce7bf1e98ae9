"""The prior of a linear part plus a Gaussian process, approximated at landmarks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from polytask.model.arrays import Floats, Index, Mask, inverse_cholesky, squared_norm
from polytask.model.trunks.basis import matern_and_decay, squared_distances
from polytask.model.trunks.kernel import Expansion

_NEIGHBOURS = 3
_PRIOR_DEVIATIONS = (2.5, 1.5, 2.5, 0.5)  # of linear scales, inverse lengths, amplitude and gains


def whitener(kernel: Floats) -> Floats:
    """Find W for which matern(x, landmarks) @ W has the kernel as inner product (Nyström)."""
    return np.asarray(inverse_cholesky(kernel + 1e-6 * np.eye(len(kernel))).T)


def choose_landmarks(
    points: Floats, scale: Floats, rng: np.random.Generator, *, most: int, tolerance: float
) -> Floats:
    """Choose landmarks that explain all but `tolerance` of the kernel, by pivoted Cholesky.

    Each is then averaged with its nearest neighbours, so that a model file holds no single row.
    """
    pool = points * scale
    factor, unexplained = np.zeros((most, len(pool))), np.ones(len(pool))
    norms, last = squared_norm(pool), min(_NEIGHBOURS, len(pool)) - 1
    nearest: list[Index] = []
    while (count := len(nearest)) < most and unexplained.mean() > max(tolerance, 1e-5):
        odds, done = unexplained.cumsum(), factor[:count]
        pivot = int(odds.searchsorted(rng.random() * odds[-1]))
        squared = norms + norms[pivot] - pool @ (2 * pool[pivot])
        column = matern_and_decay(squared)[0]
        factor[count] = (column - done[:, pivot] @ done) / unexplained[pivot] ** 0.5
        unexplained = np.maximum(unexplained - factor[count] ** 2, 0)
        nearest.append(squared.argpartition(last)[: last + 1])
    return points[np.array(nearest)].mean(1)


def _size(log_scale: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(log_scale, -12), 5))


def _stretch_gradient(a: Floats, b: Floats, by_square: Floats) -> Floats:
    """Turn a gradient in the squared distances into one in the log of each coordinate's scale."""
    across = np.einsum("ij,ij->j", by_square @ b, a)
    return np.asarray(2 * (by_square.sum(1) @ a**2 + by_square.sum(0) @ b**2 - 2 * across))


class Run(NamedTuple):
    values: Annotated[Floats, "outputs inputs terms+landmarks"]
    # From the evidence's gradient in `values` to those in `Process.logs` and in the correlation.
    pull_back: Callable[[Floats], tuple[Floats, Floats]]


class Process:
    """The prior scales of one linear part and one Gaussian process, on the log scale."""

    def __init__(self, term: Index, start: Floats, axis: Index, used: Mask, outputs: int) -> None:
        """Start at the prior.

        `term` and `axis` say which scale each linear term and coordinate takes.
        """
        self.term, self.axis, self.used, self.start = term, axis, used, start
        self.start_length = -0.5 * math.log(max(len(np.unique(axis[used])), 1))
        sizes = [term.max() + 1, axis.max(initial=-1) + 1, 1, outputs]
        self.logs = np.zeros(sum(sizes))  # steps from the start, which is their prior's centre
        self.prior_variance = np.repeat(_PRIOR_DEVIATIONS, sizes) ** 2
        self._linear, self._inverse_length, self._amplitude, self._gain = np.split(
            self.logs, np.cumsum(sizes[:-1])
        )
        self.landmarks = np.zeros((0, len(axis)))

    def term_scale(self) -> Floats:
        return _size(self.start + self._linear[self.term])

    def coordinate_scale(self) -> Floats:
        return _size(self.start_length + self._inverse_length[self.axis]) * self.used

    def kernel_scale(self) -> float:
        return float(_size(self._amplitude - 1.5)[0])

    def _gains(self) -> Annotated[Floats, "outputs 1 1"]:
        """Give each output's gain.

        They are centred, as a common gain would repeat the other scales.
        """
        return _size(self._gain - self._gain.mean())[:, None, None]

    def place_landmarks(
        self, points: Floats, most: int, noise: float, rng: np.random.Generator
    ) -> None:
        """Use no more landmarks than it takes to leave out little beside the noise."""
        if most and self.used.any():
            tolerance = min(0.01 * noise / self.kernel_scale() ** 2, 0.1)
            scale = self.coordinate_scale()
            self.landmarks = choose_landmarks(points, scale, rng, most=most, tolerance=tolerance)

    def expansion(self, correlation: Floats | None = None) -> Expansion:
        scale, linear = self.coordinate_scale(), np.diag(self.term_scale())
        landmarks = self.landmarks * scale
        kernel = matern_and_decay(squared_distances(landmarks, landmarks))[0]
        mixing = block_diag(
            linear if correlation is None else linear @ correlation,
            self.kernel_scale() * whitener(kernel),
        )
        return Expansion(scale, landmarks, (mixing * self._gains())[None])

    def run(self, terms: Floats, points: Floats, correlation: Floats | None = None) -> Run:
        """Evaluate what `expansion` would give, in the precision of `terms`, and its gradient."""
        dtype, n_terms, gains = terms.dtype, terms.shape[1], self._gains().astype(terms.dtype)
        scaled = terms * self.term_scale().astype(dtype)
        linear = scaled if correlation is None else scaled @ correlation.astype(dtype)
        curves, to_lengths = self._curves(points)
        values = np.concatenate([linear, curves], 1)[None]
        values = values * gains if len(gains) > 1 else values

        def pull_back(gradient: Floats) -> tuple[Floats, Floats]:
            by_column = np.einsum("oik,oik->ok", gradient, values).astype(float)
            total = (
                np.einsum("oik,o->ik", gradient, gains[:, 0, 0]) if len(gains) > 1 else gradient[0]
            )
            by_term, by_correlation = by_column[:, :n_terms].sum(0), np.zeros((0, 0))
            if correlation is not None:
                by_correlation = scaled.T @ total[:, :n_terms]
                by_term = np.vecdot(by_correlation, correlation)
            parts = (
                np.bincount(self.term, by_term),
                np.bincount(self.axis, to_lengths(total[:, n_terms:])),
                [by_column[:, n_terms:].sum()],
                by_column.sum(1) - by_column.sum(1).mean(),
            )
            return np.concatenate(parts), by_correlation

        return Run(values, pull_back)

    def _curves(self, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Compute Φ = K(points, landmarks) W, and the map from its gradient G to the lengths'.

        The evidence reads only ΦΦᵀ, so its gradient in K(landmarks, landmarks) is −½ W ΦᵀG Wᵀ.
        The kernel's own derivative in a squared distance is −1.5 times its decay.
        """
        if not len(self.landmarks):
            return points[:, :0], lambda _: np.zeros(len(self.axis))
        dtype, scale, amplitude = points.dtype, self.coordinate_scale(), self.kernel_scale()
        points, landmarks = points * scale.astype(dtype), self.landmarks * scale
        among, decay_among = matern_and_decay(squared_distances(landmarks, landmarks))
        whiten, landmarks = whitener(among).astype(dtype), landmarks.astype(dtype)
        across, decay = matern_and_decay(squared_distances(points, landmarks))
        curves = across @ (amplitude * whiten)

        def to_lengths(gradient: Floats) -> Floats:
            by_across = gradient @ (-1.5 * amplitude * whiten).T * decay
            by_among = 0.75 * whiten @ (curves.T @ gradient) @ whiten.T * decay_among
            outer = _stretch_gradient(points, landmarks, by_across)
            return outer + _stretch_gradient(landmarks, landmarks, by_among)

        return curves, to_lengths
