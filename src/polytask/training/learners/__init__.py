"""The ways to fit a trunk, and the names under which users ask for them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from polytask.training.learners.auto import learn_all
from polytask.training.learners.base import Learner
from polytask.training.learners.kernel import learn_alone, learn_kernel, learn_lines
from polytask.training.learners.neural import learn_network
from polytask.training.learners.trees import learn_trees

if TYPE_CHECKING:
    from torch import nn

ALONE = "alone"  # a baseline, not offered to users
LEARNERS: dict[str, Learner] = {
    "auto": learn_all,
    "linear": learn_lines,
    "kernel": learn_kernel,
    "neural": learn_network,
    "trees": learn_trees,
    ALONE: learn_alone,
}
TRUNKS = tuple(name for name in LEARNERS if name != ALONE)


def learner_of(trunk: str | nn.Module) -> Learner:
    return LEARNERS[trunk] if isinstance(trunk, str) else partial(learn_network, module=trunk)
