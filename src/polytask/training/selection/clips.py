"""The level at which a certificate clips errors. It is fixed at fit, from validation errors."""

from __future__ import annotations

import numpy as np

from polytask.encoding.targets import Target, Targets
from polytask.model.arrays import Mask
from polytask.model.beliefs import Forecast
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Quantity
from polytask.training import tuning
from polytask.training.selection.blending import Validation


def with_clips(targets: Targets, encoded: Encoded, validation: Validation) -> Targets:
    rows = validation.split.rows
    owner = encoded.target[rows.origin] + np.arange(len(rows.y))[:, None]
    for group in targets.alike():
        cells = np.isin(owner, group) & (rows.observed > 0)
        targets = targets.changed(group, clip=_clip(targets.columns[group[0]], cells, validation))
    return targets


def _clip(target: Target, cells: Mask, validation: Validation) -> float:
    split, outcome, typical = validation.split, target.outcome, 0.0
    if target.classes or not isinstance(outcome, Quantity):
        return 1.0
    # With few tasks or rows there may be no new task, and then no held-out row either.
    for mask in (split.new, split.known, split.shown):
        if (held := cells & (mask > 0)).any():
            if split.rows.given is not None:
                outcome = outcome.at(np.broadcast_to(split.rows.given, held.shape)[held])
            forecast = Forecast(*(part[held] for part in validation.forecast))
            actual = outcome.decode(np.broadcast_to(split.rows.y, held.shape)[held], target.scale)
            errors = actual - outcome.expect(forecast, target.scale)
            typical = abs(float(np.hypot.reduce(errors))) / len(errors) ** 0.5
            break
    return tuning.CLIP * (typical or target.scale.spread)
