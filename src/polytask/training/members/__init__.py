"""How each member is learnt.

A learner in the list gives None where its member does not apply. Otherwise it gives a function
that trains one on some rows, which is called on all of them, and on those before a backtest.
"""

from collections.abc import Callable

from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.members import Member
from polytask.training.members.lags import learn_lags, learn_naive
from polytask.training.terms.base import Context

Trainer = Callable[[Encoded], Member]
LEARNERS: list[Callable[[Fitted, Context], Trainer | None]] = [
    learn_lags,
    learn_naive,
]
