"""Read dates in their usual spellings, and refuse to guess where 03/04/2025 could be two."""

from __future__ import annotations

import datetime as dt
import warnings

import numpy as np
import polars as pl
from dateutil import parser
from numpy.typing import NDArray

from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, as_text, first

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(?:\d{4}|\d{2})(?:$|[ ,t])"
_DATE = "|".join(
    (
        _YEAR_LAST,
        r"^\d{4}[./-]\d{1,2}[./-]\d{1,2}(?:$|[ t])",
        r"^\d{4}[/-](?:0[1-9]|1[0-2])$",
        r"^\d{1,2}[/-]\d{4}$",
        rf"^(?:[a-z]+,? )?(?:\d{{1,4}}(?:st|nd|rd|th|\.)?[ /-]?{_MONTH}|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?),?[ /-]?\d{{2,4}}\b",
        rf"^{_MONTH}[ /-]\d{{4}}$",
    )
)
_MICROSECONDS_A_DAY = 86_400e6


def is_date(text: pl.Series) -> pl.Series:
    """For tidy text: whether it has the shape of a date."""
    return text.str.contains(_DATE).fill_null(False)


def holds_dates(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime)


def read_days(table: Table, name: str) -> NDArray[np.float64]:
    """A column as days since 1970 in UTC, with NaN for gaps."""
    column = table[name]
    if not holds_dates(column):
        column = _parse(table, name)
    return (column.dt.epoch("us") / _MICROSECONDS_A_DAY).to_numpy()


def _parse(table: Table, name: str) -> pl.Series:
    text = tidy_text(table[name])
    # ISO dates are read in bulk; only the distinct others go through the general parser.
    iso = text.str.replace(r"^(\d{4}-\d\d-\d\d)$", "$1 00:00:00").str.replace("t", " ")
    dates = iso.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False, time_unit="us")
    dates = dates.set(~iso.str.contains(r"^\d{4}-").fill_null(False), None)
    rest = text.filter(dates.is_null()).drop_nulls().unique()
    rest = rest.filter(is_date(rest) | rest.str.contains(r"^\d{8}$"))
    if len(rest):
        day_first = _day_comes_first(table, name, text)
        pairs = zip(rest, rest.str.contains(_YEAR_LAST), strict=True)
        parsed = pl.Series(
            [_one(cell, day_first and late) for cell, late in pairs], dtype=dates.dtype
        )
        dates = dates.fill_null(text.replace_strict(rest, parsed, default=None))
    if (stray := text.is_not_null() & dates.is_null()).any():
        cell = as_text(table[name])[first(stray)][:60]
        raise table.error(
            name, first(stray), f"{cell!r} is not a date. Write it as 2025-04-03 or leave it empty."
        )
    return dates


def _one(cell: str, day_first: bool) -> dt.datetime | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # about names of time zones
            date = parser.parse(cell.upper(), default=dt.datetime(2000, 1, 1), dayfirst=day_first)
        return date.astimezone(dt.UTC).replace(tzinfo=None) if date.tzinfo else date
    except (ValueError, OverflowError):
        return None


def _day_comes_first(table: Table, name: str, text: pl.Series) -> bool:
    lead, mark, second = (text.str.extract(_YEAR_LAST, group) for group in (1, 2, 3))
    lead, second = lead.cast(pl.Int64), second.cast(pl.Int64)
    proves = {"dmy": (lead > 12).fill_null(False), "mdy": (second > 12).fill_null(False)}
    order = table.spelling.dates or max(proves, key=lambda order: proves[order].sum())
    if (against := proves["mdy" if order == "dmy" else "dmy"]).any():
        cell = text[first(against)]
        raise table.error(
            name,
            first(against),
            f"{cell!r} is not in the {order} order of the other dates. See --dates.",
        )
    unsure = ((lead != second) & (mark != ".")).fill_null(False)  # with dots, the day is first
    if unsure.any() and not table.spelling.dates and not proves[order].any():
        raise table.error(
            name,
            first(unsure),
            f"{text[first(unsure)]!r} could have the day or the month first. Say which, with "
            "--dates dmy or --dates mdy (in Python, pass dates).",
        )
    return order == "dmy"
