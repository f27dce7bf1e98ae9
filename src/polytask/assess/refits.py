"""Errors measured after refits on fewer tasks and fewer rows."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from polytask.assess.problem import Problem, run_all
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Mask
from polytask.training.learners.availability import can_grow_trees

_ROW_SHARES = (0.2, 0.35, 0.5, 0.67, 0.84)
# The tasks are dealt into so many lots, so many times; each lot is fitted alone.
_DEALS = ((1, 4), (2, 1), (4, 1))
_MIN_TASKS, _MIN_ROWS = 4, 4


class Measured(NamedTuple):
    n_tasks: Floats  # (points,)
    n_rows: Floats  # (points,) for each task, on average
    losses: Floats  # (points, tasks) on each task's held-out rows


def measure(
    problem: Problem, rng: np.random.Generator, n_jobs: int | None, verbose: bool
) -> Measured:
    """Every point tests the same tasks, so that the luck of the tasks cancels between points."""
    cells, sizes = problem.cells, problem.cells.sizes
    if (sizes >= _MIN_ROWS).sum() < 2 * _MIN_TASKS:
        raise PolytaskError(
            f"A plan needs at least {2 * _MIN_TASKS} tasks with {_MIN_ROWS} rows or more, to see "
            "how the error falls."
        )
    counts = np.unique(
        np.clip(np.round(np.outer(_ROW_SHARES, sizes)), 1, np.maximum(sizes - 1, 1)), axis=0
    )
    ranks = [cells.ranks(rng) for _ in range(max(repeats for _, repeats in _DEALS))]
    points: list[tuple[float, float]] = []
    jobs, owner = [], []
    for lots, repeats in (deal for deal in _DEALS if len(sizes) >= deal[0] * _MIN_TASKS):
        for count in counts.astype(np.intp)[:: 1 if lots == 1 else 2]:
            for rank in ranks[: repeats if cells.time is None else 1]:
                unit = problem.units(lots * _MIN_TASKS)
                lot = (rng.permutation(int(unit.max()) + 1) % lots)[unit[cells.task]]
                train, test = cells.observed & (rank < count[cells.task]), cells.after(rank, count)
                if cells.time is not None:  # one stretch of the future, and the rows just before it
                    last = counts[-1].astype(np.intp)
                    test = cells.after(rank, last)
                    train = (
                        cells.observed
                        & (rank < last[cells.task])
                        & (rank >= (last - count)[cells.task])
                    )
                for own in (lot == i for i in range(lots)):
                    if (test & own).any():
                        jobs.append(partial(_task_losses, problem, train & own, test & own))
                        owner.append(len(points))
            points.append((len(sizes) / lots, count.mean()))
    if len(counts) < 3 or len(set(owner)) < len(points):
        raise PolytaskError("The tasks have too few rows, or distinct times, to show a trend.")
    if problem.options.trunk == "auto":
        can_grow_trees()  # the refits are quiet, so it is said here
    found = np.ma.masked_invalid(run_all(jobs, "Refitting on subsets", n_jobs, verbose))
    losses = np.stack(
        [found[np.equal(owner, i)].mean(0).filled(np.nan) for i in range(len(points))]
    )
    n_tasks, n_rows = np.array(points).T
    return Measured(n_tasks, n_rows, losses[:, ~np.isnan(losses).any(0)])


def _task_losses(problem: Problem, train: Mask, test: Mask) -> Floats:
    fitted = problem.fit(train)
    answers = problem.score.answers(fitted.predict(problem.rows(test).table))
    return problem.cells.means(problem.losses(answers, test), weighted=True)
