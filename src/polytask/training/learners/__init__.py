"""The ways to fit a trunk, and the names under which users ask for them."""

from __future__ import annotations

from functools import partial

from torch import nn

from polytask.training.learners.base import Learner
from polytask.training.learners.kernel import add_intercepts, learn_alone, learn_kernel, learn_lines
from polytask.training.learners.neural import learn_module, learn_network
from polytask.training.learners.trees import add_trees, learn_trees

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
    return (partial(learn_module, trunk),) if isinstance(trunk, nn.Module) else LEARNERS[trunk]
