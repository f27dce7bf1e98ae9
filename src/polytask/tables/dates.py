"""Read dates in their usual spellings, and refuse to guess where 03/04/2025 could be two."""

from __future__ import annotations

import datetime as dt

import numpy as np
import polars as pl
from dateutil import parser
from numpy.typing import NDArray

from polytask.tables.numbers import tidy, tidy_text
from polytask.tables.table import Table, distinct_text, first, in_utc

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"
_YEAR_LAST = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(?:\d{4}|\d{2})(?:$|[ ,t])"
_DATE = "|".join(
    (
        _YEAR_LAST,
        r"^\d{4}[./-]\d{1,2}[./-]\d{1,2}(?:$|[ t])",
        r"^(?:19|20)\d\d[/-](?:0[1-9]|1[0-2])$",
        r"^(?:0?[1-9]|1[0-2])[/-](?:19|20)\d\d$",
        rf"^{_WEEKDAY}\d{{1,4}}{_ORDINAL}[ /-]?{_MONTH},?[ /-]?\d{{2,4}}\b",
        rf"^{_WEEKDAY}{_MONTH}[ /-]\d{{1,2}}{_ORDINAL}(?:, ?|[ /-])\d{{2,4}}\b",
        rf"^{_MONTH}[ /-]\d{{4}}$",
    )
)
_EPOCH = dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1)
_ONE_DAY = np.timedelta64(1, "D")


def is_date(text: pl.Series) -> pl.Series:
    """For tidy text: whether it has the shape of a date."""
    return text.str.contains(_DATE).fill_null(False)


def holds_dates(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime)


def read_days(table: Table, name: str, hint: str = "") -> NDArray[np.float64]:
    """A column as days since 1970 in UTC, with NaN for gaps. `hint` ends a message of refusal."""
    column = table[name]
    if holds_dates(column):
        return np.asarray((column.to_numpy().astype("M8[us]") - np.datetime64(0, "us")) / _ONE_DAY)
    cells, codes = distinct_text(column)
    text = [tidy(cell) for cell in cells]
    days = np.array([_iso(cell) for cell in text])
    filled = np.array([bool(cell) for cell in text])
    if (rest := np.flatnonzero(filled & np.isnan(days))).size:
        distinct = pl.Series(text, dtype=pl.String)
        day_first = _day_comes_first(table, name, distinct.gather(codes))
        shaped = (is_date(distinct) | distinct.str.contains(r"^\d{8}$")).to_numpy()
        year_last = distinct.str.contains(_YEAR_LAST).to_numpy()
        for i in rest:
            days[i] = _general(text[i], day_first and year_last[i]) if shaped[i] else np.nan
            if np.isnan(days[i]):
                raise table.error(
                    name,
                    first(codes == i),
                    f"{cells[i][:60]!r} is not a date. Write it as 2025-04-03 or leave it "
                    f"empty{hint}.",
                )
    return days[codes]


def _iso(cell: str) -> float:
    """The commonest spelling, a hundred times faster than by the general parser."""
    try:
        if cell[4:5] == cell[7:8] == "-":
            return (in_utc(dt.datetime.fromisoformat(cell.upper())) - _EPOCH) / _DAY
    except (ValueError, OverflowError):
        pass
    return np.nan


def _general(cell: str, day_first: bool) -> float:
    try:
        # Only offsets count: what a zone's name means would depend on the computer's own zone.
        date = parser.parse(
            cell.upper(),
            default=dt.datetime(2000, 1, 1),
            dayfirst=day_first,
            tzinfos=lambda _, offset: offset,
        )
        return (in_utc(date) - _EPOCH) / _DAY
    except (ValueError, OverflowError):
        return np.nan


def _proofs(text: pl.Series) -> dict[str, pl.Series]:
    """For each order, the cells that could have no other."""
    lead, second = (text.str.extract(_YEAR_LAST, group).cast(pl.Int64) for group in (1, 3))
    return {"dmy": (lead > 12).fill_null(False), "mdy": (second > 12).fill_null(False)}


def _commoner(proofs: dict[str, pl.Series]) -> str | None:
    order = max(proofs, key=lambda order: proofs[order].sum())
    return order if proofs[order].any() else None


def _proven_order(table: Table, name: str) -> str | None:
    return _commoner(_proofs(tidy_text(table[name])))


def _day_comes_first(table: Table, name: str, text: pl.Series) -> bool:
    lead, mark, second = (text.str.extract(_YEAR_LAST, group) for group in (1, 2, 3))
    lead, second, proves = lead.cast(pl.Int64), second.cast(pl.Int64), _proofs(text)
    known: str | None = table.spelling.dates
    known = known or table.of_whole(_proven_order, name) or _commoner(proves)
    order = known or "dmy"
    if (against := proves["mdy" if order == "dmy" else "dmy"]).any():
        cell = text[first(against)]
        raise table.error(
            name,
            first(against),
            f"{cell!r} is not in the {order} order of this column. See --dates.",
        )
    unsure = ((lead != second) & (mark != ".")).fill_null(False)  # with dots, the day is first
    if unsure.any() and not known:
        raise table.error(
            name,
            first(unsure),
            f"{text[first(unsure)]!r} could have the day or the month first. Say which, with "
            "--dates dmy or --dates mdy (in Python, pass dates).",
        )
    return order == "dmy"
