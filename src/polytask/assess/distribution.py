"""How well the whole predictive distribution fits held-out values."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.predictive import PerCell, Predictive

_LEVELS = (np.arange(10) + 0.5) / 10
_SHOWN = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_THIRDS = ("low", "middle", "high")


def measure(
    predictive: Predictive, values: PerCell, sides: PerCell
) -> Annotated[Floats, "3 cells"]:
    """Each value's CRPS, its place in its distribution, and the third of its predicted median.

    The CRPS is twice the pinball loss, averaged over ten quantiles. A censored value has none.
    """
    quantiles, known = predictive.quantiles(_LEVELS), ~np.isnan(values)
    errors = values[:, None] - quantiles
    crps = 2 * (errors * (_LEVELS[:, None] - (errors < 0))).mean(1)
    place = special.ndtr(predictive.normal_scores(values, np.random.default_rng(0), sides))
    rank = np.where(known, quantiles[:, 4:6].sum(1), np.inf).argsort(1).argsort(1)
    third = 3 * rank // np.maximum(known.sum(1, keepdims=True), 1)
    return np.stack([np.where(sides == 0, crps, np.nan), place, third])[:, known]


def summarise(measured: list[Floats]) -> dict[str, Any]:
    """A count's place is random within its step, so that an exact distribution covers 90%."""
    crps, place, third = np.hstack(measured)

    def share(holds: np.ndarray) -> float | None:
        return float(holds.mean()) if len(holds) else None

    is_inside = np.abs(place - 0.5) <= 0.45
    return {
        "crps": None if np.isnan(crps).any() else float(crps.mean()),
        "coverage": share(is_inside),
        "below": share(place < 0.05),
        "above": share(place > 0.95),
        **{name: share(is_inside[third == i]) for i, name in enumerate(_THIRDS)},
        "quantiles": [{"said": level, "came_true": share(place <= level)} for level in _SHOWN],
    }
