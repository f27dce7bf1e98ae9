"""What a fitted model has learnt, as plain numbers to plot."""

from __future__ import annotations

from typing import Any

import numpy as np

from polytask.encoding.features.columns import CategoryColumn, Column, DateColumn
from polytask.model.arrays import Index
from polytask.model.fitted import Fitted
from polytask.serving.answers import head_means, project, represent
from polytask.tables.dates import read_days
from polytask.tables.table import Table
from polytask.text.column import TextColumn

_POINTS, _LEVELS, _BACKGROUND = 25, 8, 12
_TRIED_COLUMNS, _SHOWN_COLUMNS, _SHOWN_FEATURES = 40, 2, 3
_MAPPED_TASKS, _MAPPED_ROWS = 1000, 200


def feature_curves(fitted: Fitted, table: Table, rng: np.random.Generator) -> list[dict[str, Any]]:
    """The shared mean and the leading features, along the columns that move them most."""
    sample = table.take(rng.permutation(table.n_rows)[:5000])
    curves = [_curve(fitted, sample, c) for c in fitted.schema.encoder.columns[:_TRIED_COLUMNS]]

    def movement(curve: dict[str, Any]) -> float:
        return float(np.std(curve["mean"]) + 2 * np.std(curve["features"], axis=1).sum())

    return sorted(filter(None, curves), key=movement, reverse=True)[:_SHOWN_COLUMNS]


def _curve(fitted: Fitted, table: Table, column: Column) -> dict[str, Any] | None:
    """Averaged over a few rows, each given the column's values in turn."""
    positions, x = _sweep(table, column)
    if len(positions) < 2:
        return None
    background = np.arange(min(_BACKGROUND, table.n_rows))
    crossed, swept = (
        table.take(np.tile(background, len(x))),
        table.take(positions.repeat(len(background))),
    )
    mixed = crossed.with_column(column.name, swept[column.name])
    points = represent(fitted, mixed)[:, 0].reshape(len(x), len(background), -1).mean(1)
    return {
        "column": column.name,
        "is_date": isinstance(column, DateColumn),
        "x": x,
        "mean": points[:, 0],
        "features": points[:, 1 : 1 + _SHOWN_FEATURES].T,
    }


def _sweep(table: Table, column: Column) -> tuple[Index, list[Any]]:
    """Rows whose cells span the column, and those cells' values."""
    if isinstance(column, TextColumn):
        return np.zeros(0, np.intp), []
    if isinstance(column, CategoryColumn):
        names = [*(level or "(empty)" for level in column.levels), "(other)"]
        text = np.array(names, dtype=object)[column.read(table)]
        levels, rows, counts = np.unique(text, return_index=True, return_counts=True)
        common = np.sort(np.argsort(-counts)[:_LEVELS])
        return rows[common], levels[common].tolist()
    values = read_days(table, column.name) if isinstance(column, DateColumn) else column.read(table)
    order = np.argsort(values)[: (~np.isnan(values)).sum()]
    if len(order):
        order = order[
            np.linspace(0.01 * len(order), 0.99 * (len(order) - 1), _POINTS).round().astype(int)
        ]
    distinct, first = np.unique(values[order], return_index=True)
    return order[first], distinct.tolist()


def task_map(fitted: Fitted, table: Table, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Two coordinates in which tasks are near each other if they predict alike."""
    ids = [
        str(task)
        for task in rng.permutation(np.array(fitted.store.ids, dtype=object))[:_MAPPED_TASKS]
    ]
    sample = table.take(
        rng.permutation(table.n_rows)[: max(_MAPPED_ROWS // fitted.blend.layout.outputs, 10)]
    )
    scores = project(fitted, sample, head_means(fitted, ids)).reshape(-1, len(ids)).T
    left, sizes, _ = np.linalg.svd(scores - scores.mean(0), full_matrices=False)
    places = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2] / scores.shape[1] ** 0.5
    return [
        {"task": fitted.schema.key_of(task), "x": x, "y": y}
        for task, (x, y) in zip(ids, places, strict=True)
    ]
