"""One linear head for each task, independent of every other task's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Array, Floats, Index
from polytask.model.beliefs import Forecast, noise_of
from polytask.model.heads import linear
from polytask.model.heads.memory import Layout, Memory, Outer, Scored, no_other_tasks

_SETTLED_FREEDOM = 30  # from which averaging over the prior's variance changes next to nothing


class Solved(NamedTuple):
    """The posterior of one family's heads.

    The root's columns go from the outermost group inwards.
    """

    heads: linear.Posterior
    noise_ratio: Annotated[Array, "members outputs tasks"]  # each task's noise, over the common one


@dataclass(frozen=True)
class IndependentHeads:
    """How tasks learn from rows. It holds settings; what they have learnt is in a `Memory`.

    A task's record is the upper triangles of its sums, then its count and its latest time.
    """

    noise_prior_rows: float = 8.0  # how many rows it takes to move a task's noise halfway
    distrust_noisy_tasks: bool = False  # whether a noisy task's head stays nearer the prior
    prior_freedom: float = math.inf  # how many tasks' worth of evidence fixes the prior's variance
    prior_var: float = 1.0

    def absorb(
        self, scored: Scored, earlier: Memory | None = None, shown: Array | None = None
    ) -> Memory:
        """Add these rows, or those of them that are `shown`, to what their tasks know."""
        rows, blocks = scored.rows, scored.rows.blocks
        roughly = shown is not None  # as then the heads are only judged
        shown = np.ones_like(rows.y[None, :1]) if shown is None else shown
        latest = blocks.largest(np.where(shown > 0, rows.time, -math.inf))
        count, old = blocks.total(shown * rows.observed), [0.0] * len(scored.scores)
        if earlier is not None:
            latest, count = np.maximum(latest, earlier.latest), count + earlier.n_rows
            old = list(earlier.sums)
        outer, sums = no_other_tasks(scored) if earlier is None else earlier.outer, []
        for i, (scores, noise) in enumerate(zip(scored.scores, scored.noise, strict=True)):
            given = rows, scores, scored.likelihood, noise, shown, old[i]
            solve = partial(self._condition, family=i, outer=outer)
            sums.append(linear.absorb(*given, roughly=roughly, solve=solve))
        return Memory(tuple(sums), count, latest, outer)

    def widened(self, factor: float) -> IndependentHeads:
        return replace(self, prior_var=factor * self.prior_var)

    def _condition(
        self, sums: linear.Sums, family: int, outer: Sequence[Outer]
    ) -> linear.Posterior:
        return linear.condition(sums)

    def solve(self, memory: Memory, continuous: Annotated[Array, "outputs tasks"]) -> list[Solved]:
        """Solve each task's head and noise. Only a `continuous` target's noise differs by task."""
        found = []
        for family, sums in enumerate(memory.sums):
            posterior = linear.condition(sums)
            ratio = linear.noise_ratio(sums, posterior, memory.n_rows, self.noise_prior_rows)
            ratio = np.where(continuous, ratio, 1.0)
            if self.distrust_noisy_tasks or self.prior_var != 1:
                sums = sums * self.prior_var / ratio[..., None, None] ** self.distrust_noisy_tasks
                posterior = linear.condition(sums)
            if self.prior_freedom < _SETTLED_FREEDOM and not memory.outer:
                posterior = posterior._replace(mean=linear.averaged_mean(sums, self.prior_freedom))
            mean, root = self._condition(sums, family, memory.outer) if memory.outer else posterior
            variance = self.prior_var * (1 if self.distrust_noisy_tasks else ratio[..., None, None])
            root = root * variance**0.5
            found.append(Solved(linear.Posterior(mean, root), ratio))
        return found

    def believe(
        self, scored: Scored, memory: Memory, solved: Sequence[Solved] = ()
    ) -> list[Forecast]:
        """Compute each family's forecast, member by member."""
        rows = scored.rows
        solved = solved or self.solve(memory, scored.likelihood.continuous(rows)[:, rows.some_row])
        return [
            Forecast(
                *linear.believe(rows, scores, heads), noise_of(rows, noise) * ratio[..., rows.task]
            )
            for scores, noise, (heads, ratio) in zip(
                scored.scores, scored.noise, solved, strict=True
            )
        ]

    def by_level(self, memory: Memory) -> list[list[linear.Posterior]]:
        """Split each family's heads into what the task adds, and what each group around it adds.

        Every task is taken to have the common noise, as in a mixed model.
        """
        return [[linear.condition(sums)] for sums in memory.sums]

    def priors(self, family: int, features: Array) -> list[Array]:
        """List the features whose standard normal weights each level has, innermost first."""
        return [features]

    def empty(self, layout: Layout) -> Floats:
        record = np.zeros(_places(layout)[-1].stop)
        record[-1] = -math.inf
        return record

    def pack(self, memory: Memory) -> Floats:
        parts = [s.reshape(*s.shape[:3], -1).take(_triangle(s.shape[-1]), -1) for s in memory.sums]
        parts += [memory.n_rows[..., None], memory.latest[..., None]]
        return np.concatenate([p.transpose(2, 0, 1, 3).reshape(p.shape[2], -1) for p in parts], 1)

    def unpack(self, records: Floats, layout: Layout) -> Memory:
        *packed, count, latest = (records[:, place] for place in _places(layout))
        sums = (
            part.reshape(len(part), members, layout.outputs, -1)
            .transpose(1, 2, 0, 3)
            .take(_unpacking(width + 1), -1)
            for part, (members, width) in zip(packed, layout.shapes, strict=True)
        )
        return Memory(tuple(sums), count.T[None], latest.T[None])


@cache
def _places(layout: Layout) -> list[slice]:
    triangles = [members * math.comb(width + 2, 2) for members, width in layout.shapes]
    ends = np.cumsum([*(layout.outputs * count for count in (*triangles, 1)), 1]).tolist()
    return list(map(slice, [0, *ends], ends))


@cache
def _triangle(side: int) -> Index:
    return np.ravel_multi_index(np.triu_indices(side), (side, side))


@cache
def _unpacking(side: int) -> Index:
    """Map each entry of a symmetric matrix to its place in the packed upper triangle."""
    place = np.zeros((side, side), dtype=np.intp)
    place[np.triu_indices(side)] = np.arange(math.comb(side + 1, 2))
    return np.maximum(place, place.T)
