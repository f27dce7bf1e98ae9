"""The zeros before a launch, which are no part of a series' history."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model.ragged import rank_within
from polytask.tables.ids import read_ids

_CHANCE = 1e-3  # that slow but steady sales would all come so late


def without_prelaunch(
    schema: Schema, data: Labelled, starts_here: Callable[[str], bool] = lambda _: True
) -> Labelled:
    """Leave out the first run of zeros of each series that starts in these rows."""
    targets = schema.targets
    if not schema.clock or targets.statuses or any(target.classes for target in targets.columns):
        return data
    if not (is_zero := (np.nan_to_num(data.values) == 0).all(0)).any():
        return data
    ids, series = read_ids(data.table, schema.task)
    rank, sizes = rank_within(series, schema.clock.read(data.table)), np.bincount(series)
    start = sizes.copy()
    np.minimum.at(start, series[~is_zero], rank[~is_zero])
    chance = (1 - start / sizes) ** np.bincount(series, ~is_zero)
    is_launched = (chance < _CHANCE) & np.array(list(map(starts_here, ids)))
    return data.take(np.flatnonzero(rank >= (start * is_launched)[series]))
