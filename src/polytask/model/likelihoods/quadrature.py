"""Expectations under a belief, and the logistic density that several likelihoods share."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model import arrays
from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, PerRow

NODES, FINE_NODES = 10, 48  # of Gauss–Hermite quadrature, in training and in prediction
MIXED_NODES = 16  # of a mixture whose quantiles are searched for
MIN_PROBABILITY = 1e-12
_CHUNK_SCORES = 8192  # each is expanded up to hundreds of times


def _normal_grid(reach: float, count: int) -> tuple[Floats, Floats]:
    """Make evenly spaced deviates and their weights, for functions that have kinks."""
    deviates = np.linspace(-reach, reach, count)
    return deviates, special.softmax(-(deviates**2) / 2)


BULK, WHOLE = _normal_grid(3, 13), _normal_grid(5, 81)


@cache
def hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def at_nodes(
    belief: Belief, count: int = NODES
) -> tuple[Annotated[Array, "... nodes"], Annotated[Array, "nodes"]]:
    """Scores, and weights w for which f(scores) @ w is E f(score)."""
    nodes, weights = hermite(count)
    return belief.mean[..., None] + belief.deviation[..., None] * nodes, weights


def in_two(belief: Belief) -> tuple[Belief, Floats]:
    """Split a belief into one to take nodes of, and the variance that is left around each node.

    A mixture of sharp distributions at the nodes would have steps, which this smooths away.
    """
    fine = np.minimum(belief.var, 0.1 + 0.15 * belief.var)
    return Belief(belief.mean, belief.var - fine), fine


def logistic_density(successes: Array, trials: Array | float, logit: Belief) -> PerRow:
    scores, weights = at_nodes(logit)
    return successes * logit.mean - trials * (arrays.softplus(scores) @ weights)


def logistic_derivatives(
    successes: Array, trials: Array | float, logit: Belief
) -> tuple[PerRow, PerRow]:
    """Compute the expected slope and curvature of the logistic log likelihood."""
    scores, weights = at_nodes(logit)
    chance = arrays.sigmoid(scores)
    return successes - trials * (chance @ weights), trials * ((chance - chance**2) @ weights)


def in_chunks(belief: Belief) -> Iterator[Belief]:
    size = max(_CHUNK_SCORES // belief.mean[..., 0].size, 1)
    for start in range(0, belief.mean.shape[-1], size):
        yield Belief(*(part[..., start : start + size] for part in belief))
