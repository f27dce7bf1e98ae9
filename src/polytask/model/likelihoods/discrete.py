"""Likelihoods of classes and counts. A row's weight is a power of its density."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from polytask.model.likelihoods.base import Belief, Likelihood, Sites
from polytask.model.rows import Rows

_NODES, _FINE_NODES = 10, 48  # of Gauss–Hermite quadrature, in training and in prediction
_DRAWS, _FINE_DRAWS = 16, 512  # of a softmax's scores
_MIN_CURVATURE = 1e-6  # any positive floor leaves the head's mean where it was
_MAX_LOG_RATE = 40.0
_MIN_PROBABILITY = 1e-12


def _newton_sites(rows: Rows, belief: Belief, slope: Tensor, curvature: Tensor) -> Sites:
    curvature = curvature.clamp_min(_MIN_CURVATURE)
    return Sites(belief.mean + slope / curvature, rows.weight * curvature)


@cache
def _hermite(count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _deviation(belief: Belief) -> Tensor:
    return (belief.var + 1e-12).sqrt()


def _at_nodes(belief: Belief, count: int = _NODES) -> tuple[Tensor, Tensor]:
    """Scores along a new last axis, and weights w for which f(scores) @ w is E f(score)."""
    nodes, weights = map(belief.mean.new_tensor, _hermite(count))
    return torch.addcmul(belief.mean[..., None], _deviation(belief)[..., None], nodes), weights


def _logistic_density(successes: Tensor, trials: Tensor | float, logit: Belief) -> Tensor:
    scores, weights = _at_nodes(logit)
    return successes * logit.mean - trials * (softplus(scores) @ weights)


def _logistic_derivatives(
    successes: Tensor, trials: Tensor | float, logit: Belief
) -> tuple[Tensor, Tensor]:
    scores, weights = _at_nodes(logit)
    chance = scores.sigmoid()
    return successes - trials * (chance @ weights), trials * ((chance - chance**2) @ weights)


def chance_of_one(belief: Belief, count: int = _FINE_NODES) -> Tensor:
    """E sigmoid(score), never exactly 0 or 1."""
    scores, weights = _at_nodes(belief, count)
    return (scores.sigmoid() @ weights).clamp(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """y is 1 with probability sigmoid(score)."""

    has_noise = False

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return rows.weight * _logistic_density(rows.y, 1.0, belief)

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        return _newton_sites(rows, belief, *_logistic_derivatives(rows.y, 1.0, belief))

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        chance = chance_of_one(belief, _NODES)
        return -rows.weight * torch.where(rows.y > 0, chance, 1 - chance).log()


@cache
def _normal_draws(classes: int, count: int) -> NDArray[np.float64]:
    """Fixed, mirrored quasi-random draws with unit variance: (classes, count)."""
    uniform = torch.quasirandom.SobolEngine(classes, scramble=True, seed=0).draw(count // 2)
    half = torch.special.ndtri(uniform.double().clamp(1e-6, 1 - 1e-6)).T.cpu().numpy()
    if 2 * classes <= count // 2:  # there is room to make the classes uncorrelated too
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right
    draws = np.hstack([half, -half])
    return np.asarray(draws / draws.std(1, keepdims=True))


@dataclass(frozen=True)
class Categorical(Likelihood):
    """A softmax over each run of `classes` outputs. Each class has its own, independent head."""

    classes: int
    has_noise = False

    def draw_log_chances(self, belief: Belief, count: int = _FINE_DRAWS) -> Tensor:
        """(…, outputs, rows) → (…, outputs, rows, draws)."""
        mean, deviation = (
            part.unflatten(-2, (-1, self.classes))[..., None]
            for part in (belief.mean, _deviation(belief))
        )
        draws = mean.new_tensor(_normal_draws(self.classes, count))[:, None]
        return torch.addcmul(mean, deviation, draws).log_softmax(-3).flatten(-4, -3)

    def chances(self, belief: Belief, count: int = _FINE_DRAWS) -> Tensor:
        """E softmax(scores), never exactly 0."""
        average = self.draw_log_chances(belief, count).exp().mean(-1)
        return average * (1 - self.classes * _MIN_PROBABILITY) + _MIN_PROBABILITY

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return rows.weight * rows.y * self.draw_log_chances(belief, _DRAWS).mean(-1)

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        chance = self.draw_log_chances(belief, _DRAWS).exp()
        return _newton_sites(rows, belief, rows.y - chance.mean(-1), (chance - chance**2).mean(-1))

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return -rows.weight * rows.y * self.chances(belief, _DRAWS).log()


def expected_rate(belief: Belief) -> Tensor:
    """E exp(score)."""
    return (belief.mean + belief.var / 2).clamp_max(_MAX_LOG_RATE).exp()


def total_dispersion(belief: Belief, dispersion: Tensor | float) -> Tensor:
    """The α for which a count's variance is μ + α μ², once doubt about its score is added."""
    return ((1 + dispersion) * belief.var.clamp_max(_MAX_LOG_RATE).exp() - 1).clamp_min(1e-7)


def _log_ways(y: Tensor, size: Tensor) -> Tensor:
    return (y + size).lgamma() - size.lgamma() - (y + 1).lgamma()


def _count_loss(rows: Rows, belief: Belief, dispersion: Tensor | float) -> Tensor:
    """The log loss of the negative binomial that has the prediction's mean and variance."""
    size = 1 / total_dispersion(belief, dispersion)
    logit = (expected_rate(belief) / size + 1e-300).log()
    density = _log_ways(rows.y, size) + rows.y * logit - (rows.y + size) * softplus(logit)
    return -rows.weight * density


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y has mean and variance exp(score)."""

    has_noise = False

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return rows.weight * (rows.y * belief.mean - expected_rate(belief) - (rows.y + 1).lgamma())

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        rate = expected_rate(belief)
        return _newton_sites(rows, belief, rows.y - rate, rate)

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return _count_loss(rows, belief, 0.0)

    def first_guess(self, rows: Rows) -> Tensor:
        return (rows.y + rows.offset.exp().clamp_max(0.5)).log()


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """y has mean μ = exp(score) and variance μ + noise · μ²."""

    has_noise = True

    def expected_log_density(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        logit = Belief(belief.mean + noise.log(), belief.var)
        density = _logistic_density(rows.y, rows.y + 1 / noise, logit)
        return rows.weight * (_log_ways(rows.y, 1 / noise) + density)

    def sites(self, rows: Rows, belief: Belief, noise: Tensor) -> Sites:
        logit = Belief(belief.mean + noise.log(), belief.var)
        derivatives = _logistic_derivatives(rows.y, rows.y + 1 / noise, logit)
        return _newton_sites(rows, belief, *derivatives)

    def loss(self, rows: Rows, belief: Belief, noise: Tensor) -> Tensor:
        return _count_loss(rows, belief, noise)
