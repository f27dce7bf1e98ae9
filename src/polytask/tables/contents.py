"""Decide what a column holds."""

from __future__ import annotations

from typing import Literal

import polars as pl

from polytask.tables.dates import holds_dates, is_date
from polytask.tables.hours import holds_hours, is_time
from polytask.tables.numbers import is_number, is_truth, plain_numbers, tidy_text

Contents = Literal["number", "date", "hours", "text"]

HINT = "; if the column holds categories, say so with --categorical (in Python, its dtype)"


def contents_of(column: pl.Series) -> Contents:
    """A column that is nearly all numbers or dates is one of those, and the rest are mistakes."""
    if holds_dates(column):
        return "date"
    if holds_hours(column):
        return "hours"
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return "number"
    if column.dtype in (pl.Categorical, pl.Enum):
        return "text"
    if plain_numbers(column) is not None:
        return "number"
    text = tidy_text(column).drop_nulls()
    if is_truth(text):
        return "number"
    contents: Contents
    for contents, test in (("number", is_number), ("date", is_date), ("hours", is_time)):
        fitting = text.filter(test(text))
        strays = len(text) - len(fitting)
        few = strays <= len(text) // 20 or (strays == 1 and len(fitting) > 1)
        if contents == "hours" and strays and fitting.n_unique() <= 20:
            break  # dilutions such as 1:20, 1:40 and 1:80
        if few or (
            strays < len(fitting)
            and fitting.n_unique() > 20 >= text.n_unique() - fitting.n_unique()
        ):
            return contents
    return "text"
