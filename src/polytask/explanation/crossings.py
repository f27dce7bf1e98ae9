"""Where a curve that is known at a few points reaches a goal.

A monotone cubic joins the points. A curve that levels off at both ends, as the response to a dose
does, can make most of its rise between two of them. It is far straighter in the logit of its share
of the rise, so it is joined there.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np
from scipy import interpolate, special

from polytask.model.arrays import Floats

Curves = Annotated[Floats, "... points"]

_FINE = 6  # places between two points
_MARGIN = 0.05  # of the rise, which keeps the logits of the plateaus, and their noise, small


def _joined(curves: Curves, x: Floats, at: Floats, *, in_logits: bool) -> Floats:
    if not in_logits:
        return np.asarray(interpolate.pchip_interpolate(x, curves, at, axis=-1))
    rise = np.ptp(curves, -1, keepdims=True) + 1e-300
    low, span = curves.min(-1, keepdims=True) - _MARGIN * rise, (1 + 2 * _MARGIN) * rise
    logits = special.logit(((curves - low) / span).clip(_MARGIN / 2, 1 - _MARGIN / 2))
    return low + span * special.expit(_joined(logits, x, at, in_logits=False))


def is_sigmoid(curve: Annotated[Floats, "points"], x: Floats) -> bool:
    """Whether the logits better predict each inner point from the others."""

    def error(*, in_logits: bool) -> float:
        found = [
            _joined(np.delete(curve, i), np.delete(x, i), x[i : i + 1], in_logits=in_logits)[0]
            for i in range(1, len(x) - 1)
        ]
        return float(np.linalg.norm(found - curve[1:-1]))

    return len(x) > 3 and error(in_logits=True) < error(in_logits=False)


def first_crossing(
    curves: Curves, x: Floats, value: float | None, share: float | None, *, in_logits: bool = False
) -> Floats:
    """Of a value, or of a share of the way from the first point to the last. Infinite if none."""
    fine = np.interp(np.linspace(0, len(x) - 1, _FINE * (len(x) - 1) + 1), np.arange(len(x)), x)
    first, last = curves[..., :1], curves[..., -1:]
    goal = value if share is None else first + share * (last - first)
    gaps = _joined(curves, x, fine, in_logits=in_logits) - np.asarray(goal)
    crosses = gaps[..., :-1] * gaps[..., 1:] <= 0
    at = crosses.argmax(-1)
    before, after = (np.take_along_axis(gaps, at[..., None] + i, -1)[..., 0] for i in (0, 1))
    found = fine[at] + np.diff(fine)[at] * before / np.where(before == after, 1, before - after)
    return np.where(crosses.any(-1), found, np.inf)
