"""Learn the members that read a series' latest steps: trees on lags, and seasonal naive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.members.base import OPINION_LEVELS
from polytask.model.members.lags import Cases, Lags, previous
from polytask.model.members.naive import SeasonalNaive
from polytask.model.terms import Dynamic
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import YEAR
from polytask.model.warp import Warp
from polytask.training import tuning
from polytask.training.learners.availability import can_grow_trees
from polytask.training.learners.forest import Plot
from polytask.training.terms.base import Context

_FILLED = 0.2  # of the steps in a series' span must have a row, for lags to mean much
_CASES_OF_A_ROW = 6  # Further origins for the same target would say little that is new.
_CELLS = 4_000_000  # series times steps, that trees learn from


def learn_lags(fitted: Fitted, context: Context) -> Callable[[Encoded], Lags] | None:
    """Train trees on lags, for series that have a row in most steps and no more than one."""
    rows = context.in_hand.rows
    if not can_grow_trees():
        return None
    term = _untrained(fitted, context.in_hand, context.job.n_tasks)
    step = term.steps(Query(fitted, context.in_hand))
    spans = rows.blocks.largest(step) + rows.blocks.largest(-step) + 1
    if term.calendar.repeats or len(rows) < max(_FILLED * spans.sum(), tuning.FEW_TREE_ROWS):
        return None
    context.job.progress("Learning from lags", 0.0)
    return lambda encoded: _grown(term, Query(fitted, encoded), context.job.rng)


def learn_naive(fitted: Fitted, context: Context) -> Callable[[Encoded], SeasonalNaive] | None:
    """Offer the seasonal naive forecast, to series that have a season and one row to a step."""
    lags = _untrained(fitted, context.in_hand, context.job.n_tasks)
    if (period := lags.periods[0]) == 1 or lags.calendar.repeats:
        return None
    member = SeasonalNaive(
        calendar=lags.calendar,
        periods=(period,),
        scale=lags.scale,
        columns=lags.columns[:0],
        length=period + max(period, 24),
        least_unit=lags.least_unit,
        is_whole=lags.is_whole,
        horizon=max(period, lags.horizon),
    )
    return lambda _: member


def _untrained(fitted: Fitted, encoded: Encoded, n_tasks: int) -> Lags:
    """Choose the scale, the periods and the length of the window."""
    [moving], [target] = fitted.terms_of(Dynamic), fitted.schema.targets.columns
    values, seasons = (
        target.outcome.decode(encoded.rows.y[0], target.scale),
        moving.calendar.seasons,
    )
    # Where the heads read a fourth root, another scale makes the two err differently.
    scale = Warp.of("square root", values.clip(0)) if target.bounds[0] >= 0 else target.scale
    # A year of 364 days keeps the weekday.
    periods = (364 if abs(s.period - YEAR) < 1 else round(s.period) for s in seasons)
    longest = np.clip(tuning.DRIFT_ENTRIES // 8 // n_tasks, 64, tuning.LONGEST_LAG)
    first, *rest = sorted({period for period in periods if period <= longest}) or [1]
    return Lags(
        calendar=moving.calendar,
        periods=(first, *rest),
        scale=scale,
        columns=moving.regressors.columns[: tuning.LAGGED_INPUTS],
        length=max(64, min(4 * first, 2 * first + 48) + 6, max(rest, default=0) + 6),
        least_unit=0.05 * float(np.abs(np.diff(scale(values))).mean()) + 1e-9,
        is_whole=np.allclose(values, values.round(), rtol=0, atol=1e-4),
        power=0.5,
        weight=tuning.LAG_WEIGHT,
        horizon=28 if first == 7 else 24 if first == 24 else 12,
    )


def _grown(term: Lags, query: Query, rng: np.random.Generator) -> Lags:
    """Grow the trees on a sample of origins and steps ahead, in which later rows are likelier."""
    task, step, values = query.rows.task, term.steps(query), term.values(query)
    place = (step - query.rows.blocks.largest(step)[task]).astype(np.intp)
    length = min(1 - place.min(), max(_CELLS // query.rows.n_tasks, 2 * term.length))
    rows, place = np.flatnonzero(place > -length), place + length - 1
    windows = np.full((len(values), query.rows.n_tasks, length), np.nan)
    windows[:, task[rows], place[rows]] = values[:, rows]
    chance, count = 0.3 + place[rows] / length, min(tuning.LAG_CASES, _CASES_OF_A_ROW * len(rows))
    rows = rng.choice(rows, count, p=chance / chance.sum())
    origin = place[rows] - rng.integers(1, term.horizon + 1, len(rows))
    is_usable = (origin >= 0) & ~np.isnan(windows[0, task[rows], origin.clip(0)])
    rows, origin = rows[is_usable], origin[is_usable]
    if len(rows) < 2:
        return term
    before = previous(values[1:], task, step)[:, rows]
    cases = Cases(task[rows], origin, place[rows] - origin, values[1:, rows], before, step[rows])
    x, level, unit = term.features(windows, cases)
    forest = Plot(x).quantile_forest(
        (values[0, rows] - level) / unit, OPINION_LEVELS, int(rng.integers(2**31))
    )
    return replace(term, forest=forest)
