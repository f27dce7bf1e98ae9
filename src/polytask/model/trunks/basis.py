"""Fixed functions of the inputs: piecewise-linear ramps, and a Matérn kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from polytask.model.arrays import Array
from polytask.model.trunks.base import Inputs

PerRamp: TypeAlias = Annotated[Array, "ramps"]
Pairs: TypeAlias = Annotated[Array, "a b"]


@dataclass(frozen=True)
class Ramps:
    """Functions that rise from one quantile of a column to the next.

    With equal weights they add up to the column's rank; with independent ones, to a random walk.
    """

    column: PerRamp
    low: PerRamp
    high: PerRamp
    centre: PerRamp
    scale: PerRamp

    def __call__(self, x: Inputs) -> Annotated[Array, "inputs ramps"]:
        height = ((x[:, self.column] - self.low) / (self.high - self.low)).clip(0, 1)
        return (height - self.centre) * self.scale


def squared_distances(a: Annotated[Array, "a i"], b: Annotated[Array, "b i"]) -> Pairs:
    return (-2 * a) @ b.T + ((a**2).sum(1)[:, None] + (b**2).sum(1))


def matern_and_decay(squared: Pairs) -> tuple[Pairs, Pairs]:
    """Compute the Matérn 3/2 kernel, (1 + r) exp(-r) with r² = 3 · squared, and also exp(-r)."""
    r = (3 * squared).clip(0, 1e4)
    r **= 0.5
    decay = np.exp(-r)
    r += 1
    r *= decay
    return r, decay


def matern(a: Annotated[Array, "a i"], b: Annotated[Array, "b i"]) -> Pairs:
    return matern_and_decay(squared_distances(a, b))[0]
