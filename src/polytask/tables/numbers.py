"""Read numbers as people write them, and refuse to guess where 1,234 could be two things."""

from __future__ import annotations

import re
import unicodedata
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables.table import Table, as_text, distinct_text, first, fold_text

GAPS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>")
WHOLE_NUMBER = r"^(-?(?:0|[1-9]\d*))[.,]0{1,2}$"  # three zeros could mark thousands
_TRUTH = {"true": "1", "false": "0"}
_OTHER = {".": ",", ",": "."}
_PLAIN_SIGNS = {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,+-%"}  # from full width
_PLAIN_SIGNS["\u2212"] = "-"
_NOT_GROUPS = r"\.\d{0,2}$|\.\d{4}|\d{4}\.|^[+-]?0?\."  # a point that cannot mark thousands


def tidy(cell: str) -> str:
    """Lower case with single spaces, and "" for every spelling of a gap."""
    return "" if (text := fold_text(cell)) in GAPS else text


def by_value(cell: str) -> str:
    """3.0 as 3: libraries turn one into the other when a column has a gap."""
    return re.sub(WHOLE_NUMBER, r"\1", cell) if cell.endswith("0") else cell


def loose_key(cell: str) -> str:
    """Normalise a spelling further, ignoring the letters' width and a last full stop."""
    key = tidy(cell if cell.isascii() else unicodedata.normalize("NFKC", cell))
    return by_value(key.removesuffix(".") or key)


def tidy_text(column: pl.Series) -> pl.Series:
    """Lower case with single spaces, and null for every spelling of a gap."""
    cells, codes = distinct_text(column)
    return pl.Series([tidy(cell) or None for cell in cells], dtype=pl.String).gather(codes)


def _bare(text: pl.Series) -> pl.Series:
    """Without currency signs or spaces between thousands, and with plain digits and signs."""
    text = text.str.replace_all(r" ?\p{Sc} ?", "").str.replace_many(_PLAIN_SIGNS)
    text = text.str.replace(r"^([\d.,' ]*\d)-$", "-$1")  # as ledgers print it
    text = text.str.replace(r"^\((.*)\)$", "-$1")
    spaced = text.str.contains(r"^[+-]?\d{1,3}([ '\x{2019}]\d{3})+([.,]\d*)?$").fill_null(False)
    return text.str.replace_all(r"[ '\x{2019}]", "").zip_with(spaced, text)


def _with_decimal(text: pl.Series, decimal: str) -> pl.Series:
    """Null where the text is no number with this decimal mark."""
    mark, group = "\\" + decimal if decimal == "." else decimal, f"[{_OTHER[decimal]}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*"
    valid = text.str.contains(
        rf"^[+-]?(?:(?:{whole})(?:{mark}\d*)?(?:e[+-]?\d+)?|inf|infinity) ?%?$"
    )
    plain = text.str.replace_all(group, "").str.replace(",", ".", literal=True)
    values = plain.str.strip_suffix("%").str.strip_chars().cast(pl.Float64, strict=False)
    values = (values / 100).zip_with(text.str.ends_with("%").fill_null(False), values)
    return values.set(~valid.fill_null(False), None)


def is_number(text: pl.Series) -> pl.Series:
    """For tidy text: whether it is a number under either decimal mark."""
    bare = _bare(text)
    return _with_decimal(bare, ".").is_not_null() | _with_decimal(bare, ",").is_not_null()


def is_truth(text: pl.Series) -> bool:
    return bool(text.drop_nulls().is_in(list(_TRUTH)).all())


def read_numbers(table: Table, name: str, hint: str = "") -> NDArray[np.float64]:
    """A column as finite numbers, with NaN for gaps. `hint` ends the message about a stray word."""
    column = table[name]
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 86_400e6
    elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = _parse(table, name, hint)
    if column.dtype not in (pl.Float64, pl.Int64):
        column = column.cast(pl.Float64)
    values = column.to_numpy().astype(np.float64, copy=False)
    if (infinite := np.isinf(values)).any():
        raise table.error(name, first(infinite), "infinity is not a usable value. Leave it empty.")
    return values


def plain_numbers(column: pl.Series, decimal: str | None = None) -> pl.Series | None:
    """A shortcut for text that is all bare numbers and gaps, and that reads only one way."""
    if column.dtype != pl.String:
        return None
    for mark in decimal or ".,":
        if column.str.contains(_OTHER[mark], literal=True).any():
            continue
        text = column if mark == "." else column.str.replace(",", ".", literal=True)
        values = text.cast(pl.Float64, strict=False)
        if values.null_count() > text.null_count():
            unread = text.filter(values.is_null()).drop_nulls().unique()
            if any(map(tidy, unread)):
                return None
        marked = text.str.contains(".", literal=True).any()
        return values if decimal or not marked or text.str.contains(_NOT_GROUPS).any() else None
    return None


def _parse(table: Table, name: str, hint: str) -> pl.Series:
    if (values := plain_numbers(table[name], table.spelling.decimal)) is not None:
        return values
    text = _bare(tidy_text(table[name]))
    if text.drop_nulls().is_in([*_TRUTH, *_TRUTH.values()]).all():
        text = text.replace(_TRUTH)
    readings = {mark: _with_decimal(text, mark) for mark in ".,"}
    decimal = table.spelling.decimal or _decimal_mark(table, name, readings)
    if (stray := text.is_not_null() & readings[decimal].is_null()).any():
        row = first(stray)
        problem = f"{as_text(table[name])[row][:60]!r} is not a number"
        if readings[_OTHER[decimal]][row] is not None:
            problem += f" with {decimal!r} as the decimal mark (see --decimal)"
        raise table.error(name, row, f"{problem}. Correct it or leave it empty{hint}.")
    return readings[decimal]


def _decimal_mark(table: Table, name: str, readings: dict[str, pl.Series]) -> str:
    point, comma = readings["."], readings[","]
    if point.count() != comma.count():
        return "." if point.count() > comma.count() else ","
    if not (differ := (point != comma).fill_null(False)).any():
        return "."
    marks, cell = table.of_whole(_marks_in_use), as_text(table[name])[first(differ)]
    # Between semicolons, another column's points may be those of ids such as 1.10.
    may_be_ids = table.spelling.separator == ";" and marks == {"."}
    usual = table.habits.decimal if may_be_ids or not marks else None
    # Commas between cells speak against a decimal comma, whatever the model remembers.
    if usual == "." or (usual and ("," in cell or table.spelling.separator not in (",", None))):
        return usual
    # Outside text files, 1.234 may be a typed number that shares its column with some text.
    maybe_typed = "," not in cell and table.spelling.separator is None
    if marks == {"."} or (marks == {","} and not maybe_typed):
        return next(iter(marks))
    if "," not in cell and table.spelling.separator != ";" and marks != {","} and not usual:
        return "."
    raise table.error(
        name,
        first(differ),
        f"{cell!r} could be {point[first(differ)]:g} or {comma[first(differ)]:g}. Say which mark "
        "is the decimal one, with --decimal . or --decimal , (in Python, pass numbers).",
    )


def decimal_of(table: Table) -> Literal[".", ","] | None:
    """As the user says or, failing that, as the table proves."""
    marks = {table.spelling.decimal} if table.spelling.decimal else table.of_whole(_marks_in_use)
    return "." if marks == {"."} else "," if marks == {","} else None


def _marks_in_use(table: Table) -> set[str]:
    """The decimal marks that some column of numbers proves."""
    marks = set()
    for column in map(table.fetch, range(len(table.names))):
        if column.dtype == pl.String and column.head(2000).str.contains(r"\d[.,]|[.,]\d").any():
            text = _bare(tidy_text(column.head(2000))).drop_nulls()
            fits = [mark for mark in ".," if not _with_decimal(text, mark).has_nulls()]
            marks |= set(fits) if len(fits) == 1 else set()
    return marks
