"""The evidence of a model that is linear in fixed features, with nothing left to estimate.

    score = basis · coefficients + features · head[task],    both ~ N(0, I)

The heads are integrated out task by task, which leaves one Gaussian over the coefficients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from polytask.model.arrays import identity_like
from polytask.model.beliefs import Belief, Scores, Sites, TrunkOutputs
from polytask.model.heads.linear import condition, inverse_factor, project, summarise
from polytask.model.ragged import Blocks
from polytask.model.rows import Rows


def _to_inputs(
    blocks: Blocks, values: Annotated[Tensor, "... blocks length i"], n_inputs: int
) -> Annotated[Tensor, "... inputs i"]:
    """The transpose of `Blocks.from_inputs`, which adds up the rows that share an input."""
    flat = values.flatten(-3, -2)
    total = flat.new_zeros(*flat.shape[:-2], n_inputs, flat.shape[-1])
    return total.scatter_add_(-2, blocks.input[:, None].expand_as(flat), flat)


def half_log_det(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def evidence_gradient(
    rows: Rows, outputs: TrunkOutputs, sites: Sites, renew: Callable[[Belief], Sites]
) -> TrunkOutputs:
    """The gradient of the log evidence in a trunk's `outputs`, with only the heads integrated out.

    By Fisher's identity it is the expected log density's under the heads' posterior, held fixed,
    so nothing is differentiated through a factorisation. With e = target − E score, a row gives
    λ e for the mean and λ (e · E head − Cov(head) φ) for the features. `renew` is told what the
    heads now believe, and returns the sites at which to take the gradient.
    """
    blocks, scores = rows.blocks, Scores.of(outputs, rows)
    belief, heads, projected = project(rows, scores, condition(summarise(rows, scores, sites)))
    target, precision = renew(belief)
    projected[..., :1] = blocks.pad(belief.mean - target)
    projected *= blocks.pad(-precision)
    to_outputs = pad(heads.mT, (1, 0))
    to_outputs[..., 0, 0] = 1
    return _to_inputs(blocks, (projected @ to_outputs).to(outputs.dtype), outputs.shape[-2])


class SharedSums(NamedTuple):
    """What rows say of the shared coefficients once the heads are gone. These add over tasks."""

    sums: Annotated[Tensor, "outputs basis+1 basis+1"]
    half_log_det: Annotated[Tensor, "outputs"]  # of the heads' precisions


class _Elimination(NamedTuple):
    shared: SharedSums
    own: Annotated[Tensor, "outputs blocks length width"]  # the features
    joined: Annotated[Tensor, "outputs blocks length basis+1"]  # the basis, then the target
    precision: Annotated[Tensor, "outputs blocks length 1"]
    inverse: Annotated[Tensor, "outputs tasks width width"]  # L⁻¹, where L Lᵀ is a head's precision
    explained: Annotated[Tensor, "outputs tasks width basis+1"]  # L⁻¹ ownᵀ Λ joined


def _eliminate(rows: Rows, basis: Tensor, features: Tensor, sites: Sites) -> _Elimination:
    blocks = rows.blocks
    target, precision = (part.expand(1, *rows.y.shape)[0] for part in sites)
    target, precision = blocks.pad(target - rows.offset), blocks.pad(precision)
    own, joined = blocks.from_inputs(features), blocks.from_inputs(pad(basis, (0, 1)))
    joined[..., -1:] = target
    weighted = (own * precision).mT
    inverse = inverse_factor(blocks.per_task(weighted @ own))
    explained = inverse @ blocks.per_task(weighted @ joined)

    # Rows with one input share a row of the basis, so their weights are added first.
    weight = _to_inputs(blocks, precision, basis.shape[1])
    total = pad((basis * weight).mT @ basis, (0, 1, 0, 1))
    side = (precision * target).flatten(1, 2).mT @ joined.flatten(1, 2)
    total[:, -1], total[:, :, -1] = side[:, 0], side[:, 0]
    flat = explained.flatten(1, 2)
    shared = SharedSums(total.baddbmm_(flat.mT, flat, alpha=-1), -half_log_det(inverse).sum(-1))
    return _Elimination(shared, own, joined, precision, inverse, explained)


def eliminate_heads(rows: Rows, basis: Tensor, features: Tensor, sites: Sites) -> SharedSums:
    """The Schur complement of the heads. `basis` and `features` are (outputs, inputs, …)."""
    return _eliminate(rows, basis, features, sites).shared


class SharedPosterior(NamedTuple):
    mean: Annotated[Tensor, "outputs basis"]  # of the coefficients
    covariance: Annotated[Tensor, "outputs basis basis"]
    log_evidence: Tensor  # less Σ ½ log(precision / 2π) over the rows


def solve_shared(shared: SharedSums) -> SharedPosterior:
    gram, moment = shared.sums[:, :-1, :-1], shared.sums[:, :-1, -1:]
    # Subtracting the heads' part can leave rounding errors of the size of the largest entry.
    slack = 1e-12 * gram.diagonal(dim1=-2, dim2=-1).max()
    inverse = inverse_factor(gram + slack * identity_like(gram))
    whitened = inverse @ moment
    misfit = shared.sums[:, -1, -1] - whitened.square().sum((-1, -2))
    log_evidence = (half_log_det(inverse) - shared.half_log_det - 0.5 * misfit).sum()
    return SharedPosterior((inverse.mT @ whitened)[..., 0], inverse.mT @ inverse, log_evidence)


class Evidence(NamedTuple):
    log_evidence: Tensor  # less Σ ½ log(precision / 2π) over the rows
    belief: Belief  # with doubt about both the coefficients and the heads
    basis_gradient: Tensor
    features_gradient: Tensor


def evidence(rows: Rows, basis: Tensor, features: Tensor, sites: Sites) -> Evidence:
    """The sites' evidence, and its gradients by Fisher's identity.

    Given the coefficients c, a head has mean A·[−c, 1]. So with B̃ = basis − features·A, S = Cov(c)
    and e the residual, a row's gradients are λ (e cᵀ − B̃ S) in the basis and
    λ (e · E head + B̃ S Aᵀ − features · Cov(head | c)) in the features.
    """
    blocks = rows.blocks
    shared, own, joined, precision, inverse, explained = _eliminate(rows, basis, features, sites)
    solved = solve_shared(shared)
    response, inverse = blocks.per_block(inverse.mT @ explained), blocks.per_block(inverse)
    target = joined[..., -1].clone()
    joined.flatten(0, 1).baddbmm_(own.flatten(0, 1), response.flatten(0, 1), alpha=-1)
    reduced, whitened = joined.flatten(1, 2), own @ inverse.mT

    signed = pad(-solved.mean, (0, 1), value=1.0)[..., None]
    residual = reduced @ signed
    spread = reduced @ pad(solved.covariance, (0, 1, 0, 1))
    var = torch.linalg.vecdot(spread, reduced).view_as(target) + whitened.square().sum(-1)
    mean = blocks.unpad(target - residual.view_as(target)) + rows.offset

    for_basis = spread.baddbmm_(residual, signed.mT).view_as(joined).mul_(-precision)
    for_features = -(for_basis @ response.mT) - precision * (whitened @ inverse)
    return Evidence(
        solved.log_evidence,
        Belief(mean[None], blocks.unpad(var).clamp_min(0)[None]),
        _to_inputs(blocks, for_basis, basis.shape[1])[..., :-1],
        _to_inputs(blocks, for_features, basis.shape[1]),
    )


def learn_prior(sums: Tensor, prior_tasks: float = 25.0, sweeps: int = 6) -> Tensor:
    """The covariance with which these tasks' heads vary: (…, width, width).

    It comes from expectation-maximisation, shrunk towards the identity as if by
    `prior_tasks` more tasks. A task with empty sums does not count.
    """
    identity = identity_like(sums[..., :-1, :-1])
    present = (sums.abs().sum((-1, -2)) > 0).to(sums.dtype)[..., None, None]
    root = identity.expand(*sums.shape[:-3], -1, -1)
    for _ in range(sweeps):
        change = pad(root, (0, 1, 0, 1))[..., None, :, :]
        change[..., -1, -1] = 1
        heads = condition(change.mT @ sums @ change)
        spread = present * torch.cat([heads.root, heads.mean[..., None]], -1)
        spread = root @ spread.transpose(-3, -2).flatten(-2)
        scatter = spread @ spread.mT + prior_tasks * identity
        root = torch.linalg.cholesky(scatter / (present.sum(-3) + prior_tasks))
    return root @ root.mT
