"""Write files whole or not at all, and keep text from becoming a formula."""

from __future__ import annotations

import datetime as dt
import gzip
import io
import math
import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import polars as pl

from polytask.tables import limits
from polytask.tables.dates import holds_dates, zone_of
from polytask.tables.drafts import Scratch, replacing
from polytask.tables.table import as_text

# Text that already starts with quotes gains one too, so that reading back is exact.
_FORMULA = r"^'*(?:[\t\r]|\s*[=+\-@])"
_NUMBER = r"^\s*[+-][\d.,]+(?:[eE][+-]?\d+)?\s*$"
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CELL = 1_048_575, 16_384, 32_767
_EXCEL_DIGITS = 15  # it shows a longer whole number with zeros at the end
_DATE_FORMATS = {dt.date: "yyyy-mm-dd", dt.datetime: "yyyy-mm-dd hh:mm:ss"}
_NOT_EXCEL = "Write CSV or Parquet instead."


def escape(text: pl.Series) -> pl.Series:
    """Put a quote before text that a spreadsheet would run."""
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text)


def unescape(text: pl.Series) -> pl.Series:
    if not text.str.starts_with("'").any():
        return text
    rest = text.str.strip_prefix("'")
    return rest.zip_with((escape(rest) == text).fill_null(False), text)


def to_csv(frame: pl.DataFrame, separator: str = ",", *, header: bool = True) -> bytes:
    """Text that holds a rival separator or a quote is quoted, so that the dialect stays plain."""
    frame = _escaped(frame)
    texts = [pl.Series(frame.columns), *(c for c in frame if c.dtype == pl.String)]
    rivals = ",;|\t".replace(separator, "")
    confusing = any(text.str.contains(rf"[{rivals}\\]|^'").any() for text in texts)
    style: Any = "non_numeric" if confusing else "necessary"
    return frame.write_csv(separator=separator, quote_style=style, include_header=header).encode()


def ending_of(path: Path | None) -> str:
    """That which chooses the format, under any gzip."""
    return "" if path is None else Path(path.name.lower().removesuffix(".gz")).suffix


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """A table or its parts. The name's ending chooses Parquet, Excel, TSV or CSV, and gzip."""
    parts = [frames] if isinstance(frames, pl.DataFrame) else frames
    ending = ending_of(path)
    with replacing(path) as plain, ExitStack() as stack:
        file: Any = plain
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=plain, mtime=0))
        if ending == ".parquet":
            _write_parquet(parts, file)
        elif ending == ".xlsx":
            _write_excel(_escaped(_for_one_sheet(parts), keep_dates=True), buffer := io.BytesIO())
            file.write(buffer.getvalue())
        else:
            write_csv(parts, file, "\t" if ending == ".tsv" else ",")


def check_sheet_rows(count: int) -> None:
    limits.refuse_beyond(_EXCEL_ROWS, count, "Rows for an Excel sheet", _NOT_EXCEL)


def _for_one_sheet(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    kept = []
    for part in parts:
        kept.append(part)
        check_sheet_rows(sum(map(len, kept)))
    return pl.concat(kept)


def write_csv(parts: Iterable[pl.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    for i, part in enumerate(parts):
        left = memoryview(to_csv(part, separator, header=i == 0))
        while left:  # an unbuffered standard output may take only some, without a word
            left = left[file.write(left) :]


def _write_parquet(parts: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """By way of temporary files, since polars cannot append to Parquet."""
    scratch, names = Scratch(), []
    try:
        for i, part in enumerate(parts):
            names.append(scratch.path / str(i))
            part.write_parquet(names[-1])
        pl.scan_parquet(names, glob=False).sink_parquet(joined := scratch.path / "joined")
        with joined.open("rb") as whole:
            shutil.copyfileobj(whole, file)
    except pl.exceptions.PolarsError as error:  # which is how it tells of a full disk
        raise OSError(f"{str(error).splitlines()[0]}, in {scratch.path.parent}") from None
    finally:
        scratch.remove()


def _escaped(frame: pl.DataFrame, *, keep_dates: bool = False) -> pl.DataFrame:
    names = escape(pl.Series(frame.columns, dtype=pl.String))

    def is_kept(column: pl.Series) -> bool:
        return column.dtype.is_numeric() or (
            keep_dates and holds_dates(column) and not zone_of(column)
        )

    columns = [column if is_kept(column) else escape(as_text(column)) for column in frame]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _write_excel(frame: pl.DataFrame, buffer: io.BytesIO) -> None:
    limits.refuse_beyond(_EXCEL_COLUMNS, frame.width, "Columns for an Excel sheet", _NOT_EXCEL)
    lengths = [column.str.len_chars().max() for column in frame if column.dtype == pl.String]
    longest = max((length for length in lengths if isinstance(length, int)), default=0)
    limits.refuse_beyond(_EXCEL_CELL, longest, "Characters in an Excel cell", _NOT_EXCEL)
    import xlsxwriter  # slow to import

    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        formats = {
            cls: book.add_format({"num_format": text}) for cls, text in _DATE_FORMATS.items()
        }
        for place in (i for i, column in enumerate(frame) if holds_dates(column)):
            sheet.set_column(place, place, 20)  # or Excel shows ####
        for number, row in enumerate([frame.columns, *frame.rows()]):
            for place, cell in enumerate(row):
                if type(cell) in formats and _is_excel_date(cell):
                    sheet.write_datetime(number, place, cell, formats[type(cell)])
                else:
                    _write_cell(sheet, number, place, cell)


def _is_excel_date(cell: dt.date) -> bool:
    """Excel has no earlier dates, and nothing finer than a millisecond."""
    return cell.year > 1900 and getattr(cell, "microsecond", 0) % 1000 == 0


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    """By type, since left to itself xlsxwriter makes formulas of "{=…}", NaN and infinity."""
    if cell is None or cell != cell:
        return
    most = math.inf if isinstance(cell, float) else 10**_EXCEL_DIGITS
    is_long = isinstance(cell, Decimal) and Decimal(f"{cell:.{_EXCEL_DIGITS}g}") != cell
    if not (is_long or isinstance(cell, str | dt.date)) and abs(cell) < most:
        sheet.write_number(row, column, cell)
    elif (text := str(cell)).startswith("<r>"):  # in one piece, it would pass for the file's XML
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
