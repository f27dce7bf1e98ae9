"""Numbers with outliers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polytask.model.beliefs import Belief, PerRow, Sites
from polytask.model.likelihoods.base import Values
from polytask.model.likelihoods.gaussian import Gaussian
from polytask.model.rows import Rows
from polytask.model.scale import Scale

_FREEDOM = 4.0  # heavy tails that still have a variance; saved sums depend on it


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Heavy tails: Gaussian noise whose precision is drawn afresh for each row."""

    name = "student_t"
    description = "numbers with outliers"
    exact = False

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        """Compute Jensen's lower bound, which moves the expectation inside the logarithm."""
        nu, precision = _FREEDOM, rows.weight / noise
        constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)
        squared = precision * ((rows.y - belief.mean) ** 2 + belief.var)
        return constant + 0.5 * np.log(precision) - (nu + 1) / 2 * np.log1p(squared / nu)

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        nu, squared = _FREEDOM, (rows.y - belief.mean) ** 2 + belief.var
        return Sites(rows.y, (nu + 1) / (nu * noise / rows.weight + squared))

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return rows.weight * abs(rows.y - belief.mean)

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        inner = np.clip(values, *np.quantile(values, [0.1, 0.9]))
        return super().fit_scale(inner if np.ptp(inner) else values, exposure)
