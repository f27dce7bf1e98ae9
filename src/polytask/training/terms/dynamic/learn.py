"""From a fitted blend to heads that move: choose how they read it, and tune them by backtests."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Mask
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.heads import linear
from polytask.model.ragged import is_constant, rank_within
from polytask.model.rows import Rows
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.hierarchy import measured
from polytask.model.terms.dynamic.term import Dynamic, Regressors, Timed, with_motion
from polytask.training import tuning
from polytask.training.blending import blended
from polytask.training.holdout import HeldOut, by_origin, row_losses
from polytask.training.pilot import pilot_job
from polytask.training.series import are_series
from polytask.training.stacking import stack, tallied
from polytask.training.terms.base import Context, likeliest_noise
from polytask.training.terms.dynamic.calendars import find_calendar, with_holidays, with_spreads
from polytask.training.terms.dynamic.hierarchies import learn_hierarchy
from polytask.training.terms.extrapolation import leading_directions


def with_dynamic(fitted: Fitted, held: HeldOut, context: Context) -> tuple[Fitted, HeldOut]:
    """Add heads that move, if the rows are ordered and some task has two times."""
    in_hand, job, clock = context.in_hand, context.job, fitted.schema.clock
    rows = in_hand.rows
    if clock is None or not _late_rows(rows).any():
        return fitted, held
    job.progress("Learning how tasks move", 0.0)
    is_continuous = job.likelihood.continuous(rows)
    values = is_continuous * rows.y + ~is_continuous * np.arcsinh(rows.y)
    moments = clock.moments(rows.time)
    calendar = find_calendar(moments, rows.task, values[0], are_dates=clock.contents == "date")
    depth = max(len(fitted.schema.task), 1)
    study = _Study(fitted, calendar, job.n_tasks, depth, context.shares, job.rng)
    if are_series(fitted.schema, rows):
        term = study.learn(fitted.blend, in_hand, as_curves=False)
    else:
        as_curves, share, held = _beside_static_heads(study, context, calendar.time(moments))
        settled = _static(fitted, in_hand) if fitted.schema.targets.are_classes else None
        term = replace(
            study.learn(fitted.blend, in_hand, settled, as_curves=as_curves), weight=share
        )
    return with_motion(fitted, _bounded(term, fitted)), held


def _late_rows(rows: Rows) -> Mask:
    """Mark the last rows of each task. Rows at one time stay on one side."""
    rank = rank_within(rows.task, rows.time)
    last_early = rank == np.maximum((tuning.EARLY_SHARE * rows.sizes).astype(int) - 1, 0)[rows.task]
    cut = np.empty(rows.n_tasks)
    cut[rows.task[last_early]] = rows.time[last_early]
    return rows.time > cut[rows.task]


def _beside_static_heads(
    study: _Study, context: Context, time: Floats
) -> tuple[bool, float, HeldOut]:
    """Backtest short tasks from one origin, with a trunk that has seen only their early rows.

    It gives whether moving heads keep the trunk's curves, their weight, and the forecasts.
    """
    in_hand, job, is_late = context.in_hand, context.job, _late_rows(context.in_hand.rows)
    early = in_hand.take(~is_late)
    blend, _ = blended(pilot_job(early.rows, job.groups, job.likelihood, job.rng), context.quick)
    model = replace(study.fitted, blend=blend)
    # A class says so little that its sites hardly change once the heads of short tasks move.
    settled = _static(model, early) if model.schema.targets.are_classes else None
    terms = (
        _bounded(study.learn(blend, early, settled, as_curves=each, roughly=bool(settled)), model)
        for each in (False, True)
    )
    static, *moving = (
        by_origin(each.absorb(early), in_hand, time, ~is_late, is_late)
        for each in (model, *(with_motion(model, term.blank()) for term in terms))
    )

    def mixed(table: HeldOut, share: float) -> HeldOut:
        mean = static.moments.mean + share * (table.moments.mean - static.moments.mean)
        return table._replace(moments=table.moments._replace(mean=mean))

    rows, shares = static.rows, np.linspace(0, 1, tuning.SHARE_STEPS + 1)
    losses = [
        [row_losses(job.likelihood, rows, mixed(t, s).forecast) for s in shares] for t in moving
    ]
    tallies, pull = (
        tallied(np.array(losses), 0, static.unit()),
        tuning.HALF_PULL * (shares - 0.5) ** 2,
    )
    best = int(np.argmin((np.log(np.sum(losses, -1) + 1e-300) + pull).min(1)))
    share = round(float(stack(shares, tallies[best], pull)), 2)
    # All tasks lived through the same few steps, which may have been quiet ones.
    optimism = tuning.ONE_ORIGIN * min(3 / len(np.unique(time[is_late].round())), 1)
    return (
        bool(best),
        share,
        mixed(moving[best], share)._replace(optimism=optimism, is_partial=True),
    )


def _static(model: Fitted, encoded: Encoded) -> Belief:
    """Give the scores of these rows under static heads that have learnt from them."""
    model = model.absorb(encoded)
    mean, var, *_ = model.moments(Query(model, encoded))
    return Belief(mean[None], var[None])


def _bounded(term: Dynamic, fitted: Fitted) -> Dynamic:
    """Cap the trend and the variance on a log scale, where a forecast could grow without bound."""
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
        """Choose what moving heads have slopes on, and give the prior variance of each slope.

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
        """Learn moving heads whose groups have their paths, and whose tasks have no rows yet.

        Sites are taken at a `settled` belief, or else are searched for.
        """
        regressors, variance = self._regressors(blend, encoded.rows, as_curves=as_curves)
        calendar = replace(self.calendar, seasons=()) if as_curves else self.calendar
        term = Dynamic(calendar, regressors, (), blend.noise)
        timed, prior = self.timed(term, blend, encoded), np.stack([0 * variance, variance])
        belief = settled or timed.first_belief(term.noise)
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
        before, belief = belief, linear.move_towards(belief, term.sweep(timed, belief)[1])
        if timed.likelihood.has_noise:
            term = replace(
                term, noise=likeliest_noise(timed.rows, timed.likelihood, belief, term.noise)
            )
        if np.sqrt(np.mean((belief.mean - before.mean) ** 2)) < tuning.SETTLED_SITES:
            break
    return term, belief
