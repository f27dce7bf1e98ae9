"""Each kind of target: which values it takes, its units in the core, and how to read a forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import special

from polytask.model.blend import Forecast
from polytask.model.likelihoods import base as likelihoods
from polytask.model.likelihoods import discrete
from polytask.tables.columns import Floats, Scale

if TYPE_CHECKING:
    from polytask.model.intervals import Interval


class Outcome:
    """A number with Gaussian noise. The other kinds override what differs."""

    likelihood: likelihoods.Likelihood = likelihoods.Gaussian()
    description = "numbers"
    is_continuous = True
    is_count = False

    def accepts(self, values: Floats) -> NDArray[np.bool_]:
        return np.isfinite(values)

    def fit_scale(self, values: Floats, exposure: Floats) -> Scale:
        """Where the scores are centred, and their unit."""
        scale = Scale.fit(values)
        # With a unit of 1, a constant target's interval would depend on what it is measured in.
        return scale if np.ptp(values) else Scale(scale.centre, abs(scale.centre) or 1.0)

    def encode(self, values: Floats, scale: Scale, exposure: Floats) -> tuple[Floats, Floats]:
        """The core's target, and the known part of its score."""
        return scale(values), np.zeros_like(values)

    def decode(self, y: Floats, scale: Scale) -> Floats:
        return scale.centre + scale.spread * y

    def expect(self, forecast: Forecast, scale: Scale) -> Floats:
        return self.decode(forecast.mean.numpy(), scale)

    def limits(self, forecast: Forecast, scale: Scale, interval: Interval) -> Floats:
        """(2, rows)."""
        return self.within(forecast, scale, interval.reach)

    def variance(self, forecast: Forecast) -> Floats:
        return (forecast.var + forecast.noise).numpy()

    def miss(self, values: Floats, forecast: Forecast, scale: Scale) -> Floats:
        """The least reach for which `within` holds the values."""
        return np.abs(self.encode(values, scale, np.ones_like(values))[0] - forecast.mean.numpy())

    def within(self, forecast: Forecast, scale: Scale, reach: Floats) -> Floats:
        return self.decode(forecast.mean.numpy() + np.outer([-1, 1], reach), scale)


class HeavyTailed(Outcome):
    likelihood = likelihoods.StudentT()
    description = "numbers with outliers"

    def fit_scale(self, values: Floats, exposure: Floats) -> Scale:
        inner = np.clip(values, *np.quantile(values, [0.1, 0.9]))
        return super().fit_scale(inner if np.ptp(inner) else values, exposure)


class LogNormal(Outcome):
    description = "positive numbers"

    def accepts(self, values: Floats) -> NDArray[np.bool_]:
        return values > 0

    def fit_scale(self, values: Floats, exposure: Floats) -> Scale:
        return Scale.fit(np.log(values))

    def encode(self, values: Floats, scale: Scale, exposure: Floats) -> tuple[Floats, Floats]:
        return super().encode(np.log(values), scale, exposure)

    def decode(self, y: Floats, scale: Scale) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(super().decode(y, scale))

    def expect(self, forecast: Forecast, scale: Scale) -> Floats:
        y = forecast.mean + scale.spread * (forecast.var + forecast.noise) / 2
        return np.nan_to_num(self.decode(y.numpy(), scale))


class _Discrete(Outcome):
    is_continuous = False

    def encode(self, values: Floats, scale: Scale, exposure: Floats) -> tuple[Floats, Floats]:
        return values, scale.centre + np.log(exposure) * self.is_count

    def decode(self, y: Floats, scale: Scale) -> Floats:
        return y


class Binary(_Discrete):
    likelihood = discrete.Bernoulli()
    description = "two labels"

    def fit_scale(self, values: Floats, exposure: Floats) -> Scale:
        return Scale(float(special.logit((values.sum() + 0.5) / (len(values) + 1))), 1.0)

    def expect(self, forecast: Forecast, scale: Scale) -> Floats:
        return discrete.chance_of_one(forecast.belief).numpy()

    def limits(self, forecast: Forecast, scale: Scale, interval: Interval) -> Floats:
        return (self.expect(forecast, scale) > 1 - interval.tails[:, None]).astype(float)


class Count(_Discrete):
    likelihood: likelihoods.Likelihood = discrete.Poisson()
    description = "whole numbers from 0"
    is_count = True
    _dispersed = False

    def accepts(self, values: Floats) -> NDArray[np.bool_]:
        return (values >= 0) & (values % 1 == 0) & (values < 2**53)

    def fit_scale(self, values: Floats, exposure: Floats) -> Scale:
        return Scale(float(np.log((values.sum() + 0.5) / np.sort(exposure).sum())), 1.0)

    def expect(self, forecast: Forecast, scale: Scale) -> Floats:
        return discrete.expected_rate(forecast.belief).numpy()

    def limits(self, forecast: Forecast, scale: Scale, interval: Interval) -> Floats:
        """Quantiles of the negative binomial with the forecast's mean and variance."""
        from scipy.stats import nbinom  # slow to import, and only counts need it

        size, rate = 1 / self._dispersion(forecast), self.expect(forecast, scale)
        return np.asarray(nbinom.ppf(interval.tails[:, None], size, size / (size + rate)))

    def variance(self, forecast: Forecast) -> Floats:
        rate = discrete.expected_rate(forecast.belief).numpy()
        return rate + self._dispersion(forecast) * rate**2

    def miss(self, values: Floats, forecast: Forecast, scale: Scale) -> Floats:
        return np.abs(values - self.expect(forecast, scale))

    def within(self, forecast: Forecast, scale: Scale, reach: Floats) -> Floats:
        rate = self.expect(forecast, scale)
        return np.stack([np.floor(np.maximum(rate - reach, 0)), np.ceil(rate + reach)])

    def _dispersion(self, forecast: Forecast) -> Floats:
        return discrete.total_dispersion(forecast.belief, forecast.noise * self._dispersed).numpy()


class DispersedCount(Count):
    likelihood = discrete.NegativeBinomial()
    _dispersed = True


OUTCOMES: dict[str, Outcome] = {
    "gaussian": Outcome(),
    "student_t": HeavyTailed(),
    "lognormal": LogNormal(),
    "poisson": Count(),
    "negative_binomial": DispersedCount(),
    "bernoulli": Binary(),
}
