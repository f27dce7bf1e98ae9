"""Series inside series. A task follows its group's path as far as its own rows say that it does.

A group's rows are the averages of its members at each step, so every level is the same kind of
model: its parent's path is just its last regressor. The last level is all tasks together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.kalman import Smoothed, Track
from polytask.model.terms.dynamic.level import Level, Outlook, roughness
from polytask.model.terms.dynamic.motion import loading_of
from polytask.tables.ids import ancestors

Hierarchy: TypeAlias = tuple[Level, ...]  # from the tasks outwards

FEWEST_MEMBERS = 4  # of a group at one step: the path of fewer would give their values away
_BACKFITS = 12


@dataclass(frozen=True)
class Series:
    """Rows whose loading still lacks the parent's path."""

    ids: Sequence[str]
    track: Track
    calendar: Calendar

    def cells(
        self, depth: int, *, in_steps: bool = True
    ) -> tuple[Series, Annotated[Index, "rows"]]:
        """Make an empty row for each group and time, and give each row's place among those."""
        names, parent = ancestors(self.ids, depth)
        steps, step = np.unique(
            self.track.time.round() if in_steps else self.track.time, return_inverse=True
        )
        cells, cell = np.unique(parent[self.track.series] * len(steps) + step, return_inverse=True)
        time, zero = steps[cells % len(steps)], np.zeros(len(cells))
        loading = loading_of(self.calendar.regressors(time), self.calendar.spread(time))
        track = Track(cells // len(steps), time, loading, zero, zero + 1, zero)
        return Series(names, track, self.calendar), cell

    def take(self, rows: Mask) -> Series:
        used, series = np.unique(self.track.series[rows], return_inverse=True)
        track = self.track.take(rows)._replace(series=series)
        return Series([self.ids[i] for i in used], track, self.calendar)

    def members(self, cell: Index) -> Annotated[Index, "cells"]:
        """Count the series that have rows in each cell."""
        return np.bincount(np.unique(cell * len(self.ids) + self.track.series) // len(self.ids))

    def following(self, path: Belief | None) -> Track:
        if path is None:
            return self.track
        return self.track._replace(loading=np.vstack([self.track.loading, path.mean]))


class Expected(NamedTuple):
    outlook: Outlook  # given the parent's path
    path: Belief | None

    @property
    def belief(self) -> Belief:
        outlook = self.outlook
        inherited = 0 if self.path is None else outlook.last_coefficient**2 * self.path.var
        return Belief(outlook.mean, outlook.var + inherited)


def _path(parents: Hierarchy, series: Series) -> Belief | None:
    if not parents:
        return None
    groups, cell = series.cells(parents[0].depth, in_steps=False)
    return Belief(*(part[cell] for part in expect(parents, groups, noisy=True).belief))


def expect(levels: Hierarchy, series: Series, *, noisy: bool) -> Expected:
    path = _path(levels[1:], series)
    return Expected(levels[0].outlook(series.ids, series.following(path), noisy=noisy), path)


def averaged(
    track: Track, cell: Index, is_free: np.ndarray, variance: Floats, follows: Floats | float = 1.0
) -> Belief:
    """Backfit each cell's effect in y = follows · effect + an intercept for `is_free` series.

    Without those intercepts, a large series that starts late would look like a common jump.
    """
    weight = 1 / (variance + np.median(variance) + 1e-300)
    precision = np.bincount(cell, weight * follows**2) + 1e-6 * np.median(weight)
    total, effect = np.bincount(track.series, weight) + 1e-300, np.zeros_like(precision)
    for _ in range(_BACKFITS):
        left = track.y - follows * effect[cell]
        intercept = is_free * (np.bincount(track.series, weight * left) / total)[track.series]
        effect = np.bincount(cell, weight * follows * (track.y - intercept)) / precision
    return Belief(effect, 1 / precision)


def own_variance(track: Track) -> Floats:
    """Approximate each row's variance around its series' course."""
    rough, count = roughness(track, track.series.max() + 1)
    typical = np.median(rough[count > 0]) if (count > 0).any() else 1.0
    return np.where(count > 0, rough, typical)[track.series] / 2 / track.weight + track.known


def measured(series: Series, depth: int, found: Expected | None = None) -> tuple[Series, Index]:
    """Estimate the groups' rows, from what their members show beyond what was `found` likely."""
    (groups, cell), track = series.cells(depth), series.track
    start = np.zeros(len(groups.track.y))
    if found is None or found.path is None or np.isinf(found.outlook.ahead).all():
        effect = averaged(track, cell, np.ones(len(cell), dtype=bool), own_variance(track))
        left = track._replace(y=track.y - effect.mean[cell])
        variance = own_variance(left)
        effect = averaged(track, cell, np.ones(len(cell), dtype=bool), variance)
        if found is not None and found.path is not None:  # carry on from the path so far
            start[cell] = found.path.mean
            sizes = np.bincount(groups.track.series)
            start = (np.bincount(groups.track.series, start) / sizes)[groups.track.series]
    else:
        outlook, is_new = found.outlook, np.isinf(found.outlook.ahead)
        variance = np.where(is_new, own_variance(track), outlook.var + outlook.noise + track.known)
        errors = track._replace(y=track.y - outlook.mean)
        effect = averaged(errors, cell, is_new, variance, outlook.last_coefficient)
        start[cell] = found.path.mean
    rows = groups.track._replace(y=start + effect.mean, known=effect.var / 4)
    return replace(groups, track=rows), cell


def update_parents(levels: Hierarchy, series: Series, fewest: int = FEWEST_MEMBERS) -> Hierarchy:
    """Extend the groups' paths. Steps that a path already has stay as they are."""
    if len(levels) == 1:
        return levels
    groups, cell = series.cells(levels[1].depth)
    is_ahead = expect(levels[1:], groups, noisy=True).outlook.ahead > 0.5
    is_ahead &= series.members(cell) >= fewest
    if not is_ahead.any():
        return levels
    groups, _ = measured(series, levels[1].depth, expect(levels, series, noisy=False))
    groups = groups.take(is_ahead)
    return (levels[0], *absorbed(update_parents(levels[1:], groups, 1), groups, noisy=True)[0])


def absorbed(levels: Hierarchy, series: Series, *, noisy: bool) -> tuple[Hierarchy, Smoothed]:
    """Filter the first level's series through these rows. The other levels stay as they are."""
    level, smoothed = levels[0].absorbed(series.ids, under(levels[1:], series), noisy=noisy)
    return (level, *levels[1:]), smoothed


def under(parents: Hierarchy, series: Series) -> Track:
    """Add the parents' path to the rows' regressors, as their own level learns from them."""
    return series.following(_path(parents, series))


def errors(
    levels: Hierarchy, series: Series, n_draws: int, rng: np.random.Generator, *, noisy: bool
) -> Annotated[Floats, "rows draws"]:
    """Draw the scores jointly, less their means."""
    outlook, path = expect(levels, series, noisy=noisy)
    normals = levels[0].normals(series.ids, series.following(path), n_draws, rng, noisy=noisy)
    found = normals * np.sqrt(outlook.var)[:, None]
    if path is not None:
        groups, cell = series.cells(levels[1].depth, in_steps=False)
        shared = errors(levels[1:], groups, n_draws, rng, noisy=True)
        found += outlook.last_coefficient[:, None] * shared[cell]
    return found
