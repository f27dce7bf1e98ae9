"""Learners of the built-in neural trunk, and of a user's own module."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from polytask.model.arrays import Floats
from polytask.model.beliefs import Noise, PerRow, Scores, TrunkOutputs
from polytask.model.blend import Family
from polytask.model.heads import linear as heads
from polytask.training import tuning
from polytask.training.learners.base import Candidate, Job, Recorded
from polytask.training.learners.evidence import standardising
from polytask.training.learners.trainable import Trainable, TrainableModule, TrainableNetwork, remix
from polytask.training.learners.trainer import Trainer
from polytask.training.scale.devices import (
    one_torch_thread,
    own_device,
    private_torch_state,
    to_numpy,
)


def learn(job: Job, module: nn.Module | None) -> Candidate:
    ranks = job.workload.ranks
    device = own_device(job.device, distributed=ranks.size > 1)
    job = replace(job, device=str(device))
    with (
        private_torch_state(device, np.random.default_rng(job.seed)),
        one_torch_thread() if job.workload.n_rows < tuning.LARGE_ROWS else nullcontext(),
    ):
        hidden = tuning.WIDE if len(job.rows) >= tuning.LARGE_ROWS else tuning.NARROW
        network: Trainable = (
            TrainableNetwork(job, hidden) if module is None else TrainableModule(job, module)
        )
        trainer = Trainer(network, job)
        score = trainer.train(job.split, partial(job.progress, "Training the neural trunk"))
        outputs, noise = trainer.on_validation()

    def finish() -> Family:
        remix(network, _standardising_map(job, outputs, noise, share=1.0))
        return Family(to_numpy(network.trunk), noise)

    judged = outputs @ _standardising_map(job, outputs, noise, job.folds.training(job.split.rows))
    freedom = tuning.STOPPING_FREEDOM / len(job.rows)
    return Candidate(Family(Recorded(judged), noise), finish, score, freedom)


def _standardising_map(
    job: Job, outputs: TrunkOutputs, noise: Noise, share: PerRow | float
) -> Floats:
    """Find the linear map of the outputs that gives the heads zero mean and unit covariance.

    Predictions hardly depend on it, so descent stops long before it has found it. Distances and
    explanations do depend on it.
    """
    rows = job.split.rows
    sums = heads.absorb(rows, Scores.of(outputs, rows), job.likelihood, noise, share, roughly=True)
    return job.workload.ranks.first(standardising(sums, tuning.DESCENT_TASKS))
