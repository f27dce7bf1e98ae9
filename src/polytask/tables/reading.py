"""The one reader of data files: CSV, TSV, Excel and Parquet, plain or gzipped."""

from __future__ import annotations

import gzip
import io
import math
import os
import re
import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import charset_normalizer
import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.tables import limits, sheets
from polytask.tables.arrow import allowing_offsets, plain
from polytask.tables.delimited import read_delimited, separator_of
from polytask.tables.headers import matching
from polytask.tables.table import Spelling, Table
from polytask.tables.totals import without_totals

__all__ = ["matching", "read_table"]

_MAX_DEFLATION = 1032  # the most that a byte of gzip can unpack to
_EXCEL = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Windows-1252 gives any bytes a reading. In Western text, accents and signs come in ones or twos
# beside plain characters, and only accented letters stand inside a word.
_NOT_WESTERN = re.compile(
    r"[^\0-\x7f\xa0]{3}|(?<![A-Za-z])[¡-ÿ][À-ÿ](?![A-Za-z])|[A-Za-z][¹³¼¾¿£¥ŸðÐ][A-Za-z]|[ƒ‰˜¦¨¬¯¸]"
    r"|(?<![A-Za-z])[À-ÿ][¡-¿]|[£¥¤][À-ÿa-z]"
)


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
            table = sheets.read_sheet(raw, sheet, wanted, spelling, source)
        else:
            text = _decode(raw, encoding, source)
            _refuse_nul(text, source)
            separator = separator_of(text, spelling.separator, wanted, source)
            spelling = replace(spelling, separator=separator)
            table = read_delimited(text, separator, wanted, source)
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
    table = replace(table, spelling=spelling)
    kept = without_totals(table)
    # As a table of its own, so that the totals' labels say nothing of how a column is spelt.
    return table if len(kept) == table.n_rows else replace(table.take(kept))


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
    # symbols mislead: "€5" in UTF-8 passes for Windows-1252, and "São" for Chinese.
    best = charset_normalizer.from_bytes(
        raw,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if best is None or (best.encoding == "cp1252" and _NOT_WESTERN.search(str(best))):
        raise PolytaskError(
            f"{source} is not Excel, Parquet, or text in UTF-8, UTF-16 or Western Windows-1252. "
            "Save it as UTF-8, or name its encoding with --encoding, such as cp1251 or gbk."
        )
    return str(best)


def _refuse_nul(text: str, source: str) -> None:
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise PolytaskError(
            f"{source}, line {line}: text cannot hold a NUL character. Remove it, or name the "
            "file's encoding with --encoding, such as utf-16-le."
        )
