"""Learn the few scales of a kernel trunk, by climbing the evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Noise, Sites
from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import Design, KernelTrunk, Terms
from polytask.training import tuning
from polytask.training.learners.base import NUDGE, noise_gradient, positive_noise
from polytask.training.learners.evidence import evidence
from polytask.training.learners.process import Process
from polytask.training.learners.rprop import Rprop

Rounds = Sequence[tuple[int, int, int]]

_SINGLE_PRECISION = 5e6  # the rows' information, over the prior's, up to which float32 will do


class Scales:
    """The hyperparameters: prior scales of the shared mean and each task's part, and the noise."""

    def __init__(self, rows: Rows, likelihood: Likelihood, design: Design, groups: Index) -> None:
        """Start at the priors.

        Inputs of one group, such as a category's levels, share their scales.
        """
        self.rows, self.likelihood, self.design = rows, likelihood, design
        group, outputs = np.unique(groups[design.columns], return_inverse=True)[1] + 1, len(rows.y)
        apart, n_slopes = len(group) + 1, len(design.slopes)
        axis = np.append(group, apart + design.ranked)
        typical = -0.5 * math.log(max(len(group) / 16, 1))  # many columns must each matter less
        self.shared = Process(
            term=np.concatenate([[0], group, apart + design.ramps.column]),
            start=np.repeat(
                [0, typical - 1.5, typical - 2], [1, len(group), len(design.ramps.low)]
            ),
            axis=axis,
            used=np.ones(len(axis), dtype=bool),
            outputs=outputs,
        )
        self.varying = Process(
            term=np.append(0, group[design.slopes]),
            start=np.repeat([-0.7, typical - 2], [1, n_slopes]),
            axis=axis,
            used=np.isin(np.append(np.arange(len(group)), design.ranked), design.slopes),
            outputs=outputs,
        )
        self.coupling = np.zeros((n_slopes + 1, n_slopes + 1))  # correlates a task's linear terms
        self.may_couple = np.tri(n_slopes + 1, k=-1)
        self.log_noise = np.full((1, outputs, likelihood.n_parts), -2.0)
        self.belief = heads.first_belief(rows, likelihood)

    @property
    def noise(self) -> Noise:
        return positive_noise(self.log_noise)

    @property
    def count(self) -> int:
        return self.shared.logs.size + self.varying.logs.size + self.log_noise.size

    def trunk(self) -> KernelTrunk:
        """Build the trunk. Its `mean` is still a basis, to be weighted by coefficients."""
        features = self.varying.expansion(np.eye(len(self.coupling)) + self.coupling)
        return KernelTrunk(self.design, self.shared.expansion(), features)

    def learn(
        self, rounds: Rounds, rng: np.random.Generator, on_step: Callable[[float], None]
    ) -> None:
        """Climb the evidence in rounds.

        One ends early once a step promises too little for each row.
        """
        rows, smooth = self.rows, any(landmarks for _, landmarks, _ in rounds)
        optimisers = [
            *(
                Rprop(logs, first=0.3, least=0.02 if smooth else 1e-4, most=0.7)
                for logs in (self.shared.logs, self.varying.logs, self.log_noise)
            ),
            Rprop(self.coupling, first=0.05, least=1e-4, most=0.2),
        ]
        enough = (
            tuning.KERNEL_TOLERANCE * rows.observed.sum() if smooth else tuning.LINEAR_TOLERANCE
        )
        terms, done = self.design(rows.inputs), 0
        forms = {np.float64: terms, np.float32: Terms(*(part.astype(np.float32) for part in terms))}
        for steps, for_mean, for_tasks in rounds:
            noise = float(1 / self._sites().precision.mean()) if done else 0.0
            self.shared.place_landmarks(terms.coordinates[rows.input], for_mean, noise / 4, rng)
            self.varying.place_landmarks(terms.coordinates[rows.input], for_tasks, noise, rng)
            for _ in range(steps):
                gradients = self.gradients(forms[self.dtype(rows, self._sites())], 1 if done else 3)
                gain = sum(map(Rprop.climb, optimisers, gradients))
                done += 1
                on_step(done / sum(steps for steps, *_ in rounds))
                if gain < enough:
                    break

    def dtype(self, rows: Rows, sites: Sites) -> Any:
        """Choose the precision.

        float32 is twice as quick, but loses the prior beside noise-free rows.
        """
        variance = sum(
            (process.term_scale() ** 2).sum() + process.kernel_scale() ** 2
            for process in (self.shared, self.varying)
        )
        information = (sites.precision * rows.observed).sum(-1).max() * max(variance, 1)
        return np.float32 if information < _SINGLE_PRECISION else np.float64

    def gradients(self, terms: Terms, sweeps: int = 1) -> list[Floats]:
        """Compute the log posterior's gradient in each block of parameters, and update `belief`."""
        rows, likelihood, exact = self.rows, self.likelihood, self.likelihood.exact
        shared = self.shared.run(terms.shared, terms.coordinates)
        varying = self.varying.run(
            terms.varying, terms.coordinates, np.eye(len(self.coupling)) + self.coupling
        )
        for _ in range(1 if exact else sweeps):
            found = evidence(rows, shared.values, varying.values, self._sites())
            self.belief = found.belief if exact else heads.move_towards(self.belief, found.belief)
        by_shared, _ = shared.pull_back(found.basis_gradient)
        by_varying, by_coupling = varying.pull_back(found.features_gradient)

        term = self.varying.term[1:]
        slopes = self.varying.term_scale()[1:] / np.bincount(term)[term]
        by_varying -= likelihood.slope_cost * np.bincount(term, slopes, len(by_varying))
        # Heavy tails: most slopes are nearly independent, and a few may be tied closely. A lone
        # slope is often tied to the intercept, as in any growth from a common start.
        typical = max(0.25, 2 / max(len(term), 1) ** 2)
        by_coupling = by_coupling - 4 * self.coupling / (3 * typical**2 + self.coupling**2)
        return [
            by_shared - self.shared.logs / self.shared.prior_variance,
            by_varying - self.varying.logs / self.varying.prior_variance,
            self._noise_gradient(),
            by_coupling * self.may_couple,
        ]

    def _noise_gradient(self) -> Floats:
        """Compute the log posterior's gradient in the log of the noise.

        Where no task repeats an input, its own rough curve could pass for all of the noise. So the
        prior counts a few more rows, whose errors are as large as those of rows left out.
        """
        logs, likelihood, rows = self.log_noise, self.likelihood, self.rows
        above, below = (likelihood.noise_penalty(positive_noise(logs + h)) for h in (NUDGE, -NUDGE))
        seen = rows.observed * likelihood.continuous(rows)
        leverage = np.vecdot(self.belief.var * self._sites().precision, seen) / (seen.sum(-1) + 1)
        odds = (leverage / np.maximum(1 - leverage, 1e-6))[..., None]
        count = tuning.NOISE_ROWS * rows.n_tasks
        prior = (below - above) / (2 * NUDGE) - (logs + 2) / 5**2 + count * odds / 2
        return np.asarray(prior + noise_gradient(rows, likelihood, self.belief, logs, 1.0))

    def _sites(self) -> Sites:
        return heads.masked_sites(self.rows, self.likelihood, self.belief, self.noise, 1.0)
