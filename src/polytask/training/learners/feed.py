"""Minibatches of whole tasks, and the gradient of their evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import Belief, Noise, Scores, Sites, TrunkOutputs
from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training import tuning
from polytask.training.learners.base import Job, noise_gradient, positive_noise

_FIRST_SWEEPS = 3


def evidence_gradient(
    rows: Rows, outputs: TrunkOutputs, sites: Sites, renew: Callable[[Belief], Sites]
) -> TrunkOutputs:
    """Compute the log evidence's gradient in a trunk's `outputs`, with the heads integrated out.

    By Fisher's identity it is the expected log density's under the heads' posterior, held fixed,
    so nothing is differentiated through a factorisation. With e = target − E score, a row gives
    λ e for the mean and λ (e · E head − Cov(head) φ) for the features. `renew` is told what the
    heads now believe, and returns the sites at which to take the gradient.
    """
    blocks, scores = rows.blocks, Scores.of(outputs, rows)
    posterior = heads.condition(heads.summarise(rows, scores, sites))
    belief, both, projected = heads.project(rows, scores, posterior)
    target, precision = renew(belief)
    projected[..., :1] = blocks.pad(belief.mean - target)
    projected *= blocks.pad(-precision)
    joined = np.concatenate([projected[..., :1], projected @ both.mT], -1)
    return blocks.to_inputs(joined.astype(outputs.dtype), outputs.shape[-2])


@dataclass
class Minibatch:
    """The belief and its sites are carried from visit to visit, so one sweep a step is enough."""

    rows: Rows
    prepared: Array
    share: Array
    belief: Belief
    sites: Sites | None = None

    def gradients(
        self, outputs: TrunkOutputs, likelihood: Likelihood, logs: Noise
    ) -> tuple[TrunkOutputs, Noise]:
        """Compute the log evidence's gradients in the trunk's outputs and in the log noise."""
        noise = positive_noise(logs)

        def sites() -> Sites:
            return heads.masked_sites(self.rows, likelihood, self.belief, noise, self.share)

        def renew(now: Belief) -> Sites:
            self.belief = now if likelihood.exact else heads.move_towards(self.belief, now)
            self.sites = None if likelihood.exact else sites()
            return self.sites or earlier

        for _ in range(1 if likelihood.exact or self.sites else _FIRST_SWEEPS):
            earlier = self.sites or sites()
            gradient = evidence_gradient(self.rows, outputs, earlier, renew)
        return gradient, noise_gradient(self.rows, likelihood, self.belief, logs, self.share)


class Feed:
    """The order depends only on a seed and on `state`, so that a fit can resume."""

    def __init__(self, job: Job, prepare: Callable[[Floats], Array]) -> None:
        self._seed, self._steps = int(job.rng.integers(2**62)), 0
        self._batches = [
            Minibatch(
                part,
                prepare(part.inputs),
                job.folds.training(part),
                heads.first_belief(part, job.likelihood),
            )
            for part in _batches(job.rows, job.rng)
        ]

    def __next__(self) -> Minibatch:
        turn, position = divmod(self._steps, len(self._batches))
        self._steps += 1
        order = np.random.default_rng([self._seed, turn]).permutation(len(self._batches))
        return self._batches[int(order[position])]

    def release(self) -> None:
        """Stop holding rows out."""
        for batch in self._batches:
            batch.share, batch.sites = 1.0, None

    def state(self) -> dict[str, Array]:
        state = {"place": np.array([self._steps])}
        for i, batch in enumerate(self._batches):
            if batch.sites:
                state[f"batch {i}"] = np.stack(np.broadcast_arrays(*batch.belief, *batch.sites))
        return state

    def restore(self, state: dict[str, Array]) -> None:
        [self._steps] = state["place"].tolist()
        for i, batch in enumerate(self._batches):
            if (carried := state.get(f"batch {i}")) is not None:
                mean, var, target, precision = carried
                batch.belief, batch.sites = Belief(mean, var), Sites(target, precision)


def _batches(rows: Rows, rng: np.random.Generator) -> list[Rows]:
    """Cut the rows into batches of whole tasks or, if tasks are large, of whole inputs.

    A batch of one large task would pull the trunk towards that task alone. With a share of every
    task, its gradient is steady, and tasks that share their inputs share the trunk's work too.
    """
    count = -(-len(rows) // tuning.BATCH_ROWS)
    if count == 1 or np.quantile(rows.sizes[rows.task], 0.1) < count * tuning.HEAD_ROWS:
        return rows.batches(rng, tuning.BATCH_ROWS)
    is_varied = len(rows.inputs) >= count * tuning.HEAD_ROWS
    batch = rng.permutation(len(rows))[rows.input if is_varied else slice(None)] % count
    return [rows.take(batch == each) for each in np.unique(batch)]
