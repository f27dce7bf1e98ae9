"""The evidence of a model that is linear in fixed features, with nothing left to estimate.

    score = basis · coefficients + features · head[task],    both ~ N(0, I)

The heads are integrated out task by task, which leaves one Gaussian over the coefficients.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from polytask.core.heads import condition, half_log_det, identity_like, precision_factor
from polytask.core.likelihoods import Sites
from polytask.core.rows import Rows


class SharedSums(NamedTuple):
    """What rows say of the shared coefficients once the heads are gone. These add over tasks."""

    sums: Tensor  # (outputs, basis + 1, basis + 1)
    half_log_det: Tensor  # (outputs,) of the heads' precisions


def eliminate_heads(rows: Rows, basis: Tensor, features: Tensor, sites: Sites) -> SharedSums:
    """The Schur complement of the heads. `basis` and `features` are (outputs, inputs, …)."""
    index = torch.as_tensor(rows.input, device=basis.device)
    target, precision = (part.expand(1, *rows.y.shape)[0] for part in sites)
    target = target - rows.offset
    own = features.index_select(1, index)
    joined = torch.cat([own, basis.index_select(1, index), target[..., None]], -1)
    width = own.shape[-1]
    gram, cross = rows.blocks.outer(own, joined, precision).tensor_split([width], -1)
    factor = precision_factor(gram)
    explained = torch.linalg.solve_triangular(factor, cross, upper=False).flatten(1, 2)

    # Rows with one input share a row of the basis, so their weights are added first.
    by_input = basis.new_zeros(2, *basis.shape[:2])
    weight, moment = by_input.index_add(-1, index, torch.stack([precision, precision * target]))
    side = basis.mT @ moment[..., None]
    corner = (precision * target**2).sum(-1)[:, None, None]
    top = torch.cat([(basis * weight[..., None]).mT @ basis, side], -1)
    total = torch.cat([top, torch.cat([side.mT, corner], -1)], -2)
    return SharedSums(total - explained.mT @ explained, half_log_det(factor).sum(-1))


def solve_shared(shared: SharedSums) -> tuple[Tensor, Tensor]:
    """The coefficients' posterior mean, and the log evidence less Σ ½ log(precision / 2π)."""
    gram, moment = shared.sums[:, :-1, :-1], shared.sums[:, :-1, -1:]
    # Subtracting the heads' part can leave rounding errors of the size of the largest entry.
    slack = 1e-12 * gram.detach().diagonal(dim1=-2, dim2=-1).max()
    factor = precision_factor(gram + slack * identity_like(gram))
    coefficients = torch.cholesky_solve(moment, factor)
    misfit = shared.sums[:, -1, -1] - (coefficients * moment).sum((-1, -2))
    return coefficients[..., 0], -(0.5 * misfit + half_log_det(factor) + shared.half_log_det).sum()


def learn_prior(sums: Tensor, prior_tasks: float = 25.0, sweeps: int = 8) -> Tensor:
    """R for which features @ R follows the way that these tasks vary: (…, width, width).

    Expectation-maximisation of the heads' covariance R Rᵀ, shrunk towards the identity as if by
    `prior_tasks` more tasks. A task with empty sums does not count.
    """
    identity = identity_like(sums[..., :-1, :-1])
    present = (sums.abs().sum((-1, -2)) > 0).to(sums.dtype)[..., None, None]
    root = identity.expand(*sums.shape[:-3], -1, -1)
    for _ in range(sweeps):
        change = torch.nn.functional.pad(root, (0, 1, 0, 1))[..., None, :, :]
        change[..., -1, -1] = 1
        heads = condition(change.mT @ sums @ change)
        spread = present * torch.cat([heads.root, heads.mean[..., None]], -1)
        spread = root @ spread.transpose(-3, -2).flatten(-2)
        scatter = spread @ spread.mT + prior_tasks * identity
        root = torch.linalg.cholesky(scatter / (present.sum(-3) + prior_tasks))
    return root
