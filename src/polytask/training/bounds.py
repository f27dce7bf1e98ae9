"""The limits that a target seems to have. Each holds for a task only until a row passes it."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Mask

MANY = 0.02  # of the values, from which a pile or a crowd is no coincidence
_NEAR = 0.05  # of the range


def find_bounds(
    values: Annotated[Floats, "targets rows"], is_early: Annotated[Mask, "rows"]
) -> tuple[float, float]:
    """Find a target's limits: an end on which many values lie, a crowded 1 or 100, or a floor of 0.

    Only early rows count, since a trend's last rows lie near whatever it is about to pass.
    """
    low, high, early = float(np.nanmin(values)), float(np.nanmax(values)), values[:, is_early]
    if low == high:
        return -np.inf, np.inf

    def is_crowded(limit: float, distance: float = 0.0) -> bool:
        count = np.sum(np.abs(early - limit) <= distance)
        return bool(count >= max(MANY * np.sum(~np.isnan(early)), 3))

    # Few give one star, where many give five.
    is_end = low % 1 == 0 and (is_crowded(low) or (low == 1 and is_crowded(high)))
    least = low if is_end else 0.0 if low >= 0 else -np.inf
    tops = [
        top
        for top in (1.0, 100.0)
        if low >= 0 and high <= top and is_crowded(top, _NEAR * (top - low))
    ]
    return least, high if is_crowded(high) and high % 1 == 0 else min(tops, default=np.inf)
