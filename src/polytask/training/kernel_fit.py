"""Fit the kernel trunk: its scales by the evidence, then its mean and prior in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Belief, Likelihood, Sites, noise_of, positive_noise
from polytask.model.rows import Rows
from polytask.model.trunks.basis import choose_landmarks, matern, whitener
from polytask.model.trunks.kernel import Design, Expansion, KernelTrunk
from polytask.training.evidence import (
    SharedSums,
    eliminate_heads,
    evidence,
    learn_prior,
    solve_shared,
)
from polytask.training.optimisers import Rprop

_SCALE_ROWS, _SCALE_TASKS = 4000, 400  # the sample from which the few scales are learnt
_MEAN_ROWS, _MEAN_TASKS = 24_000, 3000  # and that for the mean and the prior
_LINE_GAIN = 4  # times that, where the basis is small
_BATCH_ROWS = 6000
_SWEEPS = 7
_PRIOR_ENTRIES = 1_000_000  # of the sums from which the prior is learnt

# Each round is (steps, landmarks for the mean, landmarks for the tasks). Landmarks are chosen
# again in the metric learnt so far, so the early, cheap rounds decide what the last one needs.
_ROUNDS = ((12, 32, 16), (12, 48, 32), (9, 192, 72))
_LINEAR_ROUNDS = ((80, 0, 0),)


def _size(log_scale: Tensor) -> Tensor:
    return log_scale.clamp(-12, 5).exp()


class _Process(nn.Module):
    """The prior scales of one linear part and one Gaussian process, on the log scale."""

    def __init__(
        self, term: Tensor, start: Tensor, axis: Tensor, used: Tensor, outputs: int
    ) -> None:
        """`term` and `axis` say which scale each linear term and each coordinate takes."""
        super().__init__()
        self.term, self.axis, self.used = term, axis, used
        self.start = start
        self.start_length = -0.5 * math.log(max(len(axis[used].unique()), 1))
        # Parameters are steps away from the start, which is also the centre of their prior.
        self.linear = nn.Parameter(start.new_zeros(int(term.max()) + 1))
        self.inverse_length = nn.Parameter(start.new_zeros(int(axis.max()) + 1 if len(axis) else 0))
        self.amplitude = nn.Parameter(start.new_zeros(()))
        self.gain = nn.Parameter(start.new_zeros(outputs, 1, 1))
        self.landmarks = start.new_zeros(0, len(axis))

    def term_scale(self) -> Tensor:
        return _size(self.start + self.linear[self.term])

    def coordinate_scale(self) -> Tensor:
        return _size(self.start_length + self.inverse_length[self.axis]) * self.used

    def kernel_scale(self) -> Tensor:
        return _size(self.amplitude - 1.5)

    def penalty(self) -> Tensor:
        broad = (self.linear.square().sum() + self.amplitude**2) / 2.5**2
        return 0.5 * (
            broad + self.inverse_length.square().sum() / 1.5**2 + self.gain.square().sum() / 0.5**2
        )

    def place_landmarks(
        self, points: Tensor, most: int, noise: float, rng: np.random.Generator
    ) -> None:
        """Use no more landmarks than it takes to leave out little beside the noise."""
        if most and self.used.any():
            tolerance = min(0.01 * noise / float(self.kernel_scale()) ** 2, 0.1)
            scale = self.coordinate_scale()
            self.landmarks = choose_landmarks(points, scale, rng, most=most, tolerance=tolerance)

    def _mixing(self, correlation: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The coordinates' scale, the scaled landmarks, and the mixing of each part."""
        scale, linear = self.coordinate_scale(), self.term_scale()
        landmarks = self.landmarks * scale
        linear = linear.diag() if correlation is None else linear[:, None] * correlation
        return scale, landmarks, linear, whitener(landmarks) * self.kernel_scale()

    def _gain(self) -> Tensor:
        return _size(self.gain - self.gain.mean())  # a common gain would repeat the other scales

    def expansion(self, correlation: Tensor | None = None) -> Expansion:
        scale, landmarks, *parts = self._mixing(correlation)
        return Expansion(scale, landmarks, (torch.block_diag(*parts) * self._gain())[None])

    def forward(self, terms: Tensor, points: Tensor, correlation: Tensor | None = None) -> Tensor:
        """What `expansion` would give, without multiplying by the zeros off its diagonal."""
        scale, landmarks, linear, whiten = self._mixing(correlation)
        values = terms * linear.diagonal() if correlation is None else terms @ linear
        if len(landmarks):
            values = torch.cat([values, matern(points * scale, landmarks) @ whiten], 1)
        return values * self._gain() if len(self.gain) > 1 else values[None]


class KernelFit(nn.Module):
    """The scales of a kernel trunk, learnt from `rows` when `learn` is called."""

    def __init__(
        self,
        rows: Rows,
        groups: Tensor,
        likelihood: Likelihood,
        rng: np.random.Generator,
        *,
        smooth: bool,
    ) -> None:
        """Input columns in one of the `groups`, such as a category's levels, share their scales."""
        super().__init__()
        self.likelihood, self.rng, self.smooth = likelihood, rng, smooth
        outputs, shrink = len(rows.y), math.isqrt(len(rows.y))
        more = 1 if smooth else _LINE_GAIN
        self.rows = rows.sample(
            rng, max_rows=more * _MEAN_ROWS // outputs, max_tasks=more * _MEAN_TASKS // outputs
        )
        self.design = design = Design.fit(self.rows, smooth=smooth)
        self.few = rows.sample(
            rng, max_rows=_SCALE_ROWS // shrink, max_tasks=_SCALE_TASKS // shrink
        )

        group = groups[design.columns].unique(return_inverse=True)[1] + 1
        first, apart = group.new_zeros(1), len(group) + 1
        axis = torch.cat([group, apart + design.ranked])
        typical = -0.5 * math.log(max(len(group) / 16, 1))  # many columns must each matter less

        def start(*runs: tuple[float, int]) -> Tensor:
            return rows.y.new_tensor([value for value, count in runs for _ in range(count)])

        self.shared = _Process(
            term=torch.cat([first, group, apart + design.ramps.column]),
            start=start((0, 1), (typical - 1.5, len(group)), (typical - 2, len(design.ramps.low))),
            axis=axis,
            used=torch.ones_like(axis, dtype=torch.bool),
            outputs=outputs,
        )
        self.own = _Process(
            term=torch.cat([first, group[design.slopes]]),
            start=start((-0.7, 1), (typical - 2, len(design.slopes))),
            axis=axis,
            used=torch.isin(design.coordinate_columns, design.slopes),
            outputs=outputs,
        )
        self.coupling = nn.Parameter(rows.y.new_zeros(2 * (len(design.slopes) + 1,)))
        self.log_noise = nn.Parameter(rows.y.new_full((1, outputs, likelihood.n_kinds), -2.0))

    @property
    def noise(self) -> Tensor:
        return positive_noise(self.log_noise)

    def relevance(self, n_columns: int) -> Tensor:
        """The share of variance that each input column moves, relative to the largest."""
        design, shared, own = self.design, self.shared, self.own
        variance = self.coupling.new_zeros(len(design.columns))
        variance += shared.term_scale()[1 : len(variance) + 1] ** 2
        ramps = shared.term_scale()[len(variance) + 1 :] * design.ramps.scale / 2
        variance.index_add_(0, design.ramps.column, ramps**2)
        variance.index_add_(0, design.slopes, own.term_scale()[1:] ** 2)
        for process in (shared, own):
            slope = process.kernel_scale() * process.coordinate_scale()
            variance.index_add_(0, design.coordinate_columns, slope**2)
        if not len(variance):
            return variance.new_ones(n_columns)
        variance = variance.detach() / variance.detach().max()
        return variance.min().repeat(n_columns).index_copy(0, design.columns, variance)

    def learn(self, on_step: Callable[[float], None]) -> None:
        """Rprop, because the evidence is far steeper in some scales than in others."""
        rows, rounds = self.few, _ROUNDS if self.smooth else _LINEAR_ROUNDS
        scales = [value for value in self.parameters() if value is not self.coupling]
        optimisers = (
            Rprop(scales, first=0.3, least=0.02 if self.smooth else 1e-4, most=0.7),
            Rprop([self.coupling], first=0.05, least=1e-4, most=0.2),
        )
        belief, done = heads.first_belief(rows, self.likelihood), 0
        shared, own, points = self.design(rows.inputs)
        for steps, for_mean, for_tasks in rounds:
            with torch.no_grad():
                sites = self.likelihood.sites(rows, belief, noise_of(rows, self.noise))
                noise = float(1 / sites.precision.mean()) if done else 0.0
                self.shared.place_landmarks(points[rows.input], for_mean, noise / 4, self.rng)
                self.own.place_landmarks(points[rows.input], for_tasks, noise, self.rng)
            for _ in range(steps):
                parts = self.shared(shared, points), self.own(own, points, self._correlation())
                belief = self._backward(parts, belief, sweeps=1 if done else 3)
                for optimiser in optimisers:
                    optimiser.step()
                done += 1
                on_step(done / sum(steps for steps, *_ in rounds))

    def _backward(self, parts: tuple[Tensor, Tensor], belief: Belief, sweeps: int) -> Belief:
        """Leave the gradient of penalty − log evidence in the parameters, and move the belief."""
        rows, exact = self.few, self.likelihood.exact
        with torch.no_grad():
            for _ in range(1 if exact else sweeps):
                found = evidence(rows, *parts, self._sites(rows, belief))
                belief = found.belief if exact else heads.move_towards(belief, found.belief)
        loss = self._penalty()
        if self.likelihood.has_noise:
            density = self.likelihood.expected_log_density(rows, belief, noise_of(rows, self.noise))
            loss = loss - (density * rows.observed).sum()
        gradients = [None, found.basis_gradient.neg_(), found.features_gradient.neg_()]
        torch.autograd.backward([loss, *parts], gradients)
        return belief

    def _correlation(self) -> Tensor:
        return heads.identity_like(self.coupling) + self.coupling.tril(-1)

    def _trunk(self) -> KernelTrunk:
        """A trunk whose `mean` is still a basis, to be weighted by coefficients."""
        features = self.own.expansion(self._correlation())
        return KernelTrunk(self.design, self.shared.expansion(), features)

    def _penalty(self) -> Tensor:
        # Heavy tails: most slopes are nearly independent, and a few may be tied closely.
        coupling = 2 * (self.coupling.square() / (3 * 0.25**2)).log1p().sum()
        noise = 0.5 * ((self.log_noise + 2) / 5).square().sum()
        return self.shared.penalty() + self.own.penalty() + coupling + noise

    def _sites(self, rows: Rows, belief: Belief, share: Tensor | float = 1.0) -> Sites:
        return heads.masked_sites(rows, self.likelihood, belief, self.noise, share)

    def _coefficients(self, batches: list[_Batch], sites: list[Sites]) -> Tensor:
        parts = (eliminate_heads(*batch, own) for batch, own in zip(batches, sites, strict=True))
        total = reduce(lambda a, b: SharedSums(*map(torch.add, a, b)), parts)
        return solve_shared(total).mean

    def _settle(self, batches: list[_Batch]) -> list[Belief]:
        """Bring the beliefs about the rows' scores into agreement with their sites."""
        beliefs = [heads.first_belief(batch.rows, self.likelihood) for batch in batches]
        for _ in range(0 if self.likelihood.exact else _SWEEPS):
            sites = [self._sites(b.rows, own) for b, own in zip(batches, beliefs, strict=True)]
            coefficients = self._coefficients(batches, sites)[None]
            for i, batch in enumerate(batches):
                rows, scores = batch.rows, batch.scores(coefficients)
                posterior = heads.condition(heads.summarise(rows, scores, sites[i]))
                beliefs[i] = heads.move_towards(beliefs[i], heads.believe(rows, scores, posterior))
        return beliefs

    @torch.no_grad()
    def finish(
        self, shares: Callable[[Rows], Tensor], max_width: int, trusts: Sequence[float]
    ) -> list[KernelTrunk]:
        """One member for each mask in `shares(rows)`, which is (members, 1, rows).

        There is a trunk for each of `trusts`: the weight, against the kernel's own prior, of a
        free covariance of the heads, which fits unusual shapes but can overfit small tasks.
        """
        trunk = self._compress(self._trunk(), max_width)
        batches = [
            _Batch(rows, *_parts(trunk, rows))
            for rows in self.rows.batches(self.rng, _BATCH_ROWS // len(self.rows.y))
        ]
        sites = [
            self._sites(batch.rows, belief, shares(batch.rows))
            for batch, belief in zip(batches, self._settle(batches), strict=True)
        ]
        coefficients = torch.stack(
            [
                self._coefficients(batches, [Sites(t, p[member]) for t, p in sites])
                for member in range(len(sites[0].precision))
            ]
        )
        trunk = _with_mean(trunk, coefficients)
        if not any(trusts):
            return [trunk for _ in trusts]
        sums: list[Tensor] = []
        for batch, site in zip(batches, sites, strict=True):
            sums.append(heads.summarise(batch.rows, batch.scores(coefficients), site))
            if sum(part[0].numel() for part in sums) > _PRIOR_ENTRIES:
                break
        free = learn_prior(torch.cat(sums, 2))
        priors = (heads.identity_like(free).lerp(free, trust) for trust in trusts)
        return [_with_features(trunk, torch.linalg.cholesky(prior)) for prior in priors]

    def _compress(self, trunk: KernelTrunk, max_width: int) -> KernelTrunk:
        """Keep the directions of the features that a head could tell from noise."""
        features = _parts(trunk, self.few)[1][:, self.few.input]
        variance, directions = torch.linalg.eigh(features.mT @ features / len(self.few))
        # Straight lines keep their directions however faint, since they grow beyond the data.
        felt = int((variance > 1e-4 * self.noise.min()).sum(-1).max())
        width = min(max(felt, len(self.coupling)), max_width if self.smooth else len(self.coupling))
        return _with_features(trunk, directions[..., -width:].flip(-1))


class _Batch(NamedTuple):
    rows: Rows
    basis: Tensor  # (outputs, inputs, basis)
    features: Tensor  # (outputs, inputs, width)

    def scores(self, coefficients: Tensor) -> heads.Scores:
        """For (members, outputs, basis) coefficients."""
        mean = (self.basis @ coefficients.movedim(0, -1)).movedim(-1, 0)[..., None]
        features = self.features.expand(len(mean), -1, -1, -1)
        return heads.Scores.of(torch.cat([mean, features], -1), self.rows)


def _parts(trunk: KernelTrunk, rows: Rows) -> tuple[Tensor, Tensor]:
    shared, own, coordinates = trunk.design(rows.inputs)
    return trunk.mean(shared, coordinates)[0], trunk.features(own, coordinates)[0]


def _with_mean(trunk: KernelTrunk, coefficients: Tensor) -> KernelTrunk:
    mean = replace(trunk.mean, mixing=trunk.mean.mixing @ coefficients[..., None])
    mixing = trunk.features.mixing.expand(len(coefficients), -1, -1, -1)
    return KernelTrunk(trunk.design, mean, replace(trunk.features, mixing=mixing))


def _with_features(trunk: KernelTrunk, change: Tensor) -> KernelTrunk:
    return replace(trunk, features=replace(trunk.features, mixing=trunk.features.mixing @ change))
