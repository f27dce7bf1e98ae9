"""Bayesian matrix factorisation of tasks against ids, by Gibbs sampling.

The draws are only defined up to a rotation, but the covariance that they give two ids' scores in a
new task is not. The ids' features are the leading eigenvectors of its posterior mean, so heads stay
ridge regressions. Factors that the rows do not need have small eigenvalues, and are dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse

from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Belief, Sites

_RANK, _KEPT_DRAWS, _SITE_SWEEPS = 12, 40, 5
_SUREST = 1e7  # a site's precision, beyond which rounding would swamp the prior
_ID_NOISE_ROWS = 20.0  # it takes so many rows to move an id's noise halfway to its own

Effects = Annotated[Floats, "ids 1+rank"]  # an intercept, and then the factors


class Pairs(NamedTuple):
    task: Index
    id: Index
    n_ids: int
    sites: Callable[[Belief], Sites]  # of what the rest of the model leaves
    has_noise: bool  # whether the sites' precisions are only relative


class Factorised(NamedTuple):
    """The last id stands for a new one."""

    root: Annotated[Floats, "ids+1 k"]  # of that covariance, with the tasks' intercepts in it
    intercept: Annotated[Floats, "ids"]
    id_noise: Annotated[Floats, "ids+1"]
    noise: float  # over that of the sites
    belief: Belief  # about each row's part of the score


def _draw_side(
    cells: list[sparse.csr_array],
    other: Effects,
    mean: Floats,
    covariance: Floats,
    rng: np.random.Generator,
) -> Effects:
    """Draw one side's effects given the other's, from their ridge regressions' posteriors."""
    (weight, weighted), precision = cells, np.linalg.inv(covariance)
    design, side = np.column_stack([np.ones(len(other)), other[:, 1:]]), other.shape[1]
    i, j = np.triu_indices(side)
    gram = np.empty((weight.shape[0], side, side))
    gram[:, i, j] = gram[:, j, i] = weight @ (design[:, i] * design[:, j])
    gram += precision
    moment = weighted @ design - weight @ (design * other[:, :1]) + precision @ mean
    noise = np.linalg.cholesky(gram) @ rng.standard_normal((*moment.shape, 1))
    return np.linalg.solve(gram, moment[..., None] + noise)[..., 0]


def _draw_covariance(effects: Effects, rng: np.random.Generator) -> Floats:
    """Draw an inverse Wishart by Bartlett's decomposition.

    SciPy's checks would cost half a sweep.
    """
    count, side = effects.shape
    bartlett = np.tril(rng.standard_normal((side, side)), -1)
    np.fill_diagonal(bartlett, rng.chisquare(count + side + 2 - np.arange(side)) ** 0.5)
    root = np.linalg.solve(bartlett, np.linalg.cholesky(effects.T @ effects + np.eye(side)).T)
    return root.T @ root


def factorise(pairs: Pairs, n_sweeps: int, rng: np.random.Generator) -> Factorised:
    task, code, n_ids, *_ = pairs
    n_tasks, side, burn = task.max() + 1, 1 + _RANK, n_sweeps // 3
    of_ids = np.column_stack([np.zeros(n_ids), 0.3 * rng.standard_normal((n_ids, _RANK))])
    task_cov, id_cov, id_mean = np.eye(side), np.eye(side) / 5, np.zeros(side)
    noise, id_noise = 0.5**pairs.has_noise, np.ones(n_ids)
    belief, order = (
        Belief(np.zeros(len(task)), np.full(len(task), 0.1)),
        np.argsort(task, kind="stable"),
    )
    starts = np.searchsorted(task[order], np.arange(n_tasks + 1))
    roots, intercepts, noises = [], [], []
    for sweep in range(n_sweeps):
        if sweep % _SITE_SWEEPS == 0:
            target, precision = pairs.sites(belief)
        weight = precision.clip(0, _SUREST) / (noise * id_noise[code])
        by_task = [
            sparse.csr_array((x[order], code[order], starts), (n_tasks, n_ids))
            for x in (weight, weight * target)
        ]
        of_tasks = _draw_side(by_task, of_ids, np.zeros(side), task_cov, rng)
        of_ids = _draw_side([x.T for x in by_task], of_tasks, id_mean, id_cov, rng)
        id_mean = rng.multivariate_normal(of_ids.mean(0), id_cov / n_ids, method="cholesky")
        task_cov, id_cov = _draw_covariance(of_tasks, rng), _draw_covariance(of_ids - id_mean, rng)
        u, v = of_tasks[task], of_ids[code]
        error = u[:, 0] + v[:, 0] + np.vecdot(u[:, 1:], v[:, 1:]) - belief.mean
        squares = precision * (target - belief.mean - error) ** 2
        rate = max(1 / (sweep + 1), 0.08)
        belief = Belief(
            belief.mean + rate * error, (1 - rate) * belief.var + rate * (1 - rate) * error**2
        )
        if pairs.has_noise:
            noise = max(np.mean(squares / id_noise[code]), 1e-6)
            total, count = (
                _ID_NOISE_ROWS + np.bincount(code, x, n_ids) for x in (squares / noise, None)
            )
            id_noise = total / rng.chisquare(count)
        if sweep >= burn and (sweep - burn) % -(-(n_sweeps - burn) // _KEPT_DRAWS) == 0:
            design = np.vstack(
                [of_ids, rng.multivariate_normal(id_mean, id_cov, method="cholesky")]
            )
            intercepts.append(of_ids[:, 0])
            design[:, 0] = 1
            roots.append(design @ np.linalg.cholesky(task_cov))
            noises.append(noise * np.append(id_noise, id_noise.mean()))
    of_each = np.mean(noises, 0)
    return Factorised(
        np.hstack(roots) / len(roots) ** 0.5,
        np.mean(intercepts, 0),
        of_each / of_each[-1],
        float(of_each[-1]),
        belief,
    )


def leading_features(
    root: Annotated[Floats, "ids+1 k"], least_var: float, most: int
) -> tuple[Annotated[Floats, "ids+1 most"], Annotated[Floats, "ids+1"]]:
    """Keep the leading eigenvectors, and give the variance that they leave.

    A direction with less than `least_var` is all zeros.
    """
    values, vectors = (
        part[..., ::-1][..., :most] for part in np.linalg.eigh(root[:-1].T @ root[:-1])
    )
    features = root @ vectors * (values > least_var * len(root))
    return features, np.maximum(np.vecdot(root, root) - np.vecdot(features, features), 1e-9)
