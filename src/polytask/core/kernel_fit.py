"""Fit the kernel trunk: its scales by the evidence, then its mean and prior in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core import heads
from polytask.core.basis import choose_landmarks, whitener
from polytask.core.evidence import SharedSums, eliminate_heads, learn_prior, solve_shared
from polytask.core.kernel import Design, Expansion, KernelTrunk
from polytask.core.likelihoods import (
    Belief,
    Likelihood,
    Sites,
    expected_log_normal,
    noise_of,
    positive_noise,
)
from polytask.core.rows import Rows

_SCALE_ROWS, _SCALE_TASKS = 4000, 400  # the sample from which the few scales are learnt
_MEAN_ROWS, _MEAN_TASKS = 60_000, 12_000  # and that for the mean and the prior
_BATCH_ROWS = 6000
_PRIOR_ENTRIES = 3_000_000  # of the sums from which the prior is learnt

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

    def expansion(self, correlation: Tensor | None = None) -> Expansion:
        scale = self.coordinate_scale()
        landmarks, linear = self.landmarks * scale, self.term_scale().diag()
        if correlation is not None:
            linear = linear @ correlation
        mixing = torch.block_diag(linear, whitener(landmarks) * self.kernel_scale())
        gain = _size(self.gain - self.gain.mean())  # a common gain would repeat the other scales
        return Expansion(scale, landmarks, (mixing * gain)[None])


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
        self.rows = rows.sample(
            rng, max_rows=_MEAN_ROWS // outputs, max_tasks=_MEAN_TASKS // outputs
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
        optimiser = torch.optim.Rprop(
            [
                {"params": scales, "lr": 0.3, "step_sizes": (0.02 if self.smooth else 1e-4, 0.7)},
                {"params": [self.coupling], "lr": 0.05, "step_sizes": (1e-4, 0.2)},
            ]
        )
        belief, done = heads.first_belief(rows, self.likelihood), 0
        points = self.design(rows.inputs)[2][rows.input]
        for steps, for_mean, for_tasks in rounds:
            with torch.no_grad():
                sites = self.likelihood.sites(rows, belief, noise_of(rows, self.noise))
                noise = float(1 / sites.precision.mean()) if done else 0.0
                self.shared.place_landmarks(points, for_mean, noise / 4, self.rng)
                self.own.place_landmarks(points, for_tasks, noise, self.rng)
            for _ in range(steps):
                trunk = self._trunk()
                [belief] = self._settle(trunk, [rows], [belief], sweeps=1 if done else 3)
                evidence = log_evidence(
                    rows, *_parts(trunk, rows), self.likelihood, belief, self.noise
                )
                optimiser.zero_grad()
                (self._penalty() - evidence).backward()
                optimiser.step()
                done += 1
                on_step(done / sum(steps for steps, *_ in rounds))

    def _trunk(self) -> KernelTrunk:
        """A trunk whose `mean` is still a basis, to be weighted by coefficients."""
        correlation = heads.identity_like(self.coupling) + self.coupling.tril(-1)
        return KernelTrunk(self.design, self.shared.expansion(), self.own.expansion(correlation))

    def _penalty(self) -> Tensor:
        # Heavy tails: most slopes are nearly independent, and a few may be tied closely.
        coupling = 2 * (self.coupling.square() / (3 * 0.25**2)).log1p().sum()
        noise = 0.5 * ((self.log_noise + 2) / 5).square().sum()
        return self.shared.penalty() + self.own.penalty() + coupling + noise

    def _sites(self, rows: Rows, belief: Belief, share: Tensor | float = 1.0) -> Sites:
        return heads.masked_sites(rows, self.likelihood, belief, self.noise, share)

    def _coefficients(self, trunk: KernelTrunk, batches: list[Rows], sites: list[Sites]) -> Tensor:
        parts = (
            eliminate_heads(b, *_parts(trunk, b), s) for b, s in zip(batches, sites, strict=True)
        )
        total = next(parts)
        for part in parts:
            total = SharedSums(total.sums + part.sums, total.half_log_det + part.half_log_det)
        return solve_shared(total)[0]

    @torch.no_grad()
    def _settle(
        self, trunk: KernelTrunk, batches: list[Rows], beliefs: list[Belief], sweeps: int = 7
    ) -> list[Belief]:
        """Bring the beliefs about the rows' scores into agreement with their sites."""
        for _ in range(0 if self.likelihood.exact else sweeps):
            sites = [self._sites(*pair) for pair in zip(batches, beliefs, strict=True)]
            solved = _with_mean(trunk, self._coefficients(trunk, batches, sites)[None])
            for i, rows in enumerate(batches):
                scores = heads.Scores.of(solved(rows.inputs), rows)
                posterior = heads.condition(heads.summarise(rows, scores, sites[i]))
                beliefs[i] = heads.move_towards(beliefs[i], heads.believe(rows, scores, posterior))
        return beliefs

    @torch.no_grad()
    def finish(self, shares: Callable[[Rows], Tensor], max_width: int) -> KernelTrunk:
        """One member for each mask in `shares(rows)`, which is (members, 1, rows)."""
        trunk = self._compress(self._trunk(), max_width)
        batches = self.rows.batches(self.rng, _BATCH_ROWS // len(self.rows.y))
        beliefs = self._settle(
            trunk, batches, [heads.first_belief(b, self.likelihood) for b in batches]
        )
        sites = [
            self._sites(b, belief, shares(b)) for b, belief in zip(batches, beliefs, strict=True)
        ]
        coefficients = [
            self._coefficients(trunk, batches, [Sites(t, p[member]) for t, p in sites])
            for member in range(len(sites[0].precision))
        ]
        trunk = _with_mean(trunk, torch.stack(coefficients))
        if not self.smooth:
            return trunk
        sums: list[Tensor] = []
        for rows, site in zip(batches, sites, strict=True):
            sums.append(heads.summarise(rows, heads.Scores.of(trunk(rows.inputs), rows), site))
            if sum(part[0].numel() for part in sums) > _PRIOR_ENTRIES:
                break
        return _with_features(trunk, learn_prior(torch.cat(sums, 2)))

    def _compress(self, trunk: KernelTrunk, max_width: int) -> KernelTrunk:
        """Keep the directions of the features that a head could tell from noise."""
        features = _parts(trunk, self.few)[1][:, self.few.input]
        variance, directions = torch.linalg.eigh(features.mT @ features / len(self.few))
        # Straight lines keep their directions however faint, since they grow beyond the data.
        felt = int((variance > 1e-4 * self.noise.min()).sum(-1).max())
        width = min(max(felt, len(self.coupling)), max_width if self.smooth else len(self.coupling))
        return _with_features(trunk, directions[..., -width:].flip(-1))


def log_evidence(
    rows: Rows,
    basis: Tensor,
    features: Tensor,
    likelihood: Likelihood,
    belief: Belief,
    noise: Tensor,
) -> Tensor:
    """The sites' evidence, plus what the likelihood has beyond them.

    It is exact for Gaussian noise. Otherwise it is the variational bound where `belief` agrees
    with its sites, and has that bound's gradient there.
    """
    noise = noise_of(rows, noise)
    target, precision = likelihood.sites(rows, belief, noise)
    shared = eliminate_heads(rows, basis, features, Sites(target, precision * rows.observed))
    per_row = 0.5 * (precision / math.tau).log()
    if not likelihood.exact:
        per_row = per_row + likelihood.expected_log_density(rows, belief, noise)
        per_row = per_row - expected_log_normal(target, precision, belief)
    return solve_shared(shared)[1] + (per_row * rows.observed).sum()


def _parts(trunk: KernelTrunk, rows: Rows) -> tuple[Tensor, Tensor]:
    shared, own, coordinates = trunk.design(rows.inputs)
    return trunk.mean(shared, coordinates)[0], trunk.features(own, coordinates)[0]


def _with_mean(trunk: KernelTrunk, coefficients: Tensor) -> KernelTrunk:
    mean = replace(trunk.mean, mixing=trunk.mean.mixing @ coefficients[..., None])
    mixing = trunk.features.mixing.expand(len(coefficients), -1, -1, -1)
    return KernelTrunk(trunk.design, mean, replace(trunk.features, mixing=mixing))


def _with_features(trunk: KernelTrunk, change: Tensor) -> KernelTrunk:
    return replace(trunk, features=replace(trunk.features, mixing=trunk.features.mixing @ change))
