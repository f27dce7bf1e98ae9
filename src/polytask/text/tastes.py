"""The directions among a column's features in which tasks differ: one rater likes "smoky"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index, sum_by
from polytask.model.solver import indicators
from polytask.text.design import Design
from polytask.text.eigenvectors import SEARCHED_CELLS, leading, whitening
from polytask.text.ridge import Study

FOLDS = 4
_MOST, _SURE = 6, 3.5  # The second is in normal deviates.
_SLOPE_ROWS = 5.0  # A task's slope is shrunk as if by so many more rows.


def taste_study(
    design: Design, study: Study, task: Index, residual: Floats, fold: Annotated[Index, "cells"]
) -> Study | None:
    """Set up a ridge regression for each taste that held-out rows confirm, if there is any.

    A row's residual is about its cell's trait times its task's slope on that trait. So it shows
    the trait as far as the task's other rows show the slope.
    """
    residual = residual - (np.bincount(task, residual) / np.bincount(task).clip(1))[task]
    traits = _rough_traits(design, study.cell, task, residual, fold)[study.cell]
    if not traits.size:
        return None
    traits, count = traits / traits.std(0), task.max() + 1
    gram = np.stack([sum_by(traits * x[:, None], task, count) for x in traits.T], 1)
    inverse = np.linalg.inv(gram + _SLOPE_ROWS * np.eye(traits.shape[1]))
    slopes = (inverse @ sum_by(traits * residual[:, None], task, count)[..., None])[task, :, 0]
    pull = np.einsum("rij,rj->ri", inverse[task], traits)
    error = (residual - np.vecdot(slopes, traits)) / (1 - np.vecdot(pull, traits))
    slopes -= pull * error[:, None]  # as if the row were left out
    weight = slopes**2 + 1e-6
    y = (error[:, None] + slopes * traits) * slopes / weight
    return study._replace(y=y, x=study.x[:, :0], weight=study.weight * weight / weight.mean(0))


def _rough_traits(
    design: Design, cell: Index, task: Index, residual: Floats, fold: Index
) -> Annotated[Floats, "cells kept"]:
    """Score each cell, from the other folds, along the directions in which tasks' slopes differ.

    Two rows of a task have residuals of one sign as far as their cells agree along such a
    direction. So these are the leading eigenvectors of the sum, over such pairs, of both residuals
    times both cells. Each fold's are turned to match the first's.
    """
    from scipy import sparse

    shape, some = (task.max() + 1, len(fold)), design.head(SEARCHED_CELLS)
    table = sparse.csr_array((residual.astype(np.float32), (task, cell)), shape)

    def agreement(is_shown: Floats) -> Callable[[Floats], Floats]:
        shown = table[:, :SEARCHED_CELLS] @ sparse.diags_array(is_shown.astype(np.float32))
        share = 1 / (shown != 0).sum(1).clip(1)[:, None]
        alone = (shown**2).T @ share  # a row and itself are no pair
        return lambda scores: shown.T @ (share * (shown @ scores)) - alone * scores

    found, first = np.zeros((len(fold), _MOST)), None
    for held in range(FOLDS):
        scores = design.times(leading(some, agreement(fold[:SEARCHED_CELLS] != held), _MOST)[0])
        scores -= scores.mean(0)
        scores = scores @ whitening(scores)
        first = scores if first is None else first
        left, _, right = np.linalg.svd(scores.T @ first)  # the orthogonal Procrustes problem
        found[fold == held] = scores[fold == held] @ left @ right
    # Only pairs within a fold count, since neither of their rows has shaped the direction.
    (task, cell), residual = (pairs := table.tocoo()).coords, pairs.data
    products, unit = residual[:, None] * found[cell], indicators(task * FOLDS + fold[cell]).T
    total, squares, fourths = (unit @ products**power for power in (1, 2, 4))
    deviation = np.sqrt(2 * (squares**2 - fourths).sum(0).clip(1e-30))
    return found[:, (total**2 - squares).sum(0) > _SURE * deviation]
