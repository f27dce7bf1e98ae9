"""Counts that scatter more than a Poisson's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polytask.model.beliefs import Belief, PerRow, Sites
from polytask.model.likelihoods.base import newton_sites
from polytask.model.likelihoods.poisson import Poisson, log_ways
from polytask.model.likelihoods.quadrature import logistic_density, logistic_derivatives
from polytask.model.rows import Rows


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """y has mean μ = exp(score) and variance μ + noise · μ²."""

    name = "negative_binomial"
    has_noise = True

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        density = logistic_density(rows.y, rows.y + 1 / noise, _logit(belief, noise))
        return rows.weight * (log_ways(rows.y, 1 / noise) + density)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        derivatives = logistic_derivatives(rows.y, rows.y + 1 / noise, _logit(belief, noise))
        return newton_sites(rows, belief, *derivatives)


def _logit(belief: Belief, noise: PerRow) -> Belief:
    return Belief(belief.mean + np.log(noise), belief.var)
