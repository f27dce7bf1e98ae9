"""Find the step, the seasons and the holidays of a table's times."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
from scipy import ndimage

from polytask.encoding.periods import public_holidays
from polytask.model.arrays import Floats, Index
from polytask.model.terms.dynamic.calendar import (
    FIRST_WORKING_DAY,
    LAST_WORKING_DAY,
    NTH_WEEKDAY,
    YEAR,
    Calendar,
    Season,
    hour,
    in_months,
    month_days,
    occasions,
    weekday,
)
from polytask.model.terms.dynamic.kalman import Track

_REGULAR = 0.9  # of the gaps are whole steps, where times lie on a grid
_STRAY = 0.05  # of the rows that the busiest weekday or hour has
_YEARS_AHEAD = 25
_PERIODS = (4, 7, 12, 24, 52)  # that a column of plain numbers is tried for
_LONG = 60  # steps
_PRIOR_CHANGES = 10.0  # for which equal spreads count
_UNEVEN = 1.6  # the ratio of spreads from which waves give way to indicators
_ECHO = 0.15  # the correlation of changes one period apart, from which there is a season
_HOLIDAY, _ALONE = 3.0, 6.0  # deviations: on every occasion, and on the only one so far


def find_calendar(moments: Floats, series: Index, y: Floats, *, are_dates: bool) -> Calendar:
    distinct = np.unique(moments)
    day = _day_of_month(distinct) if are_dates else None
    days = _days_of_month(distinct) if are_dates and day is None else ()
    places = (
        Calendar(0.0, 1.0, day, days=days).time(moments) if days or day is not None else moments
    )
    order = np.lexsort((places, series))
    gaps = np.diff(places[order])[np.diff(series[order]) == 0]
    step = _step(gaps[gaps > 0] if (gaps > 0).any() else np.diff(np.unique(places)))
    open_days = _usual(weekday(moments))
    if (
        are_dates
        and places is moments
        and 1 < step < 7
        and 1 < len(open_days) < 7
        and not (moments % 1).any()
    ):
        step = 1.0  # some weekdays, which no longer step would keep to
    repeats = bool(np.sum(gaps < step / 2) > (1 - _REGULAR) * len(gaps))
    calendar = Calendar(
        float(places.max()), step, day, days=days, has_dates=are_dates, repeats=repeats
    )
    time = calendar.time(moments)
    if not are_dates:
        return replace(calendar, seasons=_echoing(time[order], series[order], y[order]))
    span = np.ptp(time) + 1
    if days or day is not None:
        return replace(calendar, seasons=_seasons(span, (12 * (len(days) or 1) / step, 6, False)))
    cycles = [
        (1 / step, 8, False),
        (7 / step, 3, False),
        (YEAR / step, 10 if step > 3 else 6, False),
    ]
    if step < 0.5 and span * step >= 14 and open_days.max() >= 5:
        cycles.append((1 / step, 4, True))
    is_partial = step <= 1 and span * step >= 14 and len(open_days) < 7
    weekdays = tuple(open_days.tolist()) if is_partial else ()
    hours = _usual(hour(moments))
    is_partial = step < 1 and span * step >= 2 and len(hours) * step < 1 - 1e-6
    is_partial &= np.mean(time % 1 == 0) > _REGULAR and abs(1 / step - round(1 / step)) < 1e-3
    return replace(
        calendar,
        seasons=_seasons(span, *cycles),
        weekdays=weekdays,
        hours=tuple(hours.tolist() * int(is_partial)),
    )


def _usual(values: np.ndarray) -> np.ndarray:
    """List the distinct values, without strays such as one shop's one Saturday."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(distinct[counts > _STRAY * counts.max()])


def _days_of_month(days: Floats) -> tuple[int, ...]:
    """Find the days of the month that all dates keep to, if there are any.

    That is the first or last working day, or up to three fixed days or nth weekdays.
    """
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    day, months = (dates - months).astype(int), months.astype(int)
    fixed = np.unique(np.where(days == month_days(months, 30), 30, day)).tolist()
    options = [(LAST_WORKING_DAY,), (FIRST_WORKING_DAY,), tuple(fixed)]
    if len(np.unique(np.diff(days))) > 1:  # every 28 days keeps to a week of the month for a while
        weeks = day // 7, np.where(month_days(months, 30) - days < 7, 4, day // 7)
        options += [tuple(np.unique(NTH_WEEKDAY - 7 * n - weekday(days)).tolist()) for n in weeks]
    for option in sorted(options, key=len):
        if (
            len(option) <= 3
            and len(days) > 3 * len(option)
            and np.any([days == month_days(months, d) for d in option], 0).all()
        ):
            return option
    return ()


def _day_of_month(days: Floats) -> int | None:
    """Find the one day of the month that all dates are on, from 0. The 31st stands for the last."""
    dates = days.astype("M8[D]")
    day = int((dates - dates.astype("M8[M]")).astype(int).max())
    is_monthly = (np.abs((months := in_months(days, day)) - months.round()) < 1e-6).all()
    if not is_monthly:
        return None
    return 30 if (in_months(days, 30) % 1 == 0).all() else day


def _step(gaps: Floats) -> float:
    """Find the time step: the commonest gap, if the others are multiples of it, or a typical one.

    Rows that come in bursts must not make it tiny, so gaps count by their length.
    """
    if not len(gaps):
        return 1.0
    covered = np.sort(gaps).clip(None, np.quantile(gaps, 0.95))
    typical = float(covered[np.searchsorted(covered.cumsum(), covered.sum() / 2)])
    _, first, counts = np.unique((gaps / typical).round(4), return_index=True, return_counts=True)
    commonest = gaps[first[counts.argmax()]]
    for step in (commonest, gaps.min()):
        step = float(np.mean(gaps[np.abs(gaps / step - 1) < 1e-3]))
        is_whole = np.abs(gaps / step - (gaps / step).round()) < 0.02
        if is_whole.mean() >= _REGULAR and step > covered.mean() / 8:
            return step
    return typical


def _seasons(span: float, *cycles: tuple[float, int, bool]) -> tuple[Season, ...]:
    """Keep the seasons that the steps are fine enough to show, and that have come round once.

    A long one must have come round twice, or it cannot be told from the level's own wandering.
    """
    return tuple(
        Season(period, min(most, int(period / 2 + 1e-6)), weekends)
        for period, most, weekends in cycles
        if 2 - 1e-6 <= period < span / (1 + (period > _LONG))
    )


def _echoing(time: Floats, series: Index, y: Floats) -> tuple[Season, ...]:
    """Find a season by autocorrelation in sorted rows: the shortest of the strongest periods."""
    change = np.where((np.diff(time) == 1) & (np.diff(series) == 0), np.diff(y), 0)
    sizes = np.bincount(series[1:], change != 0) + 1e-300
    change -= (change != 0) * (np.bincount(series[1:], change) / sizes)[series[1:]]
    change /= np.sqrt(np.bincount(series[1:], change**2) / sizes + 1e-300)[series[1:]]

    def echo(lag: int) -> float:
        pairs = (change[lag:] * change[:-lag])[series[1 + lag :] == series[1:-lag]]
        return float(pairs.mean() - 3 / len(pairs) ** 0.5) if len(pairs) > lag else 0.0

    echoes = [echo(p) - max(min(echo(p - 1), echo(p + 1)), 0) for p in _PERIODS]
    if max(echoes) < _ECHO:
        return ()
    period = next(p for p, echo in zip(_PERIODS, echoes, strict=True) if echo > 0.8 * max(echoes))
    return (Season(period, min(period // 2, 10)),)


def with_spreads(calendar: Calendar, track: Track) -> Calendar:
    """Give each phase of a short first season its own spread, from how its rounds differ."""
    if (
        not calendar.seasons
        or (season := calendar.seasons[0]).period > 2 * season.harmonics + 1.001
    ):
        return calendar
    count, phase = round(season.period), season.phase(track.time)
    if abs(count - season.period) > 1e-3 or np.mean(track.time % 1 == 0) < _REGULAR:
        return calendar
    order = np.lexsort((track.time, phase, track.series))
    series, phase = track.series[order], phase[order]
    is_pair = (np.diff(series) == 0) & (np.diff(phase) == 0)
    change, series, phase = (
        np.abs(np.diff(track.y[order]))[is_pair],
        series[1:][is_pair],
        phase[1:][is_pair],
    )
    usual = np.bincount(series, change)[series] / np.bincount(series)[series] + 1e-300
    held = _PRIOR_CHANGES * max(len(np.unique(series)), 1) ** 0.5  # series share their shocks
    sizes = np.bincount(phase, np.minimum(change / usual, 4), count)
    spreads = (sizes + held) / (np.bincount(phase, minlength=count) + held)
    if spreads.max() < _UNEVEN * spreads.min():
        return calendar
    season = replace(season, spreads=tuple((spreads / spreads.mean()).tolist()))
    return replace(calendar, seasons=(season, *calendar.seasons[1:]))


def _public(
    calendar: Calendar, days: Floats, left: Floats, country: str
) -> tuple[Calendar, Floats]:
    """Add a country's holidays for decades to come, with their effects, and give the residuals.

    One that has not come yet is like those that have or, failing those, like a Sunday.
    """
    first, last = (1970 + int(day // YEAR) for day in (days[0], days[-1]))
    names = public_holidays(country, range(first - 1, last + _YEARS_AHEAD))
    # A holiday that is observed on another day is the same holiday.
    plain = [re.sub(r" *\(.*?\)", "", name) for name in names.values()]
    dates, name = (
        np.array([*names], "M8[D]").astype(float),
        np.unique(plain, return_inverse=True)[1],
    )
    masks = (calendar.days_in(days)[..., None] == dates).any(0)
    seen, totals = (
        np.bincount(name, part) for part in (masks.sum(0), _whole(calendar, days, left) @ masks)
    )
    usual = totals.sum() / seen.sum() if seen.any() else -calendar.week[6]
    effects = ((totals + usual / 4) / (seen + 1 / 4))[name]
    public = replace(calendar, public=tuple(np.append(dates, effects).tolist()))
    return public, left - public.holiday_effect(calendar.time(days))


def _whole(calendar: Calendar, days: Floats, left: Floats) -> Floats:
    """Find how far each day lies from an ordinary one, unless it stands out above its weekday."""
    low = np.take(calendar.week, weekday(days))
    return np.asarray(left - low * (left < low / 2))


def with_holidays(calendar: Calendar, common: Track, country: str | None) -> Calendar:
    """Find holidays: the days or weeks in which all series together stand out from those around."""
    is_weekly = abs(calendar.step - 7) < 1e-6
    if (
        calendar.days
        or calendar.day_of_month is not None
        or not calendar.has_dates
        or (calendar.step > 1 and not is_weekly)
    ):
        return calendar
    days, day = np.unique(np.floor(calendar.moments(common.time) + 1e-6), return_inverse=True)
    left, of_week = np.bincount(day, common.y) / np.bincount(day), weekday(days)
    ordinary, week = np.median(left), np.zeros(7)
    for each, at in ((each, of_week == each) for each in np.unique(of_week)):
        week[each] = max(ordinary - np.median(left[at]), 0)
        # A mirrored start would count a first Christmas and New Year twice, as if they were the
        # rule. The end is mirrored, so that a recent change of level passes for no holiday.
        left[at] -= ndimage.median_filter(
            np.pad(left[at], (3, 0), "median", stat_length=7), 7, mode="mirror"
        )[3:]
    unit = np.quantile(np.abs(left), 0.75) / 1.15 + 1e-300
    calendar = replace(calendar, week=tuple((week * (week > _HOLIDAY * unit)).tolist()))
    if country:
        calendar, left = _public(calendar, days, left, country)
    keys, holidays = np.stack(list(map(occasions, calendar.days_in(days))), 1), []
    options = [(rule, key) for rule, each in enumerate(keys) for key in np.unique(each[each >= 0])]
    masks = np.array([(keys[rule] == key).any(0) for rule, key in options])
    is_untried = np.ones(len(options), dtype=bool)
    for _ in range(len(options) // 10):
        effect = masks @ left / masks.sum(1)
        # A holiday that falls on a weekend may change nothing.
        agrees = (masks & (np.sign(effect)[:, None] * left > _HOLIDAY * unit)).sum(1)
        gain = np.where(agrees > np.maximum(masks.sum(1) / 2, 1), effect**2 * masks.sum(1), 0)
        if not (gain := gain * is_untried).any():
            break
        is_untried[best := int(gain.argmax())] = False
        size = (
            _whole(calendar, days, left)[masks[best]].mean() if effect[best] < 0 else effect[best]
        )
        holidays.append((options[best][0], int(options[best][1]), float(size)))
        left -= replace(calendar, public=(), holidays=(holidays[-1],)).holiday_effect(
            calendar.time(days)
        )
    # Of a day that has come only once, it is unknown whether it keeps its date or its weekday.
    for rule, key in (
        option for option, mask in zip(options, masks, strict=True) if mask.sum() == 1
    ):
        [excess] = left[(keys[rule] == key).any(0)]
        if rule < 2 and not is_weekly and abs(excess) > _ALONE * unit:
            holidays.append((rule, int(key), float(excess / 3)))
    return replace(calendar, holidays=tuple(holidays))
