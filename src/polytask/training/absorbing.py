"""Give tasks their heads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.training.terms.extrapolation import limits_of


def with_heads(fitted: Fitted, encoded: Encoded) -> Fitted:
    """Absorb rows of the fit, whose tasks then count as having trained the model."""
    fitted = fitted.absorb(encoded)
    low, high = np.stack([fitted.domain.limits, limits_of(fitted.schema, encoded.features)], 1)
    fitted = fitted.with_term(replace(fitted.domain, limits=np.stack([low.min(0), high.max(0)])))
    trained, horizon = tuple(fitted.store.ids), max(fitted.horizon, float(encoded.rows.time.max()))
    return replace(fitted, trained=trained, n_trained=len(trained), horizon=horizon)
