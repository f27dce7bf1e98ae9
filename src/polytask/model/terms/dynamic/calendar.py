"""Time in steps, and the seasons and holidays that turn with it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from dateutil.easter import easter

from polytask.model.arrays import Floats, Index

YEAR, MONTH = 365.2425, 365.2425 / 12
# Days of the month that move. Each week, from 0 to 4 for the last, has 7 codes below the third.
LAST_WORKING_DAY, FIRST_WORKING_DAY, NTH_WEEKDAY = -1, -2, -3
_EASTER_DAYS = 60  # before and after: from Carnival to Corpus Christi


@dataclass(frozen=True)
class Season:
    """A seasonal pattern: Fourier waves or, with `spreads`, a scaled indicator for each phase."""

    period: float  # in steps
    harmonics: int
    weekends_only: bool = False
    spreads: tuple[float, ...] = ()  # how much each phase wanders, as weekends do more than Mondays

    @property
    def _orders(self) -> Annotated[Index, "waves"]:
        """The waves' orders: cosines, then sines.

        At half the period, a sine would be 0 at every step.
        """
        cosines = np.arange(1, self.harmonics + 1)
        return np.append(cosines, cosines[2 * cosines < self.period - 1e-6])

    def _waves(self, time: Floats) -> Annotated[Floats, "waves rows"]:
        angle = np.outer(self._orders, time % self.period * (math.tau / self.period))
        return np.vstack([np.cos(angle[: self.harmonics]), np.sin(angle[self.harmonics :])])

    def phase(self, time: Floats) -> Index:
        return time.round().astype(np.intp) % round(self.period)

    @property
    def prior(self) -> Annotated[Floats, "terms terms"]:
        """A covariance that favours smooth shapes."""
        variance = self._orders**-1.5
        if not self.spreads:
            return np.diag(variance).astype(float)
        waves = self._waves(np.arange(len(self.spreads), dtype=float)) / self.spreads
        return waves.T * variance @ waves

    @property
    def drift(self) -> Annotated[Floats, "terms"]:
        """How much each term moves, beside the others."""
        return np.full(len(self.spreads), 3.0) if self.spreads else np.power(self._orders, -0.75)

    def __call__(self, time: Floats) -> Annotated[Floats, "terms rows"]:
        return np.diag(self.spreads)[:, self.phase(time)] if self.spreads else self._waves(time)


def weekday(days: Floats) -> Index:
    """Number the days of the week, from 0 for Monday."""
    return (np.floor(days + 1e-6).astype(np.intp) + 3) % 7


def hour(days: Floats) -> Floats:
    return np.asarray((days * 24).round(4) % 24).round(3)


def occasions(days: Floats) -> Annotated[Index, "rules rows"]:
    """Number the days under each rule of recurrence. A holiday has one number in every year."""
    date = np.floor(days + 1e-6).astype("M8[D]")
    month = date.astype("M8[M]")
    day, left = (date - month).astype(int), (month + 1 - date).astype(int)
    years, year = np.unique(date.astype("M8[Y]").astype(int) + 1970, return_inverse=True)
    sundays = np.array([easter(int(np.clip(year, 1583, 4099))) for year in years], "M8[D]")
    since, named = (date - sundays[year]).astype(int), month.astype(int) % 12 * 100
    return np.stack(
        [
            named + day,
            named + day // 7 * 7 + weekday(days),
            np.where(left <= 7, named + weekday(days), -1),
            np.where(np.abs(since) <= _EASTER_DAYS, since + _EASTER_DAYS, -1),
            np.where(left == 1, 31, day),
        ]
    )


def in_months(days: Floats, day: int) -> Floats:
    """Count months since 1970.

    They are whole on this `day`, from 0, or on a shorter month's last.
    """
    month = np.floor(days + 1e-6).astype("M8[D]").astype("M8[M]").astype(int)
    return month + (days - month_days(month, day)) / MONTH


def month_days(months: Index, day: int) -> Floats:
    first, following = ((months + i).astype("M8[M]").astype("M8[D]").astype(float) for i in (0, 1))
    if day >= 0:
        return np.minimum(first + day, following - 1)
    week, of_week = divmod(NTH_WEEKDAY - day, 7)
    counts = np.arange(7) < 5 if day > NTH_WEEKDAY else np.arange(7) == of_week
    if day == LAST_WORKING_DAY or week == 4:
        return np.busday_offset((following - 1).astype("M8[D]"), 0, "backward", counts).astype(
            float
        )
    return np.busday_offset(first.astype("M8[D]"), max(week, 0), "forward", counts).astype(float)


def paydays(first: float, last: float, days: tuple[int, ...]) -> tuple[Floats, Floats]:
    """List these days of each month from the first to the last, and their count since 1970."""
    months = np.arange(int(first) - 2, int(last) + 3)
    dates = np.sort([month_days(months, day) for day in days], None)
    return dates, months[0] * len(days) + np.arange(len(dates), dtype=float)


@dataclass(frozen=True)
class Calendar:
    """A moment is a number, or local days since 1970. Its time is in steps from the origin."""

    origin: float
    step: float
    day_of_month: int | None = None  # if set, the origin and the step are in months
    seasons: tuple[Season, ...] = ()
    weekdays: tuple[int, ...] = ()  # the only ones that have rows, if some have none
    holidays: tuple[tuple[int, int, float], ...] = ()  # rule, occasion, and effect
    public: tuple[float, ...] = ()  # the days of a country's holidays, then their effects
    days: tuple[int, ...] = ()  # of each month, if rows come on several or on a moving one
    hours: tuple[float, ...] = ()  # the only ones that have rows, if some have none
    has_dates: bool = False
    repeats: bool = False  # whether a series often has several rows at one step
    week: tuple[float, ...] = (0.0,) * 7  # how far each weekday lies below an ordinary day

    def time(self, moments: Floats) -> Floats:
        if self.days:
            moments = np.interp(
                moments, *paydays(moments.min() / MONTH, moments.max() / MONTH, self.days)
            )
        if self.day_of_month is not None:
            moments = in_months(moments, self.day_of_month)
        time = (moments - self.origin) / self.step
        return np.where(np.abs(time - time.round()) < 1e-4, time.round(), time)

    def moments(self, time: Floats) -> Floats:
        moments = self.origin + self.step * time
        if self.days:
            months = moments / len(self.days)
            return np.interp(moments, *paydays(months.min(), months.max(), self.days)[::-1])
        if self.day_of_month is None:
            return moments
        whole = moments.round()
        return month_days(whole.astype(int), self.day_of_month) + (moments - whole) * MONTH

    def following(self, time: Floats, count: int) -> Annotated[Floats, "rows count"]:
        """List the next times after each of these."""
        share = (len(self.weekdays) or 7) / 7 * (len(self.hours) * self.step or 1)
        spare = math.ceil(count / share + 7 / self.step * (share < 1))
        times = time[:, None] + np.arange(1, spare + 1)
        moments, is_closed = self.moments(times), np.zeros(times.shape, dtype=bool)
        if self.weekdays:
            is_closed |= ~np.isin(weekday(moments), self.weekdays)
        if self.hours:
            is_closed |= ~np.isin(hour(moments), self.hours)
        return np.take_along_axis(times, is_closed.argsort(1, kind="stable")[:, :count], 1)

    @property
    def has_holidays(self) -> bool:
        return bool(self.holidays or self.public)

    def days_in(self, moments: Floats) -> Annotated[Floats, "days rows"]:
        """List the days that each row covers.

        A weekly row stands for the seven days from its date.
        """
        return np.floor(moments + 1e-6) + np.arange(max(round(self.step), 1))[:, None]

    def holiday_effect(self, time: Floats) -> Floats:
        if not self.has_holidays:
            return np.zeros(len(time))
        time, row = np.unique(time, return_inverse=True)
        days = self.days_in(self.moments(time))
        found, effect = np.stack(list(map(occasions, days)), 1), np.zeros(len(time))
        for rule, day, size in self.holidays:
            effect += size * (found[rule] == day).any(0)
        dates, sizes = np.reshape(self.public, (2, -1))
        effect += (days[..., None] == dates).any(0) @ sizes
        # A closed day is closed once: a holiday takes only what its weekday has left.
        effect += np.clip(-effect, 0, np.take(self.week, weekday(days[0])))
        return np.asarray(effect[row])

    def spread(self, time: Floats) -> Floats:
        """Give the size of the noise and the shocks at the times, relative to their usual size."""
        for season in self.seasons:
            if season.spreads:
                return np.array(season.spreads)[season.phase(time)]
        return np.ones_like(time)

    def regressors(self, time: Floats) -> Annotated[Floats, "regressors rows"]:
        """Build each season's waves, then the holidays' effect if there are any."""
        time, row = np.unique(time, return_inverse=True)
        parts = [np.zeros((0, len(time)))]
        for season in self.seasons:
            is_on = weekday(self.moments(time)) >= 5 if season.weekends_only else 1
            parts.append(season(time) * is_on)
        if self.has_holidays:
            parts.append(self.holiday_effect(time)[None])
        return np.vstack(parts)[:, row]
