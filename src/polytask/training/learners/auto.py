"""The default: every trunk that suits the table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.training import tuning
from polytask.training.learners import kernel
from polytask.training.learners.base import Candidate, Job
from polytask.training.learners.neural import learn_network
from polytask.training.learners.trees import add_trees


def learn_all(job: Job) -> list[Candidate]:
    """Fit the mixed models and then the network, beside the kernel and then the trees."""
    # The second thread shows no progress, and draws numbers of its own.
    beside = replace(
        job, rng=np.random.default_rng(job.rng.integers(2**62)), progress=lambda *_: None
    )

    def plain_and_network() -> list[Candidate]:
        plain = kernel.add_mixed_models(job)
        to_beat = min((each.score for each in plain), default=np.inf) + tuning.NETWORK_HANDICAP
        return [*plain, *learn_network(job, to_beat=to_beat)]

    def kernel_and_trees() -> list[Candidate]:
        [smooth] = kernel.learn_kernel(beside)
        return [smooth, *add_trees(beside, smooth)]

    others, (smooth, *trees) = job.side_by_side(plain_and_network, kernel_and_trees)
    return [smooth, *others, *trees]
