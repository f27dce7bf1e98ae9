"""An intercept for each id of a column that cuts across the tasks, such as a rater or a week.

Such ids tie all tasks together, so their effects are solved by conjugate gradients and reach the
tasks' heads through the rows' offset. The means are then the joint posterior's. The variances allow
for each task's own level, and ignore the ties between ids.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polytask.model.arrays import Floats, Index
from polytask.model.heads.store import HeadStore
from polytask.model.ragged import rank_within

Hashes = NDArray[np.uint64]

_MAX_STEPS = 300
_MOST_OWNERS = 3  # an id that more tasks had is no task's own, and has none recorded
_MANY = 1  # stands for them


class Effects(NamedTuple):
    mean: Annotated[Floats, "outputs ids"]
    evidence: Annotated[Floats, "outputs ids"]  # the precision that rows have added to the prior's
    n_rows: Annotated[Floats, "outputs ids"]


@dataclass(frozen=True)
class Crossing:
    """What is known of one column's ids. An empty id is never learnt."""

    variance: Annotated[Floats, "outputs"]  # of the prior
    overlap: float  # the chance that two rows of one task have the same id
    store: HeadStore = field(default_factory=HeadStore)
    # Hashes of the tasks that had each id, so that it can go with them. 0 is a free place.
    owners: HeadStore = field(default_factory=HeadStore)

    def recall(self, ids: Sequence[str]) -> Effects:
        records = self.store.recall(ids, np.zeros(3 * len(self.variance)))
        return Effects(*records.T.reshape(3, len(self.variance), -1))

    def keeping(self, ids: Sequence[str], effects: Effects) -> Crossing:
        skip = int(ids[0] == "")
        records = np.concatenate(effects).T[skip:].copy()
        return replace(self, store=self.store.keeping(ids[skip:], records)) if ids[skip:] else self

    def owned_by(self, ids: Sequence[str], code: Index, task: Hashes) -> Crossing:
        """With these rows' tasks among their ids' owners. Call it before the ids are learnt."""
        blank = np.zeros(_MOST_OWNERS + 1, dtype=np.uint64)
        old = self.owners.recall(ids, blank)
        old[(self.recall(ids).n_rows.sum(0) > 0) & ~old.any(1)] = _MANY
        held = np.column_stack([np.nonzero(old)[0].astype(np.uint64), old[old > 0]])
        added = np.column_stack([code.astype(np.uint64), task])
        pairs = np.unique(np.vstack([held, added]), axis=0)
        row, new = pairs[:, 0].astype(np.intp), np.zeros_like(old)
        rank = rank_within(row, row)
        new[row[rank < len(blank)], rank[rank < len(blank)]] = pairs[rank < len(blank), 1]
        new[new[:, -1].astype(bool) | (new == _MANY).any(1)] = 0
        return replace(self, owners=self.owners.keeping(ids, new))

    def without_tasks(self, tasks: Hashes) -> Crossing:
        """Without the ids that only these tasks had."""
        ids = self.owners.ids
        old = self.owners.recall(ids, np.zeros(_MOST_OWNERS + 1, dtype=np.uint64))
        new = old * ~np.isin(old, tasks)
        gone = {ids[i] for i in np.flatnonzero(old.any(1) & ~new.any(1))}
        owners = HeadStore().keeping(ids, new).without(gone)
        return replace(self, store=self.store.without(gone), owners=owners)

    def cleared(self) -> Crossing:
        return Crossing(self.variance, self.overlap)

    def compacted(self) -> Crossing:
        return replace(self, store=self.store.compacted(), owners=self.owners.compacted())

    def precision(self, effects: Effects) -> Annotated[Floats, "outputs ids"]:
        return 1 / self.variance[:, None] + effects.evidence

    def inertia(self, effects: Effects) -> Annotated[Floats, "outputs ids"]:
        """The precision with which effects resist new rows.

        Earlier tasks' heads were solved beside the old effects, and cannot follow a change. That
        matters as far as a task keeps to one id, so such ids move less.
        """
        return self.precision(effects) / np.where(
            effects.n_rows > 0, max(1 - self.overlap, 1e-3), 1
        )


def indicators(code: Index, ids: Sequence[str] = ()) -> Annotated[Any, "rows ids"]:
    """A sparse matrix. The row of an empty id is all zeros."""
    from scipy import sparse  # slow to import, and only crossed ids need it

    values, width = (code >= ("" in ids[:1])).astype(float), len(ids) or code.max() + 1
    return sparse.csr_array((values, code, np.arange(len(code) + 1)), (len(code), width))


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    roughly_solve: Callable[[Floats], Floats],
    right: Annotated[Floats, "n k"],
    start: Annotated[Floats, "n k"] | None = None,
    tolerance: float = 1e-6,
) -> Annotated[Floats, "n k"]:
    """Solve a positive definite system for all right-hand sides at once, which SciPy's cannot."""
    x = np.zeros_like(right) if start is None else start.copy()
    residual, enough = right - times(x), tolerance**2 * (roughly_solve(right) * right).sum(0)
    direction, earlier = np.zeros_like(x), np.ones(x.shape[1])
    for _ in range(_MAX_STEPS):
        scaled = roughly_solve(residual)
        if ((size := np.einsum("ik,ik->k", scaled, residual)) <= enough).all():
            break
        direction, earlier = scaled + size / earlier * direction, size + 1e-300
        moved = times(direction)
        step = size / (np.einsum("ik,ik->k", direction, moved) + 1e-300)
        x += step * direction
        residual -= step * moved
    return x


def newton_step(
    design: Annotated[Any, "rows ids"],
    task: Annotated[Any, "rows tasks"],
    precision: Annotated[Floats, "rows"],
    task_variance: Annotated[Floats, "tasks"],
    prior: Annotated[Floats, "ids"],
    gradient: Annotated[Floats, "ids"],
) -> tuple[Annotated[Floats, "ids"], Annotated[Floats, "ids"]]:
    """The step in the effects, with the tasks' levels free to answer it, and each id's evidence.

    `task_variance` is the doubt that is left about each task's level.
    """
    weighted = (design * precision[:, None]).tocsr()
    gram, shared = design.T @ weighted, (task.T @ weighted) * np.sqrt(task_variance)[:, None]
    evidence, shared = np.maximum(gram.diagonal() - (shared**2).sum(0), 0), shared.tocsr()
    back = shared.T

    def times(x: Floats) -> Floats:
        return prior[:, None] * x + gram @ x - back @ (shared @ x)

    diagonal = (prior + evidence)[:, None]
    return conjugate_gradients(times, lambda x: x / diagonal, gradient[:, None])[:, 0], evidence
