"""The columns that name a table's rows, such as a receipt's number."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from polytask.errors import warn
from polytask.tables.numbers import by_value
from polytask.tables.table import Table, distinct_text, first

Hashes = NDArray[np.uint64]


def hash_cells(
    table: Table, names: Sequence[str], spell: Callable[[str], str] = by_value
) -> Hashes:
    """A hash of each row's cells as text, which saved models depend on."""
    found = np.zeros(table.n_rows, dtype=np.uint64)
    for place, name in enumerate(names):
        cells, codes = distinct_text(table[name])
        texts = (f"{place} {spell(cell.strip())}".encode(errors="surrogatepass") for cell in cells)
        digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        found += np.frombuffer(digests, "<u8")[codes]
    return found


def read_keys(table: Table, names: Sequence[str]) -> Hashes:
    """Each row's key, as a hash. No key may be empty."""
    keys = hash_cells(table, names)
    blank = table.take(np.zeros(1, np.intp))
    if (is_empty := keys == hash_cells(blank, names, lambda _: "")).any():
        raise table.error(names[0], first(is_empty), "the key is empty. Fill it in.")
    return keys


def distinct_rows(
    table: Table, task: Sequence[str], key: Sequence[str], targets: NDArray[np.float64]
) -> NDArray[np.intp]:
    """The positions of the rows that repeat no earlier one's task and key, with a note."""
    keys = hash_cells(table, [*task, *key])
    _, firsts, same = np.unique(keys, return_index=True, return_inverse=True)
    # The copies that a frequency weight stands for have one number.
    is_repeated = table.numbers != table.numbers[firsts[same]]
    if len(later := np.flatnonzero(is_repeated)):
        read_keys(table, key)
        earlier = firsts[same[later]]
        old, new = (hash_cells(table.take(rows), table.names) for rows in (earlier, later))
        are_alike = np.isclose(targets[:, earlier], targets[:, later], 1e-9, 0, equal_nan=True)
        if (differs := (old != new) | ~are_alike.all(0)).any():
            raise table.error(
                key[0],
                later[first(differs)],
                f"row {table.row_number(earlier[first(differs)])} has the same task and key, but "
                "other values. A key names one row, so correct it or add a column to it.",
            )
        warn(f"Skipped {len(later):,} row(s) that repeat an earlier row and its key.")
    return np.flatnonzero(~is_repeated)
