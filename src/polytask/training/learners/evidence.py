"""The evidence of a model that is linear in fixed features, with nothing left to estimate.

    score = basis · coefficients + features · head[task],    both ~ N(0, I)

The heads are integrated out task by task, which leaves one Gaussian over the coefficients.
Products over rows run in the precision of the basis, and factorisations in float64.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, diagonal, identity_like, inverse_cholesky
from polytask.model.beliefs import Belief, Sites
from polytask.model.heads.linear import Sums, condition, inverse_factor
from polytask.model.ragged import Blocks
from polytask.model.rows import Rows


def half_log_det(factor: Floats) -> Floats:
    return np.asarray(np.log(diagonal(factor)).sum(-1))


def bordered(matrices: Floats, corner: float = 0.0) -> Floats:
    """Add one more row and column, which are zero but for the corner."""
    *leading, height, width = matrices.shape
    result = np.zeros((*leading, height + 1, width + 1), matrices.dtype)
    result[..., :-1, :-1], result[..., -1, -1] = matrices, corner
    return result


class SharedSums(NamedTuple):
    """Sufficient statistics of the shared coefficients, heads integrated out. They add up."""

    sums: Annotated[Floats, "outputs basis+1 basis+1"]
    half_log_det: Annotated[Floats, "outputs"]  # of the heads' precisions


class _Elimination(NamedTuple):
    """What is left once the heads are integrated out.

    Σ is a head's covariance, given the coefficients.
    """

    shared: SharedSums
    precision: Annotated[Floats, "outputs blocks length 1"]  # Λ
    phi: Annotated[Floats, "outputs blocks length width"]  # F, the features
    spread: Annotated[Floats, "outputs blocks length width"]  # F Σ
    joined: Annotated[Floats, "outputs blocks length basis+1"]  # J, the basis and then the target
    reduced: Annotated[Floats, "outputs blocks length basis+1"]  # J − F Σ Fᵀ Λ J


def _spread(blocks: Blocks, phi: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Compute F Σ and half of log det Σ. Short tasks go by Woodbury's identity."""
    root = np.sqrt(precision)
    scaled, is_short = phi * root, blocks.is_short(phi.shape[-1])
    gram = scaled @ scaled.mT if is_short else blocks.per_task(scaled.mT @ scaled)
    factors = inverse_factor(gram.astype(float))
    inverse = blocks.per_block(factors.astype(phi.dtype))
    if is_short:  # a row with no weight gets zeros, which nothing reads
        spread = inverse.mT @ (inverse @ scaled) / np.where(root > 0, root, 1)
    else:
        spread = phi @ inverse.mT @ inverse
    return spread, half_log_det(factors).sum(-1)


def _eliminate(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> _Elimination:
    blocks, dtype = rows.blocks, basis.dtype
    target, precision = (
        blocks.pad(np.broadcast_to(part, (1, *rows.y.shape))[0].astype(dtype))
        for part in (sites.target - rows.offset, sites.precision)
    )
    phi = blocks.from_inputs(features)
    spread, half_log_det = _spread(blocks, phi, precision)
    joined = blocks.from_inputs(np.concatenate([basis, basis[..., :1]], -1))
    joined[..., -1:] = target
    reduced = blocks.within_tasks(phi, spread * -precision, joined)
    reduced += joined

    # Rows with one input share a row of the basis, so they are added first.
    weighted = reduced * precision
    across = (basis.mT @ blocks.to_inputs(weighted, basis.shape[1])).astype(float)
    sums = bordered(across[..., :-1])
    sums[:, -1, :-1] = sums[:, :-1, -1] = across[..., -1]
    sums[:, -1, -1] = (target * weighted[..., -1:]).sum((1, 2, 3), float)
    return _Elimination(SharedSums(sums, -half_log_det), precision, phi, spread, joined, reduced)


def eliminate_heads(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> SharedSums:
    """Take the Schur complement of the heads. `basis` and `features` are (outputs, inputs, …)."""
    return _eliminate(rows, basis, features, sites).shared


class SharedPosterior(NamedTuple):
    mean: Annotated[Floats, "outputs basis"]  # of the coefficients
    root: Annotated[Floats, "outputs basis basis"]  # of their covariance
    log_evidence: float  # less Σ ½ log(precision / 2π) over the rows


def solve_shared(shared: SharedSums) -> SharedPosterior:
    gram, moment = shared.sums[:, :-1, :-1], shared.sums[:, :-1, -1:]
    # Subtracting the heads' part leaves rounding errors, whose size shows in the lost symmetry.
    slack = 1e-12 * diagonal(gram).max() + np.linalg.norm(gram - gram.mT, axis=-1).max()
    inverse = inverse_factor((gram + gram.mT) / 2 + slack * identity_like(gram))
    whitened = inverse @ moment
    misfit = shared.sums[:, -1, -1] - (whitened**2).sum((-1, -2))
    log_evidence = (half_log_det(inverse) - shared.half_log_det - 0.5 * misfit).sum()
    return SharedPosterior((inverse.mT @ whitened)[..., 0], inverse.mT, float(log_evidence))


class Evidence(NamedTuple):
    log_evidence: float  # less Σ ½ log(precision / 2π) over the rows
    belief: Belief  # its variance comes from both the coefficients and the heads
    basis_gradient: Floats
    features_gradient: Floats


def evidence(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> Evidence:
    """Compute the sites' evidence, and its gradients by Fisher's identity.

    With B̃ the reduced basis, c and S the coefficients' mean and covariance, and e the residual,
    the gradient in [basis, target] is G = Λ [e cᵀ − B̃ S, −e]. In the features it is
    −(G Jᵀ + I) Λ F Σ, task by task.
    """
    blocks, dtype, n_inputs = rows.blocks, basis.dtype, basis.shape[1]
    shared, precision, phi, spread, joined, reduced = _eliminate(rows, basis, features, sites)
    solved = solve_shared(shared)
    root, flat = solved.root.astype(dtype), reduced.reshape(len(basis), -1, reduced.shape[-1])
    signed = np.concatenate([-solved.mean, np.ones((len(basis), 1))], 1, dtype=dtype)[:, None]
    residual = (flat @ signed.mT).reshape(precision.shape)
    pull = (flat @ bordered(root @ root.mT)).reshape(reduced.shape)
    var = blocks.unpad(np.vecdot(pull, reduced) + np.vecdot(spread, phi))
    mean = blocks.unpad(joined[..., -1] - residual[..., 0]) + rows.offset

    pull += np.multiply(residual, signed[:, None], out=reduced)
    pull *= -precision
    spread *= precision
    for_features = blocks.within_tasks(pull, joined, spread) + spread
    return Evidence(
        solved.log_evidence,
        Belief(mean[None], var.clip(0).astype(float)[None]),
        blocks.to_inputs(pull, n_inputs)[..., :-1],
        -blocks.to_inputs(for_features, n_inputs),
    )


def average_head(sums: Sums) -> Floats:
    """Find the mean of a head that all tasks share, beneath their separate heads: (…, width)."""
    each = condition(sums)
    information = (identity_like(each.root) - each.root @ each.root.mT).sum(-3)
    return np.linalg.solve(identity_like(information) + information, each.mean.sum(-2)[..., None])[
        ..., 0
    ]


def standardising(sums: Sums, prior_tasks: float) -> Annotated[Floats, "... 1+width 1+width"]:
    """Find the linear map of a trunk's [mean, features] under which the heads look like N(0, I).

    It is a step of parameter-expanded EM (Liu, Rubin and Wu, 1998).
    """
    centre = average_head(sums)
    shift = np.zeros_like(sums[..., 0, :, :]) + identity_like(sums)
    change = shift.copy()
    shift[..., :-1, -1] = -centre
    change[..., 1:, 0] = centre
    centred = shift.mT[..., None, :, :] @ sums @ shift[..., None, :, :]
    change[..., 1:, 1:] = np.linalg.cholesky(learn_prior(centred, prior_tasks))
    return change


def learn_prior(sums: Sums, prior_tasks: float = 25.0, sweeps: int = 6) -> Floats:
    """Estimate the covariance with which these tasks' heads vary: (…, width, width).

    It comes from expectation-maximisation, shrunk towards the identity as if by
    `prior_tasks` more tasks. A task with empty sums does not count.
    """
    gram, moment = sums[..., :-1, :-1], sums[..., :-1, -1:]
    prior = identity = identity_like(gram)
    present = diagonal(sums).any(-1)[..., None, None]
    for _ in range(sweeps):
        inverse = inverse_cholesky(
            gram + np.linalg.inv(prior)[..., None, :, :] + 1e-13 * gram * identity
        )
        spread = present * np.concatenate([inverse, (inverse @ moment).mT @ inverse], -2)
        spread = spread.reshape(*sums.shape[:-3], -1, len(identity))
        prior = (spread.mT @ spread + prior_tasks * identity) / (present.sum(-3) + prior_tasks)
    return np.asarray(prior)
