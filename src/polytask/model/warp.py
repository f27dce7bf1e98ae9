"""Scales that bend: a root, a logarithm or a logit of the target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.scale import Scale

POWERS = {"power of 3/4": 0.75, "square root": 0.5, "fourth root": 0.25, "logarithm": 0.0}
LOGIT = "logit"
_OUTER_POWER = 0.5  # of the distance beyond 0 or 1


@dataclass(frozen=True)
class Warp(Scale):
    """A Box-Cox or logit transform of the shifted target, with a slope of 1 at a typical value.

    So its `spread` is in the target's units. Below 0, and above 1 for a logit, it goes on at that
    slope and bends outwards, so that every number has a place.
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

    @cached_property
    def _range(self) -> tuple[Floats, Floats]:
        """The values between which it bends inwards, and their transforms."""
        ends = np.array([0.0, 1.0 if self.kind == LOGIT else np.inf])
        return ends, self._bent(ends)

    def _bent(self, values: Floats) -> Floats:
        if self.kind == LOGIT:
            return special.logit((values + self.shift) / (1 + 2 * self.shift))
        return special.boxcox((values + self.shift) / self.unit, POWERS[self.kind])

    def __call__(self, values: Floats) -> Floats:
        inside = values.clip(*self._range[0])
        beyond = special.boxcox1p(np.abs(values - inside) / self.unit, _OUTER_POWER)
        return super().__call__(
            self.unit * (self._bent(inside) + np.sign(values - inside) * beyond)
        )

    def inverse(self, y: Floats) -> Floats:
        bent = (super().inverse(y) / self.unit).clip(-1e30, 1e30 if POWERS.get(self.kind) else 200)
        inside = bent.clip(*self._range[1])
        if self.kind == LOGIT:
            values = special.expit(inside) * (1 + 2 * self.shift) - self.shift
        else:
            values = self.unit * special.inv_boxcox(inside, POWERS[self.kind]) - self.shift
        if (beyond := bent - inside).any():
            values += self.unit * np.sign(beyond) * special.inv_boxcox1p(abs(beyond), _OUTER_POWER)
        return np.asarray(values)


@dataclass(frozen=True)
class EventScale(Warp):
    """Times as the normal scores of their Kaplan-Meier curve, as older model files have them.

    It is linear in the logarithm between its knots.
    """

    logs: tuple[float, ...]
    scores: tuple[float, ...]
    n_events: int

    def __call__(self, values: Floats) -> Floats:
        return np.interp(np.log(np.maximum(values, 1e-300)), self.logs, self.scores).clip(-6, None)

    def inverse(self, y: Floats) -> Floats:
        return np.exp(np.interp(y, self.scores, self.logs))
