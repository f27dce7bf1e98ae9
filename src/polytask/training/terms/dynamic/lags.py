"""Grow the trees on lags, and weigh them against the moving heads by backtests."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.opinion import OPINION_LEVELS, Opinion
from polytask.model.predictive import Predictive
from polytask.model.terms import Dynamic
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import YEAR
from polytask.model.terms.dynamic.lags import Cases, Lags
from polytask.model.warp import Warp
from polytask.training import tuning
from polytask.training.learners.availability import can_grow_trees
from polytask.training.learners.forest import Plot
from polytask.training.series import are_series
from polytask.training.terms.base import Context

_LEVELS = np.arange(0.05, 1, 0.1)[:, None]
_FILLED = 0.2  # of the steps in a series' span must have a row, for lags to mean much
_LEAST_UNIT = 0.01  # of the mean error: the size at which a constant series counts
_CELLS = 4_000_000  # series times steps, that trees learn from


def with_lags(fitted: Fitted, context: Context) -> Fitted:
    """For long series of one number, with a row to a step, whose likelihood was left open."""
    schema, rows, rng = fitted.schema, context.in_hand.rows, context.rng
    (target, *others), moving = schema.targets.columns, fitted.terms_of(Dynamic)
    if (
        others
        or fitted.monotone
        or not (moving and target.is_auto and context.shares and are_series(schema, rows))
        or schema.measures
    ):
        return fitted
    in_hand = context.in_hand.shifted(-context.crossed.from_others.mean)
    term = _untrained(fitted, moving[0], in_hand)
    step = term.steps(Query(fitted, in_hand))
    spans = rows.blocks.largest(step) + rows.blocks.largest(-step) + 1
    if (
        term.calendar.repeats
        or len(rows) < max(_FILLED * spans.sum(), tuning.FEW_TREE_ROWS)
        or not can_grow_trees()
    ):
        return fitted
    context.progress("Learning from lags", 0.0)
    return fitted.with_term(
        _weighed(fitted, _grown(term, Query(fitted, in_hand), rng), in_hand, rng)
    )


def _untrained(fitted: Fitted, moving: Dynamic, encoded: Encoded) -> Lags:
    target, calendar = fitted.schema.targets.columns[0], moving.calendar
    values = target.outcome.decode(encoded.rows.y[0], target.scale)
    # Where the heads read a fourth root, another scale makes the two err differently.
    scale = Warp.of("square root", values.clip(0)) if target.bounds[0] >= 0 else target.scale
    # A year of 364 days keeps the weekday.
    periods = (364 if abs(s.period - YEAR) < 1 else round(s.period) for s in calendar.seasons)
    first, *rest = sorted({period for period in periods if period <= tuning.LONGEST_LAG}) or [1]
    length = max(64, min(4 * first, 2 * first + 48) + 6, max(rest, default=0) + 6)
    horizon = 28 if first == 7 else 24 if first == 24 else 12
    is_whole = np.allclose(values, values.round(), rtol=0, atol=1e-4)
    least = 0.05 * float(np.abs(np.diff(scale(values))).mean()) + 1e-9
    columns = moving.regressors.columns[: tuning.LAGGED_INPUTS]
    return Lags(
        calendar, (first, *rest), scale, columns, length, least, horizon, is_whole, power=0.5
    )


def _grown(term: Lags, query: Query, rng: np.random.Generator, share: float = 1.0) -> Lags:
    """On a sample of origins and steps ahead, in which later rows are likelier."""
    task, step, values = query.rows.task, term.steps(query), term.values(query)
    place = (step - query.rows.blocks.largest(step)[task]).astype(np.intp)
    length = min(1 - place.min(), max(_CELLS // query.rows.n_tasks, 2 * term.length))
    rows, place = np.flatnonzero(place > -length), place + length - 1
    windows = np.full((len(values), query.rows.n_tasks, length), np.nan)
    windows[:, task[rows], place[rows]] = values[:, rows]
    chance, count = 0.3 + place[rows] / length, min(tuning.LAG_CASES, term.horizon * len(rows))
    rows = rng.choice(rows, int(share * count), p=chance / chance.sum())
    origin = place[rows] - rng.integers(1, term.horizon + 1, len(rows))
    is_usable = (origin >= 0) & ~np.isnan(windows[0, task[rows], origin.clip(0)])
    rows, origin = rows[is_usable], origin[is_usable]
    if len(rows) < 2:
        return term
    cases = Cases(task[rows], origin, place[rows] - origin, values[1:, rows], step[rows])
    x, level, unit = term.features(windows, cases)
    forest = Plot(x).quantile_forest(
        (values[0, rows] - level) / unit, OPINION_LEVELS, int(rng.integers(2**31))
    )
    return replace(term, forest=forest)


def _weighed(fitted: Fitted, term: Lags, encoded: Encoded, rng: np.random.Generator) -> Lags:
    """The weight and the width with the least pinball loss, from trees that saw no later row."""
    rows, step = encoded.rows, term.steps(Query(fitted, encoded))
    back = rows.blocks.largest(step)[rows.task] - step
    reach = min(term.horizon, np.ceil(np.quantile(back, 0.4) / tuning.LAG_ORIGINS))
    early = Query(fitted, encoded.take(back >= reach * tuning.LAG_ORIGINS))
    earlier = replace(_grown(replace(term, forest=None), early, rng, 0.6), weight=1.0)
    count = max(tuning.BACKTEST_ROWS * rows.n_tasks // len(rows), tuning.FEWEST_SERIES)
    is_judged = rng.permutation(rows.n_tasks)[rows.task] < count
    is_judged &= np.isin(rows.task, rows.task[back >= reach * tuning.LAG_ORIGINS])
    model = fitted.with_term(fitted.terms_of(Dynamic)[0].blank())
    period = np.minimum(back // reach, tuning.LAG_ORIGINS)
    shown, found = encoded.take(is_judged & (period == tuning.LAG_ORIGINS)), []
    for each in range(tuning.LAG_ORIGINS)[::-1]:
        if (is_asked := is_judged & (period == each)).any():
            model, earlier = model.absorb(shown), earlier.absorb(Query(model, shown))
            found.append(_losses(Query(model, shown := encoded.take(is_asked)), earlier))
    if not found:
        return replace(term, weight=tuning.LAG_WEIGHT)
    # Each origin counts by its own ratios, so that one wild period cannot decide.
    options, losses = np.array(_OPTIONS), np.log(np.add(found, 1e-9)).mean(0)
    losses += ((options - [tuning.LAG_WEIGHT, 0, 0]) ** 2) @ tuning.LAG_PULLS
    # Options that are nearly as good are averaged, so that a near tie is not left to chance.
    shares = special.softmax(-losses / tuning.LAG_TIE)
    weight, *stretch = (shares @ options).round(2).tolist()
    return replace(term, weight=weight, stretch=tuple(stretch))


_OPTIONS = list(product((0, 0.15, 0.3, 0.5, 0.7, 0.85, 1), (-0.15, 0, 0.15, 0.3), (-0.1, 0, 0.1)))


def _losses(query: Query, term: Lags) -> Floats:
    """Of each option. A series' errors count over their own size, drawn towards the typical one."""
    heads, opinion, normals = (
        Predictive(query).marginals[0],
        term.opinion(query),
        special.ndtri(_LEVELS),
    )
    own, y = (
        heads.at_normals(np.append(normals, 0)),
        heads.outcome.decode(query.rows.y[0], heads.scale),
    )
    latest, windows = term.recall(query.encoded.ids)
    task, period = query.rows.task, term.periods[0]
    far = np.log((term.steps(query) - latest[task]).clip(1, 2 * term.horizon) / term.horizon**0.5)
    past = term.scale.inverse(windows[0])
    moves = (
        np.ma.masked_invalid(np.abs(past[:, period:] - past[:, :-period])).mean(1).filled(np.inf)
    )
    unit = moves[task] + _LEAST_UNIT * np.abs(y - own[-1]).mean() + 1e-12

    def loss(weight: float, constant: float, slope: float) -> float:
        tried: Opinion = opinion._replace(
            weight=weight * opinion.weight, stretch=np.exp(constant + slope * far)
        )
        found = tried.averaged(own[:-1], normals, own[-1]).clip(*heads.bounds)
        error = y - (found.round() if term.is_whole else found)
        return float(np.mean(np.maximum(_LEVELS * error, (_LEVELS - 1) * error) / unit))

    return np.array([loss(*option) for option in _OPTIONS])
