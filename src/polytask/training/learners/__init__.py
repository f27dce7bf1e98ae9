"""The ways to fit a trunk, and the names under which users ask for them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from polytask.training.learners.base import Candidate, Job, Learner
from polytask.training.learners.kernel import add_intercepts, learn_alone, learn_kernel, learn_lines
from polytask.training.learners.trees import add_trees, learn_trees

if TYPE_CHECKING:
    from torch import nn


def learn_network(job: Job, module: nn.Module | None = None) -> Candidate:
    """Importing torch takes longer than a small fit, so only this learner does it."""
    from polytask.training.learners import neural

    return neural.learn(job, module)


ALONE = "alone"  # a baseline, not offered to users
LEARNERS: dict[str, tuple[Learner, ...]] = {
    "auto": (learn_kernel, add_intercepts, learn_network, add_trees),
    "linear": (learn_lines,),
    "kernel": (learn_kernel,),
    "neural": (learn_network,),
    "trees": (learn_trees,),
    ALONE: (learn_alone,),
}
TRUNKS = tuple(name for name in LEARNERS if name != ALONE)


def learners_of(trunk: str | nn.Module) -> tuple[Learner, ...]:
    """Each gives one family of the blend."""
    return LEARNERS[trunk] if isinstance(trunk, str) else (partial(learn_network, module=trunk),)
