"""Train a neural trunk on the evidence, with weight averaging and early stopping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from polytask.model.beliefs import Noise, TrunkOutputs
from polytask.training import tuning
from polytask.training.learners.base import Job, positive_noise
from polytask.training.learners.feed import Feed
from polytask.training.learners.folds import Judge, ValidationSet
from polytask.training.learners.optimisers import AdamW
from polytask.training.learners.trainable import Trainable
from polytask.training.scale.devices import random_states, restore_random_states, to_numpy, to_torch

_RATES = (tuning.LEARNING_RATE, tuning.NOISE_RATE)


class Trainer:
    """Trains all members at once, each on its own fold."""

    def __init__(self, trunk: Trainable, job: Job) -> None:
        rows, likelihood, folds, workload = job.rows, job.likelihood, job.folds, job.workload
        self._trunk, self._likelihood, self._ranks = trunk, likelihood, workload.ranks
        self._checkpoint, self._n_batches = (
            workload.checkpoint,
            -(-workload.n_rows // tuning.BATCH_ROWS),
        )
        self._log_noise = to_torch(
            np.full((folds.count, len(rows.y), likelihood.n_parts), -1.5), job.device
        )
        self._prior, self._n_rows = to_torch(_prior_precision(job), job.device), workload.n_rows
        self._feed = Feed(job, trunk.prepare)
        self._validation_inputs = trunk.prepare(to_torch(job.split.rows.inputs, job.device))
        self._live = [*trunk.state(), self._log_noise]
        self._ranks.average(self._live)
        self._average, self._kept = ([v.detach().clone() for v in self._live] for _ in range(2))
        self._steps, self._best_step, self._best = 0, 0, np.inf
        self._optimisers = (
            AdamW(trunk.parameters(), tuning.LEARNING_RATE, tuning.WEIGHT_DECAY),
            AdamW([self._log_noise], tuning.NOISE_RATE, 0.0),
        )

    @torch.no_grad()
    def on_validation(self) -> tuple[TrunkOutputs, Noise]:
        """The outputs at the validation set's inputs, and the noise, on NumPy."""
        outputs = self._trunk.run(self._validation_inputs)
        return to_numpy(outputs), positive_noise(to_numpy(self._log_noise))

    def train(self, split: ValidationSet, on_step: Callable[[float], None]) -> float:
        """Leave the trunk with the averaged weights that did best; give their held-out loss.

        A network often starts far behind the kernel and gains late, so only its own loss stops it.
        """
        most = 800 + min(200 * (self._n_batches - 1), 5000 + 3 * self._n_batches)
        interval = max(10, min(3 * self._n_batches, 50), 3 * len(split.rows) // tuning.BATCH_ROWS)
        judge = Judge(split, self._likelihood)
        self._resume()
        patience = max(tuning.PATIENCE, 2 * interval, min(6 * self._n_batches, 600))
        while self._steps < min(most, self._best_step + max(patience, self._best_step // 4)):
            for _ in range(interval):
                self.step()
            with self._averaged():
                outputs, noise = self.on_validation()
            score = judge(outputs, noise)
            is_due = self._checkpoint is not None and self._checkpoint.is_due()
            score, is_due = self._ranks.first((score, is_due))
            if score < self._best - tuning.STOPPING_GAIN:
                self._best, self._best_step = score, self._steps
                _copy(self._kept, self._average)
            if is_due:
                self._save()
            on_step(self._steps / most)
        self._save()
        _copy(self._live, self._kept)
        for weight in self._trunk.parameters():
            weight.requires_grad_(False).grad = None
        return float(self._best)

    def backward(self) -> list[Tensor]:
        """Give every weight all ranks' gradient on the next batch, and return those gradients."""
        batch, likelihood = next(self._feed), self._likelihood
        rows, outputs = batch.rows, self._trunk.run(batch.prepared, training=True)
        gradient, by_noise = batch.gradients(outputs, likelihood, self._log_noise)
        if self._prior.any():  # the prior counts once, whatever the number of rows
            gradient -= (
                self._prior * outputs.detach() * (len(rows) / self._n_rows / len(rows.inputs))
            )
        outputs.backward(gradient.mul_(-1 / len(rows)))
        self._log_noise.grad = by_noise / -len(rows)
        gradients = [value.grad for value in self._live if value.grad is not None]
        self._ranks.average(gradients)
        return gradients

    def step(self) -> None:
        self.backward()
        # In a long run at the full rate, the held-out loss jitters, and a lucky dip ends training.
        cooling = math.sqrt(tuning.STEADY_STEPS / max(self._steps, tuning.STEADY_STEPS))
        for optimiser, rate in zip(self._optimisers, _RATES, strict=True):
            optimiser.rate = cooling * rate
            optimiser.step()
        self._steps += 1
        with torch.no_grad():
            for average, value in zip(self._average, self._live, strict=True):
                average.lerp_(value, max(1 / tuning.AVERAGED_STEPS, 4 / (self._steps + 3)))

    @property
    def _tensors(self) -> list[Tensor]:
        moments = (part for optimiser in self._optimisers for part in optimiser.state())
        return [*self._live, *self._average, *self._kept, *moments]

    def _save(self) -> None:
        if self._checkpoint is not None:
            state = {str(i): tensor for i, tensor in enumerate(self._tensors)} | self._feed.state()
            progress = torch.tensor([self._steps, self._best_step, self._best], dtype=torch.float64)
            self._checkpoint.save(
                state | random_states(self._log_noise.device) | {"progress": progress}
            )

    def _resume(self) -> None:
        """Ranks that were killed between their saves begin again, which gives the same result."""
        state = self._checkpoint and self._checkpoint.load()
        steps, best_step, best = state["progress"].tolist() if state else (0, 0, np.inf)
        if len(set(self._ranks.gather(steps))) == 1 and state:
            self._steps, self._best_step, self._best = int(steps), int(best_step), best
            _copy(self._tensors, [state[str(i)] for i in range(len(self._tensors))])
            self._feed.restore(state)
            restore_random_states(self._log_noise.device, state)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        live = [value.detach().clone() for value in self._live]
        _copy(self._live, self._average)
        yield
        _copy(self._live, live)


def _prior_precision(job: Job) -> Annotated[np.ndarray, "outputs 1 1"]:
    """Give the precision of a prior on the trunk's outputs, which fades as events grow in number.

    With very few events, held-out rows cannot stop a score on its way to infinity.
    """
    rows, discrete = job.rows, job.rows.observed * ~job.likelihood.continuous(job.rows)
    events = np.minimum(((rows.y > 0) * discrete).sum(1), ((rows.y != 1) * discrete).sum(1))
    precision = discrete.any(1) * (1 - events / tuning.FEW_EVENTS).clip(0)
    return np.asarray(precision, np.float32)[:, None, None]


@torch.no_grad()
def _copy(targets: list[Tensor], values: list[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
