"""A table's own columns for Excel or Parquet: as numbers and dates where text would mislead."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.tables.dates import read_moments
from polytask.tables.numbers import decimal_of, read_numbers, tidy_text
from polytask.tables.table import Table

Use = Literal["number", "date", "name"]  # what a model takes a column for

_DIGITS = 15  # that Excel and a float keep
_WHOLE = r"^(?:0|-?[1-9]\d{0,14})$"
# A unit, a truth, a leading zero or a long code says more than its number does.
_MORE_THAN_A_NUMBER = r"\p{Sc}|%|true|false|^0\d|^-?\d{16,}$"
_TIME = r"(?:[ t]\d\d?:\d\d(?::\d\d)?)?$"
_ISO = r"^\d{4}-\d\d-\d\d" + _TIME
_YEAR_LAST = r"^\d\d?[./-]\d\d?[./-]\d{4}" + _TIME
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def for_excel(table: Table, uses: Mapping[str, Use]) -> dict[str, pl.Series]:
    """A spreadsheet should be able to add up or sort a column that came as text."""
    columns = {name: _typed(table, name, uses.get(name)) for name in table.names}
    for name, column in columns.items():
        if column.dtype == pl.String and column.str.contains(_WHOLE).all():
            columns[name] = column.cast(pl.Int64)
    return columns


def for_parquet(table: Table, uses: Mapping[str, Use]) -> dict[str, pl.Series]:
    """What came from Parquet has its types already."""
    is_workbook = table.source.lower().removesuffix(".gz").endswith(_WORKBOOKS)
    if table.spelling.separator is None and not is_workbook:
        return {name: table[name] for name in table.names}
    return {name: _typed(table, name, uses.get(name)) for name in table.names}


def _typed(table: Table, name: str, use: Use | None) -> pl.Series:
    """As the model reads it. Any other column stays text unless it can mean only one thing."""
    column = table[name]
    if column.dtype != pl.String or use == "name" or not (text := tidy_text(column)).count():
        return column
    with suppress(PolytaskError):  # it could be read in two ways, or in none
        if text.str.contains(f"{_ISO}|{_YEAR_LAST}").all():
            return _dates(table, name)
        if use == "number" and not text.str.contains(_MORE_THAN_A_NUMBER).any():
            return pl.Series(read_numbers(table, name), nan_to_null=True)
        if use is None and table.of_whole(_holds_plain_numbers, name, mark := _mark(table)):
            values = pl.Series(read_numbers(table, name), nan_to_null=True)
            if values.equals(_values(text, mark)):
                return values.cast(pl.Int64) if text.str.contains(_WHOLE).all() else values
    return column


def _dates(table: Table, name: str) -> pl.Series:
    days = read_moments(table, name).local
    micros = pl.Series(np.round(days * 86_400) * 1e6, nan_to_null=True).cast(pl.Int64)
    moments = micros.cast(pl.Datetime("us"))
    return moments if table[name].str.contains(":").any() else moments.cast(pl.Date)


def _mark(table: Table) -> str:
    """Where commas part the cells, 1,2 is as likely to be a list."""
    found = decimal_of(table) or table.habits.decimal or "."
    return table.spelling.decimal or ("." if table.spelling.separator == "," else found)


def _values(text: pl.Series, mark: str) -> pl.Series:
    bare = text.str.replace_all("," if mark == "." else ".", "", literal=True)
    return bare.str.replace(",", ".", literal=True).cast(pl.Float64)


def _holds_plain_numbers(table: Table, name: str, mark: str) -> bool:
    """Whether nothing is lost with the spelling, as it is of 007, or of 1.10 beside 1.2."""
    text, group = tidy_text(table[name]).drop_nulls().unique(), "," if mark == "." else "."
    whole = rf"0|[1-9]\d{{0,{_DIGITS - 1}}}|[1-9]\d{{0,2}}(?:[{group}]\d{{3}}){{1,4}}"
    if not text.str.contains(rf"^-?(?:{whole})(?:[{mark}]\d+)?(?:e[+-]\d\d)?$").all():
        return False
    decimals = text.str.extract(rf"[{mark}](\d+)").drop_nulls()
    is_padded = decimals.str.contains(r"\d0$").any()
    if is_padded and decimals.str.len_chars().n_unique() > 1:
        return False
    return _values(text, mark).n_unique() == len(text)
