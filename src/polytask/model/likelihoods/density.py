"""All that the heads ask of a likelihood, from nothing but its log density."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, TypeAlias

import numpy as np

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, PerRow, Sites
from polytask.model.likelihoods.base import Likelihood, Limits
from polytask.model.likelihoods.quadrature import NODES, at_nodes, hermite
from polytask.model.rows import Rows

AtNodes: TypeAlias = Annotated[Array, "members outputs rows nodes"]

_LEAST_VARIANCE = 1e-4  # below it, rounding would swamp the differences between nodes
_LONGEST_STEP = 50.0  # to a site, where the density is flat or curves the wrong way
_HALVINGS = 36


class ByDensity(Likelihood):
    """A row's weight is a power of its density."""

    @abstractmethod
    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes: ...

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        scores, weights = at_nodes(belief)
        return rows.weight * (self.log_density(rows, scores, noise) @ weights)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        """Give sites by Stein's lemma, under which derivatives are averages of the log density."""
        belief = Belief(belief.mean, belief.var.clip(_LEAST_VARIANCE, None))
        nodes, weights = hermite(NODES)
        density = self.log_density(rows, at_nodes(belief)[0], noise)
        slope = density @ (weights * nodes) / belief.deviation
        curvature = density @ (weights * (1 - nodes**2)) / belief.var
        curvature = np.maximum(curvature, abs(slope) / _LONGEST_STEP + 1e-6)
        return Sites(belief.mean + slope / curvature, rows.weight * curvature)


def bisect(
    cumulative: Callable[[Floats], Floats],
    tails: Floats,
    low: Floats | float,
    high: Floats,
    halvings: int = _HALVINGS,
) -> Limits:
    """Find, by bisection, the least point at which `cumulative` reaches each tail in each row."""
    found = []
    for tail in tails:
        below, above = np.broadcast_arrays(low, high)
        for _ in range(halvings):
            is_reached = cumulative(middle := (below + above) / 2) >= tail
            below, above = np.where(is_reached, below, middle), np.where(is_reached, middle, above)
        found.append(above)
    return np.array(found)
