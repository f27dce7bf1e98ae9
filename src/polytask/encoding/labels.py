"""Class labels: spaces and letter case do not matter, and a label keeps the user's own type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.tables import limits
from polytask.tables.columns import Floats
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, as_text, cell_text, first, listing, refuse_long_cells

Label = str | int | float | bool


def find_classes(
    table: Table, original: Any = None, most: int = limits.CLASSES
) -> tuple[Label, ...]:
    """The labels of all columns, sorted, each in its commonest spelling.

    `original` is what the table was made from, whose cells have the types to hand back.
    """
    for name in table.names:
        _refuse_fractions(table, name)
        refuse_long_cells(table, name, "the label")
    text = pl.concat([as_text(table[name]) for name in table.names])
    cells = pl.DataFrame({"text": text, "key": _keys(text)}).with_row_index().drop_nulls()
    spellings = cells.group_by("key", "text").agg(pl.len(), pl.min("index"))
    found = spellings.sort("len", "text", descending=[True, False]).unique("key", keep="first")
    way_out = "If the target is a number, fit it as one."
    limits.refuse_beyond(most, len(found), f"Classes in {table.source}", way_out)
    places = [divmod(index, table.n_rows) for index in found["index"]]
    if original is None or isinstance(original, Table):
        labels = [table.fetch(column)[row] for column, row in places]
    else:
        grid = np.asarray(original, dtype=object).reshape(table.n_rows, -1)
        labels = [grid[row, column] for column, row in places]
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if not all(isinstance(label, int | float) for label in labels):
        labels = [cell_text(label) for label in labels]
    return tuple(sorted(labels))


def as_grades(grades: Any) -> tuple[Label, ...]:
    """The classes of an ordinal target, in the user's own order."""
    if isinstance(grades, str | set | Mapping) or not isinstance(grades, Iterable):
        raise PolytaskError(f"ordinal must list the grades from lowest to highest, not {grades!r}.")
    labels = [label.item() if isinstance(label, np.generic) else label for label in grades]
    limits.refuse_beyond(limits.CLASSES, len(labels), "Grades", "Fit the target as a number.")
    if not all(isinstance(label, int | float) for label in labels):
        labels = [cell_text(label) for label in labels]
    if (keys := _label_keys(labels)).null_count() or keys.n_unique() < len(labels):
        raise PolytaskError(
            f"ordinal has an empty or a repeated grade: {listing(labels, most=20)}."
        )
    return tuple(labels)


def read_labels(table: Table, name: str, classes: Sequence[Label]) -> Floats:
    """Each row's position in `classes`, with NaN for gaps."""
    known = _label_keys(classes)
    keys = _keys(table[name])
    codes = keys.replace_strict(known, range(len(known)), default=None, return_dtype=pl.Float64)
    if (unknown := codes.is_null() & keys.is_not_null()).any():
        label = as_text(table[name])[first(unknown)][:60]
        raise table.error(
            name,
            first(unknown),
            f"{label!r} is not one of the model's classes, {listing(classes, most=10)}. "
            "Correct it, or fit again to add a class.",
        )
    return codes.to_numpy()


def merge_classes(
    old: Sequence[Label], new: Sequence[Label]
) -> tuple[tuple[Label, ...], list[int]]:
    """Both lots, sorted and in the old spelling, and the position that each old one now has."""
    known = set(_label_keys(old))
    added = [label for label, key in zip(new, _label_keys(new), strict=True) if key not in known]
    merged = sorted([*old, *added], key=lambda label: (isinstance(label, str), label))
    position = {label: i for i, label in enumerate(merged)}
    return tuple(merged), [position[label] for label in old]


def _label_keys(classes: Sequence[Label]) -> pl.Series:
    return _keys(pl.Series([cell_text(label) for label in classes], dtype=pl.String))


def need_two(classes: Sequence[Label], where: str) -> None:
    if len(classes) < 2:
        raise PolytaskError(f"{where} has {len(classes)} class(es), and at least 2 are needed.")


def _keys(column: pl.Series) -> pl.Series:
    """One spelling for 1, 1.0 and true, since libraries and spreadsheets turn one into another."""
    whole = tidy_text(column).str.replace(r"^(-?\d+)[.,]0+$", "$1")
    return whole.replace({"true": "1", "false": "0"})


def _refuse_fractions(table: Table, name: str) -> None:
    if table[name].dtype.is_float():
        broken = (table[name].fill_nan(0) % 1 != 0).fill_null(False)
        if broken.any():
            raise table.error(
                name,
                first(broken),
                f"Unknown label type: {table[name][first(broken)]} is continuous, not a class. "
                "Use MultiTaskRegressor for numbers.",
            )
