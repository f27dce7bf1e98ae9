"""Choose the fixed functions of the inputs that a trunk reads."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from polytask.model.rows import Rows
from polytask.model.trunks.basis import Ramps
from polytask.model.trunks.kernel import Design
from polytask.training import tuning


def fit_ramps(x: Annotated[Tensor, "rows columns"], budget: int = tuning.RAMP_BUDGET) -> Ramps:
    values = x.cpu().numpy()
    distinct = [np.unique(column) for column in values.T]
    graded = [j for j, levels in enumerate(distinct) if len(levels) > 2][:budget]
    most = int(np.clip(budget // max(len(graded), 1), 3, tuning.MAX_RAMPS))
    ramps: list[tuple[float, ...]] = []
    for j in graded:
        knots = distinct[j]
        if len(knots) > most + 1:
            knots = np.unique(np.quantile(values[:, j], np.linspace(0, 1, most + 1)))
        for low, high in pairwise(knots):
            centre = np.clip((values[:, j] - low) / (high - low), 0, 1).mean()
            ramps.append((j, low, high, centre, 2 / np.sqrt(len(knots) - 1)))
    column, *rest = x.new_tensor(ramps).reshape(-1, 5).T.contiguous()
    return Ramps(column.long(), *rest)


def fit_design(rows: Rows, n_ramps: int) -> Design:
    x = rows.inputs[rows.input]
    varies, association = (x != x[rows.some_row[rows.task]]).any(0), _association(rows, x)
    columns = _largest(association, tuning.MAX_COLUMNS, among=(x != x[0]).any(0))
    slopes = _largest(association[columns], tuning.MAX_SLOPES, among=varies[columns])
    x = x[:, columns]
    ramps = fit_ramps(x, n_ramps)
    ranked = ramps.column.unique()
    to_rank = (ramps.column[:, None] == ranked).to(x.dtype)
    ranks, plain = ramps(x) @ to_rank, x[:, ranked] - x[:, ranked].mean(0)
    skewed = torch.cosine_similarity(ranks, plain, dim=0) < tuning.SKEWED
    to_rank = to_rank / ranks.square().mean(0).sqrt()
    return Design(columns, slopes, ramps, ranked[skewed], to_rank[:, skewed])


def coordinate_columns(design: Design) -> Annotated[Tensor, "coordinates"]:
    """For each of the kernel's coordinates, which of the design's columns it comes from."""
    return torch.cat(
        [torch.arange(len(design.columns), device=design.ranked.device), design.ranked]
    )


def _association(rows: Rows, x: Tensor) -> Annotated[Tensor, "columns"]:
    """How strongly each column moves with the target, in all tasks or in single ones."""
    y = rows.y - (rows.y * rows.observed).sum(1, True) / rows.observed.sum(1, True).clamp_min(1)
    total, task = x.new_zeros(x.shape[1]), torch.as_tensor(rows.task, device=x.device)
    for output in y * rows.observed:
        moments = x.new_zeros(rows.n_tasks, x.shape[1]).index_add_(0, task, x * output[:, None])
        total += moments.sum(0) ** 2 + moments.square().sum(0)
    return total / x.square().sum(0).clamp_min(1e-12)


def _largest(values: Tensor, most: int, *, among: Tensor) -> Tensor:
    allowed = among.nonzero()[:, 0]
    return allowed[values[allowed].argsort(descending=True, stable=True)[:most]].sort().values
