"""A centre and a unit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polytask.model.arrays import Floats


@dataclass(frozen=True)
class Scale:
    centre: float
    spread: float

    @classmethod
    def fit(cls, values: Floats) -> Scale:
        """Fit mean and standard deviation of the values that are not gaps, at any magnitude."""
        values = np.sort(values[~np.isnan(values)])  # or the rows' order would move the last bits
        if not len(values) or values.min() == values.max():
            return cls(float(values[0]) if len(values) else 0.0, 1.0)
        unit = math.ldexp(1.0, math.frexp(np.abs(values).max())[1] - 1)
        return cls(float((values / unit).mean() * unit), float((values / unit).std() * unit) or 1.0)

    @classmethod
    def fit_bulk(cls, values: Floats) -> Scale:
        """Fit a robust scale, in which a few outliers cannot squash the rest into a point."""
        whole, known = cls.fit(values), values[~np.isnan(values)]
        if len(known) > 1:
            inner = np.clip(known, *np.quantile(known, [0.05, 0.95], method="nearest"))
            if inner.min() < inner.max() and (bulk := cls.fit(inner)).spread < whole.spread / 10:
                return bulk
        return whole

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values / 2 - self.centre / 2) / self.spread * 2

    def inverse(self, y: Floats) -> Floats:
        return self.centre + self.spread * y
