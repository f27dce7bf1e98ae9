"""The records of the groups around tasks. A group's id is the start of its tasks' ids."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from polytask.model.arrays import Index
from polytask.model.blend import Blend
from polytask.model.heads.base import Memory, Outer
from polytask.model.heads.nested import NestedHeads
from polytask.model.heads.store import HeadStore
from polytask.tables.ids import groups_of


def with_outer(
    blend: Blend,
    groups: HeadStore,
    ids: Sequence[str],
    memory: Memory,
    isolated: Collection[str],
    *,
    apart: bool = False,
) -> Memory:
    """`apart` says that these tasks have told their groups nothing, nor will tell each other."""
    heads, layout = blend.heads, blend.layout
    if not isinstance(heads, NestedHeads):
        return memory
    levels = groups_of(ids, apart=apart)
    parents: list[Index] = [parent for _, parent in levels]
    records = (groups.recall(names, heads.empty(layout)) for names, _ in levels)
    by_family = list(zip(*(heads.unpack(own, layout).state[:-1] for own in records), strict=True))
    belongs = np.array([own not in isolated for own in ids]) if isolated else None
    tells = np.full(len(ids), not apart) & (True if belongs is None else belongs)
    by_family = [
        tuple(heads.others(memory.state[family] * tells[:, None, None], family, parents, totals))
        for family, totals in enumerate(by_family)
    ]
    first, *rest = map(Outer, parents, zip(*by_family, strict=True))
    return memory._replace(outer=(first._replace(belongs=belongs), *rest))


def told(blend: Blend, groups: HeadStore, ids: Sequence[str], memory: Memory) -> HeadStore:
    """The groups' records, once these tasks know what `memory` holds."""
    if not isinstance(heads := blend.heads, NestedHeads):
        return groups
    totals = (heads.totals(sums, i, memory.outer) for i, sums in enumerate(memory.state[:-1]))
    for (names, _), sums in zip(groups_of(ids), zip(*totals, strict=True), strict=True):
        unused = np.zeros((1, blend.layout.outputs, len(names)))
        groups = groups.keeping(names, heads.pack(Memory((*sums, unused), unused, unused[:, :1])))
    return groups


def rebuilt(
    blend: Blend, store: HeadStore, isolated: Collection[str] = (), chunk_tasks: int = 512
) -> HeadStore:
    """The groups' records, from nothing but those of the tasks."""
    groups, heads, layout = HeadStore(), blend.heads, blend.layout
    ids = store.ids if isinstance(heads, NestedHeads) else []
    for start in range(0, len(ids), chunk_tasks):
        some = ids[start : start + chunk_tasks]
        before, after = (
            heads.unpack(own.recall(some, heads.empty(layout)), layout)
            for own in (HeadStore(), store)
        )
        outer = with_outer(blend, groups, some, before, isolated).outer
        groups = told(blend, groups, some, after._replace(outer=outer))
    return groups.compacted()
