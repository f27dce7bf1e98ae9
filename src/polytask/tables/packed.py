"""Dates that are written as numbers: packed as in 202312, or split over a few columns."""

from __future__ import annotations

import calendar
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import PolytaskError
from polytask.tables.contents import contents_of
from polytask.tables.numbers import read_numbers, tidy_text
from polytask.tables.table import Table, first, fold_name, listing

Dates = NDArray[np.datetime64]
Numbers = NDArray[np.float64]


class _Packing(NamedTuple):
    unit: str
    year: int  # what one year counts for
    divisor: int = 1


_MOST = {"quarter": 4, "month": 12, "week": 53, "day": 1231}  # a day is its month, then itself
_PACKED = {
    "202312": _Packing("month", 100),
    "202352": _Packing("week", 100),
    "20231231": _Packing("day", 10_000),
    "2023.12": _Packing("month", 100, 100),
    "2023.4": _Packing("quarter", 10, 10),
}
_SERIAL, _EXCEL_EPOCH = "Excel", np.datetime64("1899-12-30")
_DATE_NAME = re.compile(r"dat|day|week|month|period")
_MONTHS = {name.lower(): i for i, name in enumerate(calendar.month_abbr) if i}


def spelling_of(table: Table, names: Sequence[str]) -> str:
    """A key of `_PACKED`, the unit of the columns after a year's, or "" for an ordinary column."""
    if len(names) > 3:
        raise PolytaskError(
            "order_by takes a year and a quarter, month or week, and perhaps a day."
        )
    if len(names) > 1:
        most = np.nanmax(_part(table, names[1]))
        named = [unit for unit in _MOST if unit in fold_name(names[1]) and unit != "day"]
        fitting = [unit for unit, limit in _MOST.items() if most <= limit and unit != "day"]
        return "day" if len(names) == 3 else [*named, *fitting, "week"][0]
    if contents_of(table[names[0]]) != "number":
        return ""
    values = np.unique(read_numbers(table, names[0]))
    for spelling in _PACKED:
        if len(values) > 1 and not np.isnat(_unpacked(values, spelling)).any():
            return spelling
    is_serial = ((values > 20_000) & (values < 70_000) & (values % 1 == 0)).all()
    return _SERIAL if is_serial and _DATE_NAME.search(fold_name(names[0])) else ""


def _part(table: Table, name: str) -> Numbers:
    """A month may have its name, and a quarter or a week its letter."""
    if contents_of(table[name]) == "number":
        return read_numbers(table, name)
    text = tidy_text(table[name])
    months = text.str.head(3).replace_strict(_MONTHS, default=None)
    return months.fill_null(text.str.extract(r"^[a-z ]*(\d\d?)$").cast(int)).cast(float).to_numpy()


def _dates(year: Numbers, part: Numbers, unit: str) -> Dates:
    """NaT where there is no such date. Weeks are ISO's, and start on Mondays."""
    is_good = (
        (year > 1800)
        & (year < 2300)
        & (part >= 1)
        & (part <= _MOST[unit])
        & ((year + part) % 1 == 0)
    )
    years, count = (np.where(is_good, x, 0).astype(int) for x in (year - 1970, part))
    start = years.astype("M8[Y]")
    if unit == "week":
        dates = np.busday_offset(start.astype("M8[D]") + 3, 0, "backward", "Mon") + 7 * (count - 1)
    elif unit == "day":
        month = start.astype("M8[M]") + count // 100 - 1
        dates = month.astype("M8[D]") + count % 100 - 1
        is_good &= (dates.astype("M8[M]") == month) & (count > 100)
    else:
        dates = (start.astype("M8[M]") + (count - 1) * 12 // _MOST[unit]).astype("M8[D]")
    return np.where(is_good, dates, np.datetime64("NaT"))


def _unpacked(values: Numbers, spelling: str) -> Dates:
    if spelling == _SERIAL:
        return _EXCEL_EPOCH + np.floor(values).astype("m8[D]")
    unit, year, divisor = _PACKED[spelling]
    return _dates(*np.divmod((values * divisor).round(4), year), unit)


def read_packed(table: Table, names: Sequence[str], spelling: str) -> Dates:
    year, *parts = (_part(table, name) for name in names)
    if parts:
        dates = _dates(year, 100 * parts[0] + parts[1] if parts[1:] else parts[0], spelling)
    else:
        dates = _unpacked(year, spelling)
    if (is_bad := np.isnat(dates)).any():
        like = (
            f"a year and a {spelling} in {listing(names)}" if parts else f"a date like {spelling}"
        )
        raise table.error(names[-1], first(is_bad), f"this is not {like}.")
    return dates


def write_packed(dates: pl.Series, names: Sequence[str], spelling: str) -> list[pl.Series]:
    if spelling == _SERIAL:
        return [(dates.cast(int) - int(_EXCEL_EPOCH.astype(int))).alias(names[0])]
    unit, times = _PACKED[spelling].unit if len(names) == 1 else spelling, dates.dt
    year = (times.iso_year() if unit == "week" else times.year()).cast(int)
    parts = [getattr(times, each)().cast(int) for each in ["month"] * (unit == "day") + [unit]]
    if len(names) > 1:
        return [part.alias(name) for part, name in zip([year, *parts], names, strict=True)]
    _, size, divisor = _PACKED[spelling]
    packed = year * size + (100 * parts[0] + parts[1] if parts[1:] else parts[0])
    return [(packed if divisor == 1 else (packed / divisor).round(2)).alias(names[0])]
