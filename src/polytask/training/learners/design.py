"""Choose the fixed functions of the inputs that a trunk reads."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index, Mask, sum_by
from polytask.model.ragged import is_constant
from polytask.model.rows import Rows
from polytask.model.trunks.basis import Ramps
from polytask.model.trunks.kernel import Design
from polytask.training import tuning


def fit_ramps(x: Annotated[Floats, "rows columns"], budget: int = tuning.RAMP_BUDGET) -> Ramps:
    distinct = [np.unique(column) for column in x.T]
    graded = [j for j, levels in enumerate(distinct) if len(levels) > 2][:budget]
    most = int(np.clip(budget // max(len(graded), 1), 3, tuning.MAX_RAMPS))
    ramps: list[tuple[float, ...]] = []
    for j in graded:
        knots = distinct[j]
        if len(knots) > most + 1:
            knots = np.unique(np.quantile(x[:, j], np.linspace(0, 1, most + 1)))
        for low, high in pairwise(knots):
            centre = np.clip((x[:, j] - low) / (high - low), 0, 1).mean()
            ramps.append((j, low, high, centre, 2 / np.sqrt(len(knots) - 1)))
    column, *rest = np.reshape(ramps, (-1, 5)).T.copy()
    return Ramps(column.astype(np.intp), *rest)


def fit_design(rows: Rows, n_ramps: int) -> Design:
    x = rows.inputs[rows.input]
    varies, association = ~is_constant(x, rows.task), _association(rows, x)
    columns = _largest(association, tuning.MAX_COLUMNS, among=(x != x[0]).any(0))
    slopes = _largest(association[columns], tuning.MAX_SLOPES, among=varies[columns])
    x = x[:, columns]
    ramps = fit_ramps(x, n_ramps)
    ranked = np.unique(ramps.column)
    to_rank = (ramps.column[:, None] == ranked).astype(float)
    ranks, plain = ramps(x) @ to_rank, x[:, ranked] - x[:, ranked].mean(0)
    rank_size, plain_size = (np.sqrt((a**2).mean(0)) for a in (ranks, plain))
    skewed = (ranks * plain).mean(0) < tuning.SKEWED * rank_size * plain_size
    to_rank = to_rank / rank_size
    return Design(columns, slopes, ramps, ranked[skewed], to_rank[:, skewed])


def _association(rows: Rows, x: Floats) -> Annotated[Floats, "columns"]:
    """Measure how strongly each column moves with the target, in all tasks or in single ones."""
    centre = np.vecdot(rows.y, rows.observed) / np.maximum(rows.observed.sum(1), 1)
    total = np.zeros(x.shape[1])
    for output in (rows.y - centre[:, None]) * rows.observed:
        moments = sum_by(x * output[:, None], rows.task, rows.n_tasks)
        total += moments.sum(0) ** 2 + (moments**2).sum(0)
    return np.asarray(total / np.maximum((x**2).sum(0), 1e-12))


def _largest(values: Floats, most: int, *, among: Mask) -> Index:
    allowed = np.flatnonzero(among)
    return np.sort(allowed[np.argsort(-values[allowed], kind="stable")[:most]])
