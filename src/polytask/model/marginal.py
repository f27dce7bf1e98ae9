"""One target's predictive distribution, row by row.

A continuous target is its score plus an error, whose size and law the calibrator gives. So is any
number under a conformal law. Every other target is its likelihood, averaged over the score.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Forecast
from polytask.model.calibration import Conformal, ErrorLaw, Spread
from polytask.model.likelihoods.base import (
    Choice,
    Draws,
    Limits,
    Mixture,
    Outcome,
    Quantity,
    Values,
    tails_of,
)
from polytask.model.scale import Scale
from polytask.model.terms.base import Moments


@dataclass(frozen=True)
class Marginal:
    outcome: Outcome
    scale: Scale
    moments: Annotated[Moments, "outputs rows"]
    usual_var: float  # beyond it, a log rate's variance is ignorance, and not how tasks differ
    spread: Spread
    conformal: Sequence[Conformal]
    covered_by: Annotated[Index, "rows"]  # which of those, or -1

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        """The part of the score's variance that an expected value averages over, and the rest."""
        var, most = np.minimum(self.moments.var, self.usual_var), self.outcome.max_unknown_var
        return var, np.minimum(
            self.moments.domain_var + self.moments.var - var, most / self.scale.spread**2
        )

    @property
    def unknown_var(self) -> Annotated[Floats, "outputs rows"]:
        return self._variances[1]

    @cached_property
    def expected(self) -> Annotated[Forecast, "outputs rows"]:
        """What expected values average over. Ignorance softens a chance, but raises no count."""
        var, unknown = self._variances
        var = var + unknown if isinstance(self.outcome, Choice) else var
        return Forecast(self.moments.mean, var, self.moments.noise)

    @cached_property
    def whole(self) -> Annotated[Forecast, "outputs rows"]:
        """With all the variance. The shared mean's must not raise an expected size or count."""
        mean, _, noise, shared, *_ = self.moments
        mean = mean - self.outcome.is_exponential * self.scale.spread * shared / 2
        return Forecast(mean, sum(self._variances) + shared, noise)

    @property
    def _quantity(self) -> Quantity:
        assert isinstance(self.outcome, Quantity)
        return self.outcome

    @cached_property
    def _centre(self) -> Annotated[Forecast, "rows"]:
        """From which errors are measured."""
        return _first(self.whole if self.outcome.is_continuous else self.expected)

    @cached_property
    def deviation(self) -> Values:
        """The unit of its errors."""
        if not self.outcome.is_continuous:
            return np.sqrt(self._quantity.variance(_first(self.whole)))
        unknown = self.unknown_var[0]
        variance = self._quantity.variance(_first(self.whole)) - unknown
        return self.spread.deviation(variance, self.moments.n_rows[0], unknown)

    def _laws(self) -> Iterator[tuple[ErrorLaw, Mask]]:
        """Each law of errors that applies, with its rows."""
        if self.outcome.is_continuous:
            yield self.spread, self.covered_by < 0
        for i, law in enumerate(() if isinstance(self.outcome, Choice) else self.conformal):
            if (rows := self.covered_by == i).any():
                yield law, rows

    def _beside(self, errors: Floats) -> Floats:
        return self._quantity.beside(self._centre, self.scale, errors * self.deviation)

    def mean(self) -> Values:
        return self._quantity.expect(_first(self.expected), self.scale)

    def errors(self, values: Values) -> Values:
        """In deviations, with their signs."""
        return self._quantity.error(values, self._centre, self.scale) / self.deviation

    def interval(self, level: float) -> Limits:
        reach = np.full(len(self.covered_by), np.nan)
        for law, rows in self._laws():
            reach[rows] = law.reach(level)
        if not (is_open := np.isnan(reach)).any():
            return self._beside(np.outer([-1, 1], reach))
        assert isinstance(self.outcome, Mixture)
        found = self.outcome.quantiles(tails_of(level), _first(self.whole), self.scale)
        return (
            found
            if is_open.all()
            else np.where(is_open, found, self._beside(np.outer([-1, 1], reach)))
        )

    def cdf(self, values: Values) -> Limits:
        """The chances of a value below each of these, and of one that is not above it."""
        found = np.empty((2, len(values)))
        if isinstance(self.outcome, Mixture):
            found = self.outcome.cdf(values, _first(self.whole), self.scale)
        for law, rows in self._laws():
            found[:, rows] = law.cdf(self.errors(values)[rows])
        return found

    def standard_error(self) -> Values:
        """The root of the squared error to expect, in the target's units."""
        if not self.outcome.is_continuous:
            return self.outcome.decode(self.deviation, self.scale)
        size = (self.spread.freedom / (self.spread.freedom - 2)) ** 0.5
        return self._beside(np.array(size)) / 2 - self._beside(np.array(-size)) / 2

    def scores(self, normals: Draws) -> Draws:
        return self.whole.mean + np.sqrt(self.whole.var) * normals

    def means(self, normals: Draws) -> Annotated[Floats, "draws rows classes?"]:
        """The expected targets at the scores that these standard normals stand for."""
        return self.outcome.mean_at(self.scores(normals), self.whole.noise[0], self.scale)

    def band(self, level: float) -> Limits:
        return self.means(special.ndtri(tails_of(level))[:, None, None])

    def draw(self, normals: Draws, rng: np.random.Generator) -> Annotated[Floats, "draws rows"]:
        found, whole = np.empty(normals[:, 0].shape), _first(self.whole)
        if isinstance(self.outcome, Mixture | Choice):
            found = self.outcome.draw(self.scores(normals), whole.noise, self.scale, rng)
        for law, rows in self._laws():
            share = whole.var / (whole.var + self.outcome.score_noise(whole))
            noisy = share**0.5 * normals[:, 0] + (1 - share) ** 0.5 * rng.standard_normal(
                found.shape
            )
            found[:, rows] = self._beside(law.errors(noisy))[:, rows]
        return found


def _first(forecast: Forecast) -> Forecast:
    """Of a target with one score."""
    return Forecast(forecast.mean[0], forecast.var[0], forecast.noise[0])
