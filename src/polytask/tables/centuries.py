"""Which hundred years a column's two-digit years stand for."""

from __future__ import annotations

from collections.abc import Collection

POSIX = 1969  # the first year for a model that has no other on record

_PRESENT = range(20, 46)  # where a table's years are likeliest to end
_CLEAR_GAP, _WIDE_GAP = 10, 25  # years without a date, near the present and elsewhere
_MOST_YEARS = 60  # a longer gap leaves a run so short that it is surely whole
_EARLIEST_MIDDLE = 1940
_OLDEST_BIRTHS = 1930


def span_of(years: Collection[int]) -> tuple[int, int] | None:
    """The first and the last year in full, or None if no gap shows where they start."""
    ring = sorted(years)
    gaps = [
        ((start - end - 1) % 100 + 1, start)
        for end, start in zip(ring, [*ring[1:], ring[0]], strict=True)
    ]

    def present_in(length: int, start: int) -> int:
        return sum((start - year) % 100 <= length for year in _PRESENT)

    near = [gap for gap in gaps if gap[0] >= _CLEAR_GAP and present_in(*gap)]
    if not (found := near or [gap for gap in gaps if gap[0] >= _WIDE_GAP]):
        return None
    length, start = max(found, key=lambda gap: (gap[0] > _MOST_YEARS, present_in(*gap), gap))
    half = (100 - length) // 2
    start = _EARLIEST_MIDDLE + (start + half - _EARLIEST_MIDDLE) % 100 - half
    return start, start + 100 - length


def first_year(earliest: int, latest: int) -> int:
    """Of a hundred years that hold these, with room for later tables on both sides."""
    centred = (earliest + latest) // 2 - 49
    return max(centred, min(_OLDEST_BIRTHS, earliest - 5), latest - 94)
