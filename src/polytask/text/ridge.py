"""A cross-fitted ridge regression of the targets on a column's features.

Each distinct cell belongs to a fold, and is scored by weights that have seen no row of that fold.
So a score is no better on the fit's rows than on fresh ones, and a trunk can trust it as it would
any other input.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.solver import conjugate_gradients, indicators
from polytask.text.design import Design

_PENALTIES = 20 / 2.7 ** np.arange(8)
_TOLERANCE = 0.01
_TASK_VARIANCE = 0.2  # of the tasks' intercepts, over that of the noise
_SAME_CELL = 0.5  # the correlation between the errors of two rows that have the same cell


class Study(NamedTuple):
    """The rows that have a cell, and what else is known of them."""

    cell: Annotated[Index, "rows"]
    task: Annotated[Index, "rows"]
    y: Annotated[Floats, "rows responses"]  # standardised, with NaN for gaps
    x: Annotated[Floats, "rows covariates"]  # from the other columns
    weight: Annotated[Floats, "rows responses|1"]


class Ridge(NamedTuple):
    weights: Annotated[Floats, "features folds responses"]
    residual: Annotated[Floats, "rows responses"]  # held out, and 0 for a gap
    deviates: float  # by which the held-out scores go with what the other columns leave


def cross_fit(design: Design, study: Study, fold: Annotated[Index, "cells"], count: int) -> Ridge:
    """Fit all folds at once by conjugate gradients, with ever less penalty while that gains.

    The tasks' intercepts are random effects, and the covariates have next to no penalty.
    """
    cell, width, rows = indicators(study.cell).astype(np.float32), design.width, len(study.cell)
    weight = study.weight / (1 + _SAME_CELL * (np.bincount(study.cell)[study.cell, None] - 1))
    x, y = _orthonormal(study.x, weight.mean(1)), np.nan_to_num(study.y).astype(np.float32)
    weight = (weight * ~np.isnan(study.y)).astype(np.float32)
    is_shown = fold[study.cell, None] != np.arange(count)
    shown = _precision(study.task, (is_shown[..., None] * weight[:, None]).reshape(rows, -1))
    whole = _precision(study.task, weight)

    def sums(values: Floats) -> Floats:
        values = shown(values)
        return np.vstack([design.sums(cell.T @ values), x.T @ values])

    def normal_equations(prior: Floats, weights: Floats) -> Floats:
        scores = design.times(weights[:width])[study.cell]
        return sums(scores + x @ weights[width:]) + prior * weights

    def held_out(values: Floats) -> Floats:
        return values.reshape(rows, count, -1)[np.arange(rows), fold[study.cell]]

    right, least = sums(np.tile(y, count)), np.inf
    solved, is_penalised = np.zeros_like(right), np.arange(len(right))[:, None] < width
    squares = design.squares(cell.T @ weight.mean(1))
    diagonal = np.append(squares, np.ones(x.shape[1])).astype(right.dtype)[:, None]
    for penalty in _PENALTIES:
        prior = np.where(is_penalised, penalty, 1e-3).astype(right.dtype)
        conjugate_gradients(
            partial(normal_equations, prior), prior + diagonal, right, solved, _TOLERANCE
        )
        scores = design.times(solved[:width])[study.cell]
        error = y - held_out(scores + x @ solved[width:])
        if (loss := float(np.vdot(error, whole(error)))) > least:
            break
        score = held_out(scores - scores.mean(0))
        products = cell.T @ (score * whole(error + score)).sum(1)
        deviates = float(products.sum() / (np.linalg.norm(products) + 1e-12))
        weights = solved[:width].reshape(width, count, -1).copy()
        least, best = loss, Ridge(weights, error * (weight > 0), deviates)
    return best


def _orthonormal(x: Floats, weight: Floats) -> Floats:
    """Span a constant and the covariates, so that they cost the solver few steps."""
    x = np.column_stack([np.ones(len(x)), x])
    sizes, axes = np.linalg.eigh(x.T * weight @ x)
    is_kept = sizes > 1e-6 * sizes[-1]
    return (x @ (axes[:, is_kept] / np.sqrt(sizes[is_kept]))).astype(np.float32)


def _precision(task: Index, weight: Annotated[Floats, "rows k"]) -> Callable[[Floats], Floats]:
    """Build the inverse of the rows' covariance, in which each task has a random intercept."""
    adder = indicators(task).astype(np.float32).T
    variance = 1 / (1 / _TASK_VARIANCE + adder @ weight)
    return lambda values: weight * (values - (variance * (adder @ (weight * values)))[task])
