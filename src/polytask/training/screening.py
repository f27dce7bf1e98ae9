"""What a fit should know about its rows before it learns from them."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from scipy import stats

from polytask.encoding.cells import Cells
from polytask.encoding.schema import Labelled, Schema
from polytask.errors import warn
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.likelihoods import Gaussian, StudentT
from polytask.model.likelihoods.base import Outcome, Quantity
from polytask.model.ragged import rank_within
from polytask.tables.ids import read_ids

_WILD = 30.0  # times as far from the middle as any ordinary value, in the table and in its task
_WILD_SHARE = 0.01  # of the rows at most
_MIN_ROWS = 20
_UNLIKE_SIZES = 30.0  # between the deviations of the tasks at the 10th and 90th percentiles


def screen(schema: Schema, data: Labelled) -> Labelled:
    """Warn of what would mislead the fit. Gives the rows with any wild counts taken out."""
    _warn_if_constant_within_tasks(schema, data)
    task, exposure = Cells.of(schema, data, None).task, schema.read_exposure(data.table)
    values = data.values.copy()
    for i, target in enumerate(schema.targets.columns):
        outcome, known = target.outcome, np.flatnonzero(~np.isnan(values[i]))
        is_open = outcome.is_count or (outcome.is_continuous and not isinstance(outcome, StudentT))
        if not is_open or len(known) < _MIN_ROWS:
            continue
        present, tasks = values[i, known], np.unique(task[i, known], return_inverse=True)[1]
        if (wild := known[_are_wild(_sizes(outcome, present, exposure[known]), tasks)]).size:
            effect = "It will distort every task's fit. Correct it, or use the student_t likelihood"
            if outcome.is_count:
                effect = "Only its own task learns from it. Correct it if it is a mistake"
            more = f" (and {len(wild) - 1} more like it)" if len(wild) > 1 else ""
            warn(
                f"The target {target.name!r} is {values[i, wild[0]]:g} in row "
                f"{data.table.row_number(wild[0])}{more}, far from all its other values. {effect}."
            )
            values[i, wild] = np.nan if outcome.is_count else values[i, wild]
        elif outcome == Gaussian() and (ratio := _size_ratio(present, tasks)) > _UNLIKE_SIZES:
            warn(
                f"Some tasks' {target.name!r} varies {ratio:,.0f} times as much as others', so one "
                "noise level suits neither the large nor the small. Use the lognormal likelihood, "
                "or put the tasks on one scale."
            )
    is_known = ~np.isnan(values)
    return data if np.array_equal(is_known, ~np.isnan(data.values)) else data.only(is_known)


def _sizes(outcome: Outcome, values: Floats, exposure: Floats) -> Floats:
    """On the scale on which a value pulls at the fit."""
    if outcome.is_count:
        return (values + 1) / exposure
    assert isinstance(outcome, Quantity)
    return outcome.encode(values, outcome.fit_scale(values, exposure), exposure)[0]


def _medians(values: Floats, task: Index) -> Annotated[Floats, "tasks"]:
    sizes, medians = np.bincount(task), np.empty(task.max() + 1)
    middle = rank_within(task, values) == (sizes[task] - 1) // 2
    medians[task[middle]] = values[middle]
    return medians


def _are_wild(values: Floats, task: Index) -> Mask:
    distance = np.abs(values - np.median(values))
    falling = -np.sort(-distance)[: int(_WILD_SHARE * len(values)) + 3]
    if not (gaps := (falling[:-1] > _WILD * falling[1:]) & (falling[1:] > 0)).any():
        return np.zeros(len(values), dtype=bool)
    is_apart = distance >= falling[np.flatnonzero(gaps)[-1]]
    # A task that is large throughout is no mistake.
    return is_apart & (
        (distance > _WILD * _medians(distance, task)[task]) | (np.bincount(task)[task] == 1)
    )


def _size_ratio(values: Floats, task: Index) -> float:
    """How much more the larger tasks vary than the smaller ones."""
    sizes = np.bincount(task)
    values = values / (np.abs(values).max() or 1)
    means = np.bincount(task, values) / sizes
    deviations = np.sqrt(np.bincount(task, (values - means[task]) ** 2) / sizes)
    kept = (sizes >= 3) & (deviations > 1e-12)
    if kept.sum() < 5 or not np.ptp(np.abs(means[kept])) or not np.ptp(deviations[kept]):
        return 1.0
    low, high = np.quantile(deviations[kept], [0.1, 0.9])
    grows = stats.spearmanr(np.abs(means[kept]), deviations[kept]).statistic > 0.6
    return float(high / low) if grows else 1.0


def _warn_if_constant_within_tasks(schema: Schema, data: Labelled) -> None:
    ids, task = read_ids(data.table, schema.task)
    if 1 < len(ids) < len(task):
        some_row = np.unique(task, return_index=True)[1][task]
        if np.array_equal(data.values, data.values[:, some_row], equal_nan=True):
            warn(
                "The target is constant within every task, so a known task's rows give its answer "
                "away. Only the error on new tasks with no rows says anything about the features."
            )
