"""The series of one level, such as all stores or all regions: their regimes and their records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief, Forecast, mix
from polytask.model.store import HeadStore
from polytask.model.terms.dynamic import kalman, past
from polytask.model.terms.dynamic.kalman import Robustness, Smoothed, State, Track
from polytask.model.terms.dynamic.motion import N_CORE, SHOCK, SLOPE, TREND, Regimes, Step

_CACHED_ENTRIES = 600_000  # of the covariances that are filtered together
_SAME_TIME = 1e-6  # in steps


class Outlook(NamedTuple):
    """What a level expects of each row."""

    mean: Floats
    var: Floats
    noise: Floats
    ahead: Floats  # steps since its series' last row; infinite if there is none
    last_coefficient: Floats


def longest_first(track: Track, size: int) -> Iterator[tuple[Index, Index, Track]]:
    """Yield `size` series at a time, longest first, with the positions of their rows."""
    sizes = np.bincount(track.series)
    order = np.argsort(-sizes, kind="stable")
    place = order.argsort()[track.series]
    rows = np.argsort(place, kind="stable")
    for start in range(0, int((sizes > 0).sum()), size):
        positions = rows[slice(*np.searchsorted(place, [start, start + size], sorter=rows))]
        series = order[start : start + size]
        yield (
            series[sizes[series] > 0],
            positions,
            track.take(positions)._replace(series=place[positions] - start),
        )


def roughness(track: Track, n_series: int) -> tuple[Floats, Floats]:
    """Measure each series' mean squared change from row to row, and the rows that it rests on."""
    series, _, _, y, _, known = track.take(np.lexsort((track.time, track.series)))
    follows = series[1:] == series[:-1]
    series, squares = series[1:][follows], np.diff(y)[follows] ** 2
    known = (known[1:] + known[:-1])[follows]

    def average(values: Floats, weight: Floats) -> Floats:
        total = np.bincount(series, weight, n_series)
        return np.bincount(series, weight * values, n_series) / (total + 1e-300)

    weight = 1 / (known + np.median(squares) + 1e-12) ** 2 if len(squares) else squares
    whole = average(squares, weight)
    change = np.maximum(whole - average(known, weight), whole / 10)
    return change, np.bincount(series, minlength=n_series) * (change / (whole + 1e-300)) ** 2 * (
        change > 0
    )


@dataclass(frozen=True)
class Level:
    """The series of one level.

    A record is a series' `State` under every regime, and then its knots.
    """

    depth: int  # how many parts of a task's key name a series here
    regimes: Regimes
    robustness: Robustness
    trust: float  # in the evidence for a regime
    scale: float  # of a typical series
    scale_per_roughness: float
    scale_rows: float  # it takes so many to move a new series' scale halfway to its own
    n_knots: int
    store: HeadStore = field(default_factory=HeadStore)
    most_drift: float = np.inf  # that slopes add to a forecast; they level off there

    @cached_property
    def _triangle(self) -> tuple[Index, ...]:
        return np.triu_indices(len(self.regimes.mean))

    @property
    def _chunk(self) -> int:
        return max(_CACHED_ENTRIES // self.regimes.relative.size, 16)

    def _packed(self, state: State, knots: past.Knots) -> Annotated[Floats, "series entries"]:
        parts = (state.mean, state.covariance[self._triangle], *state[2:], knots)
        return np.hstack([np.moveaxis(p, -2, 0).reshape(len(state.mass), -1) for p in parts])

    def first_scales(self, track: Track, n_series: int) -> Floats:
        change, count = roughness(track, n_series)
        change = np.maximum(change * self.scale_per_roughness / self.scale, 1e-300)
        return self.scale * change ** (count / (count + self.scale_rows))

    def recall(self, ids: Sequence[str], scales: Floats | None = None) -> tuple[State, past.Knots]:
        """Unpack the series' states and knots.

        An unknown one has the prior, at its entry of `scales`.
        """
        scales = np.full(len(ids), self.scale) if scales is None else scales
        state, knots = State.first(self.regimes, scales), past.no_knots(len(ids), self.n_knots)
        if known := [i for i, key in enumerate(ids) if key in self.store]:
            blank = self.store.segments[0].records[0]
            records, triangle = self.store.recall([ids[i] for i in known], blank), self._triangle
            upper = state.covariance[triangle]
            for part in (state.mean, upper, *state[2:], knots):
                view = np.moveaxis(part, -2, 0)
                entries, records = np.split(records, [view[0].size], 1)
                view[known] = entries.reshape(-1, *view.shape[1:])
            state.covariance[triangle] = state.covariance[triangle[::-1]] = upper
        return state, knots

    def absorbed(self, ids: Sequence[str], track: Track, *, noisy: bool) -> tuple[Level, Smoothed]:
        """Filter these rows, and also give them smoothed.

        `noisy` keeps the noise in the remembered past.
        """
        store, scales = self.store, self.first_scales(track, len(ids))
        found = np.empty((2, 2, len(track.y)))
        for series, rows, chunk in longest_first(track, self._chunk):
            names = [ids[i] for i in series]
            state, knots = self.recall(names, scales[series])
            before = state.take(np.arange(len(series)))
            kalman.absorb(self.regimes, state, chunk, self.robustness)
            weights = kalman.weights_of(self.regimes, state, self.trust)
            best = weights.argmax(1)
            smoothed = kalman.smooth(
                self.regimes.one_each(best), before.one_each(best), chunk, self.robustness
            )
            found[..., rows], (value, variance) = smoothed, smoothed[noisy]
            value = value - _regressed(state, weights, chunk)
            knots = past.extended(knots, chunk.series, np.stack([chunk.time, value, variance]))
            store = store.keeping(names, self._packed(state, knots))
        return replace(self, store=store), Smoothed(Belief(*found[0]), Belief(*found[1]))

    def has_row(self, ids: Sequence[str], series: Index, time: Floats, n_rows: Floats) -> Mask:
        return past.has_row(self.recall(ids)[1], series, time, n_rows, _SAME_TIME)

    def _each(
        self, ids: Sequence[str], track: Track
    ) -> Iterator[tuple[Index, Track, State, past.Knots, Floats, Mask]]:
        """Yield chunks: positions, rows, states, knots, weights, and which rows are past."""
        for series, rows, chunk in longest_first(track, self._chunk):
            state, knots = self.recall([ids[i] for i in series])
            weights = kalman.weights_of(self.regimes, state, self.trust)
            yield (
                rows,
                chunk,
                state,
                knots,
                weights,
                chunk.time < state.latest[chunk.series, 0] + _SAME_TIME,
            )

    def outlook(self, ids: Sequence[str], track: Track, *, noisy: bool) -> Outlook:
        """Predict past and future rows. With `noisy`, the noise counts as part of the score."""
        found = np.empty((5, len(track.y)))
        for rows, chunk, state, knots, weights, is_past in self._each(ids, track):
            noise = (weights * state.scale * self.regimes.noise).sum(1)[chunk.series]
            noise *= chunk.loading[SHOCK] ** 2
            found[2, rows] = noise * (not noisy)
            found[3, rows] = chunk.time - state.latest[chunk.series, 0]
            found[4, rows] = (weights * state.mean[-1]).sum(1)[chunk.series]
            for series, at, later in longest_first(chunk.take(~is_past), len(weights)):
                each = kalman.forecast(self.regimes, state.take(series), later)
                mixed = mix(Forecast(*(part.T for part in each)), weights[series][later.series].T)
                excess = self._excess_drift(state.take(series), weights[series], later)
                found[:2, rows[~is_past][at]] = mixed.mean - excess, mixed.var + noisy * mixed.noise
            if is_past.any():
                earlier = chunk.take(is_past)
                value, variance, gap = past.interpolated(knots, earlier.series, earlier.time)
                moved = Step(self.regimes, gap).variance(earlier.loading)
                variance += (moved * (weights * state.scale)[earlier.series]).sum(1)
                variance += noisy * noise[is_past] * (gap > _SAME_TIME)
                found[:2, rows[is_past]] = value + _regressed(state, weights, earlier), variance
        return Outlook(*found)

    def _excess_drift(self, state: State, weights: Floats, track: Track) -> Floats | float:
        if np.isinf(self.most_drift):
            return 0.0
        latest = state.latest[track.series]
        gap, rate = (
            np.where(np.isfinite(latest), track.time[:, None] - latest, 0),
            self.regimes.slope_rate,
        )
        slope, trend = state.mean[[SLOPE, TREND]][:, track.series]
        drift = (weights[track.series] * (gap * trend - np.expm1(-rate * gap) / rate * slope)).sum(
            1
        )
        return np.asarray(drift - self.most_drift * np.tanh(drift / self.most_drift))

    def normals(
        self,
        ids: Sequence[str],
        track: Track,
        n_draws: int,
        rng: np.random.Generator,
        *,
        noisy: bool,
    ) -> Annotated[Floats, "rows draws"]:
        """Draw standard normals, tied as the scores are under each series' likeliest regime."""
        found = rng.standard_normal((len(track.y), n_draws))
        for rows, chunk, state, _, weights, is_past in self._each(ids, track):
            for series, at, later in longest_first(chunk.take(~is_past), len(weights)):
                best, at = weights[series].argmax(1), rows[~is_past][at]
                regimes, now = self.regimes.one_each(best), state.take(series).one_each(best)
                _, var, noise = kalman.forecast(regimes, now, later)
                errors = kalman.paths(regimes, now, later, n_draws, rng)
                found[at] = (errors + found[at] * (noisy * noise) ** 0.5) / np.sqrt(
                    var + noisy * noise + 1e-300
                )
        return found


def _regressed(state: State, weights: Floats, track: Track) -> Floats:
    coefficients = (state.mean[N_CORE:] * weights).sum(-1)
    return (coefficients[:, track.series] * track.loading[N_CORE:]).sum(0)
