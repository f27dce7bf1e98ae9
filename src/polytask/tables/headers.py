"""Find a file's header among titles and notes, and name its columns."""

from __future__ import annotations

import fnmatch
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import PolytaskError
from polytask.tables import limits
from polytask.tables.table import Table, cell_text, fold_name
from polytask.tables.writing import unescape

HEADER_WITHIN = 100  # rows

Row = Sequence[Any]


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that equal `pattern` or, failing that, match it as a shell pattern."""
    names = list(names)
    for matches in (
        [name for name in names if name == pattern],
        [name for name in names if fold_name(name) == fold_name(pattern)],
    ):
        if matches:
            return matches
    return [
        name for name in names if fnmatch.fnmatchcase(name.strip().casefold(), pattern.casefold())
    ]


def labels(row: Row) -> list[str]:
    cells = [cell_text(cell) or "" for cell in row]
    if any(cell.startswith("'") for cell in cells):
        cells = unescape(pl.Series(cells)).to_list()
    return [cell.strip() for cell in cells]


def hits(row: Row, wanted: Sequence[str]) -> int:
    cells = [cell for cell in labels(row) if cell]
    folded = set(map(fold_name, cells))
    return sum(
        fold_name(name) in folded or ("*" in name and bool(matching(name, cells)))
        for name in wanted
    )


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def extent(row: Row) -> int:
    return max(i for i, cell in enumerate(row) if not is_blank(cell)) + 1


def header_row(rows: Sequence[Row], wanted: Sequence[str], source: str) -> int:
    """The first row with most of the wanted names or, with none to go by, of the usual width."""
    if not rows:
        raise PolytaskError(f"{source} is empty.")
    fits = []
    for row in rows if wanted else ():
        # A title of one cell may be a column's name too, such as "Sales".
        fits.append((hits(row, wanted), sum(not is_blank(cell) for cell in row) > 1))
        if fits[-1] == (len(wanted), True):
            break
    if any(found for found, _ in fits):
        return fits.index(max(fits))
    extents = [extent(row) for row in rows]
    usual = statistics.median_high(extents)
    return next(i for i, extent in enumerate(extents) if extent >= usual)


def refuse_width(width: int, source: str) -> None:
    limits.refuse_beyond(limits.COLUMNS, width, f"Columns in {source}", "Leave some out.")


def column_names(header: Row) -> list[str]:
    return [label or f"Unnamed: {i}" for i, label in enumerate(labels(header))]


def table_under(
    header: Row, columns: Sequence[pl.Series], numbers: NDArray[np.intp], source: str
) -> Table:
    """Without the columns that have neither a name nor a cell."""
    every = column_names(header)
    keep = [i for i, column in enumerate(columns) if not is_blank(header[i]) or column.count()]

    def fetch(i: int) -> pl.Series:
        column = columns[keep[i]].alias("")
        return unescape(column) if column.dtype == pl.String else column

    return Table(tuple(every[i] for i in keep), len(numbers), fetch, True, source, numbers)
