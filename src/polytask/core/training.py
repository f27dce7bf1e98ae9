"""Train a neural trunk on the evidence, with weight averaging and early stopping."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytask.core import heads
from polytask.core.folds import N_FOLDS, Folds, Trial
from polytask.core.likelihoods import Belief, Likelihood, Sites, noise_of, positive_noise
from polytask.core.neural import ModuleTrunk, NeuralTrunk
from polytask.core.optimisers import AdamW
from polytask.core.rows import Rows

_BATCH_ROWS = 2048
_LEARNING_RATE, _NOISE_RATE, _WEIGHT_DECAY = 0.007, 0.05, 0.01
_AVERAGED_STEPS = 20
_MIN_GAIN = 1e-3  # in the log of the held-out loss
_PATIENCE = 50
_ENCORE = 0.3  # the share of steps repeated on all rows once the stopping point is known


@dataclass
class _Batch:
    """The belief and its sites are carried from visit to visit, so one sweep a step is enough."""

    rows: Rows
    prepared: Tensor
    share: Tensor | float
    belief: Belief
    sites: Sites | None = None

    def gradient(self, outputs: Tensor, likelihood: Likelihood, noise: Tensor) -> Tensor:
        """Of the log evidence, in the trunk's outputs."""

        def sites() -> Sites:
            return heads.masked_sites(self.rows, likelihood, self.belief, noise, self.share)

        def renew(now: Belief) -> Sites:
            self.belief = now if likelihood.exact else heads.move_towards(self.belief, now)
            self.sites = None if likelihood.exact else sites()
            return self.sites or earlier

        earlier = self.sites or sites()
        return heads.evidence_gradient(self.rows, outputs, earlier, renew)


class Trainer:
    """Trains all members at once, each on its own fold."""

    def __init__(
        self,
        trunk: NeuralTrunk | ModuleTrunk,
        rows: Rows,
        likelihood: Likelihood,
        folds: Folds,
        rng: np.random.Generator,
    ) -> None:
        self._trunk, self._likelihood, self._rng = trunk, likelihood, rng
        self._log_noise = rows.y.new_full((N_FOLDS, len(rows.y), likelihood.n_kinds), -1.5)
        self._batches = [
            _Batch(b, trunk.prepare(b.inputs), folds.training(b), heads.first_belief(b, likelihood))
            for b in rows.batches(rng, _BATCH_ROWS)
        ]
        self._queue: list[int] = []
        self._state = [*trunk.state(), self._log_noise]
        self._average = [value.detach().clone() for value in self._state]
        self._steps = self._best_step = 0
        self._optimisers = (
            AdamW(trunk.parameters(), _LEARNING_RATE, _WEIGHT_DECAY),
            AdamW([self._log_noise], _NOISE_RATE, 0.0),
        )

    @property
    def noise(self) -> Tensor:
        return positive_noise(self._log_noise.detach())

    def train(self, trial: Trial, on_step: Callable[[float], None]) -> None:
        """Leave the trunk with the averaged weights that did best on the trial."""
        most = 800 + min(200 * (len(self._batches) - 1), 5000 + 3 * len(self._batches))
        interval = max(10, 3 * len(trial.rows) // _BATCH_ROWS)
        prepared = self._trunk.prepare(trial.rows.inputs)
        best, kept = np.inf, [value.clone() for value in self._average]
        while self._steps < most:
            for _ in range(interval):
                self._step()
            with self._averaged(), torch.no_grad():
                score = trial.judge(self._trunk.run(prepared), self._likelihood, self.noise)
            if score < best - _MIN_GAIN:
                best, self._best_step = score, self._steps
                kept = [value.clone() for value in self._average]
            elif self._steps - self._best_step >= max(
                _PATIENCE, 3 * interval, self._best_step // 4
            ):
                break
            on_step(self._steps / most)
        self._average = kept
        self._load(kept)

    def encore(self) -> None:
        """Go on for a while with nothing held out, so that every member meets every row."""
        for batch in self._batches:
            batch.share, batch.sites = 1.0, None
        for _ in range(round(_ENCORE * self._best_step)):
            self._step()
        self._load(self._average)
        for weight in self._trunk.parameters():
            weight.requires_grad_(False).grad = None

    def _step(self) -> None:
        if not self._queue:
            self._queue = self._rng.permutation(len(self._batches)).tolist()
        batch = self._batches[self._queue.pop()]
        rows, likelihood = batch.rows, self._likelihood
        outputs = self._trunk.run(batch.prepared, training=True)
        gradient = batch.gradient(outputs.detach(), likelihood, self.noise)
        outputs.backward(gradient.mul_(-1 / len(rows)))
        if likelihood.has_noise:
            noise = noise_of(rows, positive_noise(self._log_noise))
            density = likelihood.expected_log_density(rows, batch.belief, noise)
            ((density * (rows.observed * batch.share)).sum() / -len(rows)).backward()
        for optimiser in self._optimisers:
            optimiser.step()
        self._steps += 1
        with torch.no_grad():
            for average, value in zip(self._average, self._state, strict=True):
                average.lerp_(value, max(1 / _AVERAGED_STEPS, 4 / (self._steps + 3)))

    @torch.no_grad()
    def _load(self, values: list[Tensor]) -> None:
        for live, value in zip(self._state, values, strict=True):
            live.copy_(value)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        live = [value.detach().clone() for value in self._state]
        self._load(self._average)
        yield
        self._load(live)
