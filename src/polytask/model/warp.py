"""Scales that bend: a root, a logarithm or a logit of the target."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.scale import Scale

POWERS = {"square root": 0.5, "fourth root": 0.25, "logarithm": 0.0}
LOGIT = "logit"


@dataclass(frozen=True)
class Warp(Scale):
    """Box and Cox's transform of the shifted value, with a slope of 1 at a typical value. So its
    `spread` is in the target's units. A value below 0, or a share above 1, counts as that limit.
    """

    kind: str
    shift: float  # so that 0 has a place
    unit: float  # of the shifted value, or of the logit

    @classmethod
    def of(cls, kind: str, values: Floats) -> Warp:
        values = np.sort(values[~np.isnan(values)])
        room = np.minimum(values, 1 - values) if kind == LOGIT else values
        shift = room.min() / 4 or np.quantile(room[room > 0], 0.1)
        slopes = (values + shift) * (1 - values + shift if kind == LOGIT else 1)
        warp = cls(0.0, 1.0, kind, float(shift), float(np.exp(np.log(slopes).mean())))
        bent = Scale.fit(warp(values))
        return replace(warp, centre=bent.centre, spread=bent.spread)

    @property
    def log_unit(self) -> float:
        """How fast the slope's logarithm rises with the score, at a typical value."""
        return (1 - POWERS.get(self.kind, 1)) * self.spread / self.unit

    def __call__(self, values: Floats) -> Floats:
        if self.kind == LOGIT:
            bent = special.logit((values.clip(0, 1) + self.shift) / (1 + 2 * self.shift))
        else:
            bent = special.boxcox((values.clip(0) + self.shift) / self.unit, POWERS[self.kind])
        return super().__call__(self.unit * bent)

    def inverse(self, y: Floats) -> Floats:
        bent = super().inverse(y) / self.unit
        if self.kind == LOGIT:
            return (special.expit(bent) * (1 + 2 * self.shift) - self.shift).clip(0, 1)
        power = POWERS[self.kind]
        values = special.inv_boxcox(bent.clip(-1 / power if power else None, 200), power)
        return np.asarray(self.unit * values - self.shift).clip(0)
