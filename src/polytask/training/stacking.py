"""The stacker. It weighs trunks, scales and forecasters alike, by their held-out losses."""

from __future__ import annotations

from itertools import product
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Index, sum_by

_RESAMPLES = 256
UNITS = 251  # into which more are pooled; no pattern in the rows can match a prime


def stack(
    options: Annotated[Floats, "options ..."],
    losses: Annotated[Floats, "options scores units"],
    penalty: Annotated[Floats, "options"] | float,
    importance: Annotated[Floats, "scores"] | float = 1.0,
) -> Floats:
    """Average the best option over Bayesian bootstraps of the held-out losses (Rubin, 1981).

    The best has the least mean logarithm of its total losses, plus its `penalty`. A clear winner
    wins every resample, and a near tie becomes an average, so chance decides little.
    """
    rng, (_, n_scores, n_units) = np.random.default_rng(0), losses.shape
    totals = losses @ rng.exponential(size=(n_units, _RESAMPLES))
    shares = rng.gamma(importance, size=(_RESAMPLES, n_scores)).T * np.any(totals, (0, 2)).reshape(
        -1, 1
    )
    scores = (np.log(totals.clip(1e-300)) * shares).sum(1) / shares.sum(0).clip(1e-300)
    return np.asarray(options[(scores.T + penalty).argmin(1)].mean(0))


def tallied(
    losses: Annotated[Floats, "... rows"], score: Index | int, unit: Index
) -> Annotated[Floats, "... scores units"]:
    """Add up the rows' losses by score, and by the unit that a bootstrap resamples."""
    count = int(np.max(score, initial=0)) + 1
    totals = sum_by(np.asarray(losses)[..., None], score * UNITS + unit % UNITS, count * UNITS)
    return np.reshape(totals, (*totals.shape[:-2], count, UNITS))


def simplex(count: int, steps: int) -> Annotated[Floats, "options count"]:
    """List every way to share a weight of 1 among `count` members, in so many steps."""
    return np.array([w for w in product(range(steps + 1), repeat=count) if sum(w) == steps]) / steps
