"""Tell series from short tasks that merely have times."""

from __future__ import annotations

import numpy as np

from polytask.encoding.schema import Schema
from polytask.model.rows import Rows
from polytask.training import tuning

_MONTHS, _YEAR = 12, 364


def are_series(schema: Schema, rows: Rows) -> bool:
    """Test whether a task's own past says more of its future than any shared curve would.

    It does if it is long, or has seen each month of a year and the first of the next.
    """
    if schema.clock is None:
        return False
    moments = np.unique(np.column_stack([rows.task, rows.time]), axis=0)
    count = np.median(np.bincount(moments[:, 0].astype(np.intp))[rows.task])
    has_a_year = schema.clock.dates and np.ptp(schema.clock.moments(rows.time)) > _YEAR
    return bool(count >= tuning.LONG_SERIES or (has_a_year and count > _MONTHS))
