"""A fitted model: weighted families of trunks, and how their heads learn and predict."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytask.model.heads import linear as heads
from polytask.model.likelihoods.base import Belief, Likelihood, noise_of
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import KernelTrunk
from polytask.model.trunks.neural import ModuleTrunk, NeuralTrunk

Trunk = KernelTrunk | NeuralTrunk | ModuleTrunk


@dataclass(frozen=True)
class Family:
    """A trunk whose members count equally."""

    trunk: Trunk
    noise: Tensor  # (members, outputs, kinds)
    weight: float = 1.0

    @torch.no_grad()
    def scores(self, rows: Rows) -> heads.Scores:
        return heads.Scores.of(self.trunk(rows.inputs), rows)


@dataclass(frozen=True)
class HeadRules:
    """The choices about heads that are made on held-out rows."""

    noise_prior_rows: float = 8.0  # how many rows it takes to move a task's noise halfway
    distrust_noisy_tasks: bool = False  # whether a noisy task's head stays nearer the prior
    forgetting: float = 0.0  # a row counts by exp(-forgetting · its age)


class Memory(NamedTuple):
    """All that some tasks' heads know. Tasks are the third axis of each tensor."""

    sums: tuple[Tensor, ...]  # for each family: (members, outputs, tasks, width + 1, width + 1)
    n_rows: Tensor  # (members or 1, outputs, tasks)
    mass: Tensor  # like `n_rows`, but fading with age
    latest: Tensor  # (members or 1, 1, tasks) the time of the last row; -inf if there is none


class Forecast(NamedTuple):
    """A Gaussian over each row's score, and the noise around it: (members, outputs, rows)."""

    mean: Tensor
    var: Tensor
    noise: Tensor

    @property
    def belief(self) -> Belief:
        return Belief(self.mean, self.var)


def mix(forecasts: Forecast, weights: Tensor) -> Forecast:
    """Match the moments of a mixture along the first axis."""
    weights = weights.reshape(-1, *(1,) * (forecasts.mean.dim() - 1))
    mean = (weights * forecasts.mean).sum(0)
    var = (weights * (forecasts.var + (forecasts.mean - mean) ** 2)).sum(0)
    return Forecast(mean, var, (weights * forecasts.noise).sum(0))


@dataclass(frozen=True)
class Blend:
    families: tuple[Family, ...]
    likelihood: Likelihood
    rules: HeadRules = field(default_factory=HeadRules)

    def scores(self, rows: Rows) -> list[heads.Scores]:
        return [family.scores(rows) for family in self.families]

    def member_weights(self) -> Tensor:
        shares = [f.weight / len(f.noise) for f in self.families for _ in f.noise]
        return self.families[0].noise.new_tensor(shares)

    def remember(
        self,
        rows: Rows,
        scores: list[heads.Scores],
        earlier: Memory | None = None,
        shown: Tensor | None = None,
    ) -> Memory:
        """What the tasks know after these rows, or after those of them that are `shown`."""
        task = torch.as_tensor(rows.task, device=rows.y.device)
        shown = torch.ones_like(rows.y[None, :1]) if shown is None else shown
        time = torch.where(shown > 0, rows.y.new_tensor(rows.time), -math.inf)
        never = time.new_full((len(time), 1, rows.n_tasks), -math.inf)
        before = never if earlier is None else earlier.latest
        latest = before.scatter_reduce(-1, task.expand_as(time), time, "amax")
        share, kept = shown * self._fade(latest[..., task] - time), self._fade(latest - before)

        def per_task(values: Tensor) -> Tensor:
            values = values * rows.observed
            total = values.new_zeros(*values.shape[:2], rows.n_tasks)
            return total.scatter_add_(-1, task.expand_as(values), values)

        count, mass = per_task(shown), per_task(share)
        old: list[Tensor | float] = [0.0] * len(scores)
        if earlier is not None:
            count, mass = count + earlier.n_rows, mass + kept * earlier.mass
            old = [kept[..., None, None] * sums for sums in earlier.sums]
        sums = tuple(
            heads.absorb(rows, score, self.likelihood, family.noise, share, start)
            for family, score, start in zip(self.families, scores, old, strict=True)
        )
        return Memory(sums, count, mass, latest)

    def _fade(self, age: Tensor) -> Tensor:
        return (-self.rules.forgetting * age.nan_to_num(0, 0, 0)).exp()

    def posteriors(
        self, memory: Memory, continuous: Tensor
    ) -> Iterator[tuple[heads.Posterior, Tensor]]:
        """Each family's heads, and each task's noise over the common one, if `continuous`."""
        for sums in memory.sums:
            posterior = heads.condition(sums)
            ratio = heads.noise_ratio(sums, posterior, memory.mass, self.rules.noise_prior_rows)
            ratio = torch.where(continuous, ratio, 1.0)
            if self.rules.distrust_noisy_tasks:
                posterior = heads.condition(sums / ratio[..., None, None])
            yield posterior, ratio

    def forecasts(self, rows: Rows, scores: list[heads.Scores], memory: Memory) -> list[Forecast]:
        """Each family's forecast, member by member."""
        some_row = np.unique(rows.task, return_index=True)[1]
        posteriors = self.posteriors(memory, self.likelihood.is_continuous(rows)[:, some_row])
        forecasts = []
        for family, score, (posterior, ratio) in zip(
            self.families, scores, posteriors, strict=True
        ):
            belief, per_row = heads.believe(rows, score, posterior), ratio[..., rows.task]
            var = belief.var if self.rules.distrust_noisy_tasks else belief.var * per_row
            forecasts.append(Forecast(belief.mean, var, noise_of(rows, family.noise) * per_row))
        return forecasts

    def joined_heads(self, memory: Memory, continuous: Tensor) -> Tensor:
        """(outputs, 1 + total width, tasks): `represent` times these gives the blended scores."""
        members = [mean for p, _ in self.posteriors(memory, continuous) for mean in p.mean]
        parts = [w.sqrt() * mean for w, mean in zip(self.member_weights(), members, strict=True)]
        return torch.cat([torch.ones_like(parts[0][..., :1]), *parts], -1).mT

    def predict(self, rows: Rows, memory: Memory) -> Forecast:
        """The members' mixture: (outputs, rows)."""
        each = self.forecasts(rows, self.scores(rows), memory)
        return mix(Forecast(*map(torch.cat, zip(*each, strict=True))), self.member_weights())

    @torch.no_grad()
    def represent(self, inputs: Tensor) -> Tensor:
        """The blended mean, then all members' features: (outputs, inputs, 1 + total width).

        Squared distances between these are expected squared differences of scores over tasks.
        """
        members = [member for family in self.families for member in family.trunk(inputs)]
        weighted = list(zip(self.member_weights(), members, strict=True))
        mean = torch.stack([weight * member[..., :1] for weight, member in weighted]).sum(0)
        return torch.cat(
            [mean, *(weight.sqrt() * member[..., 1:] for weight, member in weighted)], -1
        )
