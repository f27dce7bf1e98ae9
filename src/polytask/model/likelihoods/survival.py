"""Intervals of time, and survival curves that have a constant hazard in each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index, Mask

PerInterval: TypeAlias = Annotated[Floats, "intervals"]

_MOST_INTERVALS, _TIED_EVENTS = 32, 3


class Intervals(NamedTuple):
    """An interval that starts where it ends holds tied events. The last one goes on for ever."""

    start: PerInterval
    end: PerInterval
    hazard: PerInterval  # added up over the interval
    rank: PerInterval  # the share of the events that came before its middle

    @classmethod
    def of(cls, times: Floats, is_event: Mask, most: int = _MOST_INTERVALS) -> Intervals:
        """Cut time at quantiles of the events, and estimate each interval's hazard."""
        events, last = np.sort(times[is_event]), times.max() or 1.0
        count = int(np.clip(2 * len(events) ** 0.5, 1, most))
        end = np.unique(events[np.arange(1, count + 1) * len(events) // count - 1][: len(events)])
        first, stop = (np.searchsorted(events, end, side) for side in ("left", "right"))
        n_events = np.append(np.diff(stop, prepend=0), 0)
        is_tied = (stop - first == n_events[:-1]) & ((stop - first >= _TIED_EVENTS) | (end == 0))
        start = np.append(0, end)
        start[:-1][is_tied] = end[is_tied]
        end = np.append(end, max(last, 1.1 * start[-1]))
        interval, share = place_of(cls(start, end, end, end).positions(times), len(end))
        exposure = np.bincount(interval, share, len(end))
        exposure += len(times) - np.bincount(interval, minlength=len(end)).cumsum()
        hazard = n_events / np.maximum(exposure, 1e-6)
        hazard[:-1][is_tied] = -np.log1p(-(n_events / (exposure + 0.25))[:-1][is_tied])
        # No event shows the last hazard, so one more is taken to have come at the rate before it.
        before = len(end) - 1 - max(len(end) // 8, 1) * (len(end) > 1)
        since = end[before - 1] if before else 0.0
        rate = (hazard[before:-1].sum() or 1.0) / (start[-1] - since or last)
        hazard[-1] = 1 / (exposure[-1] + 1 / (rate * (end[-1] - start[-1])))
        return cls(start, end, hazard, (n_events.cumsum() - n_events / 2) / max(len(events), 1))

    def positions(self, times: Floats) -> Floats:
        """Count the intervals that have passed, with a fraction for the one that has begun."""
        at = np.searchsorted(self.end[:-1], times)
        start, width = self.start[at], (self.end - self.start)[at]
        share = np.divide(times - start, width, 1.0 * (times >= start), where=width > 0)
        return at + np.maximum(share, 1e-6)


def place_of(positions: Floats, count: int) -> tuple[Index, Floats]:
    """Split positions into the interval, and the share of it that has passed."""
    interval = (np.ceil(positions) - 1).clip(0, count - 1).astype(np.intp)
    return interval, positions - interval


def interval_loss(
    hazards: Annotated[Floats, "intervals rows"], positions: Floats, is_event: Mask
) -> Annotated[Floats, "rows"]:
    """Compute the negative log chance of each event's interval, or of lasting until censored."""
    (interval, share), row = place_of(positions, len(hazards)), np.arange(len(positions))
    own = hazards[interval, row]
    before = hazards.cumsum(0)[interval, row] - own
    return before + np.where(is_event, -np.log(-np.expm1(-own)), share * own)


@dataclass(frozen=True)
class Curves:
    """A survival curve for each row."""

    intervals: Intervals
    hazards: Annotated[Floats, "intervals rows"]

    @cached_property
    def _before(self) -> Annotated[Floats, "intervals rows"]:
        return self.hazards.cumsum(0) - self.hazards

    def beyond(self, times: Floats | float) -> Annotated[Floats, "rows"]:
        """Give the chance of outlasting one time, or each row's own."""
        times, row = np.atleast_1d(times), np.arange(self.hazards.shape[1])
        interval, share = place_of(self.intervals.positions(times), len(self.hazards))
        total = self._before[interval, row] + share * self.hazards[interval, row]
        return np.exp(-total * (times >= 0))

    def reaching(self, total: Floats | float) -> Annotated[Floats, "rows"]:
        """Find the time at which the hazard has added up to this."""
        before, row = self._before, np.arange(self.hazards.shape[1])
        start, end, *_ = self.intervals
        at = (before[1:] < total).sum(0)
        return start[at] + (end - start)[at] * (total - before[at, row]) / self.hazards[at, row]

    def mean(self, horizon: float = np.inf) -> Annotated[Floats, "rows"]:
        """Compute the area under each curve, up to a horizon."""
        start, end = (ends[:, None] for ends in self.intervals[:2])
        stop = np.minimum(np.vstack([end[:-1], [np.inf]]), horizon)
        flat = (np.minimum(start, horizon) - np.vstack([[0], stop[:-1]])).clip(0)  # before ties
        rate = self.hazards / np.where(end > start, end - start, 1)
        falling = -np.expm1(-rate * (stop - start).clip(0)) / rate
        return np.asarray((np.exp(-self._before) * (flat + falling)).sum(0))
