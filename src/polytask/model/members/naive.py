"""The seasonal naive forecast: each step repeats the same step of the latest season."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.model.members.base import OPINION_LEVELS, Opinion
from polytask.model.members.windows import Windowed
from polytask.model.terms.base import Query


@dataclass(frozen=True, kw_only=True)
class SeasonalNaive(Windowed):
    """The seasonal naive forecast, with errors as large as the window's changes over a season."""

    name = "seasonal naive"

    def forecast(self, query: Query) -> Opinion:
        (latest, windows), task = self.recall(query.encoded.ids), query.rows.task
        y, [period] = windows[0], self.periods
        ahead = np.nan_to_num(self.steps(query) - latest[task])
        seasons = np.ceil(ahead / period).clip(1)
        last = y[task, (ahead.clip(1) - 1 - seasons * period).astype(np.intp)]
        changes = y[:, period:] - y[:, :-period]
        count = np.isfinite(changes).sum(1)
        variance = (np.nansum(changes**2, 1) / count.clip(1) + self.least_unit**2)[task] * seasons
        quantiles = np.nan_to_num(last) + np.outer(special.ndtri(OPINION_LEVELS), variance**0.5)
        is_known = (ahead > 0) & np.isfinite(last) & (count[task] > 1)
        return self.opinion(query, windows, quantiles, ahead, 1.0 * is_known)
