"""Heads in groups inside groups: a task's head is its group's, plus a step of its own.

Levels are eliminated from the inside out, and solved from the outside in, which is exact. A group
needs only the sums of its children's messages, so a change to one task costs the same whatever the
size of its groups.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model import arrays
from polytask.model.arrays import Array, Index
from polytask.model.heads.independent import IndependentHeads
from polytask.model.heads.linear import Posterior, Sums, inverse_factor
from polytask.model.heads.memory import Memory, Outer

GROUP_WIDTH = 6  # directions of a task's head that its groups may share

Step: TypeAlias = Annotated[Array, "members outputs 1 width rank"]  # its prior is N(0, step stepᵀ)


class Eliminated(NamedTuple):
    message: Sums  # about the head from which the step starts
    root: Annotated[Array, "... width rank"]  # of the step's covariance, given that head
    pull: Annotated[Array, "... rank width+1"]  # its mean is root · pull · [−that head, 1]
    half_log_det: Array  # of the step's posterior covariance, over its prior's


def eliminate(sums: Sums, step: Step) -> Eliminated:
    along = step.mT @ sums[..., :-1, :]
    inverse = inverse_factor(along[..., :-1] @ step)
    pull, half_log_det = inverse @ along, np.log(arrays.diagonal(inverse))
    return Eliminated(sums - pull.mT @ pull, step @ inverse.mT, pull, half_log_det.sum(-1))


def _of_members(values: Array, level: Outer) -> Array:
    return values if level.belongs is None else values * level.belongs[:, None, None]


def by_parent(messages: Sums, parent: Index) -> Sums:
    return arrays.sum_runs(messages, parent, int(parent[-1]) + 1, -3)


@dataclass(frozen=True)
class NestedHeads(IndependentHeads):
    steps: tuple[tuple[Step, ...], ...] = ()  # of each family: the task's, then each group's

    def widened(self, factor: float) -> NestedHeads:
        steps = tuple((factor**0.5 * own, *groups) for own, *groups in self.steps)
        return replace(self, steps=steps)

    def totals(self, sums: Sums, family: int, outer: Sequence[Outer]) -> list[Sums]:
        """Add up what all tasks say of the groups at each level, these tasks included."""
        found = []
        for step, level in zip(self.steps[family], outer, strict=False):
            messages = _of_members(eliminate(sums, step).message, level)
            sums = level.sums[family] + by_parent(messages, level.parent)
            found.append(sums)
        return found

    def others(
        self, sums: Sums, family: int, parents: Sequence[Index], totals: Sequence[Sums]
    ) -> list[Sums]:
        """Take these tasks out of the groups' totals. It is the inverse of `totals`."""
        levels = zip([sums, *totals], self.steps[family], parents, totals, strict=False)
        return [
            total - by_parent(eliminate(below, step).message, parent)
            for below, step, parent, total in levels
        ]

    def eliminated(self, sums: Sums, family: int, outer: Sequence[Outer]) -> list[Eliminated]:
        """Eliminate every level, from the tasks outwards."""
        first, *steps = self.steps[family]
        if outer and outer[0].belongs is not None:  # a task on its own has the whole prior
            first = np.where(outer[0].belongs[:, None, None], first, arrays.identity_like(first))
        levels = [eliminate(sums, first)]
        for step, level in zip(steps, outer, strict=True):
            messages = _of_members(levels[-1].message, level)
            sums = level.sums[family] + by_parent(messages, level.parent)
            levels.append(eliminate(sums, step))
        return levels

    def _heads(
        self, sums: Sums, family: int, outer: Sequence[Outer]
    ) -> Iterator[tuple[Array, Array]]:
        """Solve each level's heads from the outside in.

        Each comes with its parent's, as [mean, root].
        """
        *inner, top = self.eliminated(sums, family, outer)
        head = np.concatenate([top.root @ top.pull[..., -1:], top.root], -1)
        yield head, 0 * head
        for step_posterior, level in zip(inner[::-1], outer[::-1], strict=True):
            parent = _of_members(head.take(level.parent, -3), level)
            head = parent - step_posterior.root @ (step_posterior.pull[..., :-1] @ parent)
            head[..., :1] += step_posterior.root @ step_posterior.pull[..., -1:]
            head = np.concatenate([head, step_posterior.root], -1)
            yield head, parent

    def _condition(self, sums: Sums, family: int, outer: Sequence[Outer]) -> Posterior:
        *_, (head, _) = self._heads(sums, family, outer)
        return Posterior(head[..., 0], head[..., 1:])

    def by_level(self, memory: Memory) -> list[list[Posterior]]:
        groups = [np.arange(memory.n_rows.shape[-1])]
        for level in memory.outer:
            groups.append(level.parent[groups[-1]])
        found: list[list[Posterior]] = []
        for family, sums in enumerate(memory.sums):
            found.append([])
            for (head, parent), group in zip(
                [*self._heads(sums, family, memory.outer)][::-1], groups, strict=True
            ):
                step = head[..., group, :, :]
                step[..., : parent.shape[-1]] -= parent[..., group, :, :]
                found[-1].append(Posterior(step[..., 0], step[..., 1:]))
        return found

    def priors(self, family: int, features: Array) -> list[Array]:
        return [features @ step[:, :, 0] for step in self.steps[family]]
