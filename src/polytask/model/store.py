"""Every known task's record, in a store that is cheap to copy with a change."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from polytask.model.arrays import Array

Records: TypeAlias = Annotated[Array, "tasks entries"]
S = TypeVar("S", bound=Sequence[Any] | np.ndarray)


@dataclass(frozen=True)
class Segment:
    ids: tuple[str, ...]
    records: Records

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
        return Segment(older.ids + newer.ids, np.concatenate([older.records, newer.records]))


@dataclass(frozen=True)
class HeadStore:
    """A change adds a segment, which hides older records, so its cost ignores the store's size.

    Segments of like size are merged, which keeps their number logarithmic.
    """

    segments: tuple[Segment, ...] = ()

    @property
    def ids(self) -> list[str]:
        return sorted({task for segment in self.segments for task in segment.ids})

    def __contains__(self, task: str) -> bool:
        return any(task in segment.position for segment in self.segments)

    def recall(self, ids: Sequence[str], default: Annotated[Array, "entries"]) -> Records:
        records = default[None].repeat(len(ids), 0)
        for segment in self.segments:
            found = np.array([segment.position.get(task, -1) for task in ids], dtype=np.intp)
            records[found >= 0] = segment.records[found[found >= 0]]
        return records

    def keeping(self, ids: Sequence[str], records: Records) -> HeadStore:
        segments = [*self.segments, Segment(tuple(ids), records)]
        while len(segments) > 1 and len(segments[-2].ids) < 2 * len(segments[-1].ids):
            segments[-2:] = [segments[-2].under(segments[-1])]
        return HeadStore(tuple(segments))

    def without(self, gone: Collection[str]) -> HeadStore:
        segments = (segment.without(gone) for segment in self.segments)
        return HeadStore(tuple(segment for segment in segments if segment.ids))

    def compacted(self) -> HeadStore:
        """Merge the segments into one, so that no hidden record lingers."""
        return HeadStore((reduce(Segment.under, self.segments),)) if self.segments else self


def in_chunks(items: S, size: int = 512) -> Iterator[S]:
    return (items[start : start + size] for start in range(0, len(items), size))  # type: ignore[misc]
