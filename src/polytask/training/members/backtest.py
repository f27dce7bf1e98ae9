"""Backtest a forecaster with all its members, and stack them on the forecasts."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Quantity
from polytask.model.members import Member
from polytask.model.ragged import rank_within
from polytask.model.rows import Rows
from polytask.model.terms import Dynamic
from polytask.training import members, tuning
from polytask.training.figures import marginal_of
from polytask.training.holdout import HeldOut, by_rolling_origins, rolling_origins
from polytask.training.series import are_series
from polytask.training.stacking import stack, tallied
from polytask.training.terms.base import Context

_LEVELS = np.append(np.arange(0.05, 1, 0.1), 0.5)
_LEAST_UNIT = 0.01  # of the mean error: the size at which a constant series counts
# A member's weight, and the constant and the slope of its stretch.
_OPTIONS = np.array([*product(np.linspace(0, 1, 7), np.linspace(-0.15, 0.3, 4), (-0.1, 0, 0.1))])


def with_members(fitted: Fitted, held: HeldOut, context: Context) -> tuple[Fitted, HeldOut]:
    """Train each member that applies to the series, and backtest them all from rolling origins."""
    schema, encoded, rng = fitted.schema, context.unshifted, context.job.rng
    rows, (target, *others) = encoded.rows, schema.targets.columns
    if not (schema.clock and fitted.terms_of(Dynamic) and are_series(schema, rows)):
        return fitted, held
    [moving] = fitted.terms_of(Dynamic)
    time = moving.calendar.time(schema.clock.moments(rows.time))
    # A member knows nothing of a stated likelihood, a constraint, an exposure or censoring.
    is_free = target.is_auto and not (others or fitted.monotone or schema.measures)
    learners = members.LEARNERS if is_free and isinstance(target.outcome, Quantity) else []
    trainers = [train for learn in learners if context.shares and (train := learn(fitted, context))]

    model, is_early = (
        fitted.with_term(moving.blank()),
        rolling_origins(rows, time)[-tuning.MEMBER_ORIGINS] <= 0,
    )
    for train in trainers:
        model = model.with_term(train(encoded.take(is_early)))
        fitted = fitted.with_term(train(encoded))
    is_tuned = trainers or context.job.likelihood.continuous(rows).any()
    budget = tuning.BACKTEST_ROWS if is_tuned else tuning.SCORED_ROWS
    count = max(budget * rows.n_tasks // len(rows), tuning.FEWEST_SERIES)
    is_recent = rank_within(rows.task, -time) < budget // tuning.FEWEST_SERIES
    is_judged = is_recent & (rng.permutation(rows.n_tasks)[rows.task] < count)
    held = by_rolling_origins(model, encoded, time, is_judged, rng) or held.take(np.zeros(0, int))
    # If no backtest has seen a season come round, none can show that the future is surer.
    if any(np.ptp(time) < 1.5 * season.period for season in moving.calendar.seasons[:1]):
        held = held._replace(optimism=tuning.ONE_ORIGIN / 2, is_partial=True)
    return fitted, held


def stacked(fitted: Fitted, held: HeldOut) -> tuple[Fitted, HeldOut]:
    """Weigh each member against the average of those before it. Drop those that add nothing."""
    held = held.take(held.origin < tuning.MEMBER_ORIGINS)  # members learnt the earlier ones' rows
    found, opinions = fitted.members, held.opinions
    terms = tuple(term for term in fitted.terms if not isinstance(term, Member))
    fitted, held = replace(fitted, terms=terms), held._replace(opinions=())
    for member, opinion in zip(found, opinions, strict=False) if len(held.row) else ():
        tried = held._replace(opinions=(*held.opinions, opinion))
        weight, constant, slope = _stack(fitted, member, tried)
        if weight >= tuning.LEAST_WEIGHT:
            member = replace(member, weight=weight, stretch=(constant, slope))
            fitted, held = fitted.with_term(member), tried
    return fitted, held


def _stack(fitted: Fitted, member: Member, held: HeldOut) -> list[float]:
    """Find a member's weight and stretch by the pinball loss. Its opinion is the table's last."""
    held = held.take(held.ahead <= max(member.horizon, held.ahead.min()))
    held, target = held.sample(tuning.STACKED_ROWS), fitted.schema.targets.columns[0]
    *before, opinion = held.opinions
    marginal = marginal_of(fitted, held._replace(opinions=tuple(before)))
    y, others = target.outcome.decode(held.source.y[0], target.scale), marginal.quantiles(_LEVELS)
    unit = _usual_change(fitted, held.source, y)[held.source.task[held.row]]
    unit += _LEAST_UNIT * np.abs(y[held.row] - others[-1]).mean() + 1e-12

    def losses(weight: float, constant: float, slope: float) -> Floats:
        tried = replace(member, weight=weight, stretch=(constant, slope)).weighed(opinion)
        found = tried.averaged(others, special.ndtri(_LEVELS)).clip(*marginal.bounds)
        error = (y[held.row] - (found.round() if opinion.is_whole else found)) / unit
        return np.asarray((error * (_LEVELS[:, None] - (error < 0))).sum(0))

    # Series share their shocks, so each origin is a score of its own, and no wild one can decide.
    tallies = tallied(np.array([losses(*each) for each in _OPTIONS]), held.origin, held.unit())
    penalty = (_OPTIONS - [member.weight, 0, 0]) ** 2 @ tuning.MEMBER_PULLS
    return list(stack(_OPTIONS, tallies, penalty).round(2).tolist())


def _usual_change(fitted: Fitted, rows: Rows, y: Floats) -> Floats:
    """Measure each series' mean change over a season: the unit of a scaled error, as in MASE."""
    seasons, length = fitted.terms_of(Dynamic)[0].calendar.seasons, np.median(rows.sizes)
    lag = next((round(season.period) for season in seasons if 2 * season.period < length), 1)
    order = np.lexsort((rows.time, rows.task))
    now, before = order[lag:], order[:-lag]
    is_pair = rows.task[now] == rows.task[before]
    total, count = (
        np.bincount(rows.task[now], is_pair * x, rows.n_tasks) for x in (abs(y[now] - y[before]), 1)
    )
    return np.where(count > 0, total / count.clip(1), np.inf)
