"""What a fit should know about its rows before it learns from them."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from polytask.encoding.cells import Cells
from polytask.encoding.copies import without_wild
from polytask.encoding.schema import Labelled, Schema
from polytask.errors import warn
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.likelihoods import LogNormal, StudentT
from polytask.model.ragged import rank_within
from polytask.tables.ids import read_ids
from polytask.tables.table import Table

_APART = 2.5  # times as far out as any ordinary value, on a scale that tames an honest tail
_WILD_SHARE = 0.01  # of the rows at most
_MIN_ROWS = 20


def screen(schema: Schema, data: Labelled) -> Labelled:
    """Warn of what would mislead the fit, and leave out wild targets."""
    _warn_if_constant_within_tasks(schema, data)
    is_wild = wild_cells(schema, data)
    return without_wild(schema, data, is_wild) if is_wild.any() else data


def wild_cells(schema: Schema, data: Labelled) -> Annotated[Mask, "targets rows"]:
    task, exposure = Cells.of(schema, data, None).task, schema.read_exposure(data.table)
    found = np.zeros(data.values.shape, dtype=bool)
    for i, (target, values) in enumerate(zip(schema.targets.columns, data.values, strict=True)):
        outcome, known = target.outcome, np.flatnonzero(~np.isnan(values))
        is_open = outcome.is_exponential or (
            outcome.is_continuous and not isinstance(outcome, StudentT)
        )
        if is_open and len(known) >= _MIN_ROWS:
            sizes = values[known] / exposure[known]
            sizes = np.log(sizes) if isinstance(outcome, LogNormal) else sizes
            found[i, known] = _are_wild(sizes, np.unique(task[i, known], return_inverse=True)[1])
            found[i] &= not _is_explained(data.table.without(schema.task), found[i])
    return found


def _is_explained(table: Table, is_wild: Mask) -> bool:
    """Whether some value, such as a date or a promotion, comes mostly with those rows."""
    for name in table.names if is_wild.sum() > 1 else ():
        value = table[name].hash().to_numpy()
        common, counts = np.unique(value[is_wild], return_counts=True)
        if counts.max() > 1 and 2 * counts.max() > np.sum(value == common[counts.argmax()]):
            return True
    return False


def _medians(values: Floats, task: Index) -> Annotated[Floats, "tasks"]:
    sizes, medians = np.bincount(task), np.empty(task.max() + 1)
    middle = rank_within(task, values) == (sizes[task] - 1) // 2
    medians[task[middle]] = values[middle]
    return medians


def _are_wild(values: Floats, task: Index) -> Mask:
    distance = np.abs(values / 2 - np.median(values) / 2)
    if not distance.any():
        return distance > 0
    tamed = np.arcsinh(distance / np.quantile(distance[distance > 0], 0.9, method="lower") / 1.5)
    falling = -np.sort(-tamed)[: int(_WILD_SHARE * len(values)) + 3]
    if not (gaps := (falling[:-1] > _APART * falling[1:]) & (falling[1:] > 0)).any():
        return np.zeros(len(values), dtype=bool)
    is_apart = tamed >= falling[np.flatnonzero(gaps)[-1]]
    # A task that is large throughout is no mistake.
    is_lone = (distance > 10 * _medians(distance, task)[task]) | (np.bincount(task)[task] == 1)
    return np.asarray(is_apart & is_lone)


def _warn_if_constant_within_tasks(schema: Schema, data: Labelled) -> None:
    ids, task = read_ids(data.table, schema.task)
    if 1 < len(ids) < len(task):
        some_row = np.unique(task, return_index=True)[1][task]
        if np.array_equal(data.values, data.values[:, some_row], equal_nan=True):
            warn(
                "The target is constant within every task, so a known task's rows give its answer "
                "away. Only the error on new tasks with no rows says anything about the features."
            )
