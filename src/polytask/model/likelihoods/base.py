"""How a target scatters around its score.

The head solver knows only Gaussian rows. A likelihood stands in for each row with a Gaussian
*site*, which has the slope and curvature of the row's expected log density under the current
belief about its score. Once sites and beliefs agree, the head is the Gaussian that maximises the
variational bound on the evidence. For Gaussian noise the site is the row itself.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from polytask.model.rows import Rows

_MIN_NOISE = 1e-5  # of the target's variance: keeps noise-free data well conditioned
STUDENT_FREEDOM = 4.0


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

    exact = False  # whether sites are the same for every belief
    has_noise = True

    @property
    def n_kinds(self) -> int:
        return 1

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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class StudentT(Likelihood):
    """Heavy tails: Gaussian noise whose precision is drawn afresh for each row."""

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        """Jensen's lower bound, which moves the expectation inside the logarithm."""
        nu, precision = STUDENT_FREEDOM, rows.weight / noise
        constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)
        squared = precision * ((rows.y - belief.mean) ** 2 + belief.var)
        return constant + 0.5 * precision.log() - (nu + 1) / 2 * (squared / nu).log1p()

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        nu, squared = STUDENT_FREEDOM, (rows.y - belief.mean) ** 2 + belief.var
        return Sites(rows.y, (nu + 1) / (nu * noise / rows.weight + squared))

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return rows.weight * (rows.y - belief.mean).abs()

    def is_continuous(self, rows: Rows) -> Tensor:
        return torch.ones_like(rows.y, dtype=torch.bool)


@dataclass(frozen=True)
class Mixed(Likelihood):
    """Each target follows the part that `rows.kind` names."""

    parts: tuple[Likelihood, ...]

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return all(part.exact for part in self.parts)

    @property
    def has_noise(self) -> bool:  # type: ignore[override]
        return any(part.has_noise for part in self.parts)

    @property
    def n_kinds(self) -> int:
        return len(self.parts)

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return self._merge(rows, lambda p, r, own: p.expected_log_density(r, own(belief), noise))

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        def stacked(part: Likelihood, rows: Rows, own: Callable[[Belief], Belief]) -> Tensor:
            sites = part.sites(rows, own(belief), noise)
            return torch.stack(torch.broadcast_tensors(*sites, belief.mean, noise)[:2])

        return Sites(*self._merge(rows, stacked))

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return self._merge(rows, lambda part, rows, own: part.loss(rows, own(belief), noise))

    def first_guess(self, rows: Rows) -> Tensor:
        return self._merge(rows, lambda part, rows, _: part.first_guess(rows))

    def is_continuous(self, rows: Rows) -> Tensor:
        return self._merge(rows, lambda part, rows, _: part.is_continuous(rows))

    def _merge(
        self, rows: Rows, ask: Callable[[Likelihood, Rows, Callable[[Belief], Belief]], Tensor]
    ) -> Tensor:
        """A part sees zeros in place of the others' rows, where it might overflow."""

        def answer(kind: int) -> Tensor:
            own = rows.kind == kind
            visible = replace(rows, y=rows.y * own)
            return ask(self.parts[kind], visible, lambda b: Belief(b.mean * own, b.var * own))

        merged = answer(0)
        for kind in range(1, len(self.parts)):
            merged = torch.where(rows.kind == kind, answer(kind), merged)
        return merged
