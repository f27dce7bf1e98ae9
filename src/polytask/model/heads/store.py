"""What every known task's head has learnt, in a store that is cheap to copy with a change."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from polytask.model.blend import Memory


@dataclass(frozen=True)
class Segment:
    ids: tuple[str, ...]
    records: Tensor  # (tasks, entries)

    @cached_property
    def position(self) -> dict[str, int]:
        return {task: i for i, task in enumerate(self.ids)}

    def without(self, gone: Collection[str]) -> Segment:
        kept = [i for i, task in enumerate(self.ids) if task not in gone]
        if len(kept) == len(self.ids):
            return self
        return Segment(tuple(self.ids[i] for i in kept), self.records[kept])

    def under(self, newer: Segment) -> Segment:
        older = self.without(newer.position)
        return Segment(older.ids + newer.ids, torch.cat([older.records, newer.records]))


@dataclass(frozen=True)
class HeadStore:
    """A change adds a segment, which hides older records, so its cost ignores the store's size.

    Shelves of like size are merged, which keeps their number logarithmic. A record is the upper
    triangles of each family's sums, then the task's count, mass and latest time.
    """

    shapes: tuple[tuple[int, int], ...]  # of each family: members, and the side of its sums
    outputs: int
    shelves: tuple[Segment, ...] = ()

    @property
    def ids(self) -> list[str]:
        return sorted({task for segment in self.shelves for task in segment.ids})

    def recall(self, ids: Sequence[str]) -> Memory:
        """An unknown task has an empty memory, which gives it the prior."""
        records = torch.zeros(len(ids), sum(self._lengths), dtype=torch.float64)
        records[:, -1] = -math.inf
        for segment in self.shelves:
            found = np.array([segment.position.get(task, -1) for task in ids], dtype=np.intp)
            records.numpy()[found >= 0] = segment.records.numpy()[found[found >= 0]]
        *packed, count, mass, latest = records.split(self._lengths, 1)
        sums = tuple(
            part.unflatten(1, (members, self.outputs, -1))[..., _unpacking(side)].movedim(0, 2)
            for part, (members, side) in zip(packed, self.shapes, strict=True)
        )
        return Memory(sums, count.T[None], mass.T[None], latest.T[None])

    def keeping(self, ids: Sequence[str], memory: Memory) -> HeadStore:
        parts = [sums.flatten(-2)[..., _triangle(sums.shape[-1])] for sums in memory.sums]
        parts += [memory.n_rows, memory.mass, memory.latest]
        records = torch.cat([part.movedim(2, 0).flatten(1) for part in parts], 1)
        shelves = [*self.shelves, Segment(tuple(ids), records)]
        while len(shelves) > 1 and len(shelves[-2].ids) < 2 * len(shelves[-1].ids):
            shelves[-2:] = [shelves[-2].under(shelves[-1])]
        return replace(self, shelves=tuple(shelves))

    def blanking(self, ids: Sequence[str]) -> HeadStore:
        """With these tasks' memories empty. Unlike `without`, it copies no other task's."""
        return self.keeping(ids, replace(self, shelves=()).recall(ids))

    def without(self, gone: Collection[str]) -> HeadStore:
        shelves = (segment.without(gone) for segment in self.shelves)
        return replace(self, shelves=tuple(segment for segment in shelves if segment.ids))

    def compacted(self) -> HeadStore:
        """With one segment, so that no hidden record lingers."""
        shelves = list(self.shelves)
        while len(shelves) > 1:
            shelves[-2:] = [shelves[-2].under(shelves[-1])]
        return replace(self, shelves=tuple(shelves))

    @property
    def _lengths(self) -> list[int]:
        triangles = [
            members * self.outputs * math.comb(side + 1, 2) for members, side in self.shapes
        ]
        return [*triangles, self.outputs, self.outputs, 1]


@cache
def _triangle(side: int) -> Tensor:
    return torch.from_numpy(np.ravel_multi_index(np.triu_indices(side), (side, side)))


@cache
def _unpacking(side: int) -> Tensor:
    """For each entry of a symmetric matrix, its place in the packed upper triangle."""
    place = np.zeros((side, side), dtype=np.intp)
    place[np.triu_indices(side)] = np.arange(math.comb(side + 1, 2))
    return torch.from_numpy(np.maximum(place, place.T))
