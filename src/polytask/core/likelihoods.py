"""How a target scatters around its score.

The head solver knows only Gaussian rows. A likelihood stands in for each row with a Gaussian
*site*, which has the slope and curvature of the row's expected log density under the current
belief about its score. Once sites and beliefs agree, the head is the Gaussian that maximises the
variational bound on the evidence. For Gaussian noise the site is the row itself.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from polytask.core.rows import Rows

_MIN_NOISE = 1e-5  # of the target's variance: keeps noise-free data well conditioned


class Belief(NamedTuple):
    """A Gaussian over each row's score: (members, outputs, rows) twice."""

    mean: Tensor
    var: Tensor


class Sites(NamedTuple):
    """Gaussian stand-ins for the rows: (members, outputs, rows) twice."""

    target: Tensor
    precision: Tensor


def positive_noise(log_noise: Tensor) -> Tensor:
    return log_noise.clamp(-30, 10).exp() + _MIN_NOISE


def noise_of(rows: Rows, noise: Tensor) -> Tensor:
    """Spread (members, outputs, kinds) over the rows."""
    return noise if noise.shape[-1] == 1 else noise.gather(-1, rows.kind.expand(len(noise), -1, -1))


def expected_log_normal(target: Tensor, precision: Tensor, belief: Belief) -> Tensor:
    """E log N(target | score, 1 / precision)."""
    squared = (target - belief.mean) ** 2 + belief.var
    return 0.5 * ((precision / math.tau).log() - precision * squared)


class Likelihood(ABC):
    """`noise` is a variance or a dispersion for each row; some likelihoods have no use for it."""

    exact = False  # sites do not depend on the belief
    n_kinds = 1

    @abstractmethod
    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        """E log p(y | score), or a lower bound on it."""

    @abstractmethod
    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        """Stand-ins that match `expected_log_density` in its derivatives at this belief."""

    @abstractmethod
    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        """A positive loss of predicting held-out rows; it decides stopping and blending."""

    def first_guess(self, rows: Rows) -> Tensor:
        """Scores from which to start the search for the heads: (outputs, rows)."""
        return rows.offset

    def is_continuous(self, rows: Rows) -> Tensor:
        """Where the target is its score plus noise, whose size may differ by task."""
        return torch.zeros_like(rows.y, dtype=torch.bool)


class Gaussian(Likelihood):
    """y ~ N(score, noise / weight)."""

    exact = True

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return expected_log_normal(rows.y, rows.weight / noise, belief)

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        return Sites(rows.y, rows.weight / noise)

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return rows.weight * (rows.y - belief.mean) ** 2

    def is_continuous(self, rows: Rows) -> Tensor:
        return torch.ones_like(rows.y, dtype=torch.bool)
