"""Rows that occur twice by accident, as opposed to honest repeats."""

from __future__ import annotations

from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.schema import Labelled, Schema
from polytask.errors import warn
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.rows import Rows

Hashes = Annotated[NDArray[np.uint64], "rows"]

MANY = 0.1  # of the rows, from which copies are a mistake in the table
_RARE_TIES = 0.02  # the chance that two of a task's rows tie in the target, if it is continuous
_HONEST_SHARE = 0.1  # of the ties at most may be expected by chance
_FEW_ROWS = 20
_MOSTLY_DISTINCT = 0.8  # of the distinct rows have inputs of their own, if those are continuous


class Copies(NamedTuple):
    are_telling: bool  # whether two equal rows must be one row twice, and not a coincidence
    original: Annotated[Index, "rows"]  # the first row that each one copies, or itself

    @property
    def is_copy(self) -> Annotated[Mask, "rows"]:
        return self.original != np.arange(len(self.original))


@cache
def _multipliers(count: int) -> NDArray[np.uint64]:
    """Saved sketches depend on these."""
    return _mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def _mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Steele, Lea and Flood's SplitMix64."""
    keys = keys * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def _hashed(values: Annotated[Floats, "rows i"]) -> Hashes:
    """At float32's precision, so that a round trip through text changes nothing."""
    bits = (values.clip(-1e30, 1e30).round(9) + 0.0).astype(np.float32).view(np.uint32)
    return _mixed(bits.astype(np.uint64) @ _multipliers(values.shape[1]))


def row_hashes(rows: Rows) -> Hashes:
    """Of the inputs and the targets, whatever the task."""
    targets = np.where(rows.observed, rows.y, -1e30).T
    known = rows.offset if rows.given is None else rows.offset + rows.given
    return _hashed(np.concatenate([rows.inputs[rows.input], targets, known.T], 1))


def find_copies(rows: Rows) -> Copies:
    """Rows tie honestly where the target and the inputs each take few values."""
    in_task = _mixed(rows.task.astype(np.uint64))
    _, first, same = np.unique(row_hashes(rows) ^ in_task, return_index=True, return_inverse=True)

    def pairs(keys: NDArray[np.uint64]) -> int:
        counts = np.unique(keys[first], return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    input_keys, target_keys = _hashed(rows.inputs)[rows.input], _mixed(_hashed(rows.y.T))
    # Ties in the target are counted among a task's rows at different inputs, where none is a copy.
    repeated = pairs(input_keys ^ in_task)
    if (comparable := pairs(in_task) - repeated) > 1 / _RARE_TIES:
        tie_chance = pairs(target_keys ^ in_task) / comparable
    else:
        tie_chance = 1 - (len(np.unique(target_keys)) - 1) / len(first)
    honest_ties, ties = tie_chance * repeated, len(rows) - len(first)
    target_is_continuous = tie_chance < _RARE_TIES and honest_ties <= _HONEST_SHARE * max(ties, 1)
    inputs_are_continuous = len(np.unique(input_keys)) >= _MOSTLY_DISTINCT * len(first)
    are_telling = target_is_continuous or (inputs_are_continuous and len(first) >= _FEW_ROWS)
    if are_telling and rows.crossed:
        keys = np.column_stack([same, *rows.crossed])
        _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return Copies(are_telling, first[same.ravel()] if are_telling else np.arange(len(rows)))


def without_copies(schema: Schema, data: Labelled) -> Labelled:
    """For judging a model: a copy is no further evidence, and would give its original away."""
    if schema.weights_are_counts:
        return data
    encoded = schema.encode(data.table, data)
    if not (is_copy := find_copies(encoded.rows).is_copy).any():
        return data
    kept = ~np.isnan(data.values)
    targets = encoded.target[is_copy] if schema.targets_are_tasks else slice(None)
    kept[targets, encoded.row[is_copy]] = False
    if is_copy.mean() >= MANY:
        warn(describe(is_copy))
    return data.only(kept)


def describe(is_copy: Mask) -> str:
    return (
        f"{is_copy.sum():,} of {len(is_copy):,} rows are exact copies of others, too many for "
        "chance, so each counts once. Remove them, or use the weighting 'frequency'."
    )
