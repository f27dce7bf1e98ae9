"""The predictive distribution of a table's rows. Every answer about them is read from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Forecast
from polytask.model.calibration import Calibration, conformal_reach
from polytask.model.likelihoods.base import Choice, Interval, Outcome, Quantity
from polytask.model.spread import Spread
from polytask.tables.columns import Scale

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
    task_rows: PerCell  # behind each cell's head
    drift: Annotated[Floats, "targets rows 3"]
    calibrations: Sequence[Calibration]
    calibration: Annotated[Index, "targets rows"]  # which of them applies, or -1

    @property
    def n_unseen(self) -> int:
        """How many rows belong to tasks that have none."""
        return int((self.task_rows.sum(0) == 0).sum())

    def mean(self) -> PerCell:
        return np.array([outcome.expect(own, scale) for outcome, own, scale in self._quantities()])

    def interval(self, level: float) -> Annotated[Floats, "targets 2 rows"]:
        limits, conformal = [], conformal_reach(self.calibrations, self.calibration, level)
        for i, (outcome, forecast, scale) in enumerate(self._quantities()):
            deviation = self._deviation(i, outcome.variance(forecast))
            interval = Interval(level, self.links[i].spread.quantile(level) * deviation)
            own = outcome.limits(forecast, scale, interval)
            if (calibrated := ~np.isnan(conformal[i])).any() and not isinstance(outcome, Choice):
                reach = np.where(calibrated, conformal[i], 0) * deviation
                own = np.where(calibrated, outcome.within(forecast, scale, reach), own)
            limits.append(own)
        return np.array(limits)

    def misses(self, values: PerCell) -> PerCell:
        """How far each number is from its forecast, in deviations. A label has none."""
        misses = np.full(values.shape, np.nan)
        for i, (outcome, forecast, scale) in enumerate(self._quantities()):
            if not isinstance(outcome, Choice):
                deviation = self._deviation(i, outcome.variance(forecast))
                misses[i] = outcome.miss(values[i], forecast, scale) / deviation
        return misses

    def chances(self) -> Chances:
        return self._choice.chances(self.forecast.belief)

    def chance_interval(self, level: float) -> Annotated[Floats, "targets classes 2 rows"]:
        return self._choice.chance_limits(self.forecast.belief, level)

    def class_set(self, level: float) -> Annotated[Mask, "targets classes rows"]:
        chances = self.chances()
        reach = conformal_reach(self.calibrations, self.calibration, level)[:, None]
        return np.where(np.isnan(reach), _likeliest_set(chances, level), 1 - chances <= reach)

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
            yield outcome, Forecast(*(part[i, 0] for part in self.forecast)), scale

    def _deviation(self, target: int, variance: Floats) -> Floats:
        spread = self.links[target].spread
        return spread.deviation(variance, self.task_rows[target], self.drift[target])


def chance_of(chances: Chances, labels: PerCell) -> PerCell:
    """The chance given to each label, and NaN for a gap."""
    given = np.take_along_axis(chances, np.nan_to_num(labels).astype(int)[:, None], 1)[:, 0]
    return np.where(np.isnan(labels), np.nan, given)


def _likeliest_set(chances: Chances, level: float) -> Mask:
    """The fewest classes whose chances add up to `level`."""
    falling = -np.sort(-chances, axis=1)
    last = (falling.cumsum(1)[:, :-1] < level).sum(1, keepdims=True)
    return chances >= np.take_along_axis(falling, last, 1)
