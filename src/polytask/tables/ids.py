"""Task ids: text that keeps its exact spelling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables.table import Table, as_text, cell_text, first

_JOINT = "\x1f"  # between the parts of a key of several columns


def read_ids(table: Table, columns: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct ids, sorted, and each row's position among them. No columns means one task."""
    if not columns:
        return [""], np.zeros(table.n_rows, dtype=np.intp)
    ids = _read_part(table, columns[0])
    for name in columns[1:]:
        ids = ids + _JOINT + _read_part(table, name)
    return ids.unique().sort().to_list(), ids.rank("dense").to_numpy().astype(np.intp) - 1


def _read_part(table: Table, name: str) -> pl.Series:
    column = table[name]
    if column.dtype.is_float() and (broken := (column.fill_nan(0) % 1 != 0).fill_null(False)).any():
        raise table.error(
            name,
            first(broken),
            f"the task id {column[first(broken)]} is not a whole number. If a pipeline step "
            "rescaled this column, pass it through unchanged.",
        )
    ids = as_text(column).str.strip_chars().str.normalize("NFC")
    if (empty := ids.fill_null("") == "").any():
        raise table.error(name, first(empty), "the task id is empty. Fill it in or remove the row.")
    return ids


def id_of(key: Any) -> str:
    """The id of one value, or of a tuple with one for each task column."""
    parts = key if isinstance(key, tuple | list) else (key,)
    return _JOINT.join((cell_text(part) or "").strip() for part in parts)


def key_of(task_id: str) -> str | tuple[str, ...]:
    return tuple(task_id.split(_JOINT)) if _JOINT in task_id else task_id
