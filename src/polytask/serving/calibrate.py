"""Conformal calibration on held-out rows or tasks."""

from __future__ import annotations

from fractions import Fraction
from itertools import groupby

import numpy as np

from polytask.bounds.conformal import Ladder
from polytask.encoding.cells import Cells
from polytask.encoding.labelled import Labelled
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Mask
from polytask.model.calibration import LEVELS, Conformal
from polytask.model.fitted import Fitted
from polytask.model.predictive import PerCell, Predictive
from polytask.serving.held_out import HeldOut
from polytask.tables.table import listing

_MOST_CENSORED = 0.1
_ANY_MISS = 1e300  # a ladder takes only finite scores


def calibrate(
    fitted: Fitted, data: Labelled, scope: str, shots: int, rng: np.random.Generator
) -> Conformal:
    held = HeldOut.of(fitted, data, scope)

    def where_it_will_apply(predictive: Predictive, values: PerCell) -> PerCell:
        applies = (predictive.task_rows == shots) | (scope == "known")
        return np.where(applies, predictive.misses(values, rng), np.nan)

    measured = held.measure(shots, where_it_will_apply, rng)
    # A censored value may miss by any amount, and only the worst case keeps the guarantee.
    is_censored = fitted.schema.targets.read_sides(held.cells.data.table) != 0
    measured = np.minimum(np.where(is_censored, measured + _ANY_MISS, measured), _ANY_MISS)
    if (share := is_censored[held.cells.observed].mean()) >= _MOST_CENSORED:
        raise PolytaskError(
            f"{share:.0%} of these values are censored, and might miss any interval, so none can "
            "be guaranteed at 90%. Leaving them out would bias it. Keep the model's own intervals."
        )
    scores = held.cells.by_task(measured)
    if not scores:
        raise PolytaskError("There is nothing to calibrate: yes/no targets need a classifier.")
    if small := held.too_small(shots):
        names = listing(map(fitted.schema.key_of, small))
        warn(f"Skipped {len(small):,} task(s) with no row beyond their first {shots}: {names}.")
    tasks = list(scores.values())
    if scope == "known":
        per_cell = [Fraction(1, len(tasks) * len(task)) for task in tasks]
        ladder = Ladder(
            tasks, per_cell, _heaviest_row(held.cells, ~np.isnan(measured)) / len(tasks)
        )
    else:
        if held.of_new_groups:
            groups = groupby(sorted(scores, key=held.group_of), held.group_of)
            tasks = [np.concatenate([scores[task] for task in group]) for _, group in groups]
        ladder = Ladder.of_new_tasks(tasks)
    quantiles = np.array([ladder.quantile(Fraction(i, LEVELS)) for i in range(LEVELS + 1)])
    quantiles[quantiles >= _ANY_MISS] = np.inf
    if scope == "known":
        return Conformal(None, tuple(scores), len(scores), quantiles)
    return Conformal(int(shots), (), len(tasks), quantiles)


def _heaviest_row(cells: Cells, scored: Mask) -> Fraction:
    """Find the largest weight of one row's cells, which swapping that row would move at once."""
    row, counts = cells.weights(scored).sum(0).argmax(), np.bincount(cells.task[scored])
    return sum((Fraction(1, int(counts[t])) for t in cells.task[scored[:, row], row]), Fraction())


def calibrated(fitted: Fitted, new: Conformal) -> Fitted:
    """Add a conformal law, in place of any earlier one for the same tasks and shots."""
    others = (old for old in fitted.calibrator.conformal if old.shots != new.shots)
    return fitted.with_conformal([*others, new])
