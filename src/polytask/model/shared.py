"""Doubt about the mean that all tasks share.

A network or a forest has no posterior. So the error of the blended mean is taken to be a sum of
plain terms, each with an unknown coefficient, whose posterior has every head integrated out. With
broad priors, its mean also undoes the shrinkage that suits prediction and would bias a contrast.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.heads.linear import Posterior, inverse_factor
from polytask.model.trunks.basis import Ramps

PerTerm = Annotated[Floats, "outputs terms"]


class Factors(NamedTuple):
    """Each term is the product of one of each. The first of both is 1."""

    between: Annotated[Floats, "rows factors"]  # constant within tasks
    within: Annotated[Floats, "outputs rows factors"]


@dataclass(frozen=True)
class Terms:
    """Lines and ramps, and the products of a task's traits with the ways in which tasks differ."""

    inputs: Annotated[Index, "read"]
    ramps: Ramps  # of those inputs
    is_between: Annotated[Mask, "read+ramps"]
    leading: Annotated[Floats, "outputs features few"]
    between: Annotated[Index, "terms"]
    within: Annotated[Index, "terms"]

    def factors(
        self, inputs: Floats, features: Annotated[Floats, "outputs rows features"]
    ) -> Factors:
        x, one = inputs[:, self.inputs], np.ones((len(inputs), 1))
        x = np.hstack([x, self.ramps(x)])
        plain = np.tile(np.hstack([one, x[:, ~self.is_between]]), (len(features), 1, 1))
        within = np.concatenate([plain, features @ self.leading], -1)
        return Factors(np.hstack([one, x[:, self.is_between]]), within)

    def __call__(self, factors: Factors) -> Annotated[Floats, "outputs rows terms"]:
        return factors.between[:, self.between] * factors.within[..., self.within]


@dataclass(frozen=True)
class SharedDoubt:
    terms: Terms
    gram: Annotated[Floats, "outputs terms terms"]
    moment: PerTerm  # of the blend's residuals
    learnt: PerTerm  # prior deviations, by the evidence
    broad: PerTerm
    # Of each family: the head that comes closest to each factor that varies within tasks.
    mimics: tuple[Annotated[Floats, "members outputs width factors"], ...]
    of_crossed: Annotated[Floats, "outputs"]  # variance of the level that crossed ids make up for
    n_units: Annotated[Floats, "columns"]  # independent values of each; 0 if it has no terms

    @property
    def n_traits(self) -> float:
        """How many coefficients only the differences between tasks can measure."""
        is_trait = (
            (self.terms.between > 0)
            & (self.terms.within == 0)
            & (self.broad[0] == self.broad[0, 0])
        )
        return (
            float(np.linalg.matrix_rank(self.gram[0][is_trait][:, is_trait], rtol=1e-8))
            if is_trait.any()
            else 0.0
        )

    def is_trait(self, input: int) -> bool:
        """Whether it is constant within tasks."""
        return bool(self.terms.is_between[np.searchsorted(self.terms.inputs, input)])

    def _posterior(self, deviation: PerTerm) -> Posterior:
        scaled = self.gram * deviation[:, None] * deviation[..., None]
        root = deviation[..., None] * inverse_factor(scaled).mT
        mean = (root @ (root.mT @ self.moment[..., None]))[..., 0]
        kept = 1 - self.of_crossed / (root[:, 0] ** 2).sum(-1)
        root[:, 0] *= np.sqrt(np.maximum(kept, 0.01))[:, None]
        return Posterior(mean, root)

    @cached_property
    def around_the_blend(self) -> Posterior:
        return Posterior(0 * self.moment, self._posterior(self.learnt).root)

    @cached_property
    def unshrunk(self) -> Posterior:
        return self._posterior(self.broad)
