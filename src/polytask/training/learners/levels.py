"""How much of what sets a task apart it shares with its groups, by the exact evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, diagonal, identity_like
from polytask.model.beliefs import Scores
from polytask.model.heads.independent import IndependentHeads
from polytask.model.heads.linear import Sums
from polytask.model.heads.memory import Outer, Scored, no_other_tasks
from polytask.model.heads.nested import GROUP_WIDTH, NestedHeads, Step, by_parent, eliminate
from polytask.model.rows import Rows
from polytask.training.learners.evidence import bordered
from polytask.training.learners.rprop import Rprop

_STEPS, _ROUGH_STEPS = 30, 12  # the second for the folds
_FLAT = 10.0  # the deviation of the overall level, which is integrated out as REML does


def with_levels(
    heads: IndependentHeads, scored: Scored, shown: Floats | None = None
) -> IndependentHeads:
    """Share out among nested levels the variance by which the trunks found tasks to differ."""
    if not (rows := scored.rows).outer:
        return heads
    first = [Scores(*(part[:1] for part in family)) for family in scored.scores]
    flat = Scored(replace(rows, outer=()), scored.likelihood, first, [n[:1] for n in scored.noise])
    rules = {name: getattr(heads, name) for name in asdict(IndependentHeads())}
    sums = IndependentHeads(**rules).absorb(flat, shown=None if shown is None else shown[:1]).sums
    outer = no_other_tasks(scored)
    steps = tuple(
        _learn_steps(
            each, _directions(rows, scores), outer, _STEPS if shown is None else _ROUGH_STEPS
        )
        for each, scores in zip(sums, scored.scores, strict=True)
    )
    return NestedHeads(**rules, steps=steps)


def _directions(rows: Rows, scores: Scores) -> Annotated[Floats, "members outputs 1 width width"]:
    """Find orthogonal heads: first the one that gives a constant, then the others by their size."""
    features = scores.features * rows.blocks.pad(rows.observed)
    features = features.reshape(*features.shape[:2], -1, features.shape[-1])
    gram = features.mT @ features
    size = diagonal(gram).sum(-1)[..., None, None] + 1e-30
    constant = np.linalg.solve(gram + 1e-4 * size * identity_like(gram), features.sum(2)[..., None])
    constant /= np.linalg.norm(constant, axis=-2, keepdims=True).clip(1e-12)
    rest = identity_like(gram) - constant @ constant.mT
    ordered = rest @ gram @ rest + 2 * size * constant @ constant.mT
    return np.linalg.eigh(ordered).eigenvectors[:, :, None, :, ::-1].copy()


def _learn_steps(
    sums: Sums, directions: Floats, outer: Sequence[Outer], n_steps: int
) -> tuple[Step, ...]:
    """Learn each level's deviation along each leading direction. The rest are the task's alone.

    Members order their directions alike, so the first one's deviations serve them all.
    """
    rank = min(GROUP_WIDTH, directions.shape[-1])
    shared, private = directions[..., :rank], directions[..., rank:]
    change = bordered(shared[:1], 1.0)
    sums = change.mT @ (eliminate(sums, private[:1]).message if private.size else sums) @ change
    logs = np.zeros((len(outer) + 1, *sums.shape[:2], 1, rank))
    start = np.reshape([-0.2, *[math.log(0.4)] * len(outer)], (-1, 1, 1, 1, 1))
    climber = Rprop(logs, first=0.3, least=1e-3, most=0.7)
    for _ in range(n_steps):
        climber.climb(level_gradients(sums, np.exp(start + logs), outer) + _prior_gradient(logs))
    task, *groups = shared * np.exp(start + logs)[..., None, :]
    return (np.concatenate([task, private], -1), *groups)


def _prior_gradient(logs: Floats) -> Floats:
    """Differentiate the log prior, under which intercepts are nearly free and slopes are alike."""
    gradient, slopes = -logs / 2**2, logs[1:, ..., 1:]
    gradient[0, ..., 1:] = -logs[0, ..., 1:] / 0.5**2
    if count := slopes.shape[-1]:
        usual = slopes.mean(-1, keepdims=True)
        gradient[1:, ..., 1:] = usual - slopes - (usual + 0.5) / 1.5**2 / count
    return gradient


def level_gradients(
    sums: Sums,
    deviations: Annotated[Floats, "levels members outputs 1 rank"],
    outer: Sequence[Outer],
) -> Floats:
    """Compute the log evidence's gradient in the log of each deviation.

    By Fisher's identity each group adds its step's expected square, in deviations, less 1.
    Those come from the outside in, by the second moments of [−head, 1].
    """
    identity, levels = np.eye(deviations.shape[-1]), []
    parents = [*(level.parent for level in outer), np.zeros(outer[-1].parent[-1] + 1, np.intp)]
    for deviation, parent in zip(deviations, parents, strict=True):
        levels.append(eliminate(sums, identity * deviation[..., None, :]))
        sums = by_parent(levels[-1].message, parent)
    levels.append(eliminate(sums, _FLAT * identity[:, :1]))
    moments, squares = bordered(0 * sums[..., :-1, :-1], 1.0), []
    downwards = [np.zeros(1, np.intp), *parents[::-1]]
    for (_, root, pull, _), parent in zip(levels[::-1], downwards, strict=True):
        moments, response, spread = moments[..., parent, :, :], root @ pull, root @ root.mT
        squares.append(np.vecdot(response @ moments, response) + diagonal(spread))
        change = identity_like(moments) - bordered(response)[..., :-1]
        moments = change @ moments @ change.mT + bordered(spread)
    each = zip(squares[:0:-1], deviations, strict=True)
    return np.stack([(part / deviation**2 - 1).sum(-2, keepdims=True) for part, deviation in each])
