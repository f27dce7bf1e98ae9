"""How a batch's targets differ from what the model promised.

Every check reads normal scores, which are standard normal under any likelihood if the model is
right. Each allows for the error that a task's rows share, and for a fit that is a little off.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from polytask.assess.monitoring.report import Finding, Performance
from polytask.encoding.cells import Cells
from polytask.encoding.labelled import Labelled
from polytask.errors import counted
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.fitted import Fitted
from polytask.model.predictive import PerCell, Predictive, chance_of
from polytask.model.terms import Dynamic
from polytask.report.text import task_name
from polytask.tables.ids import key_of

LEVEL = 0.9
_FALSE_ALARMS = 0.002  # for each check, shared among the targets or tasks
_LEAST_BIAS = 0.35  # in normal scores
_LEAST_SHORTFALL = 0.05  # of the coverage, beyond chance: a fit's own intervals are estimates
_TASK_SLACK = 1.3  # real tasks have heavier tails than a Gaussian prior
_DRAWS, _DRAWN_CELLS = 100, 200_000
_FAR = 3.0  # a normal score that most of a task's rows pass only if its unit is wrong

PerTask = Annotated[Floats, "tasks"]


@dataclass(frozen=True)
class Errors:
    """One target's, or all targets' if they are the tasks."""

    name: str
    score: Annotated[Floats, "cells"]
    task: Annotated[Index, "cells"]  # into `ids`
    shared: Annotated[
        Floats, "cells"
    ]  # the share of a score's variance that its task has in common
    ids: list[str]
    of_dates: float = 0.0  # the variance of the mean score, from what each date's rows share

    @classmethod
    def of(cls, fitted: Fitted, cells: Cells, predictive: Predictive) -> list[Errors]:
        scores = _normal_scores(fitted, cells.data, predictive)
        shared, names = predictive.shared_error(), fitted.schema.targets.names
        target = np.arange(len(names))[:, None]
        groups = {"y": cells.observed}
        if not fitted.schema.targets_are_tasks:
            groups = {name: cells.observed & (target == i) for i, name in enumerate(names)}
        sizes = np.unique(fitted.schema.dates_of(predictive.query.encoded), return_counts=True)[1]
        share = fitted.figures.date_share if fitted.figures else 0.0
        found, of_dates = [], share * float(sizes @ sizes / sizes.sum() ** 2)
        if fitted.terms_of(Dynamic) and shared.size < _DRAWN_CELLS:  # series share a path
            normals = predictive.normals(_DRAWS, np.random.default_rng(0))[:, :, 0]
            of_dates = max(of_dates, float((normals * shared[:, None] ** 0.5).mean((0, 2)).var()))
        for name, own in groups.items():
            if own.any():
                used, task = np.unique(cells.task[own], return_inverse=True)
                ids = [fitted.schema.stated(cells.ids[i]) for i in used]
                found.append(cls(name, scores[own], task, shared[own], ids, of_dates))
        return found

    @property
    def sizes(self) -> Index:
        return np.bincount(self.task)

    def _means(self, values: Floats | Mask) -> PerTask:
        return np.bincount(self.task, values) / self.sizes

    def _variances(self, shared: Floats) -> PerTask:
        """Of each task's mean, for values of unit variance."""
        share = self._means(shared)
        return share + (1 - share) / self.sizes

    def _error_of_mean(self, shared: Floats) -> float:
        return float(np.sqrt(self.sizes**2 @ self._variances(shared)) / len(self.score))

    @property
    def surprise(self) -> PerTask:
        """Each task's mean score, in its own deviations."""
        return self._means(self.score) / np.sqrt(self._variances(self.shared))

    def findings(self, n_targets: int, n_trained: int) -> Iterator[Finding]:
        sure = -special.ndtri(_FALSE_ALARMS / n_targets / 2)
        bias = float(self.score.clip(-_FAR, _FAR).mean())
        # The average task is itself known only from so many.
        chance = np.hypot(self._error_of_mean(self.shared), (self.shared.mean() / n_trained) ** 0.5)
        chance = np.hypot(chance, self.of_dates**0.5)
        if is_biased := abs(bias) > max(_LEAST_BIAS, sure * chance):
            way = "above" if bias > 0 else "below"
            message = f"{self.name!r} lies {abs(bias):.1f} deviations {way} its predictions."
            yield Finding("bias", self.name, message)
        covered = coverage(self.score)
        chance = (LEVEL * (1 - LEVEL)) ** 0.5 * self._error_of_mean(self.shared**2)
        chance = np.hypot(
            chance, self.of_dates / 3
        )  # a common shock of variance v misses about v / 4 more
        if covered < LEVEL - _LEAST_SHORTFALL - sure * chance:
            message = (
                f"The {LEVEL:.0%} intervals of {self.name!r} hold {covered:.0%} of the values."
            )
            yield Finding("coverage", self.name, message)
        yield from self._tasks(n_targets, most=3 if is_biased else 10)

    def _tasks(self, n_targets: int, most: int) -> Iterator[Finding]:
        sure = -special.ndtri(_FALSE_ALARMS / n_targets / len(self.ids) / 2)
        means, size = self._means(self.score), np.abs(self.surprise)
        is_shifted = (size > _TASK_SLACK * sure) & (np.abs(means) > 1.5)
        is_scattered = (self._means(np.abs(self.score) > max(_FAR, sure)) > 0.5) & (self.sizes >= 2)
        alarming = np.flatnonzero(is_shifted | is_scattered)
        for task in alarming[np.argsort(-size[alarming])][:most]:
            way = (
                "far from"
                if not is_shifted[task]
                else "far above"
                if means[task] > 0
                else "far below"
            )
            key = key_of(self.ids[task])
            message = (
                f"Task {task_name(key)!r} has {self.name!r} {way} its predictions, in "
                f"{counted(self.sizes[task], 'row')}: a wrong unit, or a change of level."
            )
            yield Finding("task", key, message)


def coverage(scores: Floats) -> float:
    return float(np.mean(np.abs(scores) <= special.ndtri((1 + LEVEL) / 2)))


def _normal_scores(fitted: Fitted, data: Labelled, predictive: Predictive) -> PerCell:
    sides = fitted.schema.targets.read_sides(data.table)
    return predictive.normal_scores(data.values, np.random.default_rng(0), sides)


def performance(fitted: Fitted, data: Labelled, predictive: Predictive) -> Iterator[Performance]:
    scores, values = _normal_scores(fitted, data, predictive), data.values
    if are_classes := fitted.schema.targets.are_classes:
        chances = predictive.chances()
        found, promised = -np.log(chance_of(chances, values)), special.entr(chances).sum(1)
    else:
        found, promised = predictive.mean() - values, predictive.deviation()
        # Of a censored value, only a prediction on the wrong side is known to be an error.
        found = np.where(found * fitted.schema.targets.read_sides(data.table) > 0, 0, found)
    for i, name in enumerate(fitted.schema.targets.names):
        if count := int((known := ~np.isnan(values[i])).sum()):
            error, promise = (
                float(part.mean() if are_classes else abs(np.hypot.reduce(part)) / count**0.5)
                for part in (found[i, known], promised[i, known])
            )
            yield Performance(name, count, coverage(scores[i, known]), error, promise)
