"""Linear heads with a standard normal prior, solved for all tasks at once.

A task touches its head only through its *sums*, Σ precision · [φ, r][φ, r]ᵀ, where φ is a row's
features and r its target less the shared mean. They are kept in float64: float32 breaks the
Cholesky factorisation on nearly noise-free data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model import arrays
from polytask.model.arrays import Array
from polytask.model.beliefs import Belief, Noise, PerRow, Scores, Sites, noise_of
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows

Sums: TypeAlias = Annotated[Array, "members outputs tasks width+1 width+1"]
PerTask: TypeAlias = Annotated[Array, "members outputs tasks"]

_FINE, _ROUGH = (60, 1e-5), (8, 0.1)  # the most sweeps, and the move of a score at which they stop
_DAMPING = 0.8  # undamped, rival classes can swing back and forth
_MAX_MOVE = 2.0  # of a score in one sweep: a Newton step overshoots an exponential


class Posterior(NamedTuple):
    """Each head's Gaussian, with covariance root rootᵀ."""

    mean: Annotated[Array, "... tasks width"]
    root: Annotated[Array, "... tasks width rank"]


class Projection(NamedTuple):
    belief: Belief
    heads: Annotated[Array, "members outputs blocks width 1+width"]  # [mean, root]
    projected: Annotated[Array, "members outputs blocks length 1+width"]  # the features times it


def inverse_factor(gram: Annotated[Array, "... i i"]) -> Annotated[Array, "... i i"]:
    """Compute the lower triangular L⁻¹, where L Lᵀ = I + gram."""
    precision = gram + 0.0  # a copy
    diagonal = arrays.diagonal(precision)
    diagonal += 1 + 1e-13 * diagonal  # the relative jitter outweighs rounding in a huge gram
    return arrays.inverse_cholesky(precision)


def summarise(rows: Rows, scores: Scores, sites: Sites) -> Sums:
    blocks = rows.blocks
    joined = np.concatenate([scores.features, blocks.pad(sites.target - scores.mean)], -1)
    return blocks.per_task((joined * blocks.pad(sites.precision)).mT @ joined)


def condition(sums: Sums) -> Posterior:
    """Solve the heads' ridge regressions: precision = I + ΦᵀΛΦ, and precision · mean = ΦᵀΛr."""
    root = inverse_factor(sums[..., :-1, :-1]).mT
    return Posterior((root @ (root.mT @ sums[..., :-1, -1:]))[..., 0], root)


def averaged_mean(sums: Sums, freedom: float) -> Annotated[Array, "... tasks width"]:
    """Average a head's mean over its prior's variance, which is a scaled inverse chi-square.

    Each of a few variances counts by its prior and its evidence, which only rescale the sums.
    """
    values, vectors = np.linalg.eigh(sums[..., :-1, :-1])
    moment = (sums[..., None, :-1, -1] @ vectors)[..., 0, :]
    variance = np.exp(np.linspace(-2, 4, 9) * min(2 / freedom**0.5, 1)).reshape(
        -1, *[1] * values.ndim
    )
    posterior_var = variance / (1 + variance * values.clip(0))
    logs = (np.log(posterior_var / variance) + posterior_var * moment**2).sum(-1, keepdims=True)
    logs = (logs - freedom * (np.log(variance) + 1 / variance)) / 2
    weight = np.exp(logs - logs.max(0))
    return (vectors @ (moment * (weight * posterior_var).sum(0) / weight.sum(0))[..., None])[..., 0]


def project(rows: Rows, scores: Scores, heads: Posterior) -> Projection:
    blocks = rows.blocks
    both = blocks.per_block(np.concatenate([heads.mean[..., None], heads.root], -1))
    projected = scores.features @ both
    mean, var = (
        blocks.unpad(projected[..., 0]),
        blocks.unpad(arrays.squared_norm(projected[..., 1:])),
    )
    return Projection(Belief(scores.mean + mean, var), both, projected)


def believe(rows: Rows, scores: Scores, heads: Posterior) -> Belief:
    """Compute each row's score under its task's head."""
    return project(rows, scores, heads).belief


def at_rows(
    rows: Rows, scores: Scores, heads: Annotated[Array, "... tasks width k"]
) -> Annotated[Array, "... rows k"]:
    """Multiply each row's features by several heads of its task."""
    return rows.blocks.by_row(scores.features @ rows.blocks.per_block(heads))


def noise_ratio(sums: Sums, heads: Posterior, count: PerTask, prior_rows: Array) -> PerTask:
    """Estimate each task's noise over the common one, shrunk to 1 as if by `prior_rows` rows.

    It is the residual sum of squares over the degrees of freedom that the head leaves.
    """
    explained = (heads.mean * (sums[..., :-1, -1] + heads.mean)).sum(-1)
    spent = heads.mean.shape[-1] - (heads.root**2).sum((-1, -2))
    squares, freedom = (sums[..., -1, -1] - explained).clip(0, None), (count - spent).clip(0, None)
    return (prior_rows + squares) / (prior_rows + freedom)


def first_belief(rows: Rows, likelihood: Likelihood) -> Belief:
    guess = likelihood.first_guess(rows)[None]
    return Belief(guess, np.full_like(guess, 0.25))


def move_towards(old: Belief, new: Belief) -> Belief:
    """Take a damped step, which has the same fixed point as a full one."""
    step = (_DAMPING * (new.mean - old.mean)).clip(-_MAX_MOVE, _MAX_MOVE)
    return Belief(old.mean + step, old.var + (_DAMPING * (new.var - old.var)).clip(None, _MAX_MOVE))


def masked_sites(
    rows: Rows, likelihood: Likelihood, belief: Belief, noise: Noise, share: PerRow | float
) -> Sites:
    """Compute sites in which each observed row counts by its `share`."""
    target, precision = likelihood.sites(rows, belief, noise_of(rows, noise))
    return Sites(target, precision * rows.observed * share)


def absorb(
    rows: Rows,
    scores: Scores,
    likelihood: Likelihood,
    noise: Noise,
    share: PerRow | float = 1.0,
    earlier: Sums | float = 0.0,
    *,
    roughly: bool = False,
    start: Belief | None = None,
    solve: Callable[[Sums], Posterior] = condition,
) -> Sums:
    """Add rows to the `earlier` sums. Fitting a head and adapting one are both this."""
    belief = start or first_belief(rows, likelihood)
    sweeps, tolerance = _ROUGH if roughly else _FINE
    for _ in range(sweeps):
        sites = masked_sites(rows, likelihood, belief, noise, share)
        sums = earlier + summarise(rows, scores, sites)
        if likelihood.exact:
            break
        old, belief = belief, move_towards(belief, believe(rows, scores, solve(sums)))
        moved = abs(belief.mean - old.mean) + abs(belief.var - old.var)
        if (moved * (sites.precision > 0)).max() < tolerance:
            break
    return sums
