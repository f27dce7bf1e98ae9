"""A workbook's sheet as a table."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import python_calamine

from polytask.errors import PolytaskError, warn
from polytask.tables import headers, limits
from polytask.tables.headers import HEADER_WITHIN, is_blank
from polytask.tables.sheet_marks import NO_VALUE, Marks, marks_of, name_of, place_of
from polytask.tables.table import Spelling, Table, cell_text, series_of

ERRORS = (python_calamine.CalamineError, zipfile.BadZipFile)

_CHUNK_BYTES = 2**22
_DENSE_CELLS = 1_000_000  # that a sheet may span, however few of them are filled
_PLACE = re.compile(rb"""c r=["']([A-Z]+)(\d+)""")

Grid = list[list[Any]]  # an empty row may have no cells


def read_sheet(
    raw: bytes, sheet: str | None, wanted: Sequence[str], spelling: Spelling, source: str
) -> Table:
    is_sparse = raw.startswith(b"PK") and _is_sparse(raw, source)
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
    shown = python_calamine.SheetVisibleEnum.Visible
    visible = [each.name for each in book.sheets_metadata if each.visible == shown]
    names = headers.matching(sheet, book.sheet_names) if sheet else visible or book.sheet_names
    if not names:
        raise PolytaskError(f"{source} has no sheet {sheet!r}. Its sheets are {book.sheet_names}.")

    def fit(name: str) -> int:
        if is_sparse:
            top = _cell_by_cell(raw, name, HEADER_WITHIN, source)
        else:
            top = book.get_sheet_by_name(name).to_python(False, HEADER_WITHIN)
        return max((headers.hits(row, wanted) for row in top), default=-1)

    hits = {name: fit(name) if len(names) > 1 else 0 for name in names}
    if len(fitting := [name for name in names if wanted and hits[name] == len(wanted)]) > 1:
        warn(f"Read sheet {fitting[0]!r} of {source}; --sheet chooses another of {fitting}.")
    name = max(names, key=hits.__getitem__)
    if is_sparse:
        grid, merged = _cell_by_cell(raw, name, None, source), None
    else:
        found = book.get_sheet_by_name(name)
        grid, merged = found.to_python(skip_empty_area=False), found.merged_cell_ranges
    try:
        marks = marks_of(raw, book.sheet_names.index(name))
    except ImportError:
        raise
    except Exception as error:  # each format's parser has its own
        raise PolytaskError(f"{source} is damaged ({error!r}). Save it again.") from None
    if spelling.decimal == ",":
        grid = [list(map(_with_comma, row)) for row in grid]
    return _tabulate(grid, marks._replace(merged=merged or marks.merged), wanted, source)


def _tabulate(grid: Grid, marks: Marks, wanted: Sequence[str], source: str) -> Table:
    for (row, column), text in marks.errors.items():
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = text
        else:  # calamine's grid ends at the last value
            grid += [[] for _ in range(len(grid), row + 1)]
            grid[row] += [*[""] * (column - len(grid[row])), text]
    rows = [i for i, row in enumerate(grid) if not all(map(is_blank, row))]
    width = max((len(grid[i]) for i in rows), default=0)
    headers.refuse_width(width, source)
    for i in rows:
        grid[i] += [""] * (width - len(grid[i]))

    # A title or a note that is merged across the sheet stays one cell.
    blocks = [
        (grid[top][left], rows[bisect_left(rows, top) : bisect_right(rows, bottom)], left, right)
        for (top, left), (bottom, right) in marks.merged
        if top < len(grid) and left < len(grid[top])
    ]
    for cell, spanned, left, _ in blocks:
        for i in spanned:
            grid[i][left] = cell
    at = rows[headers.header_row([grid[i] for i in rows[:HEADER_WITHIN]], wanted, source)]
    header = grid[at]
    for cell, spanned, left, right in blocks:
        named = [j for j in range(left + 1, min(right + 1, width)) if not is_blank(header[j])]
        for i in spanned if named else ():
            if i > at and grid[i].count("") < width - 1:
                for j in named:
                    grid[i][j] = cell

    rows = [i for i in rows if i > at and grid[i] != header]
    columns = [
        series_of([None if cell == "" else cell for cell in cells])
        for cells in zip(*(grid[i] for i in rows), strict=True)
    ]
    table = headers.table_under(header, columns, np.array(rows, np.intp) + 1, source)
    names, flaws = headers.column_names(header), dict[str, str]()
    for (row, column), text in marks.errors.items():
        if row > at and text != "#N/A" and names[column] not in flaws:  # #N/A is a gap
            flaws[names[column]] = f"row {row + 1}: {_problem(text, name_of(row, column))}"
    return replace(table, flaws=flaws)


def _problem(text: str, cell: str) -> str:
    if text == NO_VALUE:
        return (
            f"the formula in cell {cell} has no stored value. Open the file in a spreadsheet, "
            "recalculate it, and save it."
        )
    return f"{text!r} in cell {cell} is an error. Correct it or leave it empty."


def _with_comma(cell: Any) -> Any:
    """A typed number as the sheet's text cells write theirs, since they may share a column."""
    return (cell_text(cell) or "").replace(".", ",") if isinstance(cell, float) else cell


def _is_sparse(raw: bytes, source: str) -> bool:
    """Calamine is quick, but fills all the space up to a stray cell."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.refuse_beyond(limits.TEXT_BYTES, unpacked, f"Bytes in {source}", "Use Parquet.")
        for member in archive.infolist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                continue
            height, width, last = 0, 0, b""
            with archive.open(member) as sheet:
                while chunk := sheet.read(_CHUNK_BYTES):
                    if places := _PLACE.findall(chunk := last + chunk):
                        height = max(height, int(places[-1][1]))
                        letters = {name.decode() for name, _ in places}
                        width = max(width, *(place_of(f"{letter}1")[1] + 1 for letter in letters))
                    last = chunk[-32:]
            if height * width > max(_DENSE_CELLS, member.file_size):
                return True
    return False


def _cell_by_cell(raw: bytes, name: str, count: int | None, source: str) -> Grid:
    import openpyxl  # slow to import

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        sheet = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        rows = list(sheet.iter_rows(max_row=count, values_only=True))
    width = max(map(len, rows), default=0)
    limits.refuse_beyond(limits.COLUMNS, width, f"Columns in {source}", "Clear any stray cells.")
    return [list(map(_as_calamine_has_it, row)) for row in rows]


def _as_calamine_has_it(cell: Any) -> Any:
    return "" if cell is None else float(cell) if type(cell) is int else cell
