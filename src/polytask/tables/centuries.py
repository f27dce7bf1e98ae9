"""Which hundred years a column's two-digit years stand for."""

from __future__ import annotations

from collections.abc import Collection

POSIX = 1969  # the first year for a model that has no other on record

_PRESENT = range(20, 46)  # where a table's years are likeliest to end
_CLEAR_GAP, _WIDE_GAP = 10, 25  # years without a date, near the present and elsewhere
_NOW, _FUTURE_COST = 2026, 3  # fixed, so that a table is read alike in any year
_EARLIEST_MIDDLE = 1940
_OLDEST_BIRTHS = 1930


def span_of(years: Collection[int]) -> tuple[int, int] | None:
    """The first and the last year in full, or None if no gap shows where they start."""
    ring = sorted(years)
    near, wide = [], []
    for end, start in zip(ring, [*ring[1:], ring[0]], strict=True):
        length = (end - start) % 100
        earliest = _EARLIEST_MIDDLE + (start + length // 2 - _EARLIEST_MIDDLE) % 100 - length // 2
        gap = 100 - length
        if gap >= _CLEAR_GAP and any((start - year) % 100 <= gap for year in _PRESENT):
            near.append((earliest, earliest + length))
        elif gap >= _WIDE_GAP:
            wide.append((earliest, earliest + length))
    # The shortest run is the likeliest, unless it reaches far into the future.
    return min(
        near or wide,
        key=lambda run: run[1] - run[0] + _FUTURE_COST * max(run[1] - _NOW, 0),
        default=None,
    )


def first_year(earliest: int, latest: int) -> int:
    """Of a hundred years that hold these, with room for later tables on both sides."""
    centred = (earliest + latest) // 2 - 49
    return max(centred, min(_OLDEST_BIRTHS, earliest - 5), latest - 94)
