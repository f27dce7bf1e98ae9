"""What sits between a blend's rows and the ladders: regressors, sites, and tuned widths."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief, Forecast, noise_of
from polytask.model.blend import Blend
from polytask.model.heads import linear
from polytask.model.heads.store import HeadStore
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.terms.dynamic import ladder as ladders
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.kalman import Track
from polytask.model.terms.dynamic.ladder import Ladder, Series
from polytask.model.terms.dynamic.motion import loading_of
from polytask.tables.ids import ancestors

PerCell = Annotated[Floats, "outputs rows"]

_SWEEPS, _SETTLED = 12, 0.05  # the most, and the move of a score at which they stop
_FEW_ROWS = 6.0  # at which a series is half new
_CHUNK = 4096


@dataclass(frozen=True)
class Reading:
    """What moving heads take from the trunk: its mean, and the things that they have slopes on."""

    hidden: Annotated[Index, "hidden"]  # inputs that tell the time, which the trunk is kept from
    columns: Annotated[Index, "columns"]  # of the inputs
    weights: Annotated[Floats, "outputs 1+features 1+kept"]  # the first gives the mean

    def __call__(
        self, blend: Blend, rows: Rows
    ) -> tuple[PerCell, Annotated[Floats, "outputs k rows"]]:
        inputs, outputs = rows.inputs.copy(), len(self.weights)
        inputs[:, self.hidden] = 0
        inputs = inputs[:1] if len(self.hidden) == inputs.shape[1] else inputs
        chunks = np.split(inputs, range(_CHUNK, len(inputs), _CHUNK))
        shared = np.concatenate([blend.represent(x) @ self.weights for x in chunks], 1)
        shared = shared.take(rows.input, 1, mode="clip").swapaxes(1, 2)
        own = np.tile(rows.inputs[:, self.columns][rows.input].T, (outputs, 1, 1))
        return shared[:, 0] + rows.offset, np.concatenate([shared[:, 1:], own], 1)


class Timed(NamedTuple):
    """Rows as moving heads see them."""

    rows: Rows
    ids: Sequence[str]
    likelihood: Likelihood
    time: Annotated[Floats, "rows"]  # in steps
    mean: PerCell
    regressors: Annotated[Floats, "outputs k rows"]

    def take(self, which: np.ndarray) -> Timed:
        ids = [self.ids[i] for i in np.unique(self.rows.task[which])]
        parts = (part[..., which] for part in (self.time, self.mean, self.regressors))
        return Timed(self.rows.take(which), ids, self.likelihood, *parts)

    def series(self, output: int, calendar: Calendar) -> Series:
        """With no values."""
        regressors = np.vstack([calendar.regressors(self.time), self.regressors[output]])
        loading, zero = loading_of(regressors, calendar.spread(self.time)), 0 * self.time
        return Series(
            self.ids, Track(self.rows.task, self.time, loading, zero, zero + 1, zero), calendar
        )

    def observed(self, calendar: Calendar, belief: Belief, noise: Floats) -> list[Series]:
        """Each output's sites. A continuous row's noise is left to its series' regimes."""
        rows, noise = self.rows, noise_of(self.rows, noise)
        target, precision = (
            np.broadcast_to(part, (1, *rows.y.shape))[0]
            for part in self.likelihood.sites(rows, belief, noise)
        )
        is_continuous, found = self.likelihood.continuous(rows), []
        weight = np.where(is_continuous, precision * noise[0], 1)
        known = np.where(is_continuous, 0, 1 / precision)
        for i, y in enumerate(target - self.mean):
            series = self.series(i, calendar)
            track = series.track._replace(y=y, weight=weight[i], known=known[i])
            found.append(replace(series, track=track.take(rows.observed[i] > 0)))
        return found


def stretch_terms(ahead: Floats, n_rows: Floats) -> Annotated[Floats, "... 3"]:
    """A constant, how far ahead a row is, and how new its series."""
    far = np.log1p(np.where(np.isfinite(ahead), ahead, 0).clip(0, None))
    return np.stack(np.broadcast_arrays(1.0, far, _FEW_ROWS / (_FEW_ROWS + n_rows)), -1)


@dataclass(frozen=True)
class Drift:
    calendar: Calendar
    reading: Reading
    ladders: tuple[Ladder, ...]  # for each output
    noise: Annotated[Floats, "1 outputs parts"]  # the likelihood's, now that scores move
    share: float = 1.0  # of a forecast's mean; the rest is that of heads which stay still
    stretch: tuple[float, ...] = (0.0, 0.0, 0.0)  # in the log of a variance, by `stretch_terms`
    tested: float = 1.0  # steps ahead, beyond which the stretch stays as it is

    def timed(self, blend: Blend, rows: Rows, ids: Sequence[str], moments: Floats) -> Timed:
        time = self.calendar.time(moments)
        return Timed(rows, ids, blend.likelihood, time, *self.reading(blend, rows))

    def swept(
        self, timed: Timed, belief: Belief, *, tells: bool = True, discard: bool = False
    ) -> tuple[Drift, Belief]:
        """Having absorbed the sites at this belief; and the belief that then holds."""
        found, moved = [], np.array(np.broadcast_arrays(*belief, timed.mean)[:2])
        is_continuous = timed.likelihood.continuous(timed.rows)
        each = zip(self.ladders, timed.observed(self.calendar, belief, self.noise), strict=True)
        for i, (ladder, series) in enumerate(each):
            has_rows, at = len(series.track.y) > 0, timed.rows.observed[i] > 0
            first, *parents = ladders.told(ladder, series) if tells and has_rows else ladder
            if discard:
                first = replace(first, store=first.store.without(set(timed.ids)))
            ladder = (first, *parents)
            if has_rows:
                ladder, smoothed = ladders.absorbed(ladder, series, noisy=False)
                moved[:, 0, i, at] = np.where(is_continuous[i, at], *smoothed)
                moved[0, 0, i, at] += timed.mean[i, at]
            found.append(ladder)
        return replace(self, ladders=tuple(found)), Belief(*moved)

    def absorbed(self, timed: Timed, *, tells: bool = True, discard: bool = False) -> Drift:
        """Groups learn too if it `tells` them, and before any `discard` of the tasks' past."""
        belief = linear.first_belief(timed.rows, timed.likelihood)
        for _ in range(1 if timed.likelihood.exact else _SWEEPS):
            drift, now = self.swept(timed, belief, tells=tells, discard=discard)
            if np.abs(now.mean - belief.mean).max() < _SETTLED:
                break
            belief = linear.move_towards(belief, now)
        return drift

    def untuned(self, timed: Timed) -> tuple[Annotated[Forecast, "outputs rows"], PerCell]:
        """Also how far ahead of its series each row is."""
        found = []
        for i, ladder in enumerate(self.ladders):
            expected = ladders.expect(ladder, timed.series(i, self.calendar), noisy=False)
            found.append((*expected.belief, expected.own.noise, expected.own.ahead))
        mean, var, own, ahead = np.stack(found, 1)
        is_continuous = timed.likelihood.continuous(timed.rows)
        noise = np.where(is_continuous, own, noise_of(timed.rows, self.noise)[0])
        return Forecast(timed.mean + mean, var + own * ~is_continuous, noise), ahead

    def forecast(self, timed: Timed, still: PerCell, n_rows: PerCell) -> Forecast:
        """`still` is the mean of the heads that do not move."""
        (mean, var, noise), ahead = self.untuned(timed)
        terms = stretch_terms(
            np.where(np.isfinite(ahead), ahead.clip(None, self.tested), 0), n_rows
        )
        factor = np.exp(terms @ self.stretch * timed.likelihood.continuous(timed.rows))
        return Forecast(still + self.share * (mean - still), factor * var, factor * noise)

    def normals(
        self, timed: Timed, n_draws: int, rng: np.random.Generator
    ) -> Annotated[Floats, "outputs rows draws"]:
        """Standard normals, correlated as the errors of `forecast` are."""
        found = []
        for i, ladder in enumerate(self.ladders):
            series = timed.series(i, self.calendar)
            expected = ladders.expect(ladder, series, noisy=False)
            own = (expected.own.noise * ~timed.likelihood.continuous(timed.rows)[i])[:, None]
            errors = ladders.errors(ladder, series, n_draws, rng, noisy=False)
            errors += own**0.5 * rng.standard_normal(errors.shape) if own.any() else 0
            found.append(errors / np.sqrt(expected.belief.var[:, None] + own + 1e-300))
        return np.array(found)

    def has_rows_at(self, ids: Sequence[str], rows: Rows, time: Floats, n_rows: PerCell) -> Mask:
        """Whether each row's series has all of its targets at that time already."""
        each = zip(self.ladders, n_rows, strict=True)
        found = [ladder[0].has_row(ids, rows.task, time, own) for ladder, own in each]
        return np.asarray(np.all(np.array(found) | (rows.observed == 0), 0))

    def without(self, tasks: Collection[str]) -> Drift:
        """Their groups' paths stay."""
        return self.with_stores(lambda _, level, own: own if level else own.without(tasks))

    def with_stores(self, change: Callable[[int, int, HeadStore], HeadStore]) -> Drift:
        """`change` is given each store with its output, and its level from the tasks outwards."""
        found = (
            tuple(replace(level, store=change(i, j, level.store)) for j, level in enumerate(ladder))
            for i, ladder in enumerate(self.ladders)
        )
        return replace(self, ladders=tuple(found))

    def only(self, tasks: Collection[str]) -> Drift:
        """With no record of any other task, nor of a group that has none of these."""

        def kept(output: int, level: int, store: HeadStore) -> HeadStore:
            depth = self.ladders[output][level].depth
            names = ancestors([*tasks], depth)[0] if depth else [""]
            return store.without(set(store.ids).difference(names))

        return self.with_stores(kept)
