"""What a term's learner is given, beside the model so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polytask.model.encoded import Encoded
from polytask.training.learners.base import Learner

if TYPE_CHECKING:
    from polytask.training.terms.crossed import CrossedEstimate


class Context(NamedTuple):
    in_hand: Encoded  # the rows in memory, with the crossed ids' effects in their offset
    crossed: CrossedEstimate
    n_tasks: int  # in all shards
    quick: Learner  # for a backtest, which needs a trunk of its own
    shares: bool  # false for the baseline in which tasks learn alone
    rng: np.random.Generator
    progress: Callable[[str, float], None]
