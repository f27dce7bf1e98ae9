"""Rows that only sum up other rows: a last row of totals or averages, and subtotals.

A word or a gap that sets rows apart makes them suspects, and arithmetic decides.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import PolytaskError, warn
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table, as_text

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_WORDS = (
    r"(?i)\b(?:(?:sub|sous|grand|zwischen|gesamt|eind)?(?:tota+l(?:s|e|es|t)?|sum|summ[ae]"
    r"|suma|soma)|gesamt|insgesamt|(?:gesamt)?ergebnis|razem|celkem|összesen|yhteensä|toplam"
    r"|итого?|всего|σύνολο)\b|[合总總小][计計]|汇总|합계|소계"
)
_AVERAGE_WORDS = (
    r"(?i)\b(?:average|avg|mean|median|min|max|count|durchschnitt|mittelwert|moyenne|promedio|media"
    r"|média|gemiddelde|średnia|среднее)\b|平均|평균"
)
_LEVELS = 3  # of totals that may follow each other
_FOOTER = 6  # rows of statistics below a table
_EDGE_COLUMNS = 20  # on each side; a wide table is not searched between them
_COINCIDENCE = 1e-3  # the chance of one, below which a sum needs no word to back it
_FEWEST_PARTS = 4  # for that, since doses of 1, 2 and 3 add up too


def without_totals(table: Table, targets: Sequence[Floats] = ()) -> NDArray[np.intp]:
    """The positions of the other rows, with a note. `targets` are further columns of numbers."""
    kept = np.arange(table.n_rows)
    edges = dict.fromkeys(table.names[:_EDGE_COLUMNS] + table.names[-_EDGE_COLUMNS:])
    cells: dict[str, pl.Series] = {}
    for name in edges if table.n_rows > 2 else ():
        with suppress(PolytaskError):  # a column that is never used may not fail
            cells[name] = table[name]

    @cache
    def numbers() -> list[Floats]:
        found = list(targets[:_EDGE_COLUMNS])
        for name, column in cells.items():
            if _may_hold_numbers(column):
                with suppress(PolytaskError):
                    found.append(read_numbers(table, name))
        return found

    for step in (1, -1):  # totals below their rows, and above them
        while len(kept) > 2:
            rows = kept[::step]
            if step == 1 and _is_average(list(cells.values()), numbers, rows):
                kept = kept[:-1]
                continue
            for marked, is_named in _suspects(list(cells.values()), rows):
                if _are_sums([values[rows] for values in numbers()], marked, is_named):
                    kept = rows[~marked][::step]
                    break
            else:
                break
    if len(kept) < table.n_rows:
        gone = np.setdiff1d(np.arange(table.n_rows), kept)
        warn(
            f"{table.source}: left out {len(gone):,} row(s) of totals, first row "
            f"{table.row_number(gone[0])}, since each is the sum or the average of other rows."
        )
    return kept


def _is_average(
    columns: list[pl.Series], numbers: Callable[[], list[Floats]], rows: NDArray[np.intp]
) -> bool:
    """Whether the last row alone has a word for an average, and its numbers bear that out."""
    last = [(column, column[int(rows[-1])]) for column in columns]
    named = [
        column
        for column, cell in last
        if isinstance(cell, str) and re.search(_AVERAGE_WORDS, cell[:40])
    ]
    if not any((column.gather(rows) == column[int(rows[-1])]).sum() == 1 for column in named):
        return False
    # Rows of totals and of other statistics may stand above it.
    above = [str(named[0][int(row)])[:40] for row in rows[-_FOOTER:-1]]
    footer = 1 + sum(bool(re.search(_WORDS, c) or re.search(_AVERAGE_WORDS, c)) for c in above)
    for values in numbers():
        shown, parts = values[rows[-1]], values[rows[:-footer]]
        if len(parts := parts[~np.isnan(parts)]) > 1 and np.ptp(parts) and not np.isnan(shown):
            known = np.array([parts.mean(), np.median(parts), parts.min(), parts.max(), len(parts)])
            if np.abs(known - shown).min() <= _step(np.array([shown])) / 2 + abs(shown) * 1e-6:
                return True
    return False


def _may_hold_numbers(column: pl.Series) -> bool:
    """Spares the slow reading of ids and dates as numbers."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    cells = column.drop_nulls().head(100).to_list()
    return any(
        re.fullmatch(r"[\W\deE]+", cell) and not re.search(r"\d[-/]\d", cell) for cell in cells
    )


def _suspects(columns: list[pl.Series], rows: NDArray[np.intp]) -> Iterator[tuple[Mask, bool]]:
    """Rows that share a gap or a word with one of the last, and whether it is a word for totals."""
    for column in columns:
        last = [column[int(row)] for row in rows[-_LEVELS:]]
        found = []
        if any(cell is None or (isinstance(cell, float) and math.isnan(cell)) for cell in last):
            gaps = column.fill_nan(None) if column.dtype.is_float() else column
            found.append((gaps.is_null().to_numpy(), False))
        text = " ".join(cell[:40] for cell in last if isinstance(cell, str))
        if words := dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", text)):
            cells = as_text(column).fill_null("")
            if re.search(_WORDS, text):
                found.append((cells.str.contains(_WORDS).to_numpy(), True))
            for word in words:
                has_word = cells.str.contains(rf"\b{word}\b").to_numpy()
                found.append((has_word, bool(re.search(_WORDS, word))))
        for mask, is_named in found:
            at = np.flatnonzero(mask[rows])
            if len(at) and at[0] and (at[_LEVELS:] - at[:-_LEVELS] > _LEVELS).all():
                yield mask[rows], is_named


def _are_sums(columns: list[Floats], marked: Mask, is_named: bool) -> bool:
    filled = [values for values in columns if not np.isnan(values[marked]).all()]
    with np.errstate(all="ignore"):
        chances = [own for values in filled if (own := _chance(values, marked, is_named)) < 1]
    tries = math.comb(len(filled), len(chances))
    return bool(chances) and (is_named or math.prod(chances) * tries < _COINCIDENCE)


def _chance(values: Floats, marked: Mask, is_named: bool) -> float:
    """Roughly, that every marked cell equals the sum above it by luck. 1 if one does not."""
    values = np.nan_to_num(values)
    parts, starts, chances = np.where(marked, 0.0, values), [0], set()
    running = np.append(0.0, parts.cumsum())
    for row in np.flatnonzero(marked):
        total, start = values[row], starts[-1]
        if start == row:  # it follows another total, so it spans several groups
            start = starts[np.abs(running[row] - running[starts] - total).argmin()]
        starts.append(int(row) + 1)
        own = parts[start:row][parts[start:row] != 0]
        largest = np.abs(own).max(initial=0)
        error, size = abs(own.sum() - total), max(abs(total), largest)
        if not error <= size / 100:
            return 1.0
        # A sheet adds up exact values, and shows each one rounded.
        step = _step(own)
        if error > _step(np.array([total])) / 2 + step * len(own) ** 0.5 + size * 1e-6:
            return 1.0
        if total and len(own) >= (2 if is_named else _FEWEST_PARTS):
            unit = step * np.gcd.reduce(np.round(own / step).astype(np.int64))
            # A set, since a design that repeats in every group is one coincidence.
            chances.add(float(f"{(unit + 2 * error) / size * (largest / size) ** 2:.6g}"))
    return math.prod(min(chance, 1.0) for chance in chances)


def _step(values: Floats) -> float:
    """What the last digit that any of them has is worth."""
    for digits in range(9):
        if np.allclose(values.round(digits), values, rtol=1e-13, atol=0):
            return 10.0**-digits
    return 1e-9 * max(1.0, float(np.abs(values).max()))
