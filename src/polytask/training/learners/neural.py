"""The learner of the built-in neural trunk, and of a user's own module."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from polytask.model.beliefs import Noise, PerRow, Scores, TrunkOutputs
from polytask.model.blend import Family
from polytask.model.heads import linear as heads
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job, Recorded
from polytask.training.learners.evidence import standardising
from polytask.training.learners.folds import weight_of_new
from polytask.training.learners.network import Change, Network, Trainable
from polytask.training.learners.trainer import Trainer

if TYPE_CHECKING:
    from torch import nn


def learn_network(
    job: Job, module: nn.Module | None = None, to_beat: float = math.inf
) -> list[Candidate]:
    """Train a copy for each fold. The final trunk is their average."""
    with _started(job, module) as network:
        trainer = Trainer(network, job)
        on_step = partial(job.progress, "Training the neural trunk")
        score = trainer.train(job.split, on_step, to_beat)
        judged, judged_noise = trainer.on_validation()
        # Of few tasks, each is too large a part to be left unknown to the copy that held it out.
        trainer.polish(tuning.POLISH * (1 - weight_of_new(job.rows.n_tasks)))
        outputs, noise = trainer.on_validation()

    def finish() -> Family:
        return Family(network.trunk(_standardising_map(job, outputs, noise, share=1.0)), noise)

    judged = judged @ _standardising_map(
        job, judged, judged_noise, job.folds.training(job.split.rows)
    )
    freedom = tuning.STOPPING_FREEDOM / len(job.rows)
    return [Candidate(Family(Recorded(judged), judged_noise), finish, score, freedom)]


def _started(job: Job, module: nn.Module | None) -> AbstractContextManager[Trainable]:
    if module is None and job.device == "cpu":
        return nullcontext(Network(job))
    from polytask.training.learners.torch_trunks import in_torch  # PyTorch is an extra

    return in_torch(job, module)


def _standardising_map(
    job: Job, outputs: TrunkOutputs, noise: Noise, share: PerRow | float
) -> Change:
    """Find the linear map of the outputs that gives the heads zero mean and unit covariance.

    Predictions hardly depend on it, so descent stops long before it has found it. Distances and
    explanations do depend on it.
    """
    rows = job.split.rows
    sums = heads.absorb(rows, Scores.of(outputs, rows), job.likelihood, noise, share, roughly=True)
    return standardising(sums, tuning.DESCENT_TASKS)
