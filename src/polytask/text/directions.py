"""Directions among a column's features: those in which cells differ, and those in which tastes do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.solver import indicators
from polytask.text.design import Design

TASTE_FOLDS = 4
_MOST_TASTES, _SURE = 6, 3.5  # The second is in normal deviates.
_SPARE, _ROUNDS = 2, 5  # Further directions speed up the search.


def principal_components(design: Design, count: int) -> Annotated[Floats, "features kept"]:
    """Find the directions in which the cells differ most."""
    directions, sizes = _leading(design, lambda scores: scores, count)
    return directions[:, sizes > 1e-4 * sizes[0]]


def tastes(
    design: Design, cell: Index, task: Index, residual: Floats, fold: Annotated[Index, "cells"]
) -> Annotated[Floats, "features folds kept"]:
    """Find the directions in which tasks' slopes differ, and keep those that held-out rows confirm.

    Two rows of a task have residuals of one sign as far as their cells agree along such a direction.
    So these are the leading eigenvectors of the sum, over such pairs, of both residuals times both
    cells. Each fold's are found without it, and are then turned to match the others'.
    """
    from scipy import sparse

    residual = residual - (np.bincount(task, residual) / np.bincount(task).clip(1))[task]
    shape = task.max() + 1, len(fold)
    table = sparse.csr_array((residual.astype(np.float32), (task, cell)), shape)

    def agreement(cells: Floats) -> Callable[[Floats], Floats]:
        some = table @ sparse.diags_array(cells.astype(np.float32))
        share = 1 / (some != 0).sum(1).clip(1)[:, None]
        alone = (some**2).T @ share  # a row and itself are no pair
        return lambda scores: some.T @ (share * (some @ scores)) - alone * scores

    def centred_scores(directions: Floats) -> Floats:
        return (scores := design.times(directions)) - scores.mean(0)

    masks = fold != np.arange(TASTE_FOLDS)[:, None]
    each = [_leading(design, agreement(mask), _MOST_TASTES)[0] for mask in masks]
    each = [found @ _whitening(centred_scores(found)) for found in each]
    scores = list(map(centred_scores, each))
    turns = [_nearest_rotation(own.T @ scores[0]) for own in scores]
    held_out = sum(
        own @ turn * ~mask[:, None] for own, turn, mask in zip(scores, turns, masks, strict=True)
    )
    # Only pairs within a fold count, since neither of their rows has shaped the direction.
    (task, cell), residual = (pairs := table.tocoo()).coords, pairs.data
    products, unit = residual[:, None] * held_out[cell], task * TASTE_FOLDS + fold[cell]
    total, squares, fourths = (indicators(unit).T @ products**power for power in (1, 2, 4))
    deviates = (total**2 - squares).sum(0) / np.sqrt(2 * (squares**2 - fourths).sum(0) + 1e-12)
    return np.stack(list(map(np.matmul, each, turns)), 1)[..., deviates > _SURE]


def _leading(
    design: Design, metric: Callable[[Floats], Floats], count: int
) -> tuple[Annotated[Floats, "features count"], Annotated[Floats, "count"]]:
    """Find the leading eigenvectors of Xᵀ M X for the centred design, by subspace iteration."""

    def times(directions: Floats) -> Floats:
        scores = design.times(directions)
        weighed = metric(scores - scores.mean(0))
        return design.sums(weighed - weighed.mean(0))

    start = np.random.default_rng(0).standard_normal((design.plain.shape[0], count + _SPARE))
    moved = design.sums(start - start.mean(0))
    for _ in range(_ROUNDS):
        basis = moved @ _whitening(moved)
        moved = times(basis)
    sizes, turn = np.linalg.eigh(basis.T @ moved)
    return (basis @ turn)[:, ::-1][:, :count], sizes[::-1][:count]


def _whitening(columns: Floats) -> Floats:
    """Find the matrix that makes these columns orthonormal and changes them least."""
    sizes, axes = np.linalg.eigh(columns.T.astype(float) @ columns)
    is_kept = sizes > 1e-10 * sizes[-1]
    return (axes[:, is_kept] / np.sqrt(sizes[is_kept]) @ axes[:, is_kept].T).astype(np.float32)


def _nearest_rotation(products: Floats) -> Floats:
    """Solve the orthogonal Procrustes problem."""
    left, _, right = np.linalg.svd(products)
    return left @ right
