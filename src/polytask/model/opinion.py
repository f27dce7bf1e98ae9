"""A second forecast of some rows, and how it is averaged with the heads'."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.likelihoods.base import Values
from polytask.model.scale import Scale

OPINION_LEVELS = (0.1, 0.5, 0.9)


class Opinion(NamedTuple):
    """A split normal on some scale."""

    quantiles: Annotated[Floats, "3 rows"]
    scale: Scale
    weight: Values
    stretch: Values  # of the average's width, as backtests found it
    is_whole: bool
    least: Values | float = -np.inf  # that it forecasts

    def at(self, normals: Floats) -> Floats:
        (low, middle, high), reach = self.quantiles, special.ndtri(OPINION_LEVELS[-1])
        scores = middle + normals / reach * np.where(normals > 0, high - middle, middle - low)
        return np.maximum(self.scale.inverse(scores), self.least)

    def averaged(self, own: Floats, normals: Floats, middle: Floats) -> Floats:
        """With the heads' values at these normals, and at 0."""
        centre = middle + self.weight * (self.at(np.zeros(1)) - middle)
        return np.asarray(
            centre + self.stretch * (own + self.weight * (self.at(normals) - own) - centre)
        )
