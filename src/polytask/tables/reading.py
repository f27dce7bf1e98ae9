"""The one reader of data files: CSV, TSV, Excel and Parquet, plain or gzipped."""

from __future__ import annotations

import csv
import fnmatch
import gzip
import io
import itertools
import math
import os
import statistics
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl

from polytask.errors import PolytaskError, warn
from polytask.tables import limits, sheets
from polytask.tables.arrow import allowing_offsets, plain
from polytask.tables.table import Spelling, Table, as_text, cell_text, fold_name, series_of
from polytask.tables.writing import unescape

_HEADER_WITHIN = 100  # rows
_DIALECT_SAMPLE = 20_000  # characters
_CHUNK_ROWS = 50_000
_MAX_DEFLATION = 1032  # the most that a byte of gzip can unpack to
_TOTALS = ("total", "totals", "grand total", "sum")
_EXCEL = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Records = Iterable[Sequence[Any]]


def read_table(
    path: str | os.PathLike[str],
    wanted: Sequence[str] = (),
    spelling: Spelling = Spelling(),  # noqa: B008 (it is frozen)
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a file, or standard input for "-". Its header is the first row with the `wanted` names.

    Text stays text here: what a column means is decided where it is used.
    """
    source = "standard input" if str(path) == "-" else str(path)
    try:
        raw = _read_bytes(path, source)
        if raw.startswith(b"PAR1") and b"\0" in raw:  # text may start with a column named PAR1
            with allowing_offsets():
                frame = pl.DataFrame([plain(c).alias(c.name) for c in pl.read_parquet(raw)])
            numbers = np.arange(1, frame.height + 1)
            table = Table(
                tuple(frame.columns), frame.height, frame.to_series, True, source, numbers
            )
        elif raw.startswith(_EXCEL):
            records = _sheet_records(raw, wanted, sheet, source)
            if spelling.decimal == ",":
                records = ([_with_comma(cell) for cell in row] for row in records)
            table = _tabulate(records, wanted, source)
        else:
            text = _decode(raw, encoding, source)
            _refuse_nul(text, source)
            spelling = replace(spelling, separator=_given(spelling.separator) or _separator(text))
            table = _tabulate(_text_records(text, spelling, source), wanted, source)
    except OSError as error:
        raise PolytaskError(f"Cannot read {source}: {error.strerror or error}.") from None
    except (
        EOFError,
        zlib.error,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        *sheets.ERRORS,
    ) as error:
        raise PolytaskError(f"{source} is damaged or cut short ({error}). Save it again.") from None
    if not table.n_rows:
        raise PolytaskError(f"{source} has no rows of data.")
    return replace(table, spelling=spelling)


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


def _read_bytes(path: str | os.PathLike[str], source: str) -> bytes:
    if str(path) == "-":
        raw = sys.stdin.buffer.read()
    else:
        with Path(path).expanduser().open("rb") as file:
            if not file.peek(4).startswith(b"PAR1"):
                _refuse_size(os.fstat(file.fileno()).st_size, source)
            raw = file.read()
    if raw.startswith(b"\x1f\x8b"):
        with gzip.open(io.BytesIO(raw)) as packed:
            if len(raw) * _MAX_DEFLATION > limits.TEXT_BYTES:  # measure first, keeping nothing
                while packed.tell() <= limits.TEXT_BYTES and packed.read(2**20):
                    pass
                _refuse_size(packed.tell(), source)
                packed.seek(0)
            raw = packed.read()
    return raw


def _refuse_size(size: int, source: str) -> None:
    limits.refuse_beyond(limits.TEXT_BYTES, size, f"Bytes in {source}", "Use Parquet.")


def _decode(raw: bytes, encoding: str | None, source: str) -> str:
    _refuse_size(len(raw), source)
    if encoding:
        try:
            return raw.decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise PolytaskError(
                f"Cannot read {source} with --encoding {encoding}: {error}."
            ) from None
    # Validity alone decides. Judged by how natural the text looks, a table's few accents and
    # symbols mislead: "€5" in UTF-8 passes for Windows-1252, and ids would change silently.
    best = charset_normalizer.from_bytes(
        raw,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if best is None:
        raise PolytaskError(
            f"{source} is not Excel, Parquet, or text in UTF-8, UTF-16 or Windows-1252. If it is "
            "text, name its encoding with --encoding."
        )
    return str(best)


def _refuse_nul(text: str, source: str) -> None:
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise PolytaskError(
            f"{source}, line {line}: text cannot hold a NUL character. Remove it, or name the "
            "file's encoding with --encoding, such as utf-16-le."
        )


def _given(separator: str | None) -> str | None:
    if separator in ("tab", "\\t"):  # a real tab is hard to type in a shell
        return "\t"
    if separator == "space":
        return " "
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise PolytaskError(
            f"--separator takes one character, 'tab' or 'space', not {separator!r}."
        )
    return separator


def _separator(text: str) -> str:
    sample = "\n".join(text[:_DIALECT_SAMPLE].splitlines()[:_HEADER_WITHIN])
    if not any(rival in sample for rival in ";\t|"):
        return ","
    import clevercsv  # it takes longer to import than a small file takes to predict

    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|")
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _text_records(text: str, spelling: Spelling, source: str) -> Iterator[list[str]]:
    separator = spelling.separator or ","
    held: list[str] = []  # the lines of the current record

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            held.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    try:
        for record in reader:
            # Lenience suits `"a" ,b`, but across lines it lets a stray quote swallow whole rows.
            if len(held) > 1:
                next(csv.reader(held, delimiter=separator, skipinitialspace=True, strict=True))
                if all(line.count(separator) == len(record) - 1 > 0 for line in held):
                    warn(
                        f"{source}: quotes join lines {reader.line_num - len(held) + 1} to "
                        f"{reader.line_num} into one row. If they are several, remove the quotes."
                    )
            held.clear()
            yield record
    except csv.Error as error:
        raise PolytaskError(
            f"{source}, line {reader.line_num - len(held) + 1}: a quote is left open, or a cell "
            f"is too long ({error})."
        ) from None


def _sheet_records(raw: bytes, wanted: Sequence[str], sheet: str | None, source: str) -> Records:
    """The named sheet, or the first visible one of those that hold most of the wanted columns."""
    book = sheets.open_workbook(raw, source)
    names = matching(sheet, book.names) if sheet else book.visible
    if not names:
        raise PolytaskError(f"{source} has no sheet {sheet!r}. Its sheets are {book.names}.")
    if len(names) == 1:
        return book.rows(names[0], None)
    hits = {
        name: max((_hits(row, wanted) for row in book.rows(name, _HEADER_WITHIN)), default=-1)
        for name in names
    }
    fitting = [name for name in names if wanted and hits[name] == len(wanted)]
    if len(fitting) > 1:
        warn(f"Read sheet {fitting[0]!r} of {source}; --sheet chooses another of {fitting}.")
    return book.rows(max(names, key=hits.__getitem__), None)


def _with_comma(cell: Any) -> Any:
    """A typed number as the sheet's text cells write theirs, since they may share a column."""
    return (cell_text(cell) or "").replace(".", ",") if isinstance(cell, float) else cell


def _hits(record: Sequence[Any], wanted: Sequence[str]) -> int:
    cells = [cell for cell in _labels(record) if cell]
    folded = set(map(fold_name, cells))
    return sum(
        fold_name(name) in folded or ("*" in name and bool(matching(name, cells)))
        for name in wanted
    )


def _labels(record: Sequence[Any]) -> list[str]:
    return (
        unescape(pl.Series([cell_text(cell) or "" for cell in record], dtype=pl.String))
        .str.strip_chars()
        .to_list()
    )


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _extent(row: Sequence[Any]) -> int:
    return max(i for i, cell in enumerate(row) if not _is_blank(cell)) + 1


def _header_row(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> int:
    """The first row with most of the wanted names or, with none to go by, of the usual width."""
    fits = []
    for row in rows if wanted else ():
        # A title of one cell may be a column's name too, such as "Sales".
        fits.append((_hits(row, wanted), sum(not _is_blank(cell) for cell in row) > 1))
        if fits[-1] == (len(wanted), True):
            break
    if any(hits for hits, _ in fits):
        return fits.index(max(fits))
    extents = [_extent(row) for row in rows]
    usual = statistics.median_high(extents)
    return next(i for i, extent in enumerate(extents) if extent >= usual)


def _tabulate(records: Records, wanted: Sequence[str], source: str) -> Table:
    rows = ((number, row) for number, row in enumerate(records, 1) if not all(map(_is_blank, row)))
    top = list(itertools.islice(rows, _HEADER_WITHIN))
    if not top:
        raise PolytaskError(f"{source} is empty.")
    widest = max(len(row) for _, row in top)
    limits.refuse_beyond(limits.COLUMNS, widest, f"Columns in {source}", "Leave some out.")
    at = _header_row([row for _, row in top], wanted)
    header = top[at][1]
    body = _body(itertools.chain(top[at + 1 :], rows), header, source)

    numbers: list[int] = []
    parts: list[list[pl.Series]] = [[] for _ in header]
    while chunk := list(itertools.islice(body, _CHUNK_ROWS)):
        numbers += [number for number, _ in chunk]
        for part, cells in zip(parts, zip(*(row for _, row in chunk), strict=True), strict=True):
            part.append(series_of([None if cell == "" else cell for cell in cells]))
    labels = _labels(header)
    keep = [i for i, part in enumerate(parts) if labels[i] or any(s.count() for s in part)]
    names = tuple(labels[i] or f"Unnamed: {i}" for i in keep)
    return Table(
        names, len(numbers), lambda i: _join(parts[keep[i]]), True, source, np.array(numbers)
    )


def _body(
    rows: Iterable[tuple[int, Sequence[Any]]], header: Sequence[Any], source: str
) -> Iterator[tuple[int, Sequence[Any]]]:
    """Rows as wide as the header. Joined exports repeat the header; those rows are skipped."""
    width, short = len(header), []
    named, totals = _extent(header), []
    for number, row in rows:
        if len(row) > width and not all(map(_is_blank, row[width:])):
            raise PolytaskError(
                f"{source}, row {number}: {len(row)} cells under a header of {width}. Quote text "
                "that holds the separator, or name the right one with --separator."
            )
        if len(row) < named:
            short.append(number)
        if isinstance(row[0], str) and row[0].strip(" :").lower() in _TOTALS:
            totals.append(number)
        if row != header:
            yield number, row if len(row) == width else [*row[:width], *[""] * (width - len(row))]
    if totals and totals == [number]:
        warn(f"{source}, row {number} looks like a row of totals. It was read as data.")
    if short:
        warn(
            f"{source}: {len(short):,} row(s), first row {short[0]}, end before the header does. "
            "Their last cells were read as empty."
        )


def _join(parts: list[pl.Series]) -> pl.Series:
    if any(part.dtype == pl.String for part in parts):
        return unescape(pl.concat([as_text(part) for part in parts]))
    return pl.concat(parts)
