"""Task ids: text that keeps its exact spelling."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables import limits
from polytask.tables.numbers import by_value
from polytask.tables.table import Table, cell_text, distinct_text, first, refuse_long_cells

_JOINT = "\x1f"  # between the parts of a key of several columns
_ID_TYPES = {"Categorical", "Float64", *(f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64))}
_SPELLINGS = 16  # of the start of a key, that are tried


def read_ids(
    table: Table, columns: Sequence[str], *, may_be_empty: bool = False
) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct ids, sorted, and each row's position among them. No columns means one task."""
    if not columns:
        return [""], np.zeros(table.n_rows, dtype=np.intp)
    spelt, codes = _read_part(table, columns[0], may_be_empty=may_be_empty)
    for name in columns[1:]:
        part, part_codes = _read_part(table, name, may_be_empty=may_be_empty)
        pairs, codes = np.unique(codes * len(part) + part_codes, return_inverse=True)
        spelt = [spelt[i // len(part)] + _JOINT + part[i % len(part)] for i in pairs.tolist()]
    return renumbered(spelt, codes)


def _read_part(
    table: Table, name: str, *, may_be_empty: bool = False
) -> tuple[list[str], NDArray[np.intp]]:
    column = table[name]
    # A file's cells are as its author typed them; only in memory can a pipeline have got at them.
    if column.dtype.is_float() and not table.is_from_file:
        values = column.to_numpy()
        if (broken := np.isinf(values) | (np.floor(values) < values)).any():
            raise table.error(
                name,
                first(broken),
                f"the task id {values[first(broken)]} is not a whole number. If a pipeline step "
                "rescaled this column, pass it through unchanged.",
            )
    cells, codes = distinct_text(column)
    if max(map(len, cells), default=0) > limits.NAME_CHARACTERS:
        refuse_long_cells(table, name, "the task id")
    ids = [_spell(cell) for cell in cells]
    for i, task_id in enumerate(ids):
        if not (task_id or may_be_empty) or _JOINT in task_id:
            problem = "holds the control character U+001F. Remove it"
            if not task_id:
                problem = "is empty. Fill it in or remove the row"
            raise table.error(name, first(codes == i), f"the task id {problem}.")
    return ids, codes


def _spell(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def id_of(key: Any) -> str:
    """The id of one value, or of a tuple with one for each task column."""
    parts = key if isinstance(key, tuple | list) else (key,)
    return _JOINT.join(_spell(cell_text(part) or "") for part in parts)


def key_of(task_id: str) -> str | tuple[str, ...]:
    return tuple(task_id.split(_JOINT)) if _JOINT in task_id else task_id


def parts_of(task_id: str) -> list[str]:
    return task_id.split(_JOINT)


def as_known(task_id: str, is_known: Callable[[str], bool]) -> str:
    """With each whole number spelt as in a known task or group: with a decimal point or without."""
    if is_known(task_id):
        return task_id
    starts, best = [""], task_id
    for i, part in enumerate(parts := parts_of(task_id)):
        whole = by_value(part)
        is_whole = whole.removeprefix("-").isdigit()
        spellings = [part, whole, f"{whole}.0", f"{whole},0"] if is_whole else [part]
        starts = [
            start + part for start in starts[:_SPELLINGS] for part in dict.fromkeys(spellings)
        ]
        if known := next(filter(is_known, starts), None):
            starts, best = [known], _JOINT.join([known, *parts[i + 1 :]])
        starts = [start + _JOINT for start in starts]
    return best


def with_known_ids(table: Table, columns: Sequence[str], is_known: Callable[[str], bool]) -> Table:
    """A known id stays as it is, so a fit that had both 3 and 3.0 keeps them apart."""
    ids, code = read_ids(table, columns, may_be_empty=True)
    if (known := [as_known(key, is_known) for key in ids]) != ids:
        for name, parts in zip(columns, zip(*map(parts_of, known), strict=True), strict=True):
            table = table.with_column(name, pl.Series(parts).gather(code))
    return table


def groups_of(
    ids: Sequence[str], *, apart: bool = False
) -> list[tuple[list[str], NDArray[np.intp]]]:
    """For each level around these tasks, innermost first: its groups' ids, and each child's group.

    Only neighbours share a group, so sort the ids. With `apart`, none do.
    """
    levels = []
    while _JOINT in ids[0]:
        above = np.array([key.rpartition(_JOINT)[0] for key in ids], dtype=object)
        is_first = np.append(True, above[1:] != above[:-1]) | apart
        levels.append((ids := above[is_first].tolist(), is_first.cumsum() - 1))
    return levels


def ancestors(ids: Sequence[str], depth: int) -> tuple[list[str], NDArray[np.intp]]:
    """The groups that the keys' first `depth` parts name, and each key's group."""
    cut = np.array([_JOINT.join(key.split(_JOINT)[:depth]) for key in ids], dtype=object)
    names, group = np.unique(cut, return_inverse=True)
    return names.tolist(), group


def widest_units(ids: Sequence[str], least: int) -> NDArray[np.intp]:
    """Each task's group, at the outermost level that has `least` groups, or else the task."""
    unit = np.arange(len(ids))
    for names, parent in groups_of(ids):
        if len(names) < least:
            break
        unit = parent[unit]
    return unit


def outermost(task_id: str) -> str:
    return task_id.partition(_JOINT)[0]


def read_crossed(table: Table, name: str) -> tuple[list[str], NDArray[np.intp]]:
    """Like `read_ids`, for one column in which an id may be empty."""
    return read_ids(table, [name], may_be_empty=True)


def renumbered(spelt: list[str], codes: NDArray[np.intp]) -> tuple[list[str], NDArray[np.intp]]:
    """With each id once, and sorted."""
    position = {part: i for i, part in enumerate(sorted(set(spelt)))}
    return list(position), np.array([position[each] for each in spelt], np.intp)[codes]


def type_of_ids(table: Table, name: str) -> str:
    """The name of the polars type in which a column's ids should be handed back."""
    column = table[name]
    if table.is_from_file and column.dtype == pl.String:
        return "Int64" if column.str.contains(r"^(0|-?[1-9]\d{0,17})$").all() else "String"
    is_plain = column.dtype.is_integer() or column.dtype in (pl.Float64, pl.Categorical)
    return column.dtype.base_type().__name__ if is_plain else "String"


def typed_ids(frame: pl.DataFrame, types: Iterable[tuple[str, str]]) -> pl.DataFrame:
    """With columns of ids in the types that the fit saw, unless a later id is of another kind."""
    for name, kind in types:
        if name in frame.columns and kind in _ID_TYPES:
            typed = frame[name].cast(getattr(pl, kind), strict=False)
            if typed.n_unique() == frame[name].n_unique() and not typed.has_nulls():
                frame = frame.with_columns(typed)
    return frame
