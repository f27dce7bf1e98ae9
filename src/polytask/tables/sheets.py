"""The rows of a workbook's sheet."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import python_calamine

from polytask.tables import limits

ERRORS = (python_calamine.CalamineError, zipfile.BadZipFile)

_CHUNK_BYTES = 2**22
_DENSE_CELLS = 1_000_000  # that a sheet may span, however few of them are filled
_ERROR_CELL = re.compile(rb"""\st=["']e["']""")
_PLACE = re.compile(rb"""c r=["']([A-Z]+)(\d+)""")


class Workbook(NamedTuple):
    names: list[str]
    visible: list[str]
    rows: Callable[[str, int | None], Iterator[Sequence[Any]]]  # of a sheet, up to a number


def open_workbook(raw: bytes, source: str) -> Workbook:
    needs_care = raw.startswith(b"PK") and _needs_care(raw, source)
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
    shown = python_calamine.SheetVisibleEnum.Visible
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]

    def rows(name: str, count: int | None) -> Iterator[Sequence[Any]]:
        if needs_care:
            return _cell_by_cell(raw, name, count, source)
        return iter(book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=count))

    return Workbook(book.sheet_names, visible or book.sheet_names, rows)


def _needs_care(raw: bytes, source: str) -> bool:
    """Calamine is quick, but reads #DIV/0! as a gap, and fills all the space up to a stray cell."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.refuse_beyond(limits.TEXT_BYTES, unpacked, f"Bytes in {source}", "Use Parquet.")
        for member in archive.infolist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                continue
            height, width, last = 0, 0, b""
            with archive.open(member) as sheet:
                while chunk := sheet.read(_CHUNK_BYTES):
                    if _ERROR_CELL.search(chunk := last + chunk):
                        return True
                    if places := _PLACE.findall(chunk):
                        height = max(height, int(places[-1][1]))
                        width = max(width, *map(_column_number, {name for name, _ in places}))
                    last = chunk[-32:]
            if height * width > max(_DENSE_CELLS, member.file_size):
                return True
    return False


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))


def _cell_by_cell(raw: bytes, name: str, count: int | None, source: str) -> Iterator[Sequence[Any]]:
    import openpyxl  # slow to import

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        sheet = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        rows = list(sheet.iter_rows(max_row=count, values_only=True))
    width = max(map(len, rows), default=0)
    limits.refuse_beyond(limits.COLUMNS, width, f"Columns in {source}", "Clear any stray cells.")
    for row in rows:
        yield [*map(_as_calamine_has_it, row), *[""] * (width - len(row))] if row else ()


def _as_calamine_has_it(cell: Any) -> Any:
    return "" if cell is None else float(cell) if type(cell) is int else cell
