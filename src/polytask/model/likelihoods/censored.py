"""Numbers of which some are known only to lie beyond a limit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, PerRow, Sites
from polytask.model.likelihoods.density import AtNodes, ByDensity
from polytask.model.likelihoods.gaussian import Gaussian
from polytask.model.likelihoods.lognormal import LogNormal
from polytask.model.rows import Rows

_FLOOR = 6.0  # added to a loss, which must be positive at the least noise too


def log_chance(y: Array, side: Array, mean: Array, variance: Array) -> Array:
    """Compute the Tobit log likelihood.

    `side` is 1 if the true value is above y, −1 below, or 0.
    """
    z = (mean - y) / variance**0.5
    exact = -0.5 * (z**2 + np.log(math.tau * variance))
    return np.where(side == 0, exact, special.log_ndtr(side * z))


def imputed(
    y: Floats, side: Floats, mean: Floats, variance: Floats, rng: np.random.Generator
) -> Floats:
    """Impute each censored value by a draw from the Gaussian's tail beyond it."""
    deviation = np.sqrt(variance)
    tail = special.log_ndtr(side * (mean - y) / deviation) - rng.exponential(size=y.shape)
    return np.where(side == 0, y, mean - side * deviation * special.ndtri_exp(tail))


@dataclass(frozen=True)
class Censored(ByDensity, Gaussian):
    """Tobin's model. A row's `given` value is its side. Answers are about the uncensored value."""

    name = "censored gaussian"
    is_offered = exact = False
    loss_is_in_nats = True

    def log_density(self, rows: Rows, scores: AtNodes, noise: PerRow) -> AtNodes:
        y, side, variance = (part[..., None] for part in (rows.y, rows.given, noise / rows.weight))
        return log_chance(y, side, scores, variance) / rows.weight[:, None]  # it is no power here

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        both = zip(
            Gaussian.sites(self, rows, belief, noise),
            super().sites(rows, belief, noise),
            strict=True,
        )
        return Sites(*(np.where(rows.given == 0, *each) for each in both))

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        density = log_chance(rows.y, rows.given, belief.mean, belief.var + noise / rows.weight)
        return (_FLOOR - density).clip(1e-3, None)

    def first_guess(self, rows: Rows) -> Array:
        return rows.y

    def continuous(self, rows: Rows) -> Array:
        """Mark no row: censored rows leave no residuals, so no task gets a noise of its own."""
        return np.zeros_like(rows.y, dtype=bool)


@dataclass(frozen=True)
class CensoredLogNormal(Censored, LogNormal):
    name = "censored lognormal"
