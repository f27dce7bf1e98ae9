"""Linear heads with a standard normal prior, solved for all tasks at once.

A task touches its head only through its *sums*, Σ precision · [φ, r][φ, r]ᵀ, where φ is a row's
features and r its target less the shared mean. They are kept in float64: float32 breaks the
Cholesky factorisation on nearly noise-free data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from polytask.model.likelihoods.base import Belief, Likelihood, Sites, noise_of
from polytask.model.rows import Rows

_MAX_SWEEPS = 60
_TOLERANCE = 1e-5
_DAMPING = 0.8  # undamped, rival classes can swing back and forth
_MAX_MOVE = 2.0  # of a score in one sweep: a Newton step overshoots an exponential


class Scores(NamedTuple):
    """What a trunk says of each row: score = mean + features · head."""

    mean: Tensor  # (members, outputs, rows)
    features: Tensor  # (members, outputs, blocks, length, width), as `Rows.blocks` lays them out

    @classmethod
    def of(cls, outputs: Tensor, rows: Rows) -> Scores:
        """From a trunk's outputs for the distinct inputs, whose first column is the mean."""
        padded = rows.blocks.from_inputs(outputs.contiguous()).double()
        return cls(rows.blocks.unpad(padded[..., 0]) + rows.offset, padded[..., 1:])


class Posterior(NamedTuple):
    """Each head's Gaussian, with covariance root rootᵀ."""

    mean: Tensor  # (…, tasks, width)
    root: Tensor  # (…, tasks, width, width)


def identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def precision_factor(gram: Tensor) -> Tensor:
    """The Cholesky factor of I + gram. The relative jitter outweighs rounding in a huge gram."""
    diagonal = 1 + 1e-13 * gram.diagonal(dim1=-2, dim2=-1).detach()
    factor: Tensor = torch.linalg.cholesky(gram + torch.diag_embed(diagonal))
    return factor


def inverse_factor(gram: Tensor) -> Tensor:
    """The lower triangular L⁻¹, where L Lᵀ = I + gram."""
    factor = precision_factor(gram)
    inverse: Tensor = torch.linalg.solve_triangular(factor, identity_like(factor), upper=False)
    return inverse


def half_log_det(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def summarise(rows: Rows, scores: Scores, sites: Sites) -> Tensor:
    """Each task's sums: (members, outputs, tasks, width + 1, width + 1)."""
    blocks = rows.blocks
    joined = torch.cat([scores.features, blocks.pad(sites.target - scores.mean)], -1)
    return blocks.per_task((joined * blocks.pad(sites.precision)).mT @ joined)


def condition(sums: Tensor) -> Posterior:
    """The head has precision I + ΦᵀΛΦ, and its mean solves precision · mean = ΦᵀΛr."""
    root = inverse_factor(sums[..., :-1, :-1]).mT
    whitened = (root * sums[..., :-1, -1:]).sum(-2, keepdim=True)
    return Posterior((root * whitened).sum(-1), root)


def _project(rows: Rows, scores: Scores, heads: Posterior) -> tuple[Belief, Tensor, Tensor]:
    """The belief, and on the way there each head's [mean, root] and the features times it."""
    both = rows.blocks.per_block(torch.cat([heads.mean[..., None], heads.root], -1))
    projected = scores.features @ both
    mean, var = projected[..., 0], projected[..., 1:].norm(dim=-1).square_()
    return Belief(scores.mean + rows.blocks.unpad(mean), rows.blocks.unpad(var)), both, projected


def believe(rows: Rows, scores: Scores, heads: Posterior) -> Belief:
    """Each row's score under its task's head."""
    return _project(rows, scores, heads)[0]


def evidence_gradient(
    rows: Rows, outputs: Tensor, sites: Sites, renew: Callable[[Belief], Sites]
) -> Tensor:
    """The gradient of the log evidence in a trunk's `outputs`.

    By Fisher's identity it is the expected log density's under the heads' posterior, held fixed,
    so nothing is differentiated through a factorisation. With e = target − E score, a row gives
    λ e for the mean and λ (e · E head − Cov(head) φ) for the features. `renew` is told what the
    heads now believe, and returns the sites at which to take the gradient.
    """
    blocks, scores = rows.blocks, Scores.of(outputs, rows)
    belief, both, projected = _project(rows, scores, condition(summarise(rows, scores, sites)))
    target, precision = renew(belief)
    projected[..., :1] = blocks.pad(belief.mean - target)
    projected *= blocks.pad(-precision)
    to_outputs = torch.nn.functional.pad(both.mT, (1, 0))
    to_outputs[..., 0, 0] = 1
    return blocks.to_inputs((projected @ to_outputs).to(outputs.dtype), outputs.shape[-2])


def noise_ratio(sums: Tensor, heads: Posterior, count: Tensor, prior_rows: float) -> Tensor:
    """Each task's noise over the common noise, shrunk towards 1 as if by `prior_rows` rows.

    It is the residual sum of squares over the degrees of freedom that the head leaves.
    """
    explained = (heads.mean * (sums[..., :-1, -1] + heads.mean)).sum(-1)
    spent = heads.mean.shape[-1] - heads.root.square().sum((-1, -2))
    squares, freedom = (sums[..., -1, -1] - explained).clamp_min(0), (count - spent).clamp_min(0)
    return (prior_rows + squares) / (prior_rows + freedom)


def first_belief(rows: Rows, likelihood: Likelihood) -> Belief:
    guess = likelihood.first_guess(rows)[None]
    return Belief(guess, torch.full_like(guess, 0.25))


def move_towards(old: Belief, new: Belief) -> Belief:
    """A damped step, which has the same fixed point as a full one."""
    step = (_DAMPING * (new.mean - old.mean)).clamp(-_MAX_MOVE, _MAX_MOVE)
    return Belief(old.mean + step, old.var + (_DAMPING * (new.var - old.var)).clamp_max(_MAX_MOVE))


def masked_sites(
    rows: Rows, likelihood: Likelihood, belief: Belief, noise: Tensor, share: Tensor | float
) -> Sites:
    """Sites in which each observed row counts by its `share`."""
    target, precision = likelihood.sites(rows, belief, noise_of(rows, noise))
    return Sites(target, precision * rows.observed * share)


def absorb(
    rows: Rows,
    scores: Scores,
    likelihood: Likelihood,
    noise: Tensor,
    share: Tensor | float = 1.0,
    earlier: Tensor | float = 0.0,
    tolerance: float = _TOLERANCE,
) -> Tensor:
    """Add rows to the `earlier` sums. Fitting a head and adapting one are both this."""
    belief = first_belief(rows, likelihood)
    for _ in range(_MAX_SWEEPS):
        sites = masked_sites(rows, likelihood, belief, noise, share)
        sums = earlier + summarise(rows, scores, sites)
        if likelihood.exact:
            break
        old, belief = belief, move_towards(belief, believe(rows, scores, condition(sums)))
        moved = (belief.mean - old.mean).abs() + (belief.var - old.var).abs()
        if (moved * (sites.precision > 0)).max() < tolerance:
            break
    return sums
