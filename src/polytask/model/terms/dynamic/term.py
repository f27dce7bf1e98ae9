"""Heads that move in time: what sits between a blend's rows and the Kalman filters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief, Forecast, noise_of
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.heads import linear
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.store import HeadStore, in_chunks
from polytask.model.terms.base import CHUNK_SCORES, Errors, Moments, Query, Term
from polytask.model.terms.dynamic import hierarchy
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.hierarchy import Hierarchy, Series
from polytask.model.terms.dynamic.kalman import Track
from polytask.model.terms.dynamic.level import Level
from polytask.model.terms.dynamic.motion import loading_of
from polytask.model.terms.grouped import Grouped
from polytask.model.terms.shared import SharedMean
from polytask.tables.ids import ancestors

if TYPE_CHECKING:
    from polytask.model.fitted import Fitted

PerCell = Annotated[Floats, "outputs rows"]

_SWEEPS, _SETTLED = 12, 0.05  # the most, and the move of a score at which they stop
_MANY_ROWS = 30_000  # among which some always still move, so that only the median move can settle
_NEIGHBOURS = 20


@dataclass(frozen=True)
class Regressors:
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
        chunks = in_chunks(inputs, CHUNK_SCORES)
        shared = np.concatenate([blend.represent(x) @ self.weights for x in chunks], 1)
        shared = shared.take(rows.input, 1, mode="clip").swapaxes(1, 2)
        plain = np.tile(rows.inputs[:, self.columns][rows.input].T, (outputs, 1, 1))
        return shared[:, 0] + rows.offset, np.concatenate([shared[:, 1:], plain], 1)


class Timed(NamedTuple):
    """Rows as moving heads see them."""

    rows: Rows
    ids: Sequence[str]
    likelihood: Likelihood
    time: Annotated[Floats, "rows"]  # in steps
    mean: PerCell
    regressors: Annotated[Floats, "outputs k rows"]

    def series(self, output: int, calendar: Calendar) -> Series:
        """Lay out one output's rows as series, with no values yet."""
        regressors = np.vstack([calendar.regressors(self.time), self.regressors[output]])
        loading, zero = loading_of(regressors, calendar.spread(self.time)), 0 * self.time
        return Series(
            self.ids, Track(self.rows.task, self.time, loading, zero, zero + 1, zero), calendar
        )

    def first_belief(self, noise: Floats) -> Belief:
        """Guess the scores from each row and its neighbours in time.

        That spares most sweeps of the filter where single rows say little, as small counts do.
        """
        rows, belief = self.rows, linear.first_belief(self.rows, self.likelihood)
        if len(self.time) < _MANY_ROWS or self.likelihood.continuous(rows).any():
            return belief
        order = np.lexsort((self.time, rows.task))
        place, ends = order.argsort(), rows.sizes.cumsum()[rows.task]
        low = np.maximum(place - _NEIGHBOURS, ends - rows.sizes[rows.task])
        high = np.minimum(place + _NEIGHBOURS + 1, ends)
        for _ in range(_SWEEPS // 2):
            target, precision = linear.masked_sites(rows, self.likelihood, belief, noise, 1.0)
            pull = precision * (target - self.mean)
            sums = np.insert(np.stack([pull, precision])[..., order], 0, 0, -1).cumsum(-1)
            total, mass = sums[..., high] - sums[..., low]
            # A row's own score strays from its neighbours' by about a quarter.
            var = 1 / (precision + 1 / (1 / 16 + 1 / (mass + 1)))
            belief = Belief(
                self.mean + var * (pull + (1 / var - precision) * total / (mass + 0.1)), var
            )
        return belief

    def observed(self, calendar: Calendar, belief: Belief, noise: Floats) -> list[Series]:
        """Lay out each output's sites as series.

        A continuous row's noise is left to the regimes.
        """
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


@dataclass(frozen=True)
class Dynamic(Term):
    """Heads that move in time.

    They read the trunk's mean, and share the score with the static heads.
    """

    name = "dynamic"
    calendar: Calendar
    regressors: Regressors
    hierarchies: tuple[Hierarchy, ...]  # for each output
    noise: Annotated[Floats, "1 outputs parts"]  # the likelihood's, now that scores move
    weight: float = 1.0  # of its mean
    most_var: float = np.inf  # of a known series' score, where that goes through an exponential

    def timed(self, query: Query) -> Timed:
        clock, rows, blend = query.model.schema.clock, query.rows, query.blend
        assert clock is not None
        time = self.calendar.time(clock.moments(rows.time))
        return Timed(rows, query.encoded.ids, blend.likelihood, time, *self.regressors(blend, rows))

    def moments(self, query: Query, before: Moments) -> Moments:
        (mean, var, noise), ahead = self.forecast(self.timed(query))
        stretch = query.model.calibrator.stretch(ahead, before.n_rows)
        stretch = np.where(query.blend.likelihood.continuous(query.rows), stretch, 1)
        most = np.where(before.n_rows > 0, self.most_var, np.inf)
        total = var + noise * query.blend.likelihood.continuous(query.rows) + 1e-300
        kept = np.minimum(1, most / (stretch * total))
        noise = noise * np.where(query.blend.likelihood.continuous(query.rows), kept, 1)
        return Moments(self.weight * mean, stretch * kept * var, stretch * noise)

    def draw(self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator) -> Errors:
        """Draw whole paths, which share their series' state and their groups' paths."""
        timed, found = self.timed(query), []
        for i, levels in enumerate(self.hierarchies):
            series = timed.series(i, self.calendar)
            expected = hierarchy.expect(levels, series, noisy=False)
            jitter = (expected.outlook.noise * ~timed.likelihood.continuous(timed.rows)[i])[:, None]
            errors = hierarchy.errors(levels, series, n_draws, rng, noisy=False)
            errors += jitter**0.5 * rng.standard_normal(errors.shape) if jitter.any() else 0
            found.append(errors / np.sqrt(expected.belief.var[:, None] + jitter + 1e-300))
        return np.sqrt(self.moments(query, before).var)[..., None] * found

    def absorb(self, query: Query) -> Dynamic:
        return self.filtered(self.timed(query), moves_paths=not query.alone, discard=query.discard)

    def forget(self, ids: Collection[str], blend: Blend) -> Dynamic:
        """Forget these series.

        A group's path goes with the last of them, and that of all series stays.
        """
        tasks = [*{task for levels in self.hierarchies for task in levels[0].store.ids} - {*ids}]

        def kept(level: Level, _: bool) -> HeadStore:
            names = ancestors(tasks, level.depth)[0] if level.depth else [""]
            return level.store.without(set(level.store.ids).difference(names))

        return self.with_stores(kept)

    def for_new_tasks(self) -> Dynamic:
        return self.with_stores(lambda level, of_tasks: HeadStore() if of_tasks else level.store)

    def sweep(
        self, timed: Timed, belief: Belief, *, moves_paths: bool = True, discard: bool = False
    ) -> tuple[Dynamic, Belief]:
        """Filter the sites of this belief, and give the term and the belief that then holds."""
        found, moved = [], np.array(np.broadcast_arrays(*belief, timed.mean)[:2])
        is_continuous = timed.likelihood.continuous(timed.rows)
        each = zip(self.hierarchies, timed.observed(self.calendar, belief, self.noise), strict=True)
        for i, (levels, series) in enumerate(each):
            has_rows, at = len(series.track.y) > 0, timed.rows.observed[i] > 0
            first, *parents = (
                hierarchy.update_parents(levels, series) if moves_paths and has_rows else levels
            )
            if discard:
                first = replace(first, store=first.store.without(set(timed.ids)))
            levels = (first, *parents)
            if has_rows:
                levels, smoothed = hierarchy.absorbed(levels, series, noisy=False)
                moved[:, 0, i, at] = np.where(is_continuous[i, at], *smoothed)
                moved[0, 0, i, at] += timed.mean[i, at]
            found.append(levels)
        return replace(self, hierarchies=tuple(found)), Belief(*moved)

    def filtered(self, timed: Timed, *, moves_paths: bool = True, discard: bool = False) -> Dynamic:
        """Filter rows until their sites settle.

        With `moves_paths`, the groups learn from them too.
        """
        belief, largest = timed.first_belief(self.noise), np.inf
        for _ in range(1 if timed.likelihood.exact else _SWEEPS):
            term, now = self.sweep(timed, belief, moves_paths=moves_paths, discard=discard)
            moves = np.abs(now.mean - belief.mean)
            # A row on the edge of being an outlier can swing for ever, after the rest has settled.
            is_stuck = moves.max() >= largest and moves.mean() < _SETTLED
            largest = moves.max() if len(timed.time) < _MANY_ROWS else np.median(moves)
            if is_stuck or largest < _SETTLED:
                break
            belief = linear.move_towards(belief, now)
        return term

    def forecast(self, timed: Timed) -> tuple[Annotated[Forecast, "outputs rows"], PerCell]:
        """Forecast the rows, and say how far ahead of its series each one is."""
        found = []
        for i, levels in enumerate(self.hierarchies):
            expected = hierarchy.expect(levels, timed.series(i, self.calendar), noisy=False)
            found.append((*expected.belief, expected.outlook.noise, expected.outlook.ahead))
        mean, var, jitter, ahead = np.stack(found, 1)
        is_continuous = timed.likelihood.continuous(timed.rows)
        noise = np.where(is_continuous, jitter, noise_of(timed.rows, self.noise)[0])
        return Forecast(timed.mean + mean, var + jitter * ~is_continuous, noise), ahead

    def has_rows_at(self, model: Fitted, encoded: Encoded, is_zero: Mask) -> Mask:
        """Test whether each row's series has its targets at that time.

        It had zeros before a launch.
        """
        clock, rows, ids = model.schema.clock, encoded.rows, encoded.ids
        assert clock is not None
        time, n_rows = self.calendar.time(clock.moments(rows.time)), model.recall(ids).n_rows[0]
        each = zip(self.hierarchies, n_rows[:, rows.task], strict=True)
        found = [levels[0].has_row(ids, rows.task, time, part) for levels, part in each]
        start = self.hierarchies[0][0].recall(ids)[1][0, rows.task, 0]
        is_before = is_zero & (time < start) & np.isfinite(start)
        return np.asarray(np.all(np.array(found) | (rows.observed == 0), 0) | is_before)

    def blank(self) -> Dynamic:
        """Keep the regimes, and drop all series and common paths."""
        return self.with_stores(lambda *_: HeadStore())

    def with_stores(self, change: Callable[[Level, bool], HeadStore]) -> Dynamic:
        """Replace each level's store.

        `change` is given the level, and whether its series are the tasks.
        """
        found = (
            tuple(replace(level, store=change(level, not i)) for i, level in enumerate(levels))
            for levels in self.hierarchies
        )
        return replace(self, hierarchies=tuple(found))


def with_motion(model: Fitted, moving: Dynamic | None) -> Fitted:
    """Give moving heads their share of the mean, and all of the variance. None removes them."""
    weight, is_forecast = 1 - moving.weight if moving else 1.0, moving is not None
    terms = (
        replace(term, weight=weight, mean_only=is_forecast)
        if isinstance(term, Grouped | SharedMean)
        else term
        for term in model.terms
        if not isinstance(term, Dynamic)
    )
    model = replace(model, terms=tuple(terms))
    model = model.with_term(replace(model.domain, is_forecast=is_forecast))
    return model.with_term(moving) if moving else model
