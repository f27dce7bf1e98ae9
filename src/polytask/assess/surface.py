"""The error surface that Baxter's (3.10) suggests, fitted to measured losses.

    loss(n, m) = floor + a / (m + m₀) + b / n + c / (n (m + m₀))

A head's cost falls with its own m rows, and the trunk's with all n·m. The shift m₀ is what the
prior is worth in rows; it is negative where a head needs a few rows before it starts to learn.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from polytask.assess.refits import Measured
from polytask.model.arrays import Floats

_DRAWS = 300
_SHIFTS = 40


def _terms(n_tasks: ArrayLike, n_rows: ArrayLike, shift: ArrayLike) -> Floats:
    per_task, per_row = np.reciprocal(n_tasks, dtype=float), 1 / np.add(n_rows, shift)
    return np.stack(np.broadcast_arrays(1.0, per_row, per_task, per_task * per_row), -1)


@dataclass(frozen=True, eq=False)
class Surface:
    """Many fits, whose spread shows the luck of the tasks and of the measured points."""

    shift: Floats  # (draws,)
    coefficients: Floats  # (draws, 4), none negative

    @classmethod
    def fit(cls, measured: Measured, rng: np.random.Generator) -> Surface:
        n_tasks, n_rows, losses = measured
        least = n_rows.min()
        shifts = np.append(np.geomspace(0.2 * least, 2 * n_rows.max(), _SHIFTS) - least, 0)
        designs = _terms(n_tasks, n_rows, shifts[:, None])
        # Misfit is relative, and counts most at the largest sizes, from which a plan sets out.
        importance = np.sqrt(n_tasks * n_rows) / np.maximum(losses.mean(1), 1e-12)
        found = []
        for _ in range(_DRAWS):
            mean = losses @ rng.dirichlet(np.ones(losses.shape[1]))
            weight = importance * np.sqrt(rng.exponential(size=len(mean)))
            fits = [nnls(design * weight[:, None], mean * weight) for design in designs]
            best = int(np.argmin([misfit for _, misfit in fits]))
            found.append((shifts[best], *fits[best][0]))
        draws = np.array(found)
        return cls(draws[:, 0], draws[:, 1:])

    def __call__(self, n_tasks: ArrayLike, n_rows: ArrayLike) -> Floats:
        """The mean loss, with the draws on a new last axis."""
        terms = _terms(np.expand_dims(n_tasks, -1), np.expand_dims(n_rows, -1), self.shift)
        return (terms * self.coefficients).sum(-1)
