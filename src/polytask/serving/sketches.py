"""A few hashes of each task's rows, by which a guarantee knows the rows that the model learnt from.

A task keeps the least of its rows' hashes, so a sketch has one size, and knows every row whose
hash is below its largest.
"""

from __future__ import annotations

import numpy as np

from polytask.encoding.copies import row_hashes
from polytask.model.arrays import Floats
from polytask.model.heads.store import HeadStore
from polytask.model.ragged import rank_within
from polytask.model.rows import Rows

_EMPTY = np.full(16, np.inf)


def _hashes(rows: Rows) -> Floats:
    return (row_hashes(rows) >> np.uint64(12)).astype(np.float64)  # a float holds 52 bits exactly


def sketched(sketches: HeadStore, rows: Rows, ids: list[str]) -> HeadStore:
    hashes, new = _hashes(rows), np.full((len(ids), len(_EMPTY)), np.inf)
    rank = rank_within(rows.task, hashes)
    least = rank < len(_EMPTY)
    new[rows.task[least], rank[least]] = hashes[least]
    both = np.sort(np.concatenate([sketches.recall(ids, _EMPTY), new], 1))
    both[:, 1:][both[:, 1:] == both[:, :-1]] = np.inf
    return sketches.keeping(ids, np.sort(both)[:, : len(_EMPTY)].copy())


def recognised(sketches: HeadStore, rows: Rows, ids: list[str]) -> tuple[int, int]:
    """How many of the rows the sketches know, and how many they would know had they seen them."""
    hashes, own = _hashes(rows)[:, None], sketches.recall(ids, _EMPTY)[rows.task]
    return int((own == hashes).any(1).sum()), int((hashes <= own[:, -1:]).sum())
