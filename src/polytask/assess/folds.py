"""The splits of an evaluation. One fit for each fold serves known tasks and new ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polytask.assess.problem import Problem
from polytask.model.arrays import Mask

N_FOLDS = 4
MIN_TASKS = 2 * N_FOLDS  # to hold whole tasks out
_PLENTY_OF_TASKS = 2000  # from which one fold is enough

Case = int | None  # the shots of a new task, or None for a known one


class Fold(NamedTuple):
    train: Mask
    unseen: Mask  # all cells of the held-out tasks
    cases: dict[Case, tuple[Mask, Mask]]  # the support and the query


def has_new_tasks(problem: Problem) -> bool:
    """Target columns in different units are not draws from one population of tasks."""
    are_alike = problem.has_one_unit or not problem.schema.is_stacked
    return are_alike and len(problem.cells.ids) >= MIN_TASKS


def draw_folds(problem: Problem, shots: list[int], rng: np.random.Generator) -> list[Fold]:
    """A fold holds out a quarter of the tasks, and a quarter of the others' rows."""
    cells = problem.cells
    rank, sizes = cells.ranks(rng), cells.sizes
    # Dealt among the tasks that can be tested first, so that no fold takes them all.
    unit = problem.units(MIN_TASKS)
    is_small = np.bincount(unit, sizes >= 2) == 0
    dealt = (np.lexsort((rng.random(len(is_small)), is_small)).argsort() % N_FOLDS)[unit]
    row_fold = (rank + rng.integers(N_FOLDS, size=len(sizes))[cells.task]) % N_FOLDS
    late = cells.after(rank, np.maximum(sizes * (N_FOLDS - 1) // N_FOLDS, 1))
    n_folds = N_FOLDS if has_new_tasks(problem) or cells.time is None else 1
    folds = []
    for fold in range(1 if len(sizes) >= _PLENTY_OF_TASKS else n_folds):
        unseen = cells.observed & (dealt[cells.task] == fold) & has_new_tasks(problem)
        known = late if cells.time is not None else (row_fold == fold) & (sizes[cells.task] > 1)
        known = known & cells.observed & ~unseen
        cases: dict[Case, tuple[Mask, Mask]] = {None: (np.zeros_like(known), known)}
        for count in shots:
            query = unseen & cells.after(rank, np.full_like(sizes, count))
            cases[count] = (unseen & (rank < count), query)
        asked = {case: masks for case, masks in cases.items() if masks[1].any()}
        folds.append(Fold(cells.observed & ~unseen & ~known, unseen, asked))
    return folds
