"""A sheet with a column for each month or year, as a table with a row for each."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import polars as pl

from polytask.tables.dates import is_date
from polytask.tables.numbers import read_numbers, tidy
from polytask.tables.reading import matching
from polytask.tables.table import Table

_YEAR = re.compile(
    r"^[xy]?((?:1[89]|2[01])\d\d(?:\d\d)?)(?:\.0| \[yr\d{4}\])?$"
)  # as R and the World Bank write it


def as_panel(table: Table, time: object, target: object) -> Table:
    """If it has neither of these columns, but has periods for names. Empty cells give no row."""
    if not (isinstance(time, str) and isinstance(target, str)):
        return table
    if matching(time, table.names) or matching(target, table.names):
        return table
    labels = pl.Series([_YEAR.sub(r"\1", tidy(name)) for name in table.names])
    is_period = (is_date(labels) | labels.str.contains(r"^\d{4}(\d\d)?$")).to_numpy()
    if not is_period.any():
        return table
    periods = np.array(table.names)[is_period].tolist()
    values = np.array([read_numbers(table, name) for name in periods])
    row, period = np.nonzero(~np.isnan(values.T))
    panel = table.without(periods).take(row).adding(time, labels.filter(is_period).gather(period))
    return replace(panel.adding(target, pl.Series(values[period, row])))  # with no tie to the sheet
