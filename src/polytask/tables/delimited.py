"""CSV and its kin. Polars parses it, once the slips that polars refuses are mended."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from polytask.errors import PolytaskError, warn
from polytask.tables import headers
from polytask.tables.table import Table, first

_SAMPLE = 20_000  # characters
_SEPARATORS = "\t;|,"  # a tie goes to the first, since commas occur in numbers and names too


def separator_of(text: str, given: str | None, wanted: Sequence[str], source: str) -> str:
    """The one that parts the wanted names, and gives the most rows their header's width."""
    if given:
        given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)  # hard to type
        if len(given) > 1 or given in '"\r\n':
            raise PolytaskError(
                f"--separator takes one character, 'tab' or 'space', not {given!r}."
            )
        return given
    sample = text[:_SAMPLE]

    def merit(separator: str) -> tuple[int, int]:
        cells = csv.reader(io.StringIO(sample, ""), delimiter=separator, skipinitialspace=True)
        if not (rows := [row for row in cells if "".join(row).strip()][: headers.HEADER_WITHIN]):
            return 0, 0
        header = rows[headers.header_row(rows, wanted, source)]
        alike = sum(len(row) == len(header) > 1 for row in rows)
        return headers.hits(header, wanted), alike or int(separator == ",")

    found = [separator for separator in _SEPARATORS if separator in sample or separator == ","]
    return max(found, key=merit) if len(found) > 1 else ","


def read_delimited(text: str, separator: str, wanted: Sequence[str], source: str) -> Table:
    if text.startswith("```"):  # copied from a page with its code fence
        text = re.sub(r"\A```\w*|```\s*\Z", "", text)
    text = _standard(text + "\n", separator, source)
    # Polars pads a short row and does not say which is long, so the rows are measured apart.
    records = pl.Series([text]).str.extract_all(r'(?:[^"\n]|"[^"]*")*\n').explode()
    bare = records.str.replace_all('""', "", literal=True).str.replace_all('"[^"]*"', "x")
    widths = bare.str.count_matches(separator, literal=True).to_numpy() + 1
    bare = bare.str.strip_chars_end(f"{separator} \t\r\n")
    extents = bare.str.count_matches(separator, literal=True).to_numpy() + 1
    width = int(widths[(bare != "").arg_true()[: headers.HEADER_WITHIN]].max(initial=1))
    headers.refuse_width(width, source)
    cells = _parse(text, separator, width)
    is_filled = cells.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
    rows = np.flatnonzero(is_filled.to_numpy() | (extents > width))
    top = [row for row in cells[rows[: headers.HEADER_WITHIN]].rows() if "".join(row).strip()]
    at = headers.header_row(top, wanted, source)
    header, rows = top[at][: widths[rows[at]]], rows[at + 1 :]

    if len(long := rows[extents[rows] > len(header)]):
        raise PolytaskError(
            f"{source}, row {long[0] + 1}: {widths[long[0]]} cells under a header of "
            f"{len(header)}. Quote text that holds the separator, or name the right one with "
            "--separator."
        )
    if len(short := rows[widths[rows] < headers.extent(header)]):
        warn(
            f"{source}: {len(short):,} row(s), first row {short[0] + 1}, end before the header "
            "does. Their last cells were read as empty."
        )
    _note_joined_lines(records, separator, len(header), source)
    named = dict(zip(cells.columns, header, strict=False))
    # Joined exports repeat the header.
    is_repeat = cells.select(pl.all_horizontal(pl.col(c) == label for c, label in named.items()))
    rows = rows[~is_repeat.to_series().to_numpy()[rows]]
    body = cells.select(pl.when(pl.col(c) != "").then(c) for c in named)[rows]
    return headers.table_under(header, body.get_columns(), rows + 1, source)


def _parse(text: str, separator: str, width: int) -> pl.DataFrame:
    """Every record as `width` cells of text."""
    if not separator.isascii():  # polars takes one byte, and text holds no NUL
        parted = re.sub(f'("[^"]*")|{separator}', lambda found: found[1] or "\0", text)
        return _parse(parted, "\0", width)
    return pl.read_csv(
        f"{separator.join(['_'] * width)}\n{text}".encode(),
        separator=separator,
        has_header=False,
        infer_schema=False,
        truncate_ragged_lines=True,
        empty_string_is_null=False,
    )[1:]


def _standard(text: str, separator: str, source: str) -> str:
    """With quotes only around whole cells, no spaces before a cell, and no lone CR."""
    code = rf"\x{{{ord(separator):x}}}"
    cell = rf'(?:"(?:[^"]|"")*"|[^ "\r\n{code}][^"\r\n{code}]*)'
    row = rf"(?:{cell}{code})*{cell}?" if separator == " " else rf"(?:{cell}?{code})*{cell}?"
    if pl.Series([text]).str.contains(rf"\A(?:{row}\r?\n)*\z").item():
        return text

    def mended(found: re.Match[str]) -> str:
        quoted, rest = found["quoted"] or "", found["rest"] or ""
        # Lenience suits `"a" ,b`, but across lines it lets a stray quote swallow whole rows.
        if rest.startswith('"') or (rest.strip() and re.search("[\r\n]", quoted)):
            line = len(re.findall(r"\r\n?|\n", text[: found.start()])) + 1
            raise PolytaskError(f"{source}, line {line}: a quote is left open. Close or remove it.")
        inside = quoted + rest.replace('"', '""')
        return "\n" if found[0] == "\r" else inside and f'"{inside}"'

    within = rf"[^\r\n{re.escape(separator)}]"
    start = rf'(?<!{within})(?= |{within}*") *+'
    irregular = rf'{start}(?:"(?P<quoted>(?:[^"]++|"")*+)")?(?P<rest>{within}*)|\r(?!\n)'
    return re.sub(irregular, mended, text)


def _note_joined_lines(records: pl.Series, separator: str, width: int, source: str) -> None:
    """Two ditto marks make valid CSV, in which each line of a record looks like a whole row."""
    lines = records.str.count_matches("\n", literal=True).to_numpy()
    parts = records.str.count_matches(separator, literal=True).to_numpy()
    if width > 1 and (is_joined := (lines > 1) & (parts == lines * (width - 1))).any():
        end = lines[: first(is_joined) + 1].sum()
        warn(
            f"{source}: quotes join lines {end - lines[first(is_joined)] + 1} to {end} into one "
            "row. If they are several, remove the quotes."
        )
