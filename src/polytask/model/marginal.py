"""One target's predictive distribution, row by row.

A number is a rising function of one standard error, whose law the calibrator gives. For a
continuous target, that function is the score plus the error times a deviation. For any other, it is
the quantile function of the likelihood averaged over the score, and the error is a normal score.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Forecast
from polytask.model.calibration import NORMAL, Balance, Conformal, ErrorLaw, Spread
from polytask.model.likelihoods.base import (
    MAX_LOG_VARIANCE,
    Choice,
    Draws,
    Limits,
    Mixture,
    Outcome,
    Quantity,
    Values,
    tails_of,
)
from polytask.model.likelihoods.quadrature import BULK, WHOLE
from polytask.model.scale import Scale
from polytask.model.store import in_chunks
from polytask.model.terms.base import Moments
from polytask.model.warp import Warp

Quantiles = Annotated[Floats, "levels rows"]

_MAX_NORMAL = 7.0  # beyond which a normal score is lost to rounding
_CAP = 0.975  # the quantile above which a balance loads the tail
_ROWS = 8192  # whose means are found at once
_DRAWN = np.linspace(-4, 4, 129)  # normal deviates, between whose quantiles a draw is interpolated


@dataclass(frozen=True)
class Marginal:
    outcome: Outcome
    scale: Scale
    bounds: Limits
    moments: Annotated[Moments, "outputs rows"]
    usual_var: float  # beyond it, a log rate's variance is ignorance, and not how tasks differ
    spread: Spread
    conformal: Sequence[Conformal]
    covered_by: Annotated[Index, "rows"]  # which of those, or -1
    balance: Balance | None

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        """The part of the score's variance that an expected value averages over, and the rest."""
        var, most = np.minimum(self.moments.var, self.usual_var), self.outcome.max_unknown_var
        most = MAX_LOG_VARIANCE / self._log_unit**2 if self._log_unit else most
        return var, np.minimum(self.moments.total_var - self.moments.shared_var - var, most).clip(0)

    @property
    def _log_unit(self) -> float:
        return self.outcome.log_unit(self.scale)

    @property
    def unknown_var(self) -> Annotated[Floats, "outputs rows"]:
        return self._variances[1]

    @cached_property
    def expected(self) -> Annotated[Forecast, "outputs rows"]:
        """The forecast that means average over.

        Ignorance softens a probability, but raises no count.
        """
        var, unknown = self._variances
        var = var + unknown if isinstance(self.outcome, Choice) else var
        return Forecast(self._centre, var, self.moments.noise)

    @property
    def _centre(self) -> Floats:
        is_shifted = self.balance and not self.outcome.is_continuous
        return self.moments.mean + (self.balance.shift if self.balance and is_shifted else 0)

    @cached_property
    def whole(self) -> Annotated[Forecast, "outputs rows"]:
        """The forecast with all its variance, shifted so that unknown priors raise no mean."""
        mean, (_, _, noise, shared, *_), (var, unknown) = (
            self._centre,
            self.moments,
            self._variances,
        )
        if unit := self._log_unit:
            of_priors = shared + np.maximum(unknown - self.moments.domain_var, 0)
            mean = mean - np.minimum(unit**2 * of_priors, 1) / (2 * unit)
        return Forecast(mean, var + unknown + shared, noise)

    @property
    def _quantity(self) -> Quantity:
        assert isinstance(self.outcome, Quantity)
        return self.outcome

    @cached_property
    def _deviation(self) -> Values:
        """The calibrated deviation of a continuous target, on the scores' scale."""
        unknown = self.unknown_var[0]
        variance = self._quantity.variance(_first(self.whole)) - unknown
        return self.spread.deviation(variance, self.moments.n_rows[0], unknown)

    @cached_property
    def _noise_share(self) -> Values:
        var, noise = self.whole.var[0], self.outcome.score_noise(_first(self.whole))
        return np.atleast_2d(noise / (var + noise))[0]  # of several scores, the first matters most

    def _laws(self) -> Iterator[tuple[ErrorLaw, Mask]]:
        """Yield each law of errors that applies, with its rows."""
        is_covered = (self.covered_by >= 0) & (not isinstance(self.outcome, Choice))
        if not is_covered.all():
            yield self.spread if self.outcome.is_continuous else NORMAL, ~is_covered
        for i, law in enumerate(self.conformal):
            if (rows := is_covered & (self.covered_by == i)).any():
                yield law, rows

    @cached_property
    def _origin(self) -> Values:
        """The score of a continuous target whose error is 0."""
        shift = self.balance.shift if self.balance else 0.0
        return self.whole.mean[0] + shift * self._noise_share**0.5 * self._deviation

    def _unloaded(self, errors: Floats) -> Floats:
        scores = self._origin + self.spread.skewed(errors, self._noise_share) * self._deviation
        return self.outcome.decode(scores, self.scale)

    @cached_property
    def cap(self) -> Values:
        """The value above which a balance stretches the distribution."""
        return self._unloaded(np.array([self.spread.quantile(_CAP)])).clip(*self.bounds)

    def _loaded(self, values: Floats, power: int = 1) -> Floats:
        """Stretch each value's excess over the cap or, with a power of -1, undo that."""
        if not self.balance or self.balance.tail == 1:
            return values
        stretched = self.cap + self.balance.tail**power * (values - self.cap)
        return np.where(values > self.cap, stretched, values)

    def _at(self, errors: Annotated[Floats, "k 1|rows"]) -> Annotated[Floats, "k rows"]:
        """Find the values that have these standard errors."""
        if not isinstance(self.outcome, Mixture):
            return self._loaded(self._unloaded(errors)).clip(*self.bounds)
        levels = special.ndtr(errors.clip(-_MAX_NORMAL, _MAX_NORMAL))
        found = self.outcome.quantiles(levels[:, 0], _first(self.whole), self.scale)
        least, most = self.outcome.support
        return np.where(errors >= _MAX_NORMAL, most, np.where(errors <= -_MAX_NORMAL, least, found))

    def at_normals(self, normals: Annotated[Floats, "k"]) -> Annotated[Floats, "k rows"]:
        """Give the model's own quantiles at the normal deviates, whatever `calibrate` has found."""
        return self._at(
            (self.spread.errors(normals) if self.outcome.is_continuous else normals)[:, None]
        )

    def errors(self, values: Values, rng: np.random.Generator) -> Values:
        """Standardise the errors of these values. A count takes a random place within its step."""
        if not isinstance(self.outcome, Mixture):
            is_inside = self.outcome.accepts(values) & (values == values.clip(*self.bounds))
            y = self.outcome.encode(
                np.where(is_inside, self._loaded(values, -1), 1), self.scale, np.ones_like(values)
            )[0]
            errors = self.spread.unskewed((y - self._origin) / self._deviation, self._noise_share)
            beyond = np.where(values > np.maximum(self.bounds[0], 0), np.inf, -np.inf)
            return np.where(is_inside, errors, beyond + 0 * values)
        low, high = self.outcome.cdf(values, _first(self.whole), self.scale)
        normal = special.ndtri((low + rng.random(len(values)) * (high - low)).clip(0, 1))
        return np.where(np.isnan(values), np.nan, normal.clip(-_MAX_NORMAL, _MAX_NORMAL))

    def mean(self) -> Values:
        """Give the expected target."""
        is_balanced = self.balance and self.outcome.is_continuous
        if isinstance(self.scale, Warp) or (is_balanced and self._log_unit):
            return self.average()
        plain = self._quantity.expect(_first(self.expected), self.scale).clip(*self.bounds)
        # On a straight scale the score is the mean, but a rating piles up on both of its ends.
        # A floor alone must not count: it would turn a wide interval into a high mean.
        is_rating = np.isfinite(self.bounds).all(0) & bool(is_balanced)
        return np.where(is_rating, self.average(), plain) if is_rating.any() else plain

    def average(self) -> Values:
        """Average a continuous target's quantiles, leaving out the variance that is ignorance."""
        (normals, weights), found = WHOLE if self.balance else BULK, []
        (mean, var, noise), zero = self.expected, np.zeros_like(self.moments.mean)
        moments = np.array([mean, var, noise, zero, zero, zero, self.moments.n_rows])
        for rows in in_chunks(np.arange(mean.shape[-1]), _ROWS):
            known = Moments._make(moments[..., rows])
            part = replace(self, moments=known, bounds=self.bounds[:, rows % self.bounds.shape[1]])
            found.append(weights @ part.at_normals(normals))
        return np.concatenate(found)

    def mean_given(self, mean: Floats, var: Floats | float) -> Floats:
        """Give the expected target under another belief about the score, in step with `mean()`."""
        if not self.balance:
            return self._rough_mean(mean, var)
        found, (exact, rough) = self._rough_mean(mean, var), self._exact_and_rough
        if self._log_unit:
            return found * np.divide(
                exact, rough, np.ones_like(exact), where=np.minimum(exact, rough) > 0
            )
        return np.asarray(found + exact - rough).clip(*self.bounds)

    @cached_property
    def _exact_and_rough(self) -> tuple[Values, Values]:
        return self.mean(), self._rough_mean(self.moments.mean[0], self.expected.var[0])

    def _rough_mean(self, mean: Floats, var: Floats | float) -> Floats:
        """Approximate the expected target, with Gaussian errors and no balance."""
        noise = self.moments.noise[0]
        if not isinstance(self.scale, Warp):
            return self._quantity.expect(Forecast(mean, var, noise), self.scale).clip(*self.bounds)
        each = (mean + normal * np.sqrt(var + noise) for normal in BULK[0])
        values = (self.scale.inverse(scores).clip(*self.bounds) for scores in each)
        return np.asarray(sum(map(np.multiply, BULK[1], values)))

    def quantiles(self, levels: Sequence[float] | Floats) -> Quantiles:
        found = np.empty((len(levels), len(self.covered_by)))
        for law, rows in self._laws():
            found[:, rows] = self._at(np.array([[law.quantile(level)] for level in levels]))[
                :, rows
            ]
        return found

    def interval(self, level: float) -> Limits:
        return self.quantiles(tails_of(level))

    def _steps(self, values: Values) -> Limits:
        """Find the standard errors just below each value, and at it."""
        if isinstance(self.outcome, Mixture):
            return special.ndtri(
                self.outcome.cdf(values, _first(self.whole), self.scale).clip(0, 1)
            )
        errors = self.errors(values, np.random.default_rng(0))
        return self._bounded(values, errors, errors)

    def _bounded(self, values: Values, low: Values, high: Values) -> Limits:
        """Give the bounds all the mass that lies beyond them."""
        least, most = self.bounds
        low = np.select([values <= least, values > most], [-np.inf, np.inf], low)
        return np.stack([low, np.select([values < least, values >= most], [-np.inf, np.inf], high)])

    def cdf(self, values: Values) -> Limits:
        """Compute the chances of a value below each of these, and of one that is not above it."""
        errors, found = self._steps(values), np.empty((2, len(values)))
        for law, rows in self._laws():
            found[:, rows] = law.cdf(errors[:, rows])
        return found

    def at_most(self, value: float) -> Values:
        return self.cdf(np.full(len(self.covered_by), value))[1]

    def standard_error(self) -> Values:
        """Compute the root of the squared error to expect, in the target's units."""
        if not self.outcome.is_continuous:
            return self.outcome.decode(
                np.sqrt(self._quantity.variance(_first(self.whole))), self.scale
            )
        size = (self.spread.freedom / (self.spread.freedom - 2)) ** 0.5
        return np.diff(self._at(np.array([[-size], [size]])) / 2, axis=0)[0]

    def scores(self, normals: Draws) -> Draws:
        return self.whole.mean + np.sqrt(self.whole.var) * normals

    def means(self, normals: Draws) -> Annotated[Floats, "draws rows classes?"]:
        """Compute the expected targets at the scores that these standard normals stand for."""
        if self.outcome.is_continuous:
            return self.mean_given(self.scores(normals)[:, 0], 0.0)
        return self.outcome.mean_at(self.scores(normals), self.whole.noise[0], self.scale)

    def band(self, level: float) -> Limits:
        normals, count = special.ndtri(tails_of(level))[:, None, None], len(self.moments.mean)
        if count > 1:  # several scores move together, in the direction that moves the mean most
            steps = np.eye(count)[..., None]
            slopes = self.means(steps) - self.means(-steps)
            normals = normals * slopes / (np.linalg.norm(slopes, axis=0) + 1e-300)
        return self.means(normals)

    def draw(self, normals: Draws, rng: np.random.Generator) -> Annotated[Floats, "draws rows"]:
        found = np.empty(normals[:, 0].shape)
        for law, rows in self._laws():
            if law is NORMAL:  # the likelihood's own draws are exact, and quicker
                assert isinstance(self.outcome, Mixture | Choice)
                drawn = self.outcome.draw(
                    self.scores(normals), self.whole.noise[0], self.scale, rng
                )
            else:
                drawn = self._at_normals(self._with_noise(normals, rng), law)
            found[:, rows] = drawn[:, rows]
        return found

    def _with_noise(self, normals: Draws, rng: np.random.Generator) -> Floats:
        """Add the noise's share to the scores' standard normals, which gives those of a targets."""
        noise = self._noise_share**0.5 * rng.standard_normal(normals[:, 0].shape)
        return np.asarray((1 - self._noise_share) ** 0.5 * normals[:, 0] + noise)

    def _at_normals(self, normals: Annotated[Floats, "draws rows"], law: ErrorLaw) -> Floats:
        if self.outcome.is_continuous:
            return self._at(law.errors(normals))
        known = self._at(law.errors(_DRAWN).clip(1 - _MAX_NORMAL, _MAX_NORMAL - 1)[:, None])
        found = interpolated(normals, _DRAWN, known)
        return found if (known % 1).any() else found.round()


def _first(forecast: Forecast) -> Forecast:
    """Drop the axis of outputs, for a target that has one score."""
    if len(forecast.mean) > 1:
        return forecast
    return Forecast(forecast.mean[0], forecast.var[0], forecast.noise[0])


def interpolated(normals: Floats, grid: Floats, table: Annotated[Floats, "grid rows"]) -> Floats:
    """Read each row's column of a table of quantiles at its own normal deviates."""
    place = np.interp(normals, grid, np.arange(len(grid))) + np.zeros(table.shape[1])
    below, above = (
        np.take_along_axis(table, end(place).astype(int), 0) for end in (np.floor, np.ceil)
    )
    return np.asarray(below + place % 1 * (above - below))
