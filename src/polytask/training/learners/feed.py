"""Minibatches of whole tasks, from the rows in hand and then from each further shard in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytask.model.beliefs import Belief, Sites
from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training import tuning
from polytask.training.devices import rows_on
from polytask.training.evidence import evidence_gradient
from polytask.training.folds import Folds
from polytask.training.learners.base import Job

_FIRST_SWEEPS = 3


@dataclass
class Minibatch:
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

        for _ in range(1 if likelihood.exact or self.sites else _FIRST_SWEEPS):
            earlier = self.sites or sites()
            gradient = evidence_gradient(self.rows, outputs, earlier, renew)
        return gradient


class Feed:
    """The order depends only on a seed and on `state`, so that a fit can resume."""

    def __init__(self, job: Job, prepare: Callable[[Tensor], Tensor]) -> None:
        rows, workload, folds, rng = job.rows, job.workload, job.folds, job.rng
        self._likelihood, self._prepare, self._device = job.likelihood, prepare, rows.y.device
        self._shards, self._seed = workload.shards, int(rng.integers(2**62))
        self._folds, self._task_folds = folds, folds.of_tasks(rows)
        if workload.is_own is not None:
            rows = rows.take(workload.is_own[rows.task])
        self._in_hand = self._cut(rows, folds, rng)
        self._holds_out = True
        self._turn, self._position = 0, 0
        self._queue = self._open()

    def __next__(self) -> Minibatch:
        while self._position == len(self._queue):
            self._turn, self._position = self._turn + 1, 0
            self._queue = self._open()
        self._position += 1
        return self._queue[self._position - 1]

    def hold_nothing_out(self) -> None:
        self._holds_out = False
        for batch in (*self._in_hand, *self._queue):
            batch.share, batch.sites = 1.0, None

    def state(self) -> dict[str, Tensor]:
        state = {"place": torch.tensor([self._turn, self._position])}
        for i, batch in enumerate(self._in_hand):
            if batch.sites:
                state[f"batch {i}"] = torch.stack(
                    torch.broadcast_tensors(*batch.belief, *batch.sites)
                )
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self._turn, self._position = state["place"].tolist()
        self._queue = self._open()
        for i, batch in enumerate(self._in_hand):
            if (carried := state.get(f"batch {i}")) is not None:
                mean, var, target, precision = carried.to(self._device)
                batch.belief, batch.sites = Belief(mean, var), Sites(target, precision)

    def _open(self) -> list[Minibatch]:
        rng, batches = np.random.default_rng([self._seed, self._turn]), self._in_hand
        if shard := self._turn % (1 + len(self._shards)):
            rows, place = self._shards[shard - 1]()
            folds = self._folds.extended(rows, self._task_folds[place]) if self._holds_out else None
            batches = self._cut(rows_on(self._device, rows), folds, rng)
        return [batches[i] for i in rng.permutation(len(batches))]

    def _cut(self, rows: Rows, folds: Folds | None, rng: np.random.Generator) -> list[Minibatch]:
        return [
            Minibatch(
                part,
                self._prepare(part.inputs),
                1.0 if folds is None else folds.training(part),
                heads.first_belief(part, self._likelihood),
            )
            for part in rows.batches(rng, tuning.BATCH_ROWS)
        ]
