"""What a term's learner is given, beside the model so far."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief, noise_of
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training.learners.base import Job, Learner

if TYPE_CHECKING:
    from polytask.training.terms.crossed import CrossedEstimate


class Context(NamedTuple):
    """What a learner is given, beside the model so far."""

    in_hand: Encoded  # the rows in memory, with the crossed ids' effects in their offset
    crossed: CrossedEstimate
    job: Job
    quick: Learner  # for a backtest, which needs a trunk of its own
    shares: bool  # false for the baseline in which tasks learn alone

    @property
    def unshifted(self) -> Encoded:
        """The same rows, for a model that has the crossed ids' effects itself."""
        return self.in_hand.shifted(-self.crossed.from_others.mean)


def likeliest_noise(
    rows: Rows, likelihood: Likelihood, belief: Belief, noise: Floats
) -> Annotated[Floats, "1 outputs parts"]:
    """Choose the likeliest of a few sizes around this noise, now that a term explains more."""
    options = noise * np.array([1, 0.3, 0.5, 0.7, 1.3])[:, None, None, None]
    density = [
        likelihood.expected_log_density(rows, belief, noise_of(rows, each)) for each in options
    ]
    in_part = rows.observed[..., None] * (rows.part[..., None] == np.arange(noise.shape[-1]))
    best = (np.array(density)[..., None] * in_part).sum(-2).argmax(0)
    return np.take_along_axis(options, best[None], 0)[0]
