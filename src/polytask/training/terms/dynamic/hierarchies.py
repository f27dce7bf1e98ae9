"""Learn a hierarchy from the outside in: each level's regimes, given its parents' paths."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, sum_by
from polytask.model.terms.dynamic import hierarchy
from polytask.model.terms.dynamic.hierarchy import Hierarchy, Series
from polytask.training import tuning
from polytask.training.terms.dynamic.regimes import Start, learn_level

_RIDGE = 0.005  # of a regressor's whole variance: one that swings less than this explains little
_POOLED_ROWS = 20.0  # it takes so many rows to move a slope halfway from that of all series


def parent_depth(series: Series, depth: int) -> int | None:
    """The nearest level around these series at which enough of them meet at each step."""
    for outer in reversed(range(depth)):
        _, cell = series.cells(outer)
        members = series.members(cell)
        if np.median(members.repeat(members)) >= hierarchy.FEWEST_MEMBERS:
            return outer
    return None


def _less_slopes(series: Series, count: int) -> Series:
    """Without what the last so many regressors explain of each series' swings about its trend.

    A group's members often share a promotion. Its path would take that up, and not foresee the
    next. Trends belong to the path, since any two of them correlate.
    """
    track, n_series = series.track, len(series.ids)
    if not count or np.bincount(track.series).max() < tuning.LONG_SERIES:  # too short to tell
        return series
    x, own = track.loading[-count:].T, track.series
    both = np.column_stack([track.time, x, track.y])
    sizes = np.bincount(own, minlength=n_series)
    both -= (sum_by(both, own, n_series) / sizes.clip(1)[:, None])[own]
    time, both = np.split(both, [1], 1)
    trend = sum_by(time * both, own, n_series) / (sum_by(time**2, own, n_series) + 1e-12)
    both -= time * trend[own]
    sums = np.stack([sum_by(both * column[:, None], own, n_series) for column in both.T[:-1]], 1)
    gram, moment = np.split(sums + _POOLED_ROWS * sums.sum(0) / len(own), [count], -1)
    ridge = _RIDGE * (sizes + _POOLED_ROWS)[:, None, None] * np.diag(x.var(0) + 1e-12)
    slopes = np.linalg.solve(gram + ridge, moment)[..., 0]
    return replace(series, track=track._replace(y=track.y - np.vecdot(slopes[own], x - x.mean(0))))


def learn_hierarchy(
    series: Series,
    depth: int,
    prior: Annotated[Floats, "2 coefficients"],
    is_learnt: bool,
    n_series: int,
    rng: np.random.Generator,
    *,
    are_tasks: bool = True,
    shares: bool = True,
    roughly: bool = False,
) -> Hierarchy:
    """Its groups have their paths, and its first level is empty.

    `prior` is for the regressors beyond the calendar's, and `is_learnt` whether it is a guess.
    """
    parents: Hierarchy = ()
    if shares and (outer := parent_depth(series, depth)) is not None:
        groups, cell = hierarchy.measured(_less_slopes(series, prior.shape[1] * is_learnt), outer)
        if are_tasks:
            groups = groups.take(series.members(cell) >= hierarchy.FEWEST_MEMBERS)
        parents = learn_hierarchy(
            groups,
            outer,
            np.zeros((2, 0)),
            False,
            len(groups.ids),
            rng,
            are_tasks=False,
            roughly=roughly,
        )
        parents, _ = hierarchy.absorbed(parents, groups, noisy=True)
    track, calendar = hierarchy.under(parents, series), series.calendar
    end = len(series.track.loading)
    learnt = np.arange(end - prior.shape[1] * is_learnt, end)
    if calendar.has_holidays:  # a parent's path holds them already
        prior = np.hstack([[[not parents], [0.1]], prior])
    start, side = Start.guessed(calendar, track, prior, bool(parents)), len(track.loading)
    longest = int(np.bincount(track.series).max())
    room = tuning.DRIFT_ENTRIES // n_series
    n_knots = min(longest + 32, tuning.TASK_KNOTS if are_tasks else tuning.GROUP_KNOTS)
    size = side * (side + 3) // 2 + 3
    most = (
        np.clip(tuning.SERIES_ENTRIES // size, 4, tuning.REGIMES) if are_tasks else tuning.REGIMES
    )
    n_regimes = int(np.clip(room // size, 2, most))
    n_knots = int(np.clip(room // 6, 8, n_knots))
    proposals = tuning.PROPOSALS[: 1 if roughly else None]
    return (learn_level(depth, track, start, learnt, n_regimes, n_knots, proposals, rng), *parents)
