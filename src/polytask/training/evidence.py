"""The evidence of a model that is linear in fixed features, with nothing left to estimate.

    score = basis · coefficients + features · head[task],    both ~ N(0, I)

The heads are integrated out task by task, which leaves one Gaussian over the coefficients.
Products over rows run in the precision of the basis, and factorisations in float64.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, diagonal, identity_like, inverse_cholesky, squared_norm
from polytask.model.beliefs import Belief, Sites
from polytask.model.heads.linear import Sums, inverse_factor
from polytask.model.rows import Rows


def half_log_det(factor: Floats) -> Floats:
    return np.asarray(np.log(diagonal(factor)).sum(-1))


def bordered(matrices: Floats, corner: float = 0.0) -> Floats:
    """With one more row and column, which are zero but for the corner."""
    *leading, height, width = matrices.shape
    result = np.zeros((*leading, height + 1, width + 1), matrices.dtype)
    result[..., :-1, :-1], result[..., -1, -1] = matrices, corner
    return result


class SharedSums(NamedTuple):
    """What rows say of the shared coefficients once the heads are gone. These add over tasks."""

    sums: Annotated[Floats, "outputs basis+1 basis+1"]
    half_log_det: Annotated[Floats, "outputs"]  # of the heads' precisions


class _Elimination(NamedTuple):
    """L Lᵀ is a head's precision, and J is the basis followed by the target."""

    shared: SharedSums
    target: Annotated[Floats, "outputs blocks length 1"]
    precision: Annotated[Floats, "outputs blocks length 1"]  # Λ
    inverse: Annotated[Floats, "outputs blocks width width"]  # L⁻¹
    whitened: Annotated[Floats, "outputs blocks length width"]  # U = features · L⁻ᵀ
    explained: Annotated[Floats, "outputs blocks width basis+1"]  # E = Uᵀ Λ J, over the task
    reduced: Annotated[Floats, "outputs blocks length basis+1"]  # J − U E


def _eliminate(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> _Elimination:
    blocks, dtype = rows.blocks, basis.dtype
    target, precision = (
        blocks.pad(np.broadcast_to(part, (1, *rows.y.shape))[0].astype(dtype))
        for part in (sites.target - rows.offset, sites.precision)
    )
    own = blocks.from_inputs(features)
    factors = inverse_factor(blocks.per_task((own * precision).mT @ own).astype(float))
    inverse = blocks.per_block(factors.astype(dtype))
    whitened = own @ inverse.mT
    reduced = blocks.from_inputs(np.concatenate([basis, basis[..., :1]], -1))
    reduced[..., -1:] = target
    explained = blocks.per_block(blocks.per_task((whitened * precision).mT @ reduced))
    reduced -= whitened @ explained

    # Jᵀ Λ (J − U E). Rows with one input share a row of the basis, so they are added first.
    weighted = reduced * precision
    across = (basis.mT @ blocks.to_inputs(weighted, basis.shape[1])).astype(float)
    sums = bordered(across[..., :-1])
    sums[:, -1, :-1] = sums[:, :-1, -1] = across[..., -1]
    sums[:, -1, -1] = (target * weighted[..., -1:]).sum((1, 2, 3), float)
    shared = SharedSums(sums, -half_log_det(factors).sum(-1))
    return _Elimination(shared, target, precision, inverse, whitened, explained, reduced)


def eliminate_heads(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> SharedSums:
    """The Schur complement of the heads. `basis` and `features` are (outputs, inputs, …)."""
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
    belief: Belief  # with doubt about both the coefficients and the heads
    basis_gradient: Floats
    features_gradient: Floats


def evidence(rows: Rows, basis: Floats, features: Floats, sites: Sites) -> Evidence:
    """The sites' evidence, and its gradients by Fisher's identity.

    Given the coefficients c, a head has mean L⁻ᵀE·[−c, 1]. So with B̃ the reduced basis, S = Cov(c)
    and e the residual, a row's gradient in the basis is g = λ (e cᵀ − B̃ S), and in the features it
    is (λ e E_targetᵀ − g E_basisᵀ − λ U) L⁻¹.
    """
    blocks, dtype, n_inputs = rows.blocks, basis.dtype, basis.shape[1]
    shared, target, precision, inverse, whitened, explained, reduced = _eliminate(
        rows, basis, features, sites
    )
    solved = solve_shared(shared)
    root, flat = solved.root.astype(dtype), reduced.reshape(len(basis), -1, reduced.shape[-1])
    signed = np.concatenate([-solved.mean, np.ones((len(basis), 1))], 1, dtype=dtype)[:, None]
    residual = (flat @ signed.mT).reshape(target.shape)
    pull = (flat @ bordered(root @ root.mT)).reshape(reduced.shape)
    var = blocks.unpad(np.vecdot(pull, reduced) + squared_norm(whitened))
    mean = blocks.unpad((target - residual)[..., 0]) + rows.offset

    pull += np.multiply(residual, signed[:, None], out=reduced)
    pull *= -precision
    for_features = (pull @ explained.mT + precision * whitened) @ inverse
    return Evidence(
        solved.log_evidence,
        Belief(mean[None], var.clip(0).astype(float)[None]),
        blocks.to_inputs(pull, n_inputs)[..., :-1],
        -blocks.to_inputs(for_features, n_inputs),
    )


def learn_prior(sums: Sums, prior_tasks: float = 25.0, sweeps: int = 6) -> Floats:
    """The covariance with which these tasks' heads vary: (…, width, width).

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
