"""Read times of day and durations as hours."""

from __future__ import annotations

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables.numbers import read_numbers, tidy
from polytask.tables.table import Table, distinct_text, first

_SIXTY = r"([0-5]\d)"
_SECONDS = r"(?::([0-5]\d(?:[.,]\d+)?))?"
_TWELVE_HOURS = rf"^(0?\d|1[0-2])(?:[:.]{_SIXTY}{_SECONDS})? ?([ap])\.? ?m\.?$"
_DAYS = r"(?:(-?\d+) days?,? \+?)?"  # as Python and pandas write a duration
_OFFSET = r"(?: ?(?:z|utc|[+-]\d\d:?\d\d))?"  # the local clock is what counts
_CLOCK = rf"^{_DAYS}(-?)(\d{{1,3}})[:h]{_SIXTY}{_SECONDS}{_OFFSET}$"


def holds_hours(column: pl.Series) -> bool:
    return column.dtype in (pl.Time, pl.Duration)


def is_time(text: pl.Series) -> pl.Series:
    """For tidy text: whether it is a time of day or a duration."""
    fits = text.str.contains(f"{_TWELVE_HOURS}|{_CLOCK}").fill_null(False)
    if text.str.contains(r":\d\d:").any():  # beside 1:02:10, 59:30 would be minutes
        return fits & ~text.str.contains(r"^(2[5-9]|[3-5]\d):\d\d$")
    return fits


def read_hours(table: Table, name: str, hint: str = "") -> NDArray[np.float64]:
    """With NaN for gaps. A plain number is so many hours. `hint` ends a message of refusal."""
    column = table[name]
    if column.dtype.is_numeric():
        return read_numbers(table, name)
    if holds_hours(column):
        return np.asarray(column.cast(pl.Duration("us")).to_numpy() / np.timedelta64(1, "h"))
    cells, codes = distinct_text(column)
    found = [_hours(tidy(cell)) for cell in cells]
    if None in found:
        at = found.index(None)
        problem = f"is not a time. Write it as 08:30 or leave it empty{hint}"
        raise table.error(name, first(codes == at), f"{cells[at][:60]!r} {problem}.")
    return np.array(found, np.float64)[codes]


def _hours(cell: str) -> float | None:
    if match := re.match(_CLOCK, cell):
        days, sign, hours, minutes, seconds = match.groups("0")
        return 24 * float(days) + (-1 if sign else 1) * (float(hours) + _part(minutes, seconds))
    if match := re.match(_TWELVE_HOURS, cell):
        hours, minutes, seconds, half = match.groups("0")
        return float(hours) % 12 + 12 * (half == "p") + _part(minutes, seconds)
    if re.fullmatch(r"-?\d{1,3}(\.\d+)?", cell):
        return float(cell)
    return None if cell else np.nan


def _part(minutes: str, seconds: str) -> float:
    return float(minutes) / 60 + float(seconds.replace(",", ".")) / 3600
