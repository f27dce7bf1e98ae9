"""Conformal calibration on held-out rows or tasks."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

import numpy as np

from polytask.bounds.conformal import Ladder
from polytask.encoding.schema import Labelled
from polytask.errors import PolytaskError, warn
from polytask.model.calibration import LEVELS, Calibration
from polytask.model.predictive import PerCell, Predictive
from polytask.serving.fitted import Fitted
from polytask.serving.held_out import HeldOut
from polytask.tables.ids import key_of
from polytask.tables.table import listing


def calibrate(
    fitted: Fitted, data: Labelled, scope: str, shots: int, rng: np.random.Generator
) -> Calibration:
    held = HeldOut.of(fitted, data, scope)
    misses = Predictive.class_misses if fitted.schema.targets.are_classes else Predictive.misses

    def where_it_will_apply(predictive: Predictive, values: PerCell) -> PerCell:
        applies = (predictive.task_rows == shots) | (scope == "known")
        return np.where(applies, misses(predictive, values), np.nan)

    scores = held.cells.by_task(held.measure(shots, where_it_will_apply, rng))
    if not scores:
        raise PolytaskError("There is nothing to calibrate: yes/no targets need a classifier.")
    if small := held.too_small(shots):
        names = listing(map(key_of, small))
        warn(f"Skipped {len(small):,} task(s) of at most {shots} row(s): {names}.")
    rank = Ladder.of_known_tasks if scope == "known" else Ladder.of_new_tasks
    ladder = rank(list(scores.values()))
    quantiles = np.array([ladder.quantile(Fraction(i, LEVELS)) for i in range(LEVELS + 1)])
    if scope == "known":
        return Calibration(None, tuple(scores), len(scores), quantiles)
    return Calibration(int(shots), (), len(scores), quantiles)


def calibrated(fitted: Fitted, new: Calibration) -> Fitted:
    """In place of any earlier calibration for the same tasks and shots."""
    others = (old for old in fitted.calibrations if old.shots != new.shots)
    return replace(fitted, calibrations=(*others, new))
