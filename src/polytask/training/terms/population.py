"""Count the groups from which each prior was learnt."""

from __future__ import annotations

import numpy as np

from polytask.model.fitted import Fitted
from polytask.model.terms.population import Population, excess_variance
from polytask.training.terms.base import Context

_NEGLIGIBLE = 0.06  # of a variance, which is not worth its time in serving


def with_population(fitted: Fitted, context: Context) -> Fitted:
    """Widen new groups if there are few.

    Each parent takes one degree of freedom from its groups.
    """
    encoded = context.in_hand
    counts = np.array(
        [context.job.n_tasks, *(len(np.unique(code)) for code in encoded.rows.outer), 1]
    )
    of_levels = tuple(map(excess_variance, (1 - np.diff(counts)).tolist()))
    of_crossed = tuple(excess_variance(len(ids)) for ids in encoded.crossed)
    if max(of_levels + of_crossed) < _NEGLIGIBLE:
        return fitted
    return fitted.with_term(Population(of_levels, of_crossed))
