"""The seam behind which a further forecaster sits."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.likelihoods.base import Values
from polytask.model.scale import Scale
from polytask.model.terms.base import Part, Query

OPINION_LEVELS = (0.1, 0.5, 0.9)


class Opinion(NamedTuple):
    """A member's forecast of some rows: a split normal on some scale."""

    quantiles: Annotated[Floats, "3 rows"]  # at `OPINION_LEVELS`
    scale: Scale
    ahead: Values  # steps since the row's series had its last; 0 or less for a row of the past
    weight: Values  # from 0 for a row that it knows nothing about, to 1
    is_whole: bool = False  # whether the target is a count
    least: Values | float = -np.inf  # that it forecasts
    stretch: Values | float = 1.0  # of the average's width

    def at(self, normals: Floats) -> Floats:
        """Give its quantiles at these normal deviates, in the target's units."""
        (low, middle, high), reach = self.quantiles, special.ndtri(OPINION_LEVELS[-1])
        scores = middle + normals / reach * np.where(normals > 0, high - middle, middle - low)
        return np.maximum(self.scale.inverse(scores), self.least)

    def averaged(self, others: Annotated[Floats, "k rows"], normals: Floats) -> Floats:
        """Average it with another forecast's quantiles. The last of `normals` must be 0."""
        both = others + self.weight * (self.at(normals[:, None]) - others)
        return np.asarray(both[-1] + self.stretch * (both - both[-1]))


@dataclass(frozen=True, kw_only=True)
class Member(Part):
    """A complete forecaster of one number. Backtests set its `weight` and its `stretch`."""

    horizon: int = 12  # the furthest step that it has learnt
    weight: float = 0.0
    stretch: tuple[float, float] = (0.0, 0.0)  # the log width's constant, and slope on log steps

    @abstractmethod
    def forecast(self, query: Query) -> Opinion: ...

    def weighed(self, opinion: Opinion) -> Opinion:
        """Give its forecast the weight and the stretch with which it counts in the average."""
        far = np.log(opinion.ahead.clip(1, 2 * self.horizon) / self.horizon**0.5)
        stretch = np.exp((opinion.ahead > 0) * (self.stretch[0] + self.stretch[1] * far))
        return opinion._replace(weight=self.weight * opinion.weight, stretch=stretch)
