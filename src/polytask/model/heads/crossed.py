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

from polytask.model.arrays import Floats, Index
from polytask.model.heads.store import HeadStore

_MAX_STEPS = 300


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

    def recall(self, ids: Sequence[str]) -> Effects:
        records = self.store.recall(ids, np.zeros(3 * len(self.variance)))
        return Effects(*records.T.reshape(3, len(self.variance), -1))

    def keeping(self, ids: Sequence[str], effects: Effects) -> Crossing:
        skip = int(ids[0] == "")
        records = np.concatenate(effects).T[skip:].copy()
        return replace(self, store=self.store.keeping(ids[skip:], records)) if ids[skip:] else self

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
