"""The calibrator: from the model's own variance to the size and the law of a row's error.

A fit estimates both from held-out rows or backtests. `calibrate` puts a conformal law in its place,
for the rows that the guarantee covers. Intervals, chances of a value and draws all read the same
law.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from polytask.checks import exact
from polytask.errors import warn
from polytask.model.arrays import Floats, Index
from polytask.model.rows import Rows
from polytask.model.terms.base import Moments

LEVELS = 1000  # of a conformal law; a level between two of them is rounded up
_DRAWN_LEVELS = np.arange(1, 991) / LEVELS
_HALF_NEW = 6.0  # rows, at which a series counts as half new


class ErrorLaw(ABC):
    """A symmetric law of errors, in deviations."""

    @abstractmethod
    def reach(self, level: float) -> float:
        """Give the half-width of the central interval that holds this share of the errors."""

    @abstractmethod
    def _reaches(self, levels: Floats) -> Floats: ...

    def quantile(self, level: float) -> float:
        return math.copysign(self.reach(round(abs(2 * level - 1), 12)), level - 0.5) * (
            level != 0.5
        )

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """A table of errors at normal deviates.

        Beyond 99%, the tails go on as a Gaussian's, since the exponential of heavier ones has no
        mean.
        """
        reach = self._reaches(_DRAWN_LEVELS)
        z, reach = (x[np.isfinite(reach)] for x in (special.ndtri((1 + _DRAWN_LEVELS) / 2), reach))
        slope = max(reach[-1] / z[-1], 1e-9) if len(z) else 1.0
        return np.hstack([0, z, 1e3]), np.hstack([0, reach, 1e3 * slope])

    def errors(self, normals: Floats) -> Floats:
        return np.sign(normals) * np.interp(np.abs(normals), *self._table)

    def cdf(self, errors: Floats) -> Floats:
        return special.ndtr(np.sign(errors) * np.interp(np.abs(errors), *self._table[::-1]))


@dataclass(frozen=True)
class Spread(ErrorLaw):
    """An estimate: error ~ scale(the task's rows) · the model's deviation · a skewed t."""

    freedom: float = 8.0
    counts: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    knots: tuple[float, ...] = ()  # quantiles of that t
    shifts: tuple[float, ...] = ()  # by which the errors' own quantiles differ from those
    noise_share: float = 1.0  # of those errors' variance; with less of it, errors are less skewed

    def skewed(self, errors: Floats, noise_share: Floats) -> Floats:
        if not self.knots:
            return errors
        weight = np.minimum(noise_share / self.noise_share, 1)
        return errors + weight * np.interp(errors, self.knots, self.shifts)

    def unskewed(self, errors: Annotated[Floats, "rows"], noise_share: Floats) -> Floats:
        if not self.knots:
            return errors
        knots = np.array([self.knots[0] - 1, *self.knots, self.knots[-1] + 1])
        moved = self.skewed(knots[:, None], noise_share)
        at, row = (moved[1:-1] < errors).sum(0), np.arange(len(errors))
        slope = np.diff(knots)[at] / (moved[at + 1, row] - moved[at, row])
        return knots[at] + slope * (errors - moved[at, row])

    def deviation(self, variance: Floats, n_rows: Floats, unmeasured: Floats) -> Floats:
        """Scale the model's variance to a calibrated deviation.

        No held-out error has met the `unmeasured` variance, so that is taken as it is.
        """
        scale = np.interp(np.log1p(n_rows), np.log1p(self.counts), self.scales)
        return np.sqrt(
            scale**2 * variance + (special.ndtri(0.95) / self.reach(0.9)) ** 2 * unmeasured
        )

    def reach(self, level: float) -> float:
        return float(special.stdtrit(self.freedom, (1 + level) / 2))

    def _reaches(self, levels: Floats) -> Floats:
        return special.stdtrit(self.freedom, (1 + levels) / 2)

    def cdf(self, errors: Floats) -> Floats:
        return special.stdtr(self.freedom, errors)


NORMAL = Spread(math.inf)


@dataclass(frozen=True)
class Conformal(ErrorLaw):
    """A guarantee. For a classifier, an error is one less the chance given to the true class."""

    shots: int | None  # None for known tasks
    known: tuple[str, ...]  # those tasks
    n_tasks: int
    quantiles: Floats  # at levels 0, 1/1000 and so on to 1

    @cached_property
    def tasks(self) -> frozenset[str]:
        return frozenset(self.known)

    @property
    def highest_level(self) -> float:
        return max(int(np.isfinite(self.quantiles).sum()) - 1, 0) / LEVELS

    def reach(self, level: float) -> float:
        step = math.ceil(exact(level) * LEVELS)
        if math.isinf(quantile := float(self.quantiles[step])):
            needs = "more rows"
            if step == LEVELS:
                needs = "a level of at most 0.999"
            elif self.shots is not None:
                needs = f"{math.ceil(Fraction(step, LEVELS - step))} tasks"
            warn(
                f"A calibration on {self.n_tasks:,} task(s) promises nothing at level {level:g}, "
                f"so its intervals are infinite. It needs {needs}."
            )
        return quantile

    def _reaches(self, levels: Floats) -> Floats:
        return self.quantiles[(levels * LEVELS).round().astype(int)]


def horizon_terms(ahead: Floats, n_rows: Floats) -> Annotated[Floats, "... 3"]:
    """Build the regressors of a forecast's log variance: a constant, the horizon and newness."""
    far = np.log1p(np.where(np.isfinite(ahead), ahead, 0).clip(0, None))
    return np.stack(np.broadcast_arrays(1.0, far, _HALF_NEW / (_HALF_NEW + n_rows)), -1)


@dataclass(frozen=True)
class Balance:
    """What makes a target's means add up to its total, as an actuary loads capped losses."""

    shift: float = 0.0  # of the score: in deviations of the noise, or of a log rate as it is
    tail: float = 1.0  # the factor on each value's excess over its cap


@dataclass(frozen=True)
class Curve:
    """The logarithm of a factor on one part of an output's variance, as one driver varies."""

    output: int
    part: str  # "var" or "noise"
    driver: int  # an input, or one of the two below
    knots: Floats
    logs: Floats


LEVEL, TASK_NOISE = -1, -2


def driver_of(driver: int, mean: Floats, noise: Floats, rows: Rows, at: Index | slice) -> Floats:
    if driver < 0:
        return mean if driver == LEVEL else np.log(noise)
    return np.asarray(rows.inputs[rows.input[at], driver])


@dataclass(frozen=True)
class Calibrator:
    spreads: tuple[Spread, ...]  # for each part of the likelihood; only continuous ones read theirs
    by_horizon: tuple[float, ...] = (0.0, 0.0, 0.0)  # a forecast's log variance, in `horizon_terms`
    tested: float = 1.0  # steps ahead, beyond which backtests say nothing more
    conformal: tuple[Conformal, ...] = ()
    curves: tuple[Curve, ...] = ()

    def adjusted(self, moments: Moments, rows: Rows) -> Moments:
        """Make the noise vary with the predicted level, the inputs and the task."""
        if not self.curves:
            return moments
        parts = {"var": moments.var.copy(), "noise": moments.noise.copy()}
        for curve in self.curves:
            given = moments.mean[curve.output], moments.noise[curve.output], rows, slice(None)
            x = driver_of(curve.driver, *given)
            parts[curve.part][curve.output] *= np.exp(np.interp(x, curve.knots, curve.logs))
        return moments._replace(**parts)

    def stretch(self, ahead: Floats, n_rows: Floats) -> Floats:
        """Compute the factor on a forecast's variance. A new series is infinitely far ahead."""
        ahead = np.where(np.isfinite(ahead), np.minimum(ahead, self.tested), 0)
        return np.exp(horizon_terms(ahead, n_rows) @ self.by_horizon)

    def covering(
        self, ids: Sequence[str], task: Index, n_rows: Floats, trained: Collection[str]
    ) -> Index:
        """Find the position of the conformal law that covers each cell, or -1."""
        which = np.full(n_rows.shape, -1)
        for i, law in sorted(enumerate(self.conformal), key=lambda item: item[1].shots is None):
            if law.shots is None:
                which = np.where(np.array([name in law.tasks for name in ids])[task], i, which)
            else:
                which[
                    np.array([name not in trained for name in ids])[task] & (n_rows == law.shots)
                ] = i
        return which
