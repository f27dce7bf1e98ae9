"""Members that remember a window of each series' latest steps."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.blend import Blend
from polytask.model.members.base import Member, Opinion
from polytask.model.scale import Scale
from polytask.model.store import HeadStore
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.warp import Warp

# The target and then some inputs, at each step up to a series' latest. A gap is NaN.
Windows: TypeAlias = Annotated[Floats, "1+inputs series steps"]

UNKNOWN = -1e6  # stands for a gap, in a record and for trees


@dataclass(frozen=True, kw_only=True)
class Windowed(Member):
    """A member whose record of a series is the step of its latest row, and then its window."""

    calendar: Calendar
    periods: tuple[int, ...]  # of the seasons, in steps, shortest first; 1 if there is none
    scale: Scale  # on which it reads the target
    columns: Index  # of the inputs
    length: int  # of a window
    least_unit: float
    is_whole: bool  # whether the target is a count
    store: HeadStore = field(default_factory=HeadStore)

    def forget(self, ids: Collection[str], blend: Blend) -> Self:
        return replace(self, store=self.store.without(ids))

    def for_new_tasks(self) -> Self:
        return replace(self, store=HeadStore())

    def steps(self, query: Query) -> Floats:
        clock = query.model.schema.clock
        assert clock is not None
        return self.calendar.time(clock.moments(query.rows.time)).round()

    def values(self, query: Query) -> Annotated[Floats, "1+inputs rows"]:
        rows, target = query.rows, query.model.schema.targets.columns[0]
        y = self.scale(target.outcome.decode(rows.y[0], target.scale))
        return np.vstack([y, rows.inputs[:, self.columns][rows.input].T])

    def recall(self, ids: Sequence[str]) -> tuple[Floats, Windows]:
        blank = np.full(1 + (1 + len(self.columns)) * self.length, UNKNOWN, dtype=np.float32)
        records = self.store.recall(ids, blank).astype(float)
        records[records == UNKNOWN] = np.nan
        return records[:, 0], records[:, 1:].reshape(len(ids), -1, self.length).swapaxes(0, 1)

    def absorb(self, query: Query) -> Self:
        ids, task, step = query.encoded.ids, query.rows.task, self.steps(query)
        before, old = (self.for_new_tasks() if query.discard else self).recall(ids)
        latest = np.fmax(before, query.rows.blocks.largest(step))
        moved = np.arange(self.length) + np.nan_to_num(latest - before).astype(np.intp)[:, None]
        windows = np.take_along_axis(old, moved.clip(None, self.length - 1)[None], -1)
        windows[:, moved >= self.length] = np.nan
        place = (step - latest[task]).astype(np.intp) + self.length - 1
        windows[:, task[place >= 0], place[place >= 0]] = self.values(query)[:, place >= 0]
        records = np.column_stack([latest, np.hstack([*windows])])
        records = np.nan_to_num(records, nan=UNKNOWN).astype(np.float32)
        return replace(self, store=self.store.keeping(ids, records))

    def opinion(
        self, query: Query, windows: Windows, quantiles: Floats, ahead: Floats, weight: Floats
    ) -> Opinion:
        """Wrap up a forecast. One on a root stops at 0, unless its series has gone below that."""
        has_negatives = (windows[0] < self.scale(np.zeros(1)) - 1e-4).any(1)
        floor = np.where(isinstance(self.scale, Warp) & ~has_negatives, 0, -np.inf)
        return Opinion(quantiles, self.scale, ahead, weight, self.is_whole, floor[query.rows.task])
