"""Learn a hierarchy from the outside in: each level's regimes, given its parents' paths."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.terms.dynamic import hierarchy
from polytask.model.terms.dynamic.hierarchy import Hierarchy, Series
from polytask.model.terms.dynamic.kalman import Track
from polytask.training import tuning
from polytask.training.terms.dynamic.regimes import Start, learn_level


def parent_depth(series: Series, depth: int) -> int | None:
    """Find the nearest level around these series where enough of them meet, and move together."""
    for outer in reversed(range(depth)):
        _, cell = series.cells(outer)
        members = series.members(cell)
        if np.median(members.repeat(members)) >= hierarchy.FEWEST_MEMBERS and _move_together(
            series.track, cell
        ):
            return outer
    return None


def _move_together(track: Track, cell: Index) -> bool:
    """Test whether the steps' means differ by more than the likelihood's own noise.

    A path of a few rare events would only follow that noise. Continuous rows have none of it.
    """
    weight, series = 1 / (track.known + 1e-12), track.series
    left = (
        track.y
        - np.bincount(series, weight * track.y)[series] / np.bincount(series, weight)[series]
    )
    squares = np.bincount(cell, weight * left) ** 2 / np.bincount(cell, weight)
    return bool(squares.mean() > 1 + 3 * (2 / len(squares)) ** 0.5)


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
    """Learn the regimes of a level and its parents.

    The groups get their paths, and the level no rows.

    `prior` is for the regressors beyond the calendar's, and `is_learnt` whether it is a guess.
    """
    parents: Hierarchy = ()
    if shares and (outer := parent_depth(series, depth)) is not None:
        groups, cell = hierarchy.measured(series, outer)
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
    n_knots = int(np.clip(room // 24, 8, n_knots))
    proposals = tuning.PROPOSALS[: 1 if roughly else None]
    return (learn_level(depth, track, start, learnt, n_regimes, n_knots, proposals, rng), *parents)
