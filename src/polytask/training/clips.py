"""The level at which a certificate clips errors. It is fixed at fit, from validation errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from polytask.encoding.schema import Batch, Schema
from polytask.encoding.targets import CATEGORICAL, Targets
from polytask.model.blend import Forecast
from polytask.training.selection import Validation

_CLIP = 3.0  # times the root mean squared error on new tasks


def with_clips(schema: Schema, batch: Batch, validation: Validation) -> Targets:
    targets, trial, rows = schema.targets, validation.trial, validation.trial.rows
    if CATEGORICAL in targets.kinds:
        return targets
    own = batch.target[rows.origin] + np.arange(len(rows.y))[:, None]  # (outputs, rows)
    columns = list(targets.columns)
    for group in targets.alike():
        model, clip = columns[group[0]], 0.0
        cells = torch.from_numpy(np.isin(own, group)) & (rows.observed > 0)
        # With few tasks or rows there may be no new task, and then no held-out row either.
        for mask in (trial.new, trial.known, trial.shown):
            if (held := cells & (mask > 0)).any():
                forecast = Forecast(*(part[held] for part in validation.forecast))
                actual = model.outcome.decode(rows.y.expand_as(held)[held].numpy(), model.scale)
                errors = actual - model.outcome.expect(forecast, model.scale)
                clip = _CLIP * float(np.hypot.reduce(errors)) / len(errors) ** 0.5
                break
        for i in group:
            columns[i] = replace(
                columns[i], clip=1.0 if model.classes else abs(clip) or _CLIP * model.scale.spread
            )
    return replace(targets, columns=tuple(columns))
