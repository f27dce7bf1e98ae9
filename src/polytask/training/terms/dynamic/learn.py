"""From a fitted blend to heads that move: choose how they read it, and tune them by backtests."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.heads import linear
from polytask.model.ragged import is_constant
from polytask.model.rows import Rows
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.hierarchy import measured
from polytask.model.terms.dynamic.term import Dynamic, Regressors, Timed, with_motion
from polytask.training import tuning
from polytask.training.selection import race
from polytask.training.selection.pilot import pilot_job
from polytask.training.series import are_series
from polytask.training.terms.base import Context, likeliest_noise
from polytask.training.terms.dynamic import backtests
from polytask.training.terms.dynamic.calendars import find_calendar, with_holidays, with_spreads
from polytask.training.terms.dynamic.hierarchies import learn_hierarchy
from polytask.training.terms.extrapolation import leading_directions


def with_dynamic(fitted: Fitted, context: Context) -> Fitted:
    in_hand, rng = context.in_hand, context.rng
    rows, clock = in_hand.rows, fitted.schema.clock
    if clock is None or not (is_late := backtests.late_rows(rows)).any():
        return fitted
    context.progress("Learning how tasks move", 0.0)
    is_continuous = fitted.blend.likelihood.continuous(rows)
    values = is_continuous * rows.y + ~is_continuous * np.arcsinh(rows.y)
    moments = clock.moments(rows.time)
    calendar = find_calendar(moments, rows.task, values[0], are_dates=clock.contents == "date")
    study = _Study(
        fitted, calendar, context.n_tasks, max(len(fitted.schema.task), 1), context.shares, rng
    )
    if are_series(fitted.schema, rows):
        term = study.learn(fitted.blend, in_hand, as_curves=False)
        held = backtests.from_several_origins(term, study.timed(term, fitted.blend, in_hand), rng)
    else:
        early = in_hand.take(~is_late)
        job = pilot_job(early.rows, fitted.schema.encoder.groups, fitted.blend.likelihood, rng)
        blend = race.learn(job, context.quick)[0]
        static = _static(replace(fitted, blend=blend).absorb(early), in_hand)
        # A class says so little that its sites hardly change once the heads of short tasks move.
        are_classes = fitted.schema.targets.are_classes
        before = Belief(*(part[..., ~is_late] for part in static)) if are_classes else None
        tried = []
        for as_curves in (True, False):
            term = study.learn(blend, early, before, as_curves=as_curves, roughly=are_classes)
            timed = study.timed(term, blend, in_hand)
            found = backtests.beside_static_heads(term, timed, is_late, static.mean[0], before)
            tried.append((*found, as_curves))
        _, share, held, as_curves = min(tried, key=lambda found: found[0])
        settled = _static(fitted.absorb(in_hand), in_hand) if are_classes else None
        term = replace(
            study.learn(fitted.blend, in_hand, settled, as_curves=as_curves), weight=share
        )
    calibrator = backtests.calibrator_of(held, len(fitted.schema.targets.outcomes))
    if any(
        np.ptp(calendar.time(moments)) < 1.5 * season.period for season in term.calendar.seasons[:1]
    ):
        # No backtest has seen a season come round, so none can show that the future is surer.
        calibrator = replace(
            calibrator, by_horizon=tuple(np.maximum(calibrator.by_horizon, [0.2, 0, 0]).tolist())
        )
    return replace(with_motion(fitted, _bounded(term, fitted)), calibrator=calibrator)


def _static(model: Fitted, encoded: Encoded) -> Belief:
    mean, var, *_ = model.moments(Query(model, encoded))
    return Belief(mean[None], var[None])


def _bounded(term: Dynamic, fitted: Fitted) -> Dynamic:
    """A trend or a variance in logarithms would let a forecast grow without bound."""
    targets = fitted.schema.targets.columns
    units = [
        t.outcome.log_unit(t.scale)
        for t in targets
        if getattr(t.scale, "kind", "logarithm") == "logarithm"
    ]
    if len(units) < len(targets) or not all(units):
        return term
    most = tuning.MOST_LOG_MOVE / max(units)
    hierarchies = tuple(
        tuple(replace(level, most_drift=most) for level in levels) for levels in term.hierarchies
    )
    return replace(term, hierarchies=hierarchies, most_var=most**2)


class _Study(NamedTuple):
    fitted: Fitted
    calendar: Calendar
    n_tasks: int
    depth: int  # of a task's key
    shares: bool
    rng: np.random.Generator

    def timed(self, term: Dynamic, blend: Blend, encoded: Encoded) -> Timed:
        return term.timed(Query(replace(self.fitted, blend=blend), encoded))

    def _regressors(
        self, blend: Blend, rows: Rows, *, as_curves: bool
    ) -> tuple[Regressors, Floats]:
        """With the prior variance of each slope.

        A curve's head keeps the trunk's features of time. A series' has slopes on its own columns.
        """
        directions = leading_directions(blend, rows, self.rng)[
            ..., : tuning.MOVING_SLOPES * as_curves
        ]
        weights = np.pad(directions, ((0, 0), (1, 0), (1, 0)))
        weights[:, 0, 0] = 1
        if as_curves:
            none = np.zeros(0, dtype=np.intp)
            return Regressors(none, none, weights), np.ones(directions.shape[-1])
        encoder, domain, x = self.fitted.schema.encoder, self.fitted.domain, rows.inputs[rows.input]
        widths = np.diff([*encoder.starts, encoder.width])[: len(encoder.columns)]
        clock = self.fitted.schema.clock
        is_clock = np.array([bool(clock and c.name == clock.name) for c in encoder.columns], bool)
        varies = ~is_constant(x, rows.task)[: widths.sum()] & ~is_clock.repeat(widths)
        effect = domain.effect.sum(0).repeat(widths) * x.std(0)[: widths.sum()] * varies
        columns = np.argsort(-effect, kind="stable")[: min(varies.sum(), tuning.MOVING_SLOPES)]
        hidden = np.flatnonzero((is_clock | domain.is_time).repeat(widths))
        variance = np.full(len(columns), tuning.SLOPE_VARIANCE)
        if len(columns):  # what moves the mean between series may do nothing within one
            weights, variance = weights.repeat(2, -1), np.append(1.0, variance)
        return Regressors(hidden, columns, weights), variance

    def learn(
        self,
        blend: Blend,
        encoded: Encoded,
        settled: Belief | None = None,
        *,
        as_curves: bool,
        roughly: bool = False,
    ) -> Dynamic:
        """Its groups have their paths, and its tasks no rows. Sites are taken at a `settled`
        belief, or else are searched for.
        """
        regressors, variance = self._regressors(blend, encoded.rows, as_curves=as_curves)
        calendar = replace(self.calendar, seasons=()) if as_curves else self.calendar
        term = Dynamic(calendar, regressors, (), blend.noise)
        timed, prior = self.timed(term, blend, encoded), np.stack([0 * variance, variance])
        belief = settled or linear.first_belief(timed.rows, timed.likelihood)
        if not as_curves:
            first = timed.observed(calendar, belief, term.noise)[0]
            calendar = with_holidays(
                with_spreads(calendar, first.track),
                measured(first, 0)[0].track,
                self.fitted.schema.timetable.country,
            )
        n_series = self.n_tasks * len(timed.mean)
        for is_last in (True,) if timed.likelihood.exact or settled else (False, True):
            hierarchies = (
                learn_hierarchy(
                    series,
                    self.depth,
                    prior,
                    not as_curves,
                    n_series,
                    self.rng,
                    shares=self.shares,
                    roughly=roughly,
                )
                for series in timed.observed(calendar, belief, term.noise)
            )
            term = replace(term, calendar=calendar, hierarchies=tuple(hierarchies))
            if not is_last:
                term, belief = _settled(term, timed, belief)
        return term


def _settled(term: Dynamic, timed: Timed, belief: Belief) -> tuple[Dynamic, Belief]:
    """Bring the sites, and the likelihood's noise, into agreement with scores that move."""
    term = term.blank()
    for _ in range(tuning.SITE_SWEEPS):
        belief = linear.move_towards(belief, term.sweep(timed, belief)[1])
        if timed.likelihood.has_noise:
            term = replace(
                term, noise=likeliest_noise(timed.rows, timed.likelihood, belief, term.noise)
            )
    return term, belief
