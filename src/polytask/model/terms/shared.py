"""The mean that all tasks share, and what is unknown of it.

A network or a forest has no posterior. So the error of the blended mean is taken to be a linear
function of a plain basis, whose coefficients' posterior has every head integrated out. With broad
priors, that posterior also undoes the shrinkage that suits prediction and would bias a contrast.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask, squared_norm
from polytask.model.heads.linear import Posterior, at_rows, inverse_factor
from polytask.model.terms.base import Errors, Moments, Query, Term
from polytask.model.trunks.basis import Ramps

PerFunction = Annotated[Floats, "outputs functions"]


class Factors(NamedTuple):
    """The two sets of factors whose products are the basis. The first of both is 1."""

    between: Annotated[Floats, "rows factors"]  # constant within tasks
    within: Annotated[Floats, "outputs rows factors"]
    inputs: Annotated[Floats, "rows inputs"] | None = None  # if the products are wanted


@dataclass(frozen=True)
class Basis:
    """Lines and ramps, and the products of a task's traits with the ways in which tasks differ."""

    inputs: Annotated[Index, "read"]
    ramps: Ramps  # of those inputs
    is_between: Annotated[Mask, "read+ramps"]
    leading: Annotated[Floats, "outputs features few"]
    between: Annotated[Index, "functions"]
    within: Annotated[Index, "functions"]
    # The last functions are products of two inputs, and some of those of a leading feature too.
    # They let a column's effect differ between subgroups, and count only where one is asked about.
    products: Annotated[Index, "3 products"] = field(
        default_factory=lambda: np.zeros((3, 0), np.intp)
    )
    spreads: Annotated[Floats, "read"] | float = 1.0

    @property
    def n_plain(self) -> int:
        return len(self.between)

    def deviations(self, width: int) -> Annotated[Floats, "inputs"]:
        found = np.ones(width)
        found[self.inputs] = self.spreads
        return found

    def factors(
        self, inputs: Floats, features: Annotated[Floats, "outputs rows features"]
    ) -> Factors:
        x, one = inputs[:, self.inputs], np.ones((len(inputs), 1))
        x = np.concatenate([x, self.ramps(x)], 1)
        plain = np.concatenate([one, x[:, ~self.is_between]], 1)[None].repeat(len(features), 0)
        within = np.concatenate([plain, features @ self.leading], -1)
        return Factors(np.concatenate([one, x[:, self.is_between]], 1), within, inputs)

    def __call__(self, factors: Factors) -> Annotated[Floats, "outputs rows functions"]:
        plain = factors.between[:, self.between] * factors.within[..., self.within]
        if factors.inputs is None:
            return plain
        first, second, within = self.products
        products = (
            factors.inputs[:, first] * factors.inputs[:, second] * factors.within[..., within]
        )
        return np.concatenate([plain, products], -1)


@dataclass(frozen=True)
class MeanPosterior:
    basis: Basis
    gram: Annotated[Floats, "outputs functions functions"]
    moment: PerFunction  # of the blend's residuals
    learnt: PerFunction  # prior deviations, by the evidence
    broad: PerFunction
    # For each family, the head that comes closest to each factor that varies within tasks.
    projections: tuple[Annotated[Floats, "members outputs width factors"], ...]
    of_crossed: Annotated[Floats, "outputs"]  # variance of the level that crossed ids make up for
    n_units: Annotated[Floats, "columns"]  # independent values of each; 0 if the basis lacks it
    # The noise and the priors were tuned on the same rows, so deviations are too small by this.
    # Predictions leave that to the calibrator.
    inflation: float = 1.0
    shocks: tuple[tuple[str, Floats], ...] = ()  # as `of_dates` gives them
    is_linear: bool = False  # whether the user asked for a plain mixed model

    def of_dates(self, column: str) -> Annotated[Floats, "outputs"]:
        """Give the variance of an id's effect that comes from shocks which its rows share."""
        return dict(self.shocks).get(column, np.zeros(len(self.gram)))

    @property
    def n_traits(self) -> float:
        """How many coefficients only the differences between tasks can measure."""
        plain = slice(self.basis.n_plain)
        is_line = self.broad[0, plain] == self.broad[0, 0]
        is_trait = (self.basis.between > 0) & (self.basis.within == 0) & is_line
        gram = self.gram[0, plain, plain][is_trait][:, is_trait]
        return float(np.linalg.matrix_rank(gram, rtol=1e-8)) if is_trait.any() else 0.0

    def is_trait(self, input: int) -> bool:
        """Test whether an input is constant within tasks."""
        return bool(self.basis.is_between[np.searchsorted(self.basis.inputs, input)])

    def _posterior(self, deviation: PerFunction, inflation: float = 1.0) -> Posterior:
        some = slice(deviation.shape[1])
        scaled = self.gram[:, some, some] * deviation[:, None] * deviation[..., None]
        root = deviation[..., None] * inverse_factor(scaled).mT
        mean = (root @ (root.mT @ self.moment[:, some, None]))[..., 0]
        kept = 1 - self.of_crossed / (root[:, 0] ** 2).sum(-1)
        root[:, 0] *= np.sqrt(np.maximum(kept, 0.01))[:, None]
        return Posterior(mean, inflation * root)

    @cached_property
    def around_the_blend(self) -> Posterior:
        mean, root = self._posterior(self.learnt[:, : self.basis.n_plain])
        return Posterior(0 * mean, root)

    @cached_property
    def unshrunk(self) -> Posterior:
        return self._posterior(self.broad[:, : self.basis.n_plain], self.inflation)

    def freeing(
        self, these: Annotated[Mask, "inputs"], those: Annotated[Mask, "inputs"]
    ) -> Posterior:
        """Give the unshrunk posterior, with interactions between these inputs and those."""
        first, second, _ = self.basis.products
        is_free = (these[first] & those[second]) | (those[first] & these[second])
        is_free = np.append(np.zeros(self.basis.n_plain, dtype=bool), is_free)
        basis, deviation = self.basis, np.where(is_free, self.broad[:, :1], self.broad)
        if self.is_linear:  # as in lme4, a trait moves no slope, unless its own effect is asked for
            is_asked = np.append(True, these[basis.inputs[basis.is_between]])[basis.between]
            deviation[:, : basis.n_plain] *= is_asked | (basis.within == 0)
        return self._posterior(deviation, self.inflation)

    @cached_property
    def _is_followed(self) -> Annotated[Mask, "factors"]:
        """The factors that a head can follow fully: the constant and the features."""
        place = np.arange(self.projections[0].shape[-1])
        return (place == 0) | (place[::-1] < self.basis.leading.shape[-1])

    def exposure(self, query: Query) -> Annotated[Floats, "outputs rows functions"]:
        """Compute the basis, less the part of it that each task's head has made up for."""
        blend, rows = query.blend, query.rows
        features = blend.represent(rows.inputs, query.trunk_outputs)[:, rows.input, 1:]
        between, within, _ = self.basis.factors(rows.inputs[rows.input], features)
        left = np.zeros_like(within)
        each = (query.scored.scores, query.heads, query.forecasts, self.projections)
        for family, scores, (head, _), forecast, nearest in zip(blend.families, *each, strict=True):
            features = rows.blocks.by_row(scores.features)
            beyond, unlearnt = (
                within - features @ nearest,
                forecast.var / (squared_norm(features) + 1e-300),
            )
            beyond *= 1 - self._is_followed * (1 - np.sqrt(np.minimum(unlearnt, 1)))[..., None]
            beyond += at_rows(rows, scores, head.root @ (head.root.mT @ nearest[:, :, None]))
            left += beyond.sum(0) * (family.weight / len(beyond))
        return self.basis(Factors(between, left))


@dataclass(frozen=True)
class SharedMean(Term):
    name = "shared mean"
    posterior: MeanPosterior | None = None  # without one, the mean is taken as exact
    is_unshrunk: bool = False
    weight: float = 1.0  # of its mean
    mean_only: bool = False  # beside moving heads, which then bring all the variance

    def _coefficients(self, posterior: MeanPosterior) -> Posterior:
        return posterior.unshrunk if self.is_unshrunk else posterior.around_the_blend

    def moments(self, query: Query, before: Moments) -> Moments:
        mean = self.weight and self.weight * query.trunk_mean
        if self.mean_only or not (self.posterior and (query.needs_spread or self.is_unshrunk)):
            return Moments(mean)
        exposure, (shift, root) = self.posterior.exposure(query), self._coefficients(self.posterior)
        mean = mean + (exposure @ shift[..., None])[..., 0] if self.is_unshrunk else mean
        return Moments(mean, shared_var=squared_norm(exposure @ root))

    def draw(
        self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator
    ) -> Errors | float:
        if self.mean_only or not self.posterior:
            return 0.0
        shift, root = self._coefficients(self.posterior)
        coefficients = root @ rng.standard_normal((*shift.shape, n_draws))
        errors = np.empty((*query.rows.y.shape, n_draws))
        for positions, part in query.chunks():
            errors[:, positions] = self.posterior.exposure(part) @ coefficients
        return errors
