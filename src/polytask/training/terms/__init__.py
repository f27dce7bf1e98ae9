"""How each term of the model is learnt. A learner in the list adds its term, where it applies."""

from collections.abc import Callable

from polytask.model.fitted import Fitted
from polytask.training.terms.base import Context
from polytask.training.terms.carried import with_carried
from polytask.training.terms.crossed import with_crossed
from polytask.training.terms.extrapolation import with_walk
from polytask.training.terms.population import with_population

LEARNERS: list[Callable[[Fitted, Context], Fitted]] = [
    with_walk,
    with_crossed,
    with_population,
    with_carried,
]
