"""A forecaster that all series share: boosted trees on a series' recent rows and its calendar.

Each series is read in its own units, less its recent level and over its usual change, so that what
one series has shown carries over to the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.members.base import Opinion
from polytask.model.members.windows import UNKNOWN, Windowed, Windows
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import YEAR, weekday
from polytask.model.trunks.trees import Forest

_LEVEL_STEPS, _SPANS, _ROUNDS = 6, (3, 13, 26, 52), 4


class Cases(NamedTuple):
    """Forecasts to make, each from a place in a window."""

    series: Index
    origin: Index
    ahead: Index
    inputs: Annotated[Floats, "inputs cases"]
    before: Annotated[Floats, "inputs cases"]  # those inputs, one step earlier
    time: Annotated[Floats, "cases"]  # that is forecast


class _Totals:
    """Means over any stretch of steps, from running sums."""

    def __init__(self, values: Annotated[Floats, "series steps"]) -> None:
        parts = np.stack([np.nan_to_num(values), ~np.isnan(values)])
        self._sums = np.pad(parts.cumsum(-1), ((0, 0), (0, 0), (1, 0)))

    def count(self, series: Index, last: Index, span: int) -> Floats:
        return self._between(series, last, span)[1]

    def mean(self, series: Index, last: Index, span: int) -> Floats:
        total, count = self._between(series, last, span)
        return total / np.where(count > 0, count, np.nan)

    def _between(self, series: Index, last: Index, span: int) -> Floats:
        start, end = (last + 1 - span).clip(0), (last + 1).clip(0)
        return self._sums[:, series, end] - self._sums[:, series, start]


def _median(values: Annotated[Floats, "k cases"]) -> Floats:
    """Take medians that skip NaN. `nanmedian` is slow, and warns of empty cases."""
    ordered, count = np.sort(values, 0), (~np.isnan(values)).sum(0)
    return np.take_along_axis(ordered, np.stack([(count - 1).clip(0) // 2, count // 2]), 0).mean(0)


def previous(inputs: Annotated[Floats, "inputs rows"], series: Index, step: Floats) -> Floats:
    """Lag each row's inputs by one step. Where no row has that step, they are their average."""
    order, found = np.lexsort((step, series)), np.zeros_like(inputs)
    follows = (np.diff(series[order]) == 0) & (np.diff(step[order]) == 1)
    found[:, order[1:][follows]] = inputs[:, order[:-1][follows]]
    return found


@dataclass(frozen=True, kw_only=True)
class Lags(Windowed):
    """Boosted trees that forecast quantiles from a series' window."""

    name = "lags"

    forest: Forest | None = None  # with an output for each of an opinion's quantiles
    power: float = 1.0  # of the mean change; below 1, a single step hardly moves a series' unit

    def forecast(self, query: Query) -> Opinion:
        """Forecast each row.

        The weight rises once a series has shown a season, and fades far ahead.
        """
        (latest, windows), task, step = (
            self.recall(query.encoded.ids),
            query.rows.task,
            self.steps(query),
        )
        ahead, least = np.nan_to_num(step - latest[task]), _LEVEL_STEPS + min(self.periods[0], 12)
        weight = (np.isfinite(windows[0]).sum(1) / least - 1).clip(0, 1)[task] * (ahead > 0)
        weight *= (2 - ahead / self.horizon).clip(0, 1)
        quantiles, steps = np.zeros((3, len(task))), ahead.clip(1, 2 * self.horizon).astype(np.intp)
        if self.forest and len(at := np.flatnonzero(weight)):
            origin, inputs = np.full(len(at), self.length - 1), self.values(query)[1:]
            before = np.where(ahead == 1, windows[1:, task, -1], previous(inputs, task, step))
            cases = Cases(task[at], origin, steps[at], inputs[:, at], before[:, at], step[at])
            x, level, unit = self.features(windows, cases)
            quantiles[:, at] = level + unit * np.sort(self.forest(x), 0)
        return self.opinion(query, windows, quantiles, ahead, weight)

    def _dates(self, time: Floats) -> list[Floats]:
        calendar, days = self.calendar, self.calendar.moments(time)
        phases = [time % period for period in self.periods]
        if not calendar.has_dates:
            return phases
        date = np.floor(days + 1e-6).astype("M8[D]")
        day = (date - date.astype("M8[M]")).astype(float)
        return [
            phases[0],
            days % YEAR,
            weekday(days).astype(float),
            day,
            calendar.holiday_effect(time),
        ]

    def features(
        self, windows: Windows, cases: Cases
    ) -> tuple[Annotated[Floats, "cases k"], Floats, Floats]:
        """Build the trees' inputs, and each case's level and unit, from which they forecast."""
        (series, origin, ahead, inputs, before, time), y, period = (
            cases,
            windows[0],
            self.periods[0],
        )
        totals = _Totals(y)

        def at(step: Index) -> Floats:
            return np.where(
                (step >= 0) & (step > origin - self.length), y[series, step.clip(0)], np.nan
            )

        def change(lag: int, span: int) -> Floats:
            moves = np.pad(
                np.abs(y[:, lag:] - y[:, :-lag]),
                ((0, 0), (min(lag, y.shape[1]), 0)),
                constant_values=np.nan,
            )
            mean = _Totals(moves**self.power).mean(series, origin, min(span, self.length - lag))
            return np.maximum(mean, 0) ** (1 / self.power)

        level = np.nan_to_num(totals.mean(series, origin, _LEVEL_STEPS))
        rough, seasonal = change(1, 52), change(period, max(52, 2 * period))
        unit = np.nan_to_num(np.where(np.isnan(seasonal), rough, seasonal)) + self.least_unit
        values = [at(origin - lag) for lag in range(4)]
        values += [totals.mean(series, origin, span) for span in _SPANS]
        moves = [rough, change(1, 6), change(period, max(8, period))]
        for each in self.periods:
            back = -(-ahead // each) * each + each * np.arange(_ROUNDS if each > 1 else 8)[:, None]
            same = at(origin + ahead - back)
            since = totals.mean(series, origin - back[0], _LEVEL_STEPS)
            since = np.where(back[0] + _LEVEL_STEPS <= self.length, since, np.nan)
            values += [same[0], same[1], middle := _median(same), same[0] + level - since]
            moves += [_median(np.abs(same - middle)), level - since]
        plain = [ahead, level, unit, totals.count(series, origin, 60), *self._dates(time)]
        for now, past in zip(inputs, map(_Totals, windows[1:]), strict=True):
            plain += [
                now,
                now - past.mean(series, origin, _LEVEL_STEPS),
                now - past.mean(series, origin, 26),
            ]
        x = np.vstack([(np.array(values) - level) / unit, np.array(moves) / unit, plain, before])
        return np.nan_to_num(x.T, nan=UNKNOWN), level, unit
