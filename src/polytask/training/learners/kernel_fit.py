"""Fit the kernel trunk: its scales by the evidence, then its mean and prior in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from polytask.model.arrays import identity_like
from polytask.model.beliefs import Belief, Scores, Sites, noise_of
from polytask.model.heads import linear as heads
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import KernelTrunk
from polytask.training import tuning
from polytask.training.evidence import (
    SharedSums,
    eliminate_heads,
    evidence,
    learn_prior,
    solve_shared,
)
from polytask.training.learners.base import Job, positive_noise
from polytask.training.learners.design import coordinate_columns, fit_design
from polytask.training.learners.process import Process
from polytask.training.optimisers import Rprop

Rounds = Sequence[tuple[int, int, int]]

_BATCH_ROWS = 6000


class KernelFit(nn.Module):
    """The scales of a kernel trunk, learnt from `rows` when `learn` is called."""

    def __init__(self, job: Job, rows: Rows, *, smooth: bool) -> None:
        """Input columns of one group, such as a category's levels, share their scales."""
        super().__init__()
        likelihood, rng, groups = job.likelihood, job.rng, job.groups
        self.likelihood, self.rng, self.smooth = likelihood, rng, smooth
        outputs, shrink = len(rows.y), math.isqrt(len(rows.y))
        self._room = min(max(tuning.MANY_OUTPUTS / outputs, 1 / 8), 1)  # each has its own basis
        more = 1 if smooth else tuning.LINE_GAIN
        self.rows = rows.sample(
            rng,
            max_rows=more * tuning.MEAN_ROWS // outputs,
            max_tasks=more * tuning.MEAN_TASKS // outputs,
        )
        self.design = design = fit_design(
            self.rows, round(self._room * tuning.RAMP_BUDGET) * smooth
        )
        self.few = rows.sample(
            rng, max_rows=tuning.SCALE_ROWS // shrink, max_tasks=tuning.SCALE_TASKS // shrink
        )

        group = groups[design.columns].unique(return_inverse=True)[1] + 1
        first, apart = group.new_zeros(1), len(group) + 1
        axis = torch.cat([group, apart + design.ranked])
        typical = -0.5 * math.log(max(len(group) / 16, 1))  # many columns must each matter less

        def start(*runs: tuple[float, int]) -> Tensor:
            return rows.y.new_tensor([value for value, count in runs for _ in range(count)])

        self.shared = Process(
            term=torch.cat([first, group, apart + design.ramps.column]),
            start=start((0, 1), (typical - 1.5, len(group)), (typical - 2, len(design.ramps.low))),
            axis=axis,
            used=torch.ones_like(axis, dtype=torch.bool),
            outputs=outputs,
        )
        self.own = Process(
            term=torch.cat([first, group[design.slopes]]),
            start=start((-0.7, 1), (typical - 2, len(design.slopes))),
            axis=axis,
            used=torch.isin(coordinate_columns(design), design.slopes),
            outputs=outputs,
        )
        self.coupling = nn.Parameter(rows.y.new_zeros(2 * (len(design.slopes) + 1,)))
        self.log_noise = nn.Parameter(rows.y.new_full((1, outputs, likelihood.n_parts), -2.0))

    @property
    def noise(self) -> Tensor:
        return positive_noise(self.log_noise)

    @property
    def scales(self) -> list[nn.Parameter]:
        return [value for value in self.parameters() if value is not self.coupling]

    @property
    def _widest(self) -> int:
        """Small tasks cannot tell many features apart, and each costs the cube of their number."""
        return tuning.LEAST_WIDTH + round(tuning.WIDTH_PER_ROW * len(self.rows) / self.rows.n_tasks)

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
            variance.index_add_(0, coordinate_columns(design), slope**2)
        if not len(variance):
            return variance.new_ones(n_columns)
        variance = variance.detach() / variance.detach().max()
        return variance.min().repeat(n_columns).index_copy(0, design.columns, variance)

    def learn(self, rounds: Rounds, on_step: Callable[[float], None]) -> None:
        """Rprop, because the evidence is far steeper in some scales than in others."""
        rows = self.few
        optimisers = (
            Rprop(self.scales, first=0.3, least=0.02 if self.smooth else 1e-4, most=0.7),
            Rprop([self.coupling], first=0.05, least=1e-4, most=0.2),
        )
        belief, done = heads.first_belief(rows, self.likelihood), 0
        shared, own, points = self.design(rows.inputs)
        for steps, for_mean, for_tasks in rounds:
            with torch.no_grad():
                sites = self.likelihood.sites(rows, belief, noise_of(rows, self.noise))
                noise = float(1 / sites.precision.mean()) if done else 0.0
                for_mean, for_tasks = (math.ceil(self._room * own) for own in (for_mean, for_tasks))
                self.shared.place_landmarks(points[rows.input], for_mean, noise / 4, self.rng)
                self.own.place_landmarks(
                    points[rows.input], min(for_tasks, self._widest), noise, self.rng
                )
            places = []
            for _ in range(steps):
                places.append(nn.utils.parameters_to_vector(self.parameters()).detach())
                if (
                    len(places) > 5
                    and (places[-1] - places[-6]).abs().max() < tuning.SETTLED_SCALES
                ):
                    break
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
        # As one scalar: handing gradients to `backward` would import SymPy, which takes a second.
        for part, gradient in zip(
            parts, (found.basis_gradient, found.features_gradient), strict=True
        ):
            loss = loss - part.flatten() @ gradient.flatten()
        loss.backward()
        return belief

    def _correlation(self) -> Tensor:
        return identity_like(self.coupling) + self.coupling.tril(-1)

    def _trunk(self) -> KernelTrunk:
        """A trunk whose `mean` is still a basis, to be weighted by coefficients."""
        features = self.own.expansion(self._correlation())
        return KernelTrunk(self.design, self.shared.expansion(), features)

    def _penalty(self) -> Tensor:
        # Heavy tails: most slopes are nearly independent, and a few may be tied closely. A lone
        # slope is often tied to the intercept, as in any growth from a common start.
        typical = max(0.25, 2 / max(len(self.design.slopes), 1) ** 2)
        coupling = 2 * (self.coupling.square() / (3 * typical**2)).log1p().sum()
        noise = 0.5 * ((self.log_noise + 2) / 5).square().sum()
        noise = noise + self.likelihood.noise_penalty(self.noise).sum()
        slopes = self.own.term_scale()[1:] / self.own.term.bincount()[self.own.term[1:]]
        noise = noise + self.likelihood.slope_cost * slopes.sum()
        return self.shared.penalty() + self.own.penalty() + coupling + noise

    def _sites(self, rows: Rows, belief: Belief, share: Tensor | float = 1.0) -> Sites:
        return heads.masked_sites(rows, self.likelihood, belief, self.noise, share)

    def _coefficients(self, batches: list[_Expanded], sites: list[Sites]) -> Tensor:
        parts = (eliminate_heads(*batch, own) for batch, own in zip(batches, sites, strict=True))
        total = reduce(lambda a, b: SharedSums(*map(torch.add, a, b)), parts)
        return solve_shared(total).mean

    def _settle(self, batches: list[_Expanded]) -> list[Belief]:
        """Bring the beliefs about the rows' scores into agreement with their sites."""
        beliefs = [heads.first_belief(batch.rows, self.likelihood) for batch in batches]
        for _ in range(0 if self.likelihood.exact else tuning.SETTLING_SWEEPS):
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
            _Expanded(rows, *_parts(trunk, rows))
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
            if sum(part[0].numel() for part in sums) > tuning.PRIOR_ENTRIES:
                break
        free = learn_prior(torch.cat(sums, 2))
        priors = (identity_like(free).lerp(free, trust) for trust in trusts)
        return [_with_features(trunk, torch.linalg.cholesky(prior)) for prior in priors]

    def _compress(self, trunk: KernelTrunk, max_width: int) -> KernelTrunk:
        """Keep the directions of the features that a head could tell from noise."""
        features = _parts(trunk, self.few)[1][:, self.few.input]
        variance, directions = torch.linalg.eigh(features.mT @ features / len(self.few))
        # Straight lines keep their directions however faint, since they grow beyond the data.
        least = tuning.FAINT * self.noise.min() / max(len(self.rows) / self.rows.n_tasks, 16) ** 0.5
        felt = int((variance > least).sum(-1).max())
        width = min(max(felt, len(self.coupling)), max_width if self.smooth else len(self.coupling))
        width = min(width, self._widest) if self.smooth else width
        return _with_features(trunk, directions[..., -width:].flip(-1))


class _Expanded(NamedTuple):
    rows: Rows
    basis: Annotated[Tensor, "outputs inputs basis"]
    features: Annotated[Tensor, "outputs inputs width"]

    def scores(self, coefficients: Annotated[Tensor, "members outputs basis"]) -> Scores:
        mean = (self.basis @ coefficients.movedim(0, -1)).movedim(-1, 0)[..., None]
        features = self.features.expand(len(mean), -1, -1, -1)
        return Scores.of(torch.cat([mean, features], -1), self.rows)


def _parts(trunk: KernelTrunk, rows: Rows) -> tuple[Tensor, Tensor]:
    shared, own, coordinates = trunk.design(rows.inputs)
    return trunk.mean(shared, coordinates)[0], trunk.features(own, coordinates)[0]


def _with_mean(trunk: KernelTrunk, coefficients: Tensor) -> KernelTrunk:
    mean = replace(trunk.mean, mixing=trunk.mean.mixing @ coefficients[..., None])
    mixing = trunk.features.mixing.expand(len(coefficients), -1, -1, -1)
    return KernelTrunk(trunk.design, mean, replace(trunk.features, mixing=mixing))


def _with_features(trunk: KernelTrunk, change: Tensor) -> KernelTrunk:
    return replace(trunk, features=replace(trunk.features, mixing=trunk.features.mixing @ change))
