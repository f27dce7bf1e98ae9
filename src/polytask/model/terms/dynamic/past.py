"""A series' smoothed past, in a fixed number of knots: exact lately, and coarser long ago."""

from __future__ import annotations

from typing import Annotated, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.ragged import rank_within

# Time, value and variance. Times rise, and are infinite where a knot is not in use.
Knots: TypeAlias = Annotated[Floats, "3 series knots"]


def no_knots(n_series: int, size: int) -> Knots:
    knots = np.zeros((3, n_series, size))
    knots[0] = np.inf
    return knots


def extended(knots: Knots, series: Index, new: Annotated[Floats, "3 rows"]) -> Knots:
    """Add rows to the knots. If there are too many, half of the places go to the latest times."""
    (_, n_series, size), used = knots.shape, np.isfinite(knots[0])
    series, rows = np.append(used.nonzero()[0], series), np.hstack([knots[:, used], new])
    order = np.lexsort((rows[0], series))
    series, (time, value, variance) = series[order], rows[:, order]
    is_next = np.append(True, (np.diff(time) != 0) | (np.diff(series) != 0))
    first, distinct = np.searchsorted(series, series), is_next.cumsum()
    rank, count = distinct - distinct[first], np.bincount(series, is_next).astype(int)[series]

    n_old = np.where(count > size, count - size // 2, 0)
    end = time[np.searchsorted(distinct, distinct[first] + n_old)]
    share = (time - time[first]) / np.maximum(end - time[first], 1e-300)
    place = np.where(rank < n_old, np.minimum(share, 1) * (size // 2) * (1 - 1e-9), size + rank)
    key = series * (size + rank.max() + 1) + place.astype(int)
    _, kept, cell = np.unique(key, return_index=True, return_inverse=True)
    # One knot stands for those that are dropped after it, and is as unsure as they differ.
    scatter = np.bincount(cell, (value - value[kept][cell]) ** 2) / np.bincount(cell)
    variance, knots = np.maximum(variance[kept], scatter), no_knots(n_series, size)
    knots[:, series[kept], rank_within(series[kept], kept)] = time[kept], value[kept], variance
    return knots


def interpolated(knots: Knots, series: Index, time: Floats) -> tuple[Floats, Floats, Floats]:
    """Interpolate a series' past.

    It gives the value, its variance, and the gap over which a walk would add as much as is unknown.
    """
    low, high = np.zeros(len(time), dtype=np.intp), np.isfinite(knots[0]).sum(1)[series] - 1
    for _ in range(knots.shape[-1].bit_length()):
        middle = (low + high) // 2
        is_before = knots[0, series, middle] <= time
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    before, after = knots[:, series, low], knots[:, series, high]
    width = after[0] - before[0]
    share = ((time - before[0]) / np.where(width > 0, width, np.inf)).clip(0, 1)
    at, value, variance = before + share * (after - before)
    return value, variance, np.abs(time - at) + share * (1 - share) * width


def has_row(knots: Knots, series: Index, time: Floats, n_rows: Floats, tolerance: float) -> Mask:
    """Test whether a series with one row at each time had one at these.

    A thinned past does not say. There, rows count as known if they outnumber its empty steps.
    """
    times, n_used = knots[0], np.isfinite(knots[0]).sum(1)[series]
    first, last = times[series, 0], times[series, np.maximum(n_used - 1, 0)]
    exact_from = times[series, np.maximum(n_used - times.shape[1] // 2, 0)]
    found = (n_rows > n_used) & (first <= time) & (time < exact_from)
    found[found] = (
        np.bincount(series, found)[series[found]]
        > (last[found] - first[found]).round() + 1 - n_rows[found]
    )
    if (at := n_used > 0).any():
        found[at] |= interpolated(knots, series[at], time[at])[2] < tolerance
    return found
