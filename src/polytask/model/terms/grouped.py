"""A head for each task, and for each group around it. A group's id is the start of its tasks'."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polytask.model.beliefs import Forecast, Scores, mix
from polytask.model.blend import Blend
from polytask.model.heads.linear import Posterior, at_rows
from polytask.model.heads.memory import Memory, Outer
from polytask.model.heads.nested import GROUP_WIDTH, NestedHeads
from polytask.model.store import HeadStore, in_chunks
from polytask.model.terms.base import Errors, Moments, Query, Term
from polytask.tables.ids import groups_of


@dataclass(frozen=True)
class Grouped(Term):
    """Each task's head.

    Each trunk has heads of its own, so the variance holds their disagreement.
    """

    name = "grouped"
    store: HeadStore = field(default_factory=HeadStore)
    groups: HeadStore = field(default_factory=HeadStore)  # at every level
    isolated: frozenset[str] = frozenset()  # tasks that surprised the model, and left their groups
    apart: bool = False  # whether tasks learn from their groups but tell them nothing
    weight: float = 1.0  # of its mean
    mean_only: bool = False  # beside moving heads, which then bring all the variance

    def moments(self, query: Query, before: Moments) -> Moments:
        counted = Moments(n_rows=query.memory.n_rows[0][:, query.rows.task])
        if not self.weight:
            return counted
        mean, var, noise = mix(Forecast.joined(query.forecasts), query.blend.member_weights)
        found = counted._replace(mean=self.weight * (mean - query.trunk_mean))
        return found if self.mean_only else found._replace(var=var, noise=noise)

    def draw(
        self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator
    ) -> Errors | float:
        """Draw scores. Each draw follows one member, with one head for each task and each group."""
        if self.mean_only:
            return 0.0
        weights, shape = query.blend.member_weights, query.rows.y.shape
        turn = (rng.permutation(n_draws) + rng.random()) / n_draws
        member = np.searchsorted(weights.cumsum()[:-1], turn * weights.sum())
        of_groups = [
            rng.standard_normal((shape[0], group.max() + 1, GROUP_WIDTH, n_draws), np.float32)
            for group in query.rows.outer
        ]
        errors = np.empty((*shape, n_draws))
        for positions, part in query.chunks():
            rows = part.rows
            groups = [z[:, of[rows.some_row]] for z, of in zip(of_groups, rows.outer, strict=True)]
            found = np.empty((*rows.y.shape, n_draws))
            for i, (scores, head) in enumerate(_members(part)):
                draws = np.flatnonzero(member == i)
                rank = (head.root.shape[-1] - head.mean.shape[-1]) // max(len(groups), 1)
                normals: list[Any] = [z[:, :, :rank, draws] for z in groups[::-1]]
                normals.append(rng.standard_normal((*head.mean.shape, len(draws))))
                heads = head.mean[..., None] + head.root @ np.concatenate(normals, -2)
                found[..., draws] = scores.mean[..., None] + at_rows(rows, scores, heads)
            errors[:, positions] = (
                found - mix(Forecast.joined(part.forecasts), weights).mean[..., None]
            )
        return errors

    def absorb(self, query: Query) -> Grouped:
        term, blend = self, query.blend
        for ids in in_chunks(query.encoded.ids) if query.discard else ():
            blank = _unpacked(blend, HeadStore(), ids)
            term = term._keeping(blend, ids, blank._replace(outer=term.recall(blend, ids).outer))
        for _, part in query.chunks():
            ids = part.encoded.ids
            term = term._keeping(
                blend, ids, blend.heads.absorb(part.scored, term.recall(blend, ids))
            )
        return term

    def forget(self, ids: Collection[str], blend: Blend) -> Grouped:
        term = replace(self, store=self.store.without(ids), isolated=self.isolated.difference(ids))
        return term.regrouped(blend)

    def for_new_tasks(self) -> Grouped:
        return replace(self, store=HeadStore())

    def isolating(self, ids: Collection[str], rejoining: Collection[str], blend: Blend) -> Grouped:
        """Take tasks out of their groups. They may rejoin only as their rows are replaced."""
        returning = self.isolated.intersection(rejoining)
        term = self.forget(returning, blend) if returning else self
        return replace(term, isolated=term.isolated.union(ids))

    def regrouped(self, blend: Blend) -> Grouped:
        """Rebuild the groups' records from those of the tasks."""
        term = replace(self, groups=HeadStore())
        for ids in in_chunks(self.store.ids) if isinstance(blend.heads, NestedHeads) else ():
            outer = term.for_new_tasks().recall(blend, ids).outer
            memory = _unpacked(blend, self.store, ids)._replace(outer=outer)
            term = replace(term, groups=term._update_groups(blend, ids, memory))
        return term

    def recall(self, blend: Blend, ids: Sequence[str]) -> Memory:
        """Unpack what these tasks know. An unknown one gets its group's head, or the prior."""
        memory, heads = _unpacked(blend, self.store, ids), blend.heads
        if not isinstance(heads, NestedHeads):
            return memory
        names, parents = zip(*groups_of(ids, apart=self.apart), strict=True)
        totals = zip(*(_unpacked(blend, self.groups, level).sums for level in names), strict=True)
        belongs = np.array([task not in self.isolated for task in ids])
        is_counted = (belongs & (not self.apart))[:, None, None]
        by_family = [
            heads.others(sums * is_counted, family, parents, of_groups)
            for family, (sums, of_groups) in enumerate(zip(memory.sums, totals, strict=True))
        ]
        first, *rest = map(Outer, parents, zip(*by_family, strict=True))
        return memory._replace(
            outer=(first if belongs.all() else first._replace(belongs=belongs), *rest)
        )

    def _keeping(self, blend: Blend, ids: Sequence[str], memory: Memory) -> Grouped:
        groups = self.groups if self.apart else self._update_groups(blend, ids, memory)
        return replace(self, store=self.store.keeping(ids, blend.heads.pack(memory)), groups=groups)

    def _update_groups(self, blend: Blend, ids: Sequence[str], memory: Memory) -> HeadStore:
        """Update the groups' records, now that these tasks know what `memory` holds."""
        groups, heads = self.groups, blend.heads
        if isinstance(heads, NestedHeads):
            totals = (heads.totals(sums, i, memory.outer) for i, sums in enumerate(memory.sums))
            for (names, _), sums in zip(groups_of(ids), zip(*totals, strict=True), strict=True):
                unused = np.zeros((1, blend.layout.outputs, len(names)))
                groups = groups.keeping(names, heads.pack(Memory(sums, unused, unused[:, :1])))
        return groups


def _unpacked(blend: Blend, store: HeadStore, ids: Sequence[str]) -> Memory:
    return blend.heads.unpack(store.recall(ids, blend.heads.empty(blend.layout)), blend.layout)


def _members(query: Query) -> Iterator[tuple[Scores, Posterior]]:
    for scores, (heads, _) in zip(query.scored.scores, query.heads, strict=True):
        yield from zip(map(Scores, *scores), map(Posterior, *heads), strict=True)
