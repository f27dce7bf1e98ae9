"""Learners of the built-in neural trunk, and of a user's own module."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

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
from polytask.training.scale.devices import to_numpy


def learn_network(job: Job) -> Candidate:
    job = replace(job, relevance=job.workload.ranks.first(job.relevance))
    hidden = tuning.WIDE if len(job.rows) >= tuning.LARGE_ROWS else tuning.NARROW
    return _learn(job, TrainableNetwork(job, hidden))


def learn_module(module: nn.Module, job: Job) -> Candidate:
    return _learn(job, TrainableModule(job, module))


def _learn(job: Job, network: Trainable) -> Candidate:
    trainer = Trainer(network, job)
    score = trainer.train(job.split, partial(job.progress, "Training the neural trunk"))

    def finish() -> Family:
        trainer.train_on_all_rows()
        remix(network, _standardising_map(job, *trainer.on_validation(), share=1.0))
        # Its noise may still be falling, but intervals are calibrated to the one that was judged.
        return Family(to_numpy(network.trunk), noise)

    outputs, noise = trainer.on_validation()
    outputs = outputs @ _standardising_map(job, outputs, noise, job.folds.training(job.split.rows))
    freedom = tuning.STOPPING_FREEDOM / len(job.rows)
    return Candidate(Family(Recorded(outputs), noise), finish, job.relevance, score, freedom)


def _standardising_map(
    job: Job, outputs: TrunkOutputs, noise: Noise, share: PerRow | float
) -> Floats:
    """The linear map of the outputs that gives the heads zero mean and unit covariance.

    Predictions hardly depend on it, so descent stops long before it has found it. Distances and
    explanations do depend on it.
    """
    rows = job.split.rows
    sums = heads.absorb(rows, Scores.of(outputs, rows), job.likelihood, noise, share, roughly=True)
    return job.workload.ranks.first(standardising(sums, tuning.DESCENT_TASKS))
