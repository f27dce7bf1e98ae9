"""Class labels: stray spaces and capitals do not matter, and a label keeps the user's own type."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polytask.encoding.features.clues import covariates
from polytask.encoding.features.evidence import p_values
from polytask.encoding.features.spellings import Spellings, repeated, spelt
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.tables import limits
from polytask.tables.numbers import tidy
from polytask.tables.table import (
    Table,
    as_text,
    cell_text,
    distinct_text,
    first,
    listing,
    refuse_long_cells,
)

Label = str | int | float | bool

_ANSWERS = frozenset(["yes", "no", "ok", "1", "0"])  # which mean the same in any case
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})  # and so do these, if they are all there is
_FALSE_ALARMS = 1e-3
_STRAY = 0.25  # of the rows of the commonest spelling


def find_classes(
    table: Table,
    original: Any = None,
    most: int = limits.CLASSES,
    *,
    features: Table | None = None,
    known: Sequence[Label] = (),
) -> tuple[Label, ...]:
    """Find the labels of all columns, sorted, each in its commonest spelling.

    `original` is what the table was made from, whose cells have the types to hand back. `features`
    may show that two spellings are two classes, and `known` are the classes that a model has.
    """
    for name in table.names:
        _refuse_fractions(table, name)
        refuse_long_cells(table, name, "the label")
    text = pl.concat([as_text(table[name]) for name in table.names])
    spellings = Spellings.of(text, _key)
    cased = _cased(spellings, features, [_key(label) for label in _texts(known)])
    found = [at for at, _ in spellings.levels(cased) if spellings.texts[at]]
    way_out = "If the target is a number, fit it as one."
    limits.refuse_beyond(most, len(found), f"Classes in {table.source}", way_out)
    rows = _commonest_cells(text, spellings)
    places = [divmod(rows[at], table.n_rows) for at in found]
    if original is None or isinstance(original, Table):
        labels = [table.fetch(column)[row] for column, row in places]
    else:
        grid = np.asarray(original, dtype=object).reshape(table.n_rows, -1)
        labels = [grid[row, column] for column, row in places]
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if not all(isinstance(label, int | float) for label in labels):
        labels = [cell_text(label) for label in labels]
    return tuple(sorted(labels))


def _commonest_cells(text: pl.Series, spellings: Spellings) -> list[int]:
    """Find, for each spelling, a row that has it with its usual spaces."""
    cells = pl.DataFrame({"text": text, "spelling": spellings.of_row}).with_row_index()
    counts = cells.group_by("spelling", "text").agg(pl.len(), pl.min("index"))
    counts = counts.sort("spelling", "len", "text", descending=[False, True, False])
    return counts.unique("spelling", keep="first", maintain_order=True)["index"].to_list()


def _cased(spellings: Spellings, features: Table | None, known: Sequence[str]) -> set[str]:
    """Find the keys of which each spelling is a class.

    Case is part of a symbol such as Aa, unless it is rare there. In a word it is a slip, unless the
    features tell the spellings apart or no other class is left.
    """
    keys, found, unsure = {*spellings.keys, *known} - {""}, repeated(known), []
    varied = [key for key in spellings.varied if key not in _ANSWERS and key != key.upper()]
    for key in () if keys in _INITIALS else varied:
        commonest, second, *_ = rivals = spellings.rivals[key]
        is_stray = spellings.counts[second] <= _STRAY * spellings.counts[commonest]
        if _is_word([spellings.texts[i] for i in rivals]):
            is_proven = len(keys) == 1 and not is_stray
            is_habit = len(spellings.varied) > len(keys) / 2 > 0.5  # as when two files were joined
        else:
            is_proven, is_habit = len(keys) == 1 or not is_stray, False
        if is_proven:
            found.add(key)
        elif not is_habit:
            unsure.append(key)
    if unsure and features is not None:
        responses = np.tile(covariates(features).T, len(spellings.of_row) // features.n_rows)
        task = np.zeros_like(spellings.of_row)
        each = p_values(responses, spellings.groups, task, np.empty((len(task), 0)))
        of_key = dict(zip(spellings.rivals, each, strict=True))
        found.update(key for key in unsure if of_key[key] * len(unsure) < _FALSE_ALARMS)
    return found


def _is_word(texts: Sequence[str]) -> bool:
    """Test whether these spellings are only the usual ways to capitalise one word or phrase."""
    are_usual = (
        text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts
    )
    return sum(map(str.isalpha, texts[0])) > 2 and all(are_usual)


def as_grades(grades: Any) -> tuple[Label, ...]:
    """Read the classes of an ordinal target, in the user's own order."""
    if isinstance(grades, str | set | Mapping) or not isinstance(grades, Iterable):
        raise PolytaskError(f"ordinal must list the grades from lowest to highest, not {grades!r}.")
    labels = [label.item() if isinstance(label, np.generic) else label for label in grades]
    limits.refuse_beyond(limits.CLASSES, len(labels), "Grades", "Fit the target as a number.")
    if not all(isinstance(label, int | float) for label in labels):
        labels = [cell_text(label) for label in labels]
    if "" in (names := _names(labels, _cased_among(labels))) or repeated(names):
        raise PolytaskError(
            f"ordinal has an empty or a repeated grade: {listing(labels, most=20)}."
        )
    return tuple(labels)


def read_labels(table: Table, name: str, classes: Sequence[Label]) -> Floats:
    """Find each row's position in `classes`, with NaN for gaps."""
    cased, (cells, codes) = _cased_among(classes), distinct_text(table[name])
    position = {part: float(i) for i, part in enumerate(_names(classes, cased))} | {"": np.nan}
    found = np.array([position.get(part, -1.0) for part in _names(cells, cased)])[codes]
    if (unknown := found < 0).any():
        label = cells[codes[first(unknown)]][:60]
        raise table.error(
            name,
            first(unknown),
            f"{label!r} is not one of the model's classes, {listing(classes, most=10)}. "
            "Correct it, or fit again to add a class.",
        )
    return found


def merge_classes(
    old: Sequence[Label], new: Sequence[Label]
) -> tuple[tuple[Label, ...], list[int]]:
    """Merge two lists of classes in the old spelling, and give each old class's new position."""
    cased = _cased_among(old) | _cased_among(new)
    known = set(_names(old, cased))
    added = [
        label for label, part in zip(new, _names(new, cased), strict=True) if part not in known
    ]
    merged = sorted([*old, *added], key=lambda label: (isinstance(label, str), label))
    position = {label: i for i, label in enumerate(merged)}
    return tuple(merged), [position[label] for label in old]


def need_two(classes: Sequence[Label], where: str) -> None:
    if len(classes) < 2:
        raise PolytaskError(f"{where} has {len(classes)} class(es), and at least 2 are needed.")


def _key(cell: str) -> str:
    """Normalise a label. 1, 1.0 and true are one, since spreadsheets turn them into each other."""
    key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", tidy(cell))
    return {"true": "1", "false": "0"}.get(key, key)


def _texts(labels: Sequence[Label]) -> list[str]:
    return [cell_text(label) or "" for label in labels]


def _cased_among(classes: Sequence[Label]) -> set[str]:
    """Find the classes that differ only in letter case, as case matters only there."""
    return {key for key in repeated(map(_key, _texts(classes))) if key != key.upper()}


def _names(labels: Sequence[Label], cased: Collection[str]) -> list[str]:
    """Give the keys by which labels are matched, with "" for a gap."""
    return [spelt(text) if (key := _key(text)) in cased else key for text in _texts(labels)]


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
