"""How much of what sets a task apart it shares with its groups, by the exact evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import pad

from polytask.model.arrays import identity_like
from polytask.model.beliefs import Scores
from polytask.model.heads.base import Outer, Scored, no_other_tasks
from polytask.model.heads.independent import IndependentHeads
from polytask.model.heads.linear import Sums
from polytask.model.heads.nested import GROUP_WIDTH, NestedHeads, Step, by_parent, eliminate
from polytask.model.rows import Rows
from polytask.training.optimisers import Rprop

_STEPS, _ROUGH_STEPS = 30, 12  # the second for the folds
_FLAT = 10.0  # the deviation of the overall level, which is integrated out as REML does


def with_levels(
    heads: IndependentHeads, scored: Scored, shown: Tensor | None = None
) -> IndependentHeads:
    """The trunks learnt how tasks differ in all. This shares that out among the levels."""
    if not (rows := scored.rows).outer:
        return heads
    flat = scored._replace(rows=replace(rows, outer=()))
    rules = {name: getattr(heads, name) for name in asdict(IndependentHeads())}
    *sums, _ = IndependentHeads(**rules).absorb(flat, shown=shown).state
    outer = no_other_tasks(scored)
    steps = tuple(
        _learn_steps(
            own, _directions(rows, scores), outer, _STEPS if shown is None else _ROUGH_STEPS
        )
        for own, scores in zip(sums, scored.scores, strict=True)
    )
    return NestedHeads(**rules, steps=steps)


def _directions(rows: Rows, scores: Scores) -> Annotated[Tensor, "members outputs 1 width width"]:
    """Orthogonal heads: first the one that gives a constant, then the others by their size."""
    features = (scores.features * rows.blocks.pad(rows.observed)).flatten(2, 3)
    gram = features.mT @ features
    size = gram.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None] + 1e-30
    constant = torch.linalg.solve(gram + 1e-4 * size * identity_like(gram), features.sum(2))
    constant = torch.nn.functional.normalize(constant, dim=-1)[..., None]
    rest = identity_like(gram) - constant @ constant.mT
    ordered = rest @ gram @ rest + 2 * size * constant @ constant.mT
    return torch.linalg.eigh(ordered).eigenvectors.flip(-1)[:, :, None]


def _learn_steps(
    sums: Sums, directions: Tensor, outer: Sequence[Outer], n_steps: int
) -> tuple[Step, ...]:
    """Each level has a deviation along each leading direction. The others are the task's alone.

    Members order their directions alike, so the first one's deviations serve them all.
    """
    rank = min(GROUP_WIDTH, directions.shape[-1])
    shared, own = directions[..., :rank], directions[..., rank:]
    sums, change = sums[:1], pad(shared[:1], (0, 1, 0, 1))
    change[..., -1, -1] = 1
    sums = change.mT @ (eliminate(sums, own[:1]).message if own.numel() else sums) @ change
    logs = sums.new_zeros(len(outer) + 1, *sums.shape[:2], 1, rank, requires_grad=True)
    start = logs.new_tensor([-0.2, *[math.log(0.4)] * len(outer)]).view(-1, 1, 1, 1, 1)
    optimiser = Rprop([logs], first=0.3, least=1e-3, most=0.7)
    for _ in range(n_steps):
        (_penalty(logs) - _log_evidence(sums, (start + logs).exp(), outer)).backward()
        optimiser.step()
    task, *groups = shared * (start + logs.detach()).exp()[..., None, :]
    return (torch.cat([task, own], -1), *groups)


def _penalty(logs: Tensor) -> Tensor:
    """Intercepts are nearly free. A level's slopes are alike, unless the data say otherwise."""
    task, groups = logs[0], logs[1:]
    slopes = groups[..., 1:].mean(-1, keepdim=True) if logs.shape[-1] > 1 else 0 * groups
    terms = (
        task[..., :1] / 2,
        task[..., 1:] / 0.5,
        groups[..., :1] / 2,
        (slopes + 0.5) / 1.5,
        groups[..., 1:] - slopes,
    )
    return 0.5 * sum((term.square().sum() for term in terms), logs.new_zeros(()))


def _log_evidence(sums: Sums, deviations: Tensor, outer: Sequence[Outer]) -> Tensor:
    total = sums.new_zeros(())
    for deviation, level in zip(deviations, [*outer, None], strict=True):
        found = eliminate(sums, deviation.diag_embed())
        total = total + found.half_log_det.sum()
        sums = by_parent(found.message, level.parent) if level else found.message.sum(2, True)
    found = eliminate(sums, _FLAT * identity_like(sums[..., :-1, :-1])[:, :1])
    return total + found.half_log_det.sum() - 0.5 * found.message[..., -1, -1].sum()
