"""Set the level at which a certificate clips errors, from the held-out errors."""

from __future__ import annotations

import numpy as np

from polytask.encoding.targets import Target, Targets
from polytask.model.arrays import Mask
from polytask.model.beliefs import Forecast
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Quantity
from polytask.training import tuning
from polytask.training.holdout import FEW_ROWS, HeldOut


def with_clips(targets: Targets, held: HeldOut, encoded: Encoded) -> Targets:
    """Measure them on new tasks or, if the table has too few tasks, on known ones."""
    held = held.take(is_new) if (is_new := held.case == FEW_ROWS).any() else held
    owner = encoded.target[held.row] + np.arange(len(held.source.y))[:, None]
    for group in targets.alike():
        cells = np.isin(owner, group) & (held.source.observed[:, held.row] > 0)
        targets = targets.changed(group, clip=_clip(targets.columns[group[0]], held, cells))
    return targets


def _clip(target: Target, held: HeldOut, cells: Mask) -> float:
    outcome, rows = target.outcome, held.source
    if target.classes or target.status or not isinstance(outcome, Quantity):
        return 1.0
    outcome = outcome if rows.given is None else outcome.at(rows.given[:, held.row][cells])
    expected = outcome.expect(Forecast(*(part[cells] for part in held.forecast)), target.scale)
    errors = outcome.decode(rows.y[:, held.row][cells], target.scale) - expected
    typical = float(np.hypot.reduce(errors, initial=0)) / max(len(errors), 1) ** 0.5
    return tuning.CLIP * (typical or target.scale.spread)
