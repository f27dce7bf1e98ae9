"""Which rows and tasks each member of an ensemble is kept from, and is judged on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from polytask.encoding.copies import copies_among
from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Noise, Scores, TrunkOutputs, noise_of
from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Likelihood
from polytask.model.ragged import distinct_rank_within
from polytask.model.rows import Rows
from polytask.training import tuning

FoldMask = Annotated[Floats, "folds 1 rows"]  # of ones and zeros


def weight_of_new(n_tasks: int) -> float:
    """Weigh the loss on new tasks against that on known ones. On few tasks it is mostly noise."""
    return n_tasks**2 / (n_tasks**2 + tuning.JUDGED_TASKS**2)


@dataclass(frozen=True)
class ValidationSet:
    """The rows on which choices are judged, and each row's role in each fold."""

    rows: Rows
    shown: FoldMask  # heads may learn from these
    known: FoldMask  # held-out rows of tasks that trained the trunk
    new: FoldMask  # rows of held-out tasks, beyond the few that are shown
    unseen: FoldMask  # all rows of held-out tasks

    @cached_property
    def _cases(self) -> list[tuple[Floats, float]]:
        """For known and for new tasks: each cell's share of the loss, and the case's weight."""
        weights = 1.0, weight_of_new(self.rows.n_tasks)
        masks = (mask * self.rows.observed for mask in (self.known, self.new))
        return [(m / m.sum(), weight) for m, weight in zip(masks, weights, strict=True) if m.any()]

    def score(self, losses: Floats) -> float:
        """Average the log losses of known and new tasks, so that units do not matter.

        Held-out rows alone would let a trunk memorise tasks by their constant columns.
        """
        logs = [math.log(np.sum(losses * shares) + 1e-12) for shares, _ in self._cases]
        return float(np.average(logs, weights=[w for _, w in self._cases])) if logs else 0.0


class Judge:
    """Scores a trunk again and again as it trains. Each search for the heads starts at the last."""

    def __init__(self, split: ValidationSet, likelihood: Likelihood) -> None:
        self._split, self._likelihood = split, likelihood
        self._belief = heads.first_belief(split.rows, likelihood)

    def __call__(self, outputs: TrunkOutputs, noise: Noise) -> float:
        """Score a trunk that has one member for each fold."""
        split, rows, likelihood = self._split, self._split.rows, self._likelihood
        scores = Scores.of(outputs, rows)
        sums = heads.absorb(
            rows, scores, likelihood, noise, split.shown, roughly=True, start=self._belief
        )
        self._belief = heads.believe(rows, scores, heads.condition(sums))
        return split.score(likelihood.loss(rows, self._belief, noise_of(rows, noise)))


def _n_members(rows: Rows) -> int:
    """Choose the ensemble's size.

    A large table gains little, but few tasks must each be held out.
    """
    cost = max(len(rows.inputs), len(rows) // 4, 1)  # a trunk runs once for each input
    for_tasks = math.ceil(tuning.N_FOLDS * tuning.JUDGED_TASKS / rows.n_tasks)
    wanted = max(
        round(math.sqrt(tuning.MEMBER_ROWS / cost)), min(for_tasks, tuning.MOST_MEMBER_ROWS // cost)
    )
    return int(np.clip(wanted, 1, tuning.N_FOLDS))


@dataclass(frozen=True)
class Folds:
    task_fold: Annotated[Index, "rows"]  # the fold that holds out the row's whole task, or -1
    row_fold: Annotated[Index, "rows"]  # the fold that holds out the row, if there is such a fold
    shuffle: Annotated[Index, "rows"]  # orders a held-out task's rows; copies have one place
    count: int = 1  # of the folds that get a member

    @classmethod
    def draw(cls, rows: Rows, rng: np.random.Generator) -> Folds:
        task_fold = rng.permutation(rows.n_tasks)[rows.task] % tuning.N_FOLDS
        if rows.n_tasks < tuning.N_FOLDS:
            task_fold = np.full(len(rows), -1)
        shuffle = rng.permutation(len(rows))[copies_among(rows).original]
        rank = distinct_rank_within(rows.task, shuffle)
        row_fold = (rank + rows.task) % tuning.ROW_FOLDS
        return cls(task_fold, row_fold, shuffle, _n_members(rows))

    def sparing(self, rows: Rows, judged: Rows) -> Folds:
        """Hold out only the tasks and the rows that `judged` contains."""
        is_judged = np.isin(rows.origin, judged.origin)
        task_fold = np.where(np.isin(rows.task, rows.task[is_judged]), self.task_fold, -1)
        row_fold = np.where(is_judged, self.row_fold, -1)
        return replace(self, task_fold=task_fold, row_fold=row_fold)

    def _held(self, rows: Rows) -> tuple[Floats, Floats]:
        fold, at = np.arange(self.count)[:, None, None], rows.origin
        unseen = self.task_fold[at] == fold
        known = (self.row_fold[at] == fold) & ~unseen
        return known.astype(float), unseen.astype(float)

    def training(self, rows: Rows) -> Floats:
        known, unseen = self._held(rows)
        return 1 - known - unseen

    def split(self, rows: Rows) -> ValidationSet:
        known, unseen = self._held(rows)
        rank, last = distinct_rank_within(rows.task, self.shuffle[rows.origin]), 0 * rows.sizes
        np.maximum.at(last, rows.task, rank)
        first = rank < np.minimum(tuning.SHOTS, last)[rows.task]
        new = unseen * ~first
        return ValidationSet(rows, shown=1 - known - new, known=known, new=new, unseen=unseen)
