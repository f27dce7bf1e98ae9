"""Targets of any kind as a few standardised responses, for a ridge regression to learn from."""

from __future__ import annotations

from typing import Annotated

import numpy as np
import polars as pl
from scipy import special

from polytask.model.arrays import Floats

_MOST = 12


def responses(
    values: Annotated[Floats, "targets rows"], sides: Floats, *, are_classes: bool
) -> Annotated[Floats, "rows responses"]:
    """Give the normal scores of numbers, or the indicators of classes, with NaN for gaps.

    The scale of a target is chosen later, and normal scores are the same on every one.
    """
    if are_classes:
        each = [
            np.where(np.isnan(y), y, y == label) for y in values for label in np.unique(y[y >= 0])
        ]
    else:
        each = list(map(_normal_scores, values, sides))
    is_known = ~np.isnan(y := np.column_stack(each))
    count = is_known.sum(0).clip(1)
    y = np.where(is_known, y - np.nansum(y, 0) / count, 0)
    y /= np.sqrt((y**2).sum(0) / count) + 1e-12
    if y.shape[1] <= _MOST:
        return np.where(is_known, y, np.nan)
    y = y @ np.linalg.eigh(y.T @ y)[1][:, : -_MOST - 1 : -1]
    return y / (y.std(0) + 1e-12)


def _normal_scores(values: Floats, side: Floats) -> Floats:
    """A censored value is placed halfway between its own rank and that end."""
    ranks = pl.Series(values, nan_to_null=True).rank()
    place = ranks.to_numpy() / (ranks.count() + 1)
    return special.ndtri(np.where(side == 0, place, (place + (side > 0)) / 2))
