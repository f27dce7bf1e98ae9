"""The seam behind which a kind of head sits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, NamedTuple, Protocol

import numpy as np

from polytask.model.arrays import Array, Floats, Index, Mask, namespace
from polytask.model.beliefs import Forecast, Noise, Scores
from polytask.model.heads.linear import Posterior
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows


class Layout(NamedTuple):
    shapes: tuple[tuple[int, int], ...]  # of each family: its members, and its width
    outputs: int


class Scored(NamedTuple):
    """Rows, with what each family's trunk says of them."""

    rows: Rows
    likelihood: Likelihood
    scores: Sequence[Scores]
    noise: Sequence[Noise]


class Outer(NamedTuple):
    """The groups at one level around some tasks."""

    parent: Annotated[Index, "children"]  # the group of each one at the level below; it rises
    sums: tuple[Array, ...]  # for each family: what all other tasks say of each group
    belongs: Annotated[Mask, "children"] | None = None  # whether each one is part of its group


class Memory(NamedTuple):
    """All that some tasks' heads know. Only the heads look inside `state`."""

    state: tuple[Array, ...]
    n_rows: Annotated[Array, "members|1 outputs tasks"]
    latest: Annotated[Array, "members|1 1 tasks"]  # the last row's time; -inf if there is none
    outer: tuple[Outer, ...] = ()  # innermost first

    def of_families(self, kept: Sequence[bool]) -> Memory:
        state = (*compress(self.state, kept), *self.state[len(kept) :])
        outer = tuple(own._replace(sums=tuple(compress(own.sums, kept))) for own in self.outer)
        return self._replace(state=state, outer=outer)


def no_other_tasks(scored: Scored) -> tuple[Outer, ...]:
    """The groups around these rows' tasks, of which nothing else is known."""
    rows, levels = scored.rows, []
    some_row = rows.some_row
    for group in rows.outer:
        _, first, parent = np.unique(group[some_row], return_index=True, return_inverse=True)
        some_row, xp = some_row[first], namespace(rows.y)
        shapes = [
            (*own.mean.shape[:2], len(first), side, side)
            for own in scored.scores
            for side in [own.features.shape[-1] + 1]
        ]
        zeros = (xp.zeros(shape, dtype=rows.y.dtype, device=rows.y.device) for shape in shapes)
        levels.append(Outer(parent, tuple(zeros)))
    return tuple(levels)


class Heads(Protocol):
    """How tasks learn from rows. It holds settings; what they learnt is in a `Memory`."""

    def absorb(
        self,
        scored: Scored,
        earlier: Memory | None = None,
        shown: Annotated[Array, "members 1 rows"] | None = None,
    ) -> Memory:
        """What the tasks know after these rows, or after those of them that are `shown`."""

    def believe(self, scored: Scored, memory: Memory) -> list[Forecast]:
        """Each family's forecast, member by member."""

    def posteriors(
        self, memory: Memory, continuous: Annotated[Array, "outputs tasks"]
    ) -> list[Posterior]:
        """Each family's Gaussian over each task's whole head.

        The root's columns belong to the outermost group first, and to the task itself last.
        """

    def by_level(self, memory: Memory) -> list[list[Posterior]]:
        """Of each family: what the task, and each group around it, adds to the task's head.

        Every task is taken to have the common noise, as in a mixed model.
        """

    def priors(self, family: int, features: Array) -> list[Array]:
        """The features whose standard normal weights each level has, from the task outwards."""

    def empty(self, layout: Layout) -> Annotated[Floats, "entries"]:
        """The record of a task with no rows."""

    def pack(self, memory: Memory) -> Annotated[Floats, "tasks entries"]:
        """One record for each task, which a store keeps and a file saves."""

    def unpack(self, records: Annotated[Floats, "tasks entries"], layout: Layout) -> Memory: ...
