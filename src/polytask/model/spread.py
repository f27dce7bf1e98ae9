"""From the model's variance to an interval's width. It is an estimate, not a guarantee."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats


def drift_terms(time: Floats, latest: Floats, horizon: float) -> Annotated[Floats, "... rows 3"]:
    """A random walk and a trend since the task's last row, and a trend of all tasks."""
    terms = np.empty((*latest.shape, 3))
    terms[..., 0] = gap = np.where(np.isfinite(latest), np.maximum(time - latest, 0), 0)
    terms[..., 1], terms[..., 2] = gap**2, np.maximum(time - horizon, 0) ** 2
    return terms


@dataclass(frozen=True)
class Spread:
    """error ~ scale(task's rows) · sqrt(variance + drift · terms) · Student's t."""

    freedom: float = 8.0
    counts: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    drift: tuple[float, ...] = (0.0, 0.0, 0.0)  # only in a version 1 file, whose heads cannot move

    def deviation(self, variance: Floats, count: Floats, terms: Floats, further: Floats) -> Floats:
        """Held-out errors have not measured the `further` variance, so it is taken as it is."""
        scale = np.interp(np.log1p(count), np.log1p(self.counts), self.scales)
        as_normal = special.ndtri(0.95) / self.quantile(0.9)
        return np.sqrt(
            scale**2 * (variance + terms @ np.array(self.drift)) + as_normal**2 * further
        )

    def quantile(self, level: float) -> float:
        return float(special.stdtrit(self.freedom, (1 + level) / 2))
