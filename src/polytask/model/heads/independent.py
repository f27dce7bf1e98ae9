"""One linear head for each task, independent of every other task's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated

import numpy as np

from polytask.model import arrays
from polytask.model.arrays import Array, Floats, Index
from polytask.model.beliefs import Forecast, noise_of
from polytask.model.heads import linear
from polytask.model.heads.base import Layout, Memory, Outer, Scored, no_other_tasks


@dataclass(frozen=True)
class IndependentHeads:
    """A memory's state is each family's sums, and then the rows' mass: a count that fades.

    A record is the upper triangles of the sums, then the count, the mass and the latest time.
    """

    noise_prior_rows: float = 8.0  # how many rows it takes to move a task's noise halfway
    distrust_noisy_tasks: bool = False  # whether a noisy task's head stays nearer the prior
    forgetting: float = 0.0  # in a version 1 file, a row counts by exp(-forgetting · its age)

    def absorb(
        self, scored: Scored, earlier: Memory | None = None, shown: Array | None = None
    ) -> Memory:
        rows, blocks, xp = scored.rows, scored.rows.blocks, arrays.namespace(scored.rows.y)
        roughly = shown is not None  # as then the heads are only judged
        shown = xp.ones_like(rows.y[None, :1]) if shown is None else shown
        time = xp.where(shown > 0, arrays.floats_like(rows.y, rows.time), -math.inf)
        latest = blocks.largest(time)
        latest = latest if earlier is None else xp.maximum(latest, earlier.latest)
        share = shown * self._fade(time, latest[..., rows.task])
        count, mass = blocks.total(shown * rows.observed), blocks.total(share * rows.observed)
        old = [0.0] * len(scored.scores)
        if earlier is not None:
            kept = self._fade(earlier.latest, latest)
            count, mass = count + earlier.n_rows, mass + kept * earlier.state[-1]
            old = [kept[..., None, None] * sums for sums in earlier.state[:-1]]
        outer, sums = no_other_tasks(scored) if earlier is None else earlier.outer, []
        for i, (scores, noise) in enumerate(zip(scored.scores, scored.noise, strict=True)):
            solve = partial(self._solve, family=i, outer=outer)
            sums.append(
                linear.absorb(
                    rows,
                    scores,
                    scored.likelihood,
                    noise,
                    share,
                    old[i],
                    roughly=roughly,
                    solve=solve,
                )
            )
        return Memory((*sums, mass), count, latest, outer)

    def of_families(self, kept: Sequence[bool]) -> IndependentHeads:
        return self

    def _solve(self, sums: linear.Sums, family: int, outer: Sequence[Outer]) -> linear.Posterior:
        return linear.condition(sums)

    def _fade(self, then: Array, now: Array) -> Array:
        xp = arrays.namespace(now)
        if not self.forgetting:
            return xp.ones_like(now)
        ever = xp.isfinite(then)
        return xp.exp(self.forgetting * (xp.where(ever, then, 0.0) - xp.where(ever, now, 0.0)))

    def believe(self, scored: Scored, memory: Memory) -> list[Forecast]:
        rows, forecasts = scored.rows, []
        posteriors = self._posteriors(memory, scored.likelihood.continuous(rows)[:, rows.some_row])
        for scores, noise, (posterior, ratio) in zip(
            scored.scores, scored.noise, posteriors, strict=True
        ):
            belief, per_row = linear.believe(rows, scores, posterior), ratio[..., rows.task]
            forecasts.append(Forecast(*belief, noise_of(rows, noise) * per_row))
        return forecasts

    def noise_ratios(self, memory: Memory, prior_rows: Array) -> list[Array]:
        """For each family, each task's noise over the common one, with each of `prior_rows`."""
        *families, mass = memory.state
        return [
            linear.noise_ratio(sums, linear.condition(sums), mass, prior_rows[:, None, None, None])
            for sums in families
        ]

    def posteriors(self, memory: Memory, continuous: Array) -> list[linear.Posterior]:
        return [posterior for posterior, _ in self._posteriors(memory, continuous)]

    def by_level(self, memory: Memory) -> list[list[linear.Posterior]]:
        return [[linear.condition(sums)] for sums in memory.state[:-1]]

    def priors(self, family: int, features: Array) -> list[Array]:
        return [features]

    def _posteriors(
        self, memory: Memory, continuous: Annotated[Array, "outputs tasks"]
    ) -> Iterator[tuple[linear.Posterior, Annotated[Array, "members outputs tasks"]]]:
        """Each family's heads, and each task's noise over the common one, if `continuous`."""
        *families, mass = memory.state
        for family, sums in enumerate(families):
            posterior = linear.condition(sums)
            ratio = linear.noise_ratio(sums, posterior, mass, self.noise_prior_rows)
            ratio = arrays.namespace(ratio).where(continuous, ratio, 1.0)
            if self.distrust_noisy_tasks:
                posterior = linear.condition(sums / ratio[..., None, None])
            mean, root = self._solve(sums, family, memory.outer) if memory.outer else posterior
            root = root if self.distrust_noisy_tasks else root * ratio[..., None, None] ** 0.5
            yield linear.Posterior(mean, root), ratio

    def empty(self, layout: Layout) -> Floats:
        record = np.zeros(_places(layout)[-1].stop)
        record[-1] = -math.inf
        return record

    def pack(self, memory: Memory) -> Floats:
        *families, mass = memory.state
        parts = [s.reshape(*s.shape[:3], -1).take(_triangle(s.shape[-1]), -1) for s in families]
        parts += [memory.n_rows[..., None], mass[..., None], memory.latest[..., None]]
        return np.concatenate([p.transpose(2, 0, 1, 3).reshape(p.shape[2], -1) for p in parts], 1)

    def unpack(self, records: Floats, layout: Layout) -> Memory:
        *packed, count, mass, latest = (records[:, place] for place in _places(layout))
        sums = (
            part.reshape(len(part), members, layout.outputs, -1)
            .transpose(1, 2, 0, 3)
            .take(_unpacking(width + 1), -1)
            for part, (members, width) in zip(packed, layout.shapes, strict=True)
        )
        return Memory((*sums, mass.T[None]), count.T[None], latest.T[None])


@cache
def _places(layout: Layout) -> list[slice]:
    triangles = [members * math.comb(width + 2, 2) for members, width in layout.shapes]
    ends = np.cumsum([*(layout.outputs * count for count in (*triangles, 1, 1)), 1]).tolist()
    return list(map(slice, [0, *ends], ends))


@cache
def _triangle(side: int) -> Index:
    return np.ravel_multi_index(np.triu_indices(side), (side, side))


@cache
def _unpacking(side: int) -> Index:
    """For each entry of a symmetric matrix, its place in the packed upper triangle."""
    place = np.zeros((side, side), dtype=np.intp)
    place[np.triu_indices(side)] = np.arange(math.comb(side + 1, 2))
    return np.maximum(place, place.T)
