"""Read dates in their usual spellings, and refuse to guess where 03/04/2025 could be two."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from dateutil import parser
from numpy.typing import NDArray

from polytask.tables import centuries
from polytask.tables.numbers import decimal_of, tidy, tidy_text
from polytask.tables.table import Habits, Table, distinct_text, first

Days = NDArray[np.float64]
Order = Literal["dmy", "mdy"]

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"
_YEAR = r"((?:1[5-9]|2[01])\d\d)"
_YEAR_LAST = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(?:\d{4}|\d{2})(?:$|[ ,t])"
# A period stands for its first day.
_PERIOD = rf"^{_YEAR}[ /:-]?(q[1-4]|h[12]|[mw]\d\d?)$"
_PERIOD_FIRST = rf"^(q[1-4]|h[12])[ /-]?{_YEAR}$"
_SHORT_MONTH = rf"^({_MONTH})[ '-]+(\d\d)$"  # Excel's Jan-24
_SPAN = r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"  # a week, from pandas
_SHORT_YEAR = (
    rf"^(?:\d{{1,2}}[./-] ?\d{{1,2}}[./-] ?|{_WEEKDAY}\d{{1,2}}{_ORDINAL}[ /-]?{_MONTH},?[ /-]?"
    rf"|{_WEEKDAY}{_MONTH}[ /-]\d{{1,2}}{_ORDINAL}(?:, ?|[ /-]))(\d\d)(?:$|[ ,t])"
)
_DATE = "|".join(
    (
        *(_YEAR_LAST, _PERIOD, _PERIOD_FIRST, _SHORT_MONTH, _SPAN),
        r"^\d{4}[./-]\d{1,2}[./-]\d{1,2}(?:$|[ t])",
        r"^(?:19|20)\d\d[/-](?:0[1-9]|1[0-2])$",
        r"^(?:0?[1-9]|1[0-2])[/-](?:19|20)\d\d$",
        rf"^{_WEEKDAY}\d{{1,4}}{_ORDINAL}[ /-]?{_MONTH},?[ /-]?\d{{2,4}}\b",
        rf"^{_WEEKDAY}{_MONTH}[ /-]\d{{1,2}}{_ORDINAL}(?:, ?|[ /-])\d{{2,4}}\b",
        rf"^{_MONTH}[ /-]\d{{4}}$",
        rf"^\d{{4}}[ /-]{_MONTH}$",
    )
)
_MONTHS_IN = {"q": 3, "h": 6, "m": 1}
# Names with one common meaning. CST, IST and BST have several.
_ZONE_HOURS = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_EPOCH = dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1)


class Moments(NamedTuple):
    """In days since 1970, with NaN for gaps."""

    local: Days  # as a clock on the wall shows them
    offset: Days  # ahead of UTC; NaN where none was given

    @property
    def utc(self) -> Days:
        """A time that has no offset is taken to be in UTC already."""
        return self.local - np.where(np.isnan(self.offset), 0, self.offset)


class _Century(parser.parserinfo):
    """Two digits stand for one of the hundred years from `start`, whatever today's date."""

    def __init__(self, start: int) -> None:
        super().__init__()
        self.start = start

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else self.start + (year - self.start) % 100


class _NamedZoneError(Exception):
    pass


def is_date(text: pl.Series) -> pl.Series:
    """For tidy text: whether it has the shape of a date."""
    return text.str.contains(_DATE).fill_null(False)


def holds_dates(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime)


def zone_of(column: pl.Series) -> str:
    return getattr(column.dtype, "time_zone", None) or ""


def _days(column: pl.Series) -> Days:
    return (column.to_numpy().astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def in_zone(utc: Days, zone: str) -> Days:
    """The local time there."""
    micros = pl.Series(np.round(utc * 86_400) * 1e6, nan_to_null=True).cast(pl.Int64)
    there = micros.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return _days(there.dt.replace_time_zone(None))


def read_days(table: Table, name: str, hint: str = "") -> Days:
    return read_moments(table, name, hint).utc


def read_moments(table: Table, name: str, hint: str = "") -> Moments:
    """`hint` ends a message of refusal."""
    column = table[name]
    if zone_of(column):
        local = _days(column.dt.replace_time_zone(None))
        return Moments(local, np.round((local - _days(column)) * 86_400) / 86_400)
    if holds_dates(column):
        return Moments(_days(column), np.full(len(column), np.nan))
    cells, codes = distinct_text(column)
    text = [tidy(cell) for cell in cells]
    found = [_iso(cell) for cell in text]
    if rest := [i for i, moment in enumerate(found) if moment is None and text[i]]:
        distinct = pl.Series(text, dtype=pl.String)
        day_first = _day_comes_first(table, name, distinct.gather(codes))
        shaped = (is_date(distinct) | distinct.str.contains(r"^\d{8}$")).to_numpy()
        year_last = distinct.str.contains(_YEAR_LAST).to_numpy()
        century = _Century(_first_year(table, name))
        for i in rest:
            problem = f"is not a date. Write it as 2025-04-03 or leave it empty{hint}"
            try:
                if shaped[i]:
                    found[i] = _general(text[i], day_first and year_last[i], century)
            except _NamedZoneError as zone:
                problem = f"has the zone {zone}, whose meaning is unsure. Write its offset, "
                problem += "such as +02:00"
            if found[i] is None:
                raise table.error(name, first(codes == i), f"{cells[i][:60]!r} {problem}.")
    return Moments(*np.array(list(map(_local_and_offset, found)))[codes].T)


def _local_and_offset(moment: dt.datetime | None) -> tuple[float, float]:
    if moment is None:
        return np.nan, np.nan
    offset = moment.utcoffset()
    return (
        moment.replace(tzinfo=None) - _EPOCH
    ) / _DAY, np.nan if offset is None else offset / _DAY


def _iso(cell: str) -> dt.datetime | None:
    """The commonest spelling, a hundred times faster than by the general parser."""
    try:
        return dt.datetime.fromisoformat(cell.upper()) if cell[4:5] == cell[7:8] == "-" else None
    except (ValueError, OverflowError):
        return None


def _general(cell: str, day_first: bool, century: _Century) -> dt.datetime | None:
    cell = re.sub(_SPAN, r"\1", re.sub(_PERIOD_FIRST, r"\2\1", cell))
    cell = re.sub(_SHORT_MONTH, r"1 \1 \2", cell)
    # The parser would read GMT+2 as POSIX does, two hours behind.
    cell = re.sub(r"(?:gmt|utc) ?([+-][\d:]+)(?: \(.*\))?$", r"\1", cell)
    try:
        if period := re.match(_PERIOD, cell):
            year, unit, number = int(period[1]), period[2][0], int(period[2][1:])
            if unit == "w":
                return dt.datetime.fromisocalendar(year, number, 1)
            return dt.datetime(year, 1 + (number - 1) * _MONTHS_IN[unit], 1)
        start = dt.datetime(2000, 1, 1)
        moment = parser.parse(
            cell.upper(), century, default=start, dayfirst=day_first, tzinfos=_offset
        )
        moment.utcoffset()  # which refuses one of a day or more
    except (ValueError, OverflowError):
        return None
    return moment


def _offset(zone: str | None, offset: int | None) -> int | None:
    if zone is None or offset is not None:
        return offset
    if zone not in _ZONE_HOURS:
        raise _NamedZoneError(zone)
    return 3600 * _ZONE_HOURS[zone]


def _first_year(table: Table, name: str) -> int:
    if table.habits.first_years is None:
        return table.of_whole(_first_short_year, name) or centuries.POSIX
    return dict(table.habits.first_years).get(name, centuries.POSIX)


def _first_short_year(table: Table, name: str) -> int | None:
    """None if no year has two digits."""
    if holds_dates(table[name]):
        return None
    text = tidy_text(table[name])
    years = text.str.extract(_SHORT_YEAR).fill_null(text.str.extract(_SHORT_MONTH, 2))
    if not (distinct := years.cast(pl.Int64, strict=False).drop_nulls().unique().to_list()):
        return None
    if (span := centuries.span_of(distinct)) is None:
        row = first(years.is_not_null())
        raise table.error(
            name,
            row,
            f"{text[row]!r} could be in either century, since the column's years go nearly all "
            "round from 00 to 99. Write them with four digits.",
        )
    return centuries.first_year(*span)


def first_year_of(table: Table, name: str) -> int:
    """Of the hundred that two digits stand for in this column, now and in later tables."""
    if found := table.of_whole(_first_short_year, name):
        return found
    days = read_days(table, name)
    years = 1970 + days[~np.isnan(days)] // 365.2425
    return (
        centuries.first_year(int(years.min()), int(years.max())) if len(years) else centuries.POSIX
    )


def _proofs(text: pl.Series) -> dict[Order, pl.Series]:
    """For each order, the cells that could have no other."""
    lead, second = (text.str.extract(_YEAR_LAST, group).cast(pl.Int64) for group in (1, 3))
    return {"dmy": (lead > 12).fill_null(False), "mdy": (second > 12).fill_null(False)}


def _commoner(proofs: dict[Order, pl.Series]) -> Order | None:
    order = max(proofs, key=lambda order: proofs[order].sum())
    return order if proofs[order].any() else None


def _proven_order(table: Table, name: str) -> Order | None:
    return _commoner(_proofs(tidy_text(table[name])))


def habits_of(table: Table, dated: Sequence[str]) -> Habits:
    """Note how a table spells its numbers, and these columns of dates."""
    orders = tuple((name, order) for name in dated if (order := order_of(table, name)))
    return Habits(decimal_of(table), orders, tuple((n, first_year_of(table, n)) for n in dated))


def order_of(table: Table, name: str) -> Order | None:
    """As the user says or, failing that, as the column proves."""
    if table.spelling.dates or holds_dates(table[name]):
        return table.spelling.dates
    return table.of_whole(_proven_order, name)


def _day_comes_first(table: Table, name: str, text: pl.Series) -> bool:
    lead, mark, second = (text.str.extract(_YEAR_LAST, group) for group in (1, 2, 3))
    lead, second, proves = lead.cast(pl.Int64), second.cast(pl.Int64), _proofs(text)
    known = order_of(table, name) or _commoner(proves) or dict(table.habits.orders).get(name)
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
