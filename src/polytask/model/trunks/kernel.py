"""The kernel trunk: a mixed model, plus a Gaussian process for the mean and one for each task."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytask.model.rows import Rows
from polytask.model.trunks.basis import Ramps, matern

_MAX_COLUMNS = 256
_MAX_SLOPES = 80
_SKEWED = 0.98  # below this correlation with its own rank, a column is also used by rank


@dataclass(frozen=True)
class Design:
    """The inputs that the kernel trunk reads, and the forms in which it reads them."""

    columns: Tensor  # (columns,) of the inputs
    slopes: Tensor  # (slopes,) of `columns`: those that vary within tasks
    ramps: Ramps
    ranked: Tensor  # (ranks,) of `columns`
    to_rank: Tensor  # (ramps, ranks)

    @classmethod
    def fit(cls, rows: Rows, *, smooth: bool) -> Design:
        x, task = rows.inputs[rows.input], torch.as_tensor(rows.task, device=rows.y.device)
        some_row = np.unique(rows.task, return_index=True)[1][rows.task]
        varies = (x != x[some_row]).any(0)
        promise = _association(rows, x, task)
        columns = _largest(promise, _MAX_COLUMNS, among=(x != x[0]).any(0))
        slopes = _largest(promise[columns], _MAX_SLOPES, among=varies[columns])
        x = x[:, columns]
        ramps = Ramps.fit(x if smooth else x[:, :0])
        ranked = ramps.column.unique()
        to_rank = (ramps.column[:, None] == ranked).to(x.dtype)
        ranks, plain = ramps(x) @ to_rank, x[:, ranked] - x[:, ranked].mean(0)
        skewed = torch.cosine_similarity(ranks, plain, dim=0) < _SKEWED
        to_rank = to_rank / ranks.square().mean(0).sqrt()
        return cls(columns, slopes, ramps, ranked[skewed], to_rank[:, skewed])

    @property
    def coordinate_columns(self) -> Tensor:
        """For each of the kernel's coordinates, which of `columns` it comes from."""
        return torch.cat([torch.arange(len(self.columns), device=self.ranked.device), self.ranked])

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean's linear terms, the tasks' linear terms, and the kernel's coordinates."""
        x, one = inputs[:, self.columns], inputs.new_ones(len(inputs), 1)
        ramps = self.ramps(x)
        return (
            torch.cat([one, x, ramps], 1),
            torch.cat([one, x[:, self.slopes]], 1),
            torch.cat([x, ramps @ self.to_rank], 1),
        )


def _association(rows: Rows, x: Tensor, task: Tensor) -> Tensor:
    """How strongly each column moves with the target, in all tasks or in single ones."""
    y = rows.y - (rows.y * rows.observed).sum(1, True) / rows.observed.sum(1, True).clamp_min(1)
    promise = x.new_zeros(x.shape[1])
    for output in y * rows.observed:
        moments = x.new_zeros(rows.n_tasks, x.shape[1]).index_add_(0, task, x * output[:, None])
        promise += moments.sum(0) ** 2 + moments.square().sum(0)
    return promise / x.square().sum(0).clamp_min(1e-12)


def _largest(values: Tensor, most: int, *, among: Tensor) -> Tensor:
    allowed = among.nonzero()[:, 0]
    return allowed[values[allowed].argsort(descending=True, stable=True)[:most]].sort().values


@dataclass(frozen=True)
class Expansion:
    """Linear terms and kernel values at landmarks, mixed by one matrix per member and output."""

    scale: Tensor  # (coordinates,) inverse lengths
    landmarks: Tensor  # (landmarks, coordinates), already scaled
    mixing: Tensor  # (members, outputs, linear terms + landmarks, width)

    def __call__(self, linear: Tensor, coordinates: Tensor) -> Tensor:
        kernel = matern(coordinates * self.scale, self.landmarks)
        mixed = torch.cat([linear, kernel], 1) @ self.mixing.movedim(2, 0).flatten(1)
        return mixed.unflatten(1, (*self.mixing.shape[:2], -1)).movedim(0, 2)


@dataclass(frozen=True)
class KernelTrunk:
    design: Design
    mean: Expansion
    features: Expansion

    def __call__(self, inputs: Tensor) -> Tensor:
        """(inputs, columns) → (members, outputs, inputs, 1 + width)."""
        shared, own, coordinates = self.design(inputs)
        return torch.cat([self.mean(shared, coordinates), self.features(own, coordinates)], -1)
