"""The predictive distribution of a table's rows. Every answer about them is read from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Forecast
from polytask.model.calibration import Calibration, conformal_reach
from polytask.model.likelihoods.base import Choice, Interval, Outcome, Quantity, Tails
from polytask.model.scale import Scale
from polytask.model.spread import Spread

PerCell: TypeAlias = Annotated[Floats, "targets rows"]
Chances: TypeAlias = Annotated[Floats, "targets classes rows"]


class Link(NamedTuple):
    """The way from one target's scores to its values."""

    outcome: Outcome
    scale: Scale
    spread: Spread


@dataclass(frozen=True)
class Predictive:
    links: Sequence[Link]
    forecast: Annotated[Forecast, "targets outputs rows"]
    doubt: Annotated[Floats, "targets outputs rows"]  # of the score, from unfamiliar inputs
    task_rows: PerCell  # behind each cell's head
    drift: Annotated[Floats, "targets rows 3"]
    calibrations: Sequence[Calibration]
    calibration: Annotated[Index, "targets rows"]  # which of them applies, or -1
    notices: Mapping[str, str]  # for the user, by cause

    @property
    def n_unseen(self) -> int:
        """How many rows belong to tasks that have none."""
        return int((self.task_rows.sum(0) == 0).sum())

    def mean(self) -> PerCell:
        """It takes a blank for the average and a trend for true; `interval` doubts both."""
        return np.array([outcome.expect(own, scale) for outcome, own, scale in self._quantities()])

    def interval(self, level: float) -> Annotated[Floats, "targets 2 rows"]:
        limits, conformal = [], conformal_reach(self.calibrations, self.calibration, level)
        for i, (outcome, forecast, scale) in enumerate(self._quantities()):
            deviation = self._deviation(i, outcome, forecast)
            reach = self.links[i].spread.quantile(level) * deviation
            own = outcome.limits(forecast, scale, Interval(level, reach, self._doubt(i)[0]))
            if (calibrated := ~np.isnan(conformal[i])).any() and not isinstance(outcome, Choice):
                reach = np.where(calibrated, conformal[i], 0) * deviation
                own = np.where(calibrated, outcome.within(forecast, scale, reach), own)
            limits.append(own)
        return np.array(limits)

    def deviation(self) -> PerCell:
        """The root of the squared error to expect, in the targets' units."""
        return np.array(
            [
                outcome.standard_error(own, scale, self._tails(i, outcome, own))
                for i, (outcome, own, scale) in enumerate(self._quantities())
            ]
        )

    def misses(self, values: PerCell) -> PerCell:
        """How far each number is from its forecast, in deviations. A label has none."""
        misses = np.full(values.shape, np.nan)
        for i, (outcome, forecast, scale) in enumerate(self._quantities()):
            if not isinstance(outcome, Choice):
                deviation = self._deviation(i, outcome, forecast)
                misses[i] = outcome.miss(values[i], forecast, scale) / deviation
        return misses

    def normal_scores(
        self, values: PerCell, rng: np.random.Generator, side: PerCell | float = 0.0
    ) -> PerCell:
        """Each value's place in its distribution, as a standard normal deviate; NaN for a gap.

        A count or a class gets a random place within its own step (Dunn and Smyth, 1996), and a
        censored value one on its `side`.
        """
        if all(isinstance(link.outcome, Quantity) for link in self.links):
            steps = np.empty((2, *values.shape))
            for i, (outcome, own, scale) in enumerate(self._quantities()):
                tails = self._tails(i, outcome, own)
                if not isinstance(outcome, Choice):
                    own = own._replace(var=own.var + self._doubt(i)[0])
                steps[:, i] = outcome.cumulative(values[i], own, scale, tails)
        else:
            chances = self.chances()
            top = chance_of(chances.cumsum(1), values)
            steps = np.stack([top - chance_of(chances, values), top])
        steps = np.stack([np.where(side < 0, 0, steps[0]), np.where(side > 0, 1, steps[1])])
        place = steps[0] + rng.random(values.shape) * (steps[1] - steps[0])
        return np.where(np.isnan(values), np.nan, special.ndtri(place.clip(1e-15, 1 - 1e-15)))

    def shared_error(self) -> PerCell:
        """Roughly, the share of each error's variance that its task's other rows have too."""
        shares, whole = [], self.with_doubt
        for i, link in enumerate(self.links):
            own = Forecast(*(part[i] for part in whole))
            shares.append(own.var.mean(0) / (own.var + link.outcome.score_noise(own)).mean(0))
        return np.array(shares)

    def beyond_the_heads(self, target: int) -> tuple[Floats, Floats, Floats]:
        """Variances: from unfamiliar inputs, from a task's drift, and of the noise.

        The noise takes up the tuning of the intervals, so that draws agree with them.
        """
        (outcome, _, spread), (_, var, noise) = (
            self.links[target],
            (own[target, 0] for own in self.forecast),
        )
        if not outcome.is_continuous:
            return self._doubt(target), np.zeros_like(var), noise
        count, terms = self.task_rows[target], self.drift[target]
        as_normal = spread.quantile(0.9) / special.ndtri(0.95)
        still, moving = (
            (as_normal * spread.deviation(var + noise, count, own, 0 * var)) ** 2
            for own in (0 * terms, terms)
        )
        return (
            self._doubt(target),
            np.maximum(moving - still, 0),
            np.maximum(still - var, noise / 4),
        )

    @property
    def with_doubt(self) -> Forecast:
        doubt = np.array([self._doubt(i) for i in range(len(self.links))])
        return self.forecast._replace(var=self.forecast.var + doubt)

    def chances(self) -> Chances:
        return self._choice.chances(self.with_doubt)

    def chance_interval(self, level: float) -> Annotated[Floats, "targets classes 2 rows"]:
        return self._choice.chance_limits(self.with_doubt, level)

    def class_set(self, level: float) -> Annotated[Mask, "targets classes rows"]:
        chances = self.chances()
        reach = conformal_reach(self.calibrations, self.calibration, level)[:, None]
        kept = np.where(np.isnan(reach), _likeliest_set(chances, level), 1 - chances <= reach)
        return _without_holes(kept) if self._choice.is_ordered else kept

    def class_misses(self, labels: PerCell) -> PerCell:
        return 1 - chance_of(self.chances(), labels)

    @property
    def _choice(self) -> Choice:
        """A classifier's targets share their classes."""
        outcome = self.links[0].outcome
        assert isinstance(outcome, Choice)
        return outcome

    def _quantities(self) -> Iterator[tuple[Quantity, Forecast, Scale]]:
        for i, (outcome, scale, _) in enumerate(self.links):
            assert isinstance(outcome, Quantity)
            mean, var, noise = (part[i, 0] for part in self.forecast)
            var = var + self._doubt(i)[0] if isinstance(outcome, Choice) else var
            yield outcome, Forecast(mean, var, noise), scale

    def _doubt(self, target: int) -> Annotated[Floats, "outputs rows"]:
        (outcome, scale, _), doubt = self.links[target], self.doubt[target]
        most = outcome.max_doubt
        return doubt if most is None else np.minimum(doubt, most / scale.spread**2)

    def _tails(self, target: int, outcome: Quantity, forecast: Forecast) -> Tails:
        return Tails(self.links[target].spread.freedom, self._deviation(target, outcome, forecast))

    def _deviation(self, target: int, outcome: Quantity, forecast: Forecast) -> Floats:
        spread, variance = self.links[target].spread, outcome.variance(forecast)
        further = outcome.doubt_variance(forecast, self._doubt(target)[0])
        return spread.deviation(variance, self.task_rows[target], self.drift[target], further)


def chance_of(chances: Chances, labels: PerCell) -> PerCell:
    """The chance given to each label, and NaN for a gap."""
    given = np.take_along_axis(chances, np.nan_to_num(labels).astype(int)[:, None], 1)[:, 0]
    return np.where(np.isnan(labels), np.nan, given)


def _likeliest_set(chances: Chances, level: float) -> Mask:
    """The fewest classes whose chances add up to `level`."""
    falling = -np.sort(-chances, axis=1)
    last = (falling.cumsum(1)[:, :-1] < level).sum(1, keepdims=True)
    return chances >= np.take_along_axis(falling, last, 1)


def _without_holes(kept: Mask) -> Mask:
    return (kept.cumsum(1) > 0) & (kept[:, ::-1].cumsum(1)[:, ::-1] > 0)
