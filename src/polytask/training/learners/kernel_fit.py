"""Fit the kernel trunk: its scales by the evidence, then its mean and prior in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, identity_like
from polytask.model.beliefs import Scores, Sites
from polytask.model.heads import linear as heads
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import KernelTrunk
from polytask.training import tuning
from polytask.training.learners.base import Job
from polytask.training.learners.design import fit_design
from polytask.training.learners.evidence import (
    SharedSums,
    eliminate_heads,
    learn_prior,
    solve_shared,
)
from polytask.training.learners.scales import Rounds, Scales

_BATCH_ROWS = 6000


class _Expanded(NamedTuple):
    rows: Rows
    basis: Annotated[Floats, "outputs inputs basis"]
    features: Annotated[Floats, "outputs inputs width"]

    def rounded(self, dtype: Any) -> _Expanded:
        return _Expanded(self.rows, *(part.astype(dtype, copy=False) for part in self[1:]))

    def scores(self, coefficients: Annotated[Floats, "members outputs basis"]) -> Scores:
        mean = np.moveaxis(self.basis @ np.moveaxis(coefficients, 0, -1), -1, 0)
        features = self.rows.blocks.from_inputs(self.features)
        features = np.broadcast_to(features, (len(mean), *features.shape))
        return Scores(mean[..., self.rows.input] + self.rows.offset, features)


class KernelFit:
    """Call `learn`, and then `finish` for each set of members."""

    def __init__(
        self, job: Job, *, smooth: bool, has_slopes: bool = True, has_ramps: bool = True
    ) -> None:
        self._likelihood, self._rng, self._smooth = job.likelihood, job.rng, smooth
        outputs, shrink = len(job.rows.y), math.isqrt(len(job.rows.y))
        self._budget = min(max(tuning.MANY_OUTPUTS / outputs, 1 / 8), 1)  # each output has a basis
        affordable = math.isqrt(tuning.SUM_ENTRIES // (job.n_tasks * outputs))
        self._max_width = min(tuning.MAX_WIDTH, max(affordable, 8))
        more = 1 if smooth else tuning.LINEAR_SAMPLE_FACTOR
        self._rows = job.rows.sample(
            job.rng,
            max_rows=more * tuning.MEAN_ROWS // outputs,
            max_tasks=more * tuning.MEAN_TASKS // outputs,
        )
        design = fit_design(
            self._rows, round(self._budget * tuning.RAMP_BUDGET) * smooth * has_ramps
        )
        design = design if has_slopes else replace(design, slopes=design.slopes[:0])
        sample = job.rows.sample(
            job.rng, max_rows=tuning.SCALE_ROWS // shrink, max_tasks=tuning.SCALE_TASKS // shrink
        )
        self.scales = Scales(sample, job.likelihood, design, job.groups)

    @property
    def _width_cap(self) -> int:
        """The most features that a head may have.

        Small tasks cannot tell many apart, and they are slow.
        """
        rows = self._rows
        return tuning.LEAST_WIDTH + round(tuning.WIDTH_PER_ROW * len(rows) / rows.n_tasks)

    def learn(self, rounds: Rounds, on_step: Callable[[float], None]) -> None:
        def affordable(steps: int, for_mean: int, for_tasks: int) -> tuple[int, int, int]:
            for_mean, for_tasks = (
                math.ceil(self._budget * count) for count in (for_mean, for_tasks)
            )
            return steps, for_mean, min(for_tasks, self._width_cap)

        self.scales.learn([affordable(*plan) for plan in rounds], self._rng, on_step)

    def finish(
        self, masks: Callable[[Rows], Floats], free_shares: Sequence[float]
    ) -> tuple[KernelTrunk, list[Floats]]:
        """Solve the trunk, with a member for each mask in `masks(rows)`: (members, 1, rows).

        There is a change of its features for each of `free_shares`: the weight, against the
        kernel's own prior, of a free covariance of the heads, which fits unusual shapes but can
        overfit small tasks.
        """
        batches = self._batches
        sites = [
            Sites(target, precision * masks(batch.rows))
            for batch, (target, precision) in zip(batches, self._converged_sites, strict=True)
        ]
        n_members = len(sites[0].precision)
        # The folds' members are only compared, so float32 may do for them.
        solved = self._rounded(sites[0]) if n_members > 1 else batches
        coefficients = np.stack(
            [_coefficients(solved, [Sites(t, p[i]) for t, p in sites]) for i in range(n_members)]
        )
        trunk = _with_mean(self._trunk, coefficients)
        if not any(free_shares):
            return trunk, [np.eye(trunk.width) for _ in free_shares]
        sums: list[Floats] = []
        for batch, site in zip(batches, sites, strict=True):
            sums.append(heads.summarise(batch.rows, batch.scores(coefficients), site))
            if sum(part[0].size for part in sums) > tuning.PRIOR_ENTRIES:
                break
        free = learn_prior(np.concatenate(sums, 2))
        priors = (share * free + (1 - share) * identity_like(free) for share in free_shares)
        return trunk, list(map(np.linalg.cholesky, priors))

    @cached_property
    def _trunk(self) -> KernelTrunk:
        """The trunk, with only those directions of its features that stand out from the noise."""
        trunk, sample, rows = self.scales.trunk(), self.scales.rows, self._rows
        _, varying, coordinates = trunk.design(sample.inputs)
        features = trunk.features(varying, coordinates)[0][:, sample.input]
        variance, directions = np.linalg.eigh(features.mT @ features / len(sample))
        # Straight lines keep their directions however faint, since they grow beyond the data.
        width = len(self.scales.coupling)
        if self._smooth:
            least = (
                tuning.MIN_FEATURE_VARIANCE
                * self.scales.noise.min()
                / max(len(rows) / rows.n_tasks, 16) ** 0.5
            )
            n_above_noise = int((variance > least).sum(-1).max())
            width = min(max(n_above_noise, width), self._max_width, self._width_cap)
        return with_features(trunk, directions[..., ::-1][..., :width])

    @cached_property
    def _batches(self) -> list[_Expanded]:
        def expanded(rows: Rows) -> _Expanded:
            shared, varying, coordinates = self._trunk.design(rows.inputs)
            parts = (
                self._trunk.mean(shared, coordinates),
                self._trunk.features(varying, coordinates),
            )
            return _Expanded(rows, *(np.ascontiguousarray(part[0]) for part in parts))

        return list(map(expanded, self._rows.batches(self._rng, _BATCH_ROWS // len(self._rows.y))))

    def _rounded(self, first: Sites) -> list[_Expanded]:
        """Round the batches to the least precision that will do.

        `first` are the first one's sites.
        """
        precision = first.precision * len(self._batches)
        dtype = self.scales.dtype(self._batches[0].rows, first._replace(precision=precision))
        return [batch.rounded(dtype) for batch in self._batches]

    @cached_property
    def _converged_sites(self) -> list[Sites]:
        """Each batch's sites, once they agree with the beliefs about its rows' scores."""
        likelihood, noise, batches = self._likelihood, self.scales.noise, self._batches
        beliefs = [heads.first_belief(batch.rows, likelihood) for batch in batches]
        sweeps = 0 if likelihood.exact else tuning.SITE_SWEEPS
        if batches[0].rows is self.scales.rows:
            beliefs, sweeps = [self.scales.belief], min(sweeps, tuning.WARM_SITE_SWEEPS)

        def all_sites() -> list[Sites]:
            each = zip(batches, beliefs, strict=True)
            return [
                heads.masked_sites(b.rows, likelihood, belief, noise, 1.0) for b, belief in each
            ]

        for _ in range(sweeps):
            sites = all_sites()
            coefficients = _coefficients(self._rounded(sites[0]), sites)[None]
            before = np.concatenate([belief.mean for belief in beliefs], -1)
            for i, batch in enumerate(batches):
                rows, scores = batch.rows, batch.scores(coefficients)
                posterior = heads.condition(heads.summarise(rows, scores, sites[i]))
                beliefs[i] = heads.move_towards(beliefs[i], heads.believe(rows, scores, posterior))
            moved = np.concatenate([belief.mean for belief in beliefs], -1) - before
            if np.sqrt(np.mean(moved**2)) < tuning.SETTLED_SITES:
                break
        return all_sites()


def _coefficients(batches: list[_Expanded], sites: list[Sites]) -> Floats:
    parts = (eliminate_heads(*batch, site) for batch, site in zip(batches, sites, strict=True))
    return solve_shared(reduce(lambda a, b: SharedSums(*map(np.add, a, b)), parts)).mean


def _with_mean(trunk: KernelTrunk, coefficients: Floats) -> KernelTrunk:
    mean = replace(trunk.mean, mixing=trunk.mean.mixing @ coefficients[..., None])
    mixing = trunk.features.mixing.repeat(len(coefficients), 0)
    return KernelTrunk(trunk.design, mean, replace(trunk.features, mixing=mixing))


def with_features(trunk: KernelTrunk, change: Floats) -> KernelTrunk:
    return replace(trunk, features=replace(trunk.features, mixing=trunk.features.mixing @ change))
