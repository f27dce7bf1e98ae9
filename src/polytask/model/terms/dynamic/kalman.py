"""The Kalman filter and smoother, for many series under several regimes at once.

The loops run over a row's rank within its series. Series are numbered longest first, so those that
have a row of some rank are always the first so many. A series' scale is unknown, and is learnt on
the way (West and Harrison, 1997).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Belief, Forecast
from polytask.model.ragged import rank_within
from polytask.model.store import in_chunks
from polytask.model.terms.dynamic.motion import (
    LEVEL,
    SHOCK,
    SLOPE,
    TREND,
    Matrix,
    PerRegime,
    Regimes,
    Step,
    Vector,
)

Values: TypeAlias = Annotated[Floats, "rows"]

_PRIOR_ROWS = 3.0  # for which the first guess at a series' scale counts
_CACHED_ENTRIES = 30_000  # A product of this size stays in the processor's cache.


class Track(NamedTuple):
    """Rows of several series. A row's noise is its regime's over `weight`, plus `known`."""

    series: Annotated[Index, "rows"]
    time: Values  # in steps
    loading: Annotated[Floats, "state rows"]
    y: Values
    weight: Values
    known: Values

    def take(self, rows: Any) -> Track:
        return Track._make([part[..., rows] for part in self])

    def by_rank(self) -> list[Index]:
        rank = rank_within(self.series, self.time)
        return np.split(np.lexsort((self.series, rank)), np.bincount(rank).cumsum()[:-1])


@dataclass(frozen=True)
class Robustness:
    """Where the filter departs from a Gaussian model. The defaults do not."""

    freedom: float = 1e12  # of the errors' tails, by which regimes are judged
    outlier: float = np.inf  # deviations, beyond which a row is taken to be noisier
    memory: float = 1.0  # what each row leaves of the earlier evidence about scale and regime


class State(NamedTuple):
    mean: Vector
    covariance: Matrix  # over the scale
    squares: PerRegime  # the scale is these over `mass`
    mass: PerRegime
    log_fit: PerRegime
    latest: Annotated[Floats, "series 1"]  # -inf before any row

    @classmethod
    def first(cls, regimes: Regimes, scale: Annotated[Floats, "series"]) -> State:
        zero, scale = np.zeros((len(scale), len(regimes))), scale[:, None]
        return cls(
            regimes.mean + zero,
            np.ascontiguousarray(regimes.relative + regimes.absolute / scale),
            zero + _PRIOR_ROWS * scale,
            zero + _PRIOR_ROWS,
            zero,
            np.full_like(scale, -np.inf),
        )

    @property
    def scale(self) -> PerRegime:
        return self.squares / self.mass

    def head(self, count: int) -> State:
        """Give a view of the first series."""
        return self if count == len(self.mass) else State(*(part[..., :count, :] for part in self))

    def take(self, series: Index) -> State:
        return State(*(part.take(series, -2) for part in self))

    def one_each(self, regime: Annotated[Index, "series"]) -> State:
        at = (..., np.arange(len(regime))[:, None], regime[:, None])
        mean, covariance, squares, count, log_fit = (np.array(p[at], order="C") for p in self[:-1])
        return State(mean, covariance, squares, count, log_fit, self.latest.copy())

    def under(self, regimes: Index) -> State:
        return State._make([*(part[..., regimes] for part in self[:-1]), self.latest])

    def gap(self, time: Values) -> Values:
        """Give the time since each series' latest row, or 0 for its first."""
        latest = self.latest[: len(time), 0]
        return np.where(np.isfinite(latest), time - latest, 0.0)


class Update(NamedTuple):
    """What the smoother needs of one rank. Variances are over the scale."""

    rows: Index
    step: Step
    loading: Annotated[Floats, "state series"]
    gain: Vector
    error: PerRegime
    variance: PerRegime  # of the error
    noise: PerRegime  # all of that which is not the state's
    known: PerRegime


def _late(regimes: Regimes, loading: Floats, delay: Values) -> tuple[Floats, PerRegime]:
    """Adjust a late row's loading and noise. It measures today's state, wound back to its time."""
    loading = loading.copy()
    shock = regimes.moves[SHOCK, : len(delay)] * ((delay > 0) * loading[SHOCK] ** 2)[:, None]
    loading[[SLOPE, TREND]], loading[SHOCK] = -delay, loading[SHOCK] * (delay == 0)
    bent = regimes.moves[SLOPE, : len(delay)] * np.maximum(delay - 1, 0)[:, None] ** 2
    return loading, Step(regimes, delay).variance(loading) + shock + bent


def filtered(
    regimes: Regimes, state: State, track: Track, robustness: Robustness
) -> Iterator[Update]:
    """Move `state` through the rows, in place."""
    last_gap = None
    for rows in track.by_rank():
        (_, time, loading, y, weight, known), now = track.take(rows), state.head(len(rows))
        has_past, scale = np.isfinite(now.latest), now.scale
        gap, known = now.gap(time), known[:, None] / scale
        if gap.tobytes() != last_gap:  # on a regular grid, one step serves all ranks
            step, last_gap, is_late = (
                Step(regimes, np.maximum(gap, 0)),
                gap.tobytes(),
                gap.min() < 0,
            )
        step.forward(now.mean)
        step.widen(now.covariance)
        noise = regimes.noise[: len(rows)] * (loading[SHOCK] ** 2 / weight)[:, None] + known
        if is_late:
            loading, moved = _late(regimes, loading, np.maximum(-gap, 0))
            noise = noise + moved
        shared = np.einsum("ijsk,js->isk", now.covariance, loading)
        variance = np.maximum(np.einsum("isk,is->sk", shared, loading), 0) + noise
        error = y[:, None] - np.einsum("isk,is->sk", now.mean, loading)

        # A first row says nothing of the scale, nor does one whose error is mostly `known`.
        telling = (1 - known / variance) ** 2 * has_past
        # A regime that expects steps must not be ruled out by the first of them.
        doubt = np.maximum(telling, regimes.jumps[: len(rows)] * has_past)
        squared, freedom = error**2 / (variance * scale), robustness.freedom / (doubt + 1e-3)
        surprise = np.log(variance * scale) + (freedom + 1) * np.log1p(squared / freedom)
        excess = np.maximum(squared / robustness.outlier**2, 1) ** doubt
        now.log_fit[:] = robustness.memory * now.log_fit - surprise / 2
        now.squares[:] = robustness.memory * now.squares + telling * scale * squared / excess
        now.mass[:] = robustness.memory * now.mass + telling
        now.latest[:] = np.maximum(now.latest, time[:, None])

        noise, variance = noise + variance * (excess - 1), variance * excess
        gain = shared / variance
        now.mean[:] += gain * error
        for start in range(0, len(gain), height := 1 + _CACHED_ENTRIES // gain.size):
            now.covariance[start : start + height] -= gain[start : start + height, None] * shared
        # The next row then tells a step from an outlier, and the regimes' evidence follows.
        now.covariance[LEVEL, LEVEL] += (
            regimes.jumps[: len(rows)] * error**2 / scale * (1 - 1 / excess) ** 2
        )
        yield Update(rows, step, loading, gain, error, variance, noise, known)


def absorb(regimes: Regimes, state: State, track: Track, robustness: Robustness) -> None:
    for _ in filtered(regimes, state, track, robustness):
        pass
    state.covariance[:] = (state.covariance + state.covariance.swapaxes(0, 1)) / 2


class Smoothed(NamedTuple):
    score: Belief
    noisy: Belief  # with the regime's own noise, and any outlier


def smooth(regimes: Regimes, state: State, track: Track, robustness: Robustness) -> Smoothed:
    """Run the Kalman smoother, under one regime for each series (de Jong, 1989)."""
    updates = list(filtered(regimes, state, track, robustness))
    pull, information = np.zeros_like(state.mean), np.zeros_like(state.covariance)
    found = np.empty((2, 2, len(track.y)))
    for rows, step, loading, gain, error, variance, noise, known in reversed(updates):
        r, n, z = pull[:, : len(rows)], information[:, :, : len(rows)], loading[..., None]
        along = np.einsum("ijsk,jsk->isk", n, gain)
        residual = error / variance - (gain * r).sum(0)
        precision = 1 / variance + (gain * along).sum(0)
        parts = np.stack([noise, known])
        found[:, 0, rows] = track.y[rows] - (parts * residual)[..., 0]
        found[:, 1, rows] = np.maximum(parts - parts**2 * precision, 0)[..., 0]
        r += z * residual
        n += z[:, None] * (z * precision - along) - along[:, None] * z
        for part in (r, n, n.swapaxes(0, 1)):
            step.backward(part)
    found[:, 1] *= state.scale[track.series, 0]
    return Smoothed(Belief(*found[0]), Belief(*found[1]))


def weights_of(regimes: Regimes, state: State, trust: float) -> PerRegime:
    """Weigh each series' regimes. No regime is true, so their evidence counts only by `trust`."""
    return special.softmax(regimes.log_prior + trust * state.log_fit, -1)


def forecast(regimes: Regimes, state: State, track: Track) -> Annotated[Forecast, "rows regimes"]:
    """Forecast rows that are no earlier than their series' last, under every regime."""
    found = np.empty((3, len(track.y), len(regimes)))
    size = 1 + 4 * _CACHED_ENTRIES // state.covariance[:, :, 0].size
    for rows in in_chunks(np.arange(len(track.y)), size):
        series, time, loading, *_ = track.take(rows)
        now = state.take(series)
        own = regimes[series, :] if len(regimes.noise) > 1 else regimes
        step, carried = Step(own, now.gap(time)), loading[..., None] + 0 * now.mass
        step.backward(carried)
        var = (np.einsum("ijsk,jsk->isk", now.covariance, carried) * carried).sum(0)
        found[0, rows] = (now.mean * carried).sum(0)
        found[1, rows] = now.scale * (np.maximum(var, 0) + step.variance(loading))
        found[2, rows] = now.scale * own.noise * loading[SHOCK, :, None] ** 2
    return Forecast(*found)


def paths(
    regimes: Regimes, state: State, track: Track, n_draws: int, rng: np.random.Generator
) -> Annotated[Floats, "rows draws"]:
    """Draw whole paths of the errors of `forecast`, under one regime for each series."""
    variance, directions = np.linalg.eigh(state.covariance[..., 0].transpose(2, 0, 1))
    root = directions * np.sqrt(np.maximum(variance, 0))[:, None]
    errors = (root @ rng.standard_normal((*variance.shape, n_draws))).swapaxes(0, 1).copy()
    found = np.empty((len(track.y), n_draws))
    for rows in track.by_rank():
        time, now = track.time[rows], errors[:, : len(rows)]
        step = Step(regimes, state.gap(time))
        step.forward(now)
        now += step.jolt(rng.standard_normal(now.shape, np.float32))
        state.latest[: len(rows), 0] = time
        found[rows] = np.einsum("is,isd->sd", track.loading[:, rows], now)
    return found * np.sqrt(state.scale[track.series])
