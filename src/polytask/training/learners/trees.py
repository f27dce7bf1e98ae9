"""Boost the evidence: trees fit what the tasks' heads leave, and the heads what the trees leave."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import PerRow, Scores, Sites
from polytask.model.blend import Family
from polytask.model.heads import linear as heads
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import KernelTrunk
from polytask.model.trunks.trees import TreeTrunk
from polytask.training import tuning
from polytask.training.learners.availability import can_grow_trees
from polytask.training.learners.base import Candidate, Job, Recorded
from polytask.training.learners.folds import Judge
from polytask.training.learners.forest import Grower, Plot
from polytask.training.learners.kernel import learn_lines
from polytask.training.learners.kernel_fit import with_features
from polytask.training.scale.threads import side_by_side

_FIRST_SWEEPS = 4


class _Boosting:
    """One sum of trees for each seed and output. Each seed learns from its own `share` of rows."""

    def __init__(
        self,
        job: Job,
        rows: Rows,
        smooth: Family,
        share: Floats | float,
        seeds: list[int],
        pace: int = 1,
    ) -> None:
        self._rows, self._likelihood = rows, job.likelihood
        self._noise, self._share = smooth.noise, share
        self._smooth = Scores.of(smooth.trunk(rows.inputs), rows)
        self._belief = heads.first_belief(rows, job.likelihood)
        self.plot = Plot(rows.inputs[rows.input])
        self.growers = [[Grower(self.plot, seed, pace) for _ in rows.y] for seed in seeds]
        for _ in range(0 if job.likelihood.exact else _FIRST_SWEEPS):
            self._sweep()

    @property
    def _sums(self) -> PerRow:
        return np.array([[tree.sum for tree in row] for row in self.growers])

    def _sites(self) -> Sites:
        return heads.masked_sites(
            self._rows, self._likelihood, self._belief, self._noise, self._share
        )

    def _sweep(self) -> PerRow:
        """Solve the heads, move the belief, and give the heads' part of each score.

        Beside the young trees alone, the heads would take up what all tasks share, and the trees
        would never see it. So the heads answer to the trees and the smooth mean together.
        """
        rows, trees = self._rows, self._rows.offset + self._sums
        scores = self._smooth._replace(mean=(self._smooth.mean + trees) / 2)
        now = heads.believe(
            rows, scores, heads.condition(heads.summarise(rows, scores, self._sites()))
        )
        effects = now.mean - scores.mean
        self._belief = heads.move_towards(self._belief, now._replace(mean=trees + effects))
        return effects

    def grow(self) -> None:
        for _ in range(1 if self._likelihood.exact else 3):
            effects = self._sweep()
        target, precision = self._sites()
        weight = np.broadcast_to(precision, effects.shape)
        typical = weight.sum(-1, keepdims=True) / (weight > 0).sum(-1, keepdims=True).clip(1)
        parts = (target - self._rows.offset - effects, weight / typical.clip(1e-300))
        growers = (grower for row in self.growers for grower in row)
        each = zip(growers, *(part.reshape(-1, part.shape[-1]) for part in parts), strict=True)
        side_by_side([partial(Grower.grow, *arguments) for arguments in each])

    def at_inputs(self, some: Rows) -> Annotated[Floats, "members outputs inputs 1"]:
        row = np.empty(len(some.inputs), dtype=np.intp)
        row[some.input] = np.searchsorted(self._rows.origin, some.origin)
        return self._sums[..., row, None]


def _narrowed(family: Family, rows: Rows) -> Family:
    """Keep only a family's leading features."""
    trunk = family.trunk
    assert isinstance(trunk, KernelTrunk)
    features = trunk(rows.inputs)[..., 1:]
    leading = np.linalg.eigh(features.mT @ features).eigenvectors[..., -tuning.TREE_WIDTH :]
    return replace(family, trunk=with_features(trunk, leading))


def _boost(job: Job, smooth: Candidate, to_beat: float, pace: int) -> list[Candidate]:
    """Boost trees beside `smooth`'s features.

    They give up once the score `to_beat` is out of reach.
    """
    split, limit = job.split, tuning.TREE_ROWS // math.isqrt(len(job.rows.y))
    sample = job.rows.sample(job.rng, max_rows=limit, max_tasks=limit)
    rows = job.rows.take(np.union1d(sample.origin, split.rows.origin))
    seeds = job.rng.integers(2**31, size=job.folds.count).tolist()
    base = _narrowed(smooth.on_folds, split.rows)
    boosting = _Boosting(job, rows, base, job.folds.training(rows), seeds, pace)
    features = base.trunk(split.rows.inputs)[..., 1:]
    judge, scores, best_step = Judge(split, job.likelihood), [np.inf], 0
    for step in range(1, tuning.TREE_STEPS + 1):
        boosting.grow()
        job.progress("Boosting trees", step / tuning.TREE_STEPS)
        outputs = np.concatenate([boosting.at_inputs(split.rows), features], -1)
        scores.append(judge(outputs, base.noise))
        if scores[step] < scores[best_step] - tuning.STOPPING_GAIN:
            best_step, kept = step, outputs
        if step >= 4 and scores[best_step] - 2 * step * max(scores[-2] - scores[-1], 0) > to_beat:
            return []
        if step >= 3 and scores[-4] - scores[-1] < tuning.TREE_GAIN:
            break
    # If the loss was still falling, more trees will help, so the final fit grows more.
    is_gaining = best_step >= step - 1
    final_steps = min(best_step * (tuning.TREE_TAIL if is_gaining else 1), tuning.TREE_STEPS)

    def finish() -> Family:
        whole = _narrowed(smooth.finish(), split.rows)
        final = _Boosting(job, rows, whole, 1.0, seeds[:1])
        for _ in range(round(tuning.MORE_TREES * final_steps)):
            final.grow()
        assert isinstance(whole.trunk, KernelTrunk)
        forest = final.plot.forest(final.growers[0])
        return replace(
            whole,
            trunk=TreeTrunk(
                forest, whole.trunk, np.stack([rows.inputs.min(0), rows.inputs.max(0)])
            ),
        )

    freedom = tuning.STOPPING_FREEDOM / len(rows)
    return [Candidate(Family(Recorded(kept), base.noise), finish, scores[best_step], freedom)]


def learn_trees(job: Job) -> list[Candidate]:
    [lines] = learn_lines(job)
    return _boost(job, lines, np.inf, pace=1)


def add_trees(job: Job, kernel: Candidate) -> list[Candidate]:
    """Grow trees as a rival to the kernel trunk, where they stand a chance."""
    if len(job.rows) < tuning.FEW_TREE_ROWS or len(job.rows.y) > tuning.MANY_OUTPUTS:
        return []
    if not can_grow_trees():
        return []
    return _boost(job, kernel, kernel.score + tuning.TREE_HANDICAP, tuning.RIVAL_PACE)
