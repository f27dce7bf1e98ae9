"""Train a neural trunk on the evidence, with weight averaging and early stopping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np

from polytask.model.arrays import Array
from polytask.model.beliefs import Noise, TrunkOutputs
from polytask.training import tuning
from polytask.training.learners.adam import AdamW
from polytask.training.learners.base import Job, positive_noise
from polytask.training.learners.feed import Feed
from polytask.training.learners.folds import Judge, ValidationSet
from polytask.training.learners.network import Trainable, hidden_units


class Trainer:
    """Trains all members at once, each on its own fold."""

    def __init__(self, trunk: Trainable, job: Job) -> None:
        rows, likelihood = job.rows, job.likelihood
        self._trunk, self._likelihood = trunk, likelihood
        self._checkpoint, self._n_rows = job.checkpoint, len(rows)
        self._log_noise = np.full((job.folds.count, len(rows.y), likelihood.n_parts), -1.5)
        self._prior, self._feed = _prior_precision(job), Feed(job, trunk.prepare)
        self._validation_inputs = trunk.prepare(job.split.rows.inputs)

        self._live = [*trunk.weights, *trunk.statistics, self._log_noise]
        self._average, self._kept = ([1 * value for value in self._live] for _ in range(2))
        self._steps, self._best_step, self._best = 0, 0, np.inf
        # Wider layers need shorter steps, and more rows can show smaller gains.
        width = hidden_units(rows.y.size) / tuning.NARROW
        self._rate = tuning.LEARNING_RATE / math.sqrt(width)
        self._least_gain = tuning.STOPPING_GAIN * max(3 / width, 1)
        self._optimisers = (
            AdamW(trunk.weights, self._rate, tuning.WEIGHT_DECAY),
            AdamW([self._log_noise], tuning.NOISE_RATE, 0.0),
        )

    def on_validation(self) -> tuple[TrunkOutputs, Noise]:
        """Give the outputs at the validation set's inputs, and the noise."""
        return self._trunk.run(self._validation_inputs)[0], positive_noise(self._log_noise)

    def train(
        self, split: ValidationSet, on_step: Callable[[float], None], to_beat: float = np.inf
    ) -> float:
        """Leave the trunk with the averaged weights that did best; give their held-out loss.

        It stops when that loss no longer falls, or is still above `to_beat` after a fair start.
        """
        n_batches = -(-self._n_rows // tuning.BATCH_ROWS)
        most = 800 + min(200 * (n_batches - 1), 5000 + 3 * n_batches)
        interval = max(10, min(3 * n_batches, 50), 3 * len(split.rows) // tuning.BATCH_ROWS)
        judge = Judge(split, self._likelihood)
        self._resume()
        patience = max(tuning.PATIENCE, 2 * interval, min(6 * n_batches, 400))
        while self._steps < min(most, self._best_step + max(patience, self._best_step // 4)):
            for _ in range(interval):
                self.step()
            with self._averaged():
                outputs, noise = self.on_validation()
            score = judge(outputs, noise)
            if score < self._best - self._least_gain:
                self._best, self._best_step = score, self._steps
                _copy(self._kept, self._average)
            if self._checkpoint and self._checkpoint.is_due():
                self._save()
            on_step(self._steps / most)
            if self._steps >= 2 * patience and self._best > to_beat:
                break
        self._save()
        _copy(self._live, self._kept)
        return float(self._best)

    def polish(self, share: float) -> None:
        """Train on the held-out rows too, for a share of the steps that did best."""
        self._feed.release()
        _copy(self._average, self._live)
        for _ in range(round(share * self._best_step)):
            self.step()
        _copy(self._live, self._average)

    def backward(self) -> list[Array]:
        """Give the gradients of the loss on the next batch. The noise's comes last."""
        batch = next(self._feed)
        rows, (outputs, pull_back) = batch.rows, self._trunk.run(batch.prepared, training=True)
        gradient, by_noise = batch.gradients(outputs, self._likelihood, self._log_noise)
        if self._prior.any():  # the prior counts once, whatever the number of rows
            gradient -= self._prior * outputs * (len(rows) / self._n_rows / len(rows.inputs))
        return [*pull_back(gradient / -len(rows)), by_noise / -len(rows)]

    def step(self) -> None:
        *gradients, by_noise = self.backward()
        # In a long run at the full rate, the held-out loss jitters, and a lucky dip ends training.
        cooling = math.sqrt(tuning.STEADY_STEPS / max(self._steps, tuning.STEADY_STEPS))
        of_weights, of_noise = self._optimisers
        of_weights.rate, of_noise.rate = cooling * self._rate, cooling * tuning.NOISE_RATE
        of_weights.step(gradients)
        of_noise.step([by_noise])
        self._steps += 1
        for average, value in zip(self._average, self._live, strict=True):
            average += max(1 / tuning.AVERAGED_STEPS, 4 / (self._steps + 3)) * (value - average)

    @property
    def _arrays(self) -> list[Array]:
        moments = (part for each in self._optimisers for part in (*each.means, *each.squares))
        return [*self._live, *self._average, *self._kept, *moments]

    def _save(self) -> None:
        if self._checkpoint is not None:
            state = {str(i): array for i, array in enumerate(self._arrays)} | self._feed.state()
            state["progress"] = np.array([self._steps, self._best_step, self._best])
            self._checkpoint.save(state | self._trunk.random_state())

    def _resume(self) -> None:
        if self._checkpoint and (state := self._checkpoint.load()):
            steps, best_step, best = state["progress"].tolist()
            self._steps, self._best_step, self._best = int(steps), int(best_step), best
            for i, array in enumerate(self._arrays):
                is_tensor = not isinstance(array, np.ndarray)
                array[...] = array.new_tensor(state[str(i)]) if is_tensor else state[str(i)]
            for optimiser in self._optimisers:
                optimiser.count = self._steps
            self._feed.restore(state)
            self._trunk.restore(state)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        live = [1 * value for value in self._live]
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


def _copy(targets: list[Array], values: list[Array]) -> None:
    for target, value in zip(targets, values, strict=True):
        target[...] = value
