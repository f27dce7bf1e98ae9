"""Baxter's error (4.3), for a trunk and its heads together or for heads on a frozen trunk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from polytask.joint.stacks import ModuleStack, Stack
from polytask.model.arrays import Index
from polytask.model.ragged import Blocks

_SMALL_ERROR, _SMALL_MISS = 1e-6, 0.01  # in the mean square, or in every row (4.2.3)
_RELAX = 0.6  # of the kept weights: saturated nodes would pass the new heads no gradient


class Misfit(NamedTuple):
    """(restarts, tasks) twice."""

    error: Tensor
    n_missed: Tensor


@dataclass(frozen=True)
class HeadGroup:
    """The rows of the tasks whose heads have one architecture."""

    head: Stack
    is_binary: bool  # whether a sigmoid follows the head
    penalty: float
    task: Index  # (rows,) from 0, none skipped
    input: Index
    y: NDArray[np.float64]
    weight: NDArray[np.float64]

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.task, self.input)

    @cached_property
    def _padded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The targets, each row's share of its task, and each task's penalty."""
        mass = np.bincount(self.task, self.weight)
        y, share = (self.blocks.pad(part).mT for part in (self.y, self.weight / mass[self.task]))
        y, share, penalty = (torch.from_numpy(x).float() for x in (y, share, self.penalty / mass))
        return y, share, penalty

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        """Each block's task, and each padded row's input."""
        return torch.from_numpy(self.blocks.task), torch.from_numpy(self.blocks.input)

    def scores(self, heads: Tensor, features: Tensor) -> Tensor:
        """(restarts, tasks, weights) and (…, width, inputs) → (restarts, blocks, 1, length)."""
        task, input = self._places
        padded = features.index_select(-1, input).unflatten(-1, (len(task), -1))
        return self.head(heads.index_select(-2, task), padded.movedim(-3, -2))

    def misfit(self, heads: Tensor, features: Tensor) -> Misfit:
        (y, share, _), scores = self._padded, self.scores(heads, features)
        miss = (scores.sigmoid() if self.is_binary else scores) - y
        is_missed = ~(miss.detach().abs() < _SMALL_MISS) & (share > 0)
        return Misfit(self._mean(miss.square(), heads), self._total(is_missed.float()))

    def loss(self, heads: Tensor, features: Tensor) -> Tensor:
        """Unlike the squared error, the log loss still has a slope where a node is very wrong."""
        y, scores = self._padded[0], self.scores(heads, features)
        return self._mean(
            softplus(scores * (1 - 2 * y)) if self.is_binary else (scores - y) ** 2, heads
        )

    def _mean(self, losses: Tensor, heads: Tensor) -> Tensor:
        _, share, penalty = self._padded
        mean = self._total(losses * share)
        return mean + penalty * heads.square().sum(-1) if self.penalty else mean

    def _total(self, values: Tensor) -> Tensor:
        sums = values.sum((-2, -1))
        totals = sums.new_zeros(*sums.shape[:-1], self.blocks.n_tasks)
        return totals.index_add_(-1, self._places[0], sums)

    def only(self, tasks: Tensor) -> HeadGroup:
        kept = tasks.numpy()[self.task]
        task = np.unique(self.task[kept], return_inverse=True)[1]
        return replace(
            self, task=task, input=self.input[kept], y=self.y[kept], weight=self.weight[kept]
        )


def _judged(error: Tensor, n_missed: Tensor) -> tuple[Tensor, Tensor]:
    return error, (error < _SMALL_ERROR) | (n_missed == 0)


@dataclass(frozen=True)
class HeadsAlone:
    """On a frozen trunk, each task is a problem of its own."""

    group: HeadGroup
    features: Tensor  # (width, inputs)

    @property
    def limits(self) -> Tensor:
        return self.group.head.limits

    def draw(self, rng: np.random.Generator, n_restarts: int) -> Tensor:
        return self.group.head.draw(rng, n_restarts, self.group.blocks.n_tasks)

    def redraw(self, weights: Tensor, rng: np.random.Generator) -> Tensor:
        """The better half of each task's restarts go on, since some need more than a round."""
        rank = self.measure(weights)[0].argsort(0).argsort(0)[..., None]
        return torch.where(rank < len(weights) // 2, weights, self.draw(rng, len(weights)))

    def measure(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        return _judged(*self.group.misfit(weights, self.features))

    def loss(self, weights: Tensor) -> Tensor:
        return self.group.loss(weights, self.features)

    def only(self, problems: Tensor) -> HeadsAlone:
        return replace(self, group=self.group.only(problems))


@dataclass(frozen=True)
class TrunkAndHeads:
    """One problem, whose weights are the trunk's and then every head's."""

    trunk: Stack
    groups: tuple[HeadGroup, ...]
    inputs: Tensor  # (columns, distinct inputs)

    @cached_property
    def _parts(self) -> list[tuple[Stack, int]]:
        return [(self.trunk, 1), *((group.head, group.blocks.n_tasks) for group in self.groups)]

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(stack.limits) * count for stack, count in self._parts]

    @cached_property
    def limits(self) -> Tensor:
        return torch.cat([stack.limits.repeat(count) for stack, count in self._parts])

    def split(self, weights: Tensor) -> list[Tensor]:
        """(restarts, 1 or tasks, weights) for the trunk, and then for each group."""
        parts = zip(weights[:, 0].split(self._sizes, -1), self._parts, strict=True)
        return [part.unflatten(-1, (count, -1)) for part, (_, count) in parts]

    def draw(self, rng: np.random.Generator, n_restarts: int) -> Tensor:
        parts = [stack.draw(rng, n_restarts, count) for stack, count in self._parts]
        if isinstance(self.trunk, ModuleStack):  # which may have been trained already
            parts[0][0] = self.trunk.own
        return _joined(parts)

    def redraw(self, weights: Tensor, rng: np.random.Generator) -> Tensor:
        """Keep the trunk and redraw the heads that misfit. The worst restarts begin afresh."""
        error = self._misfit(weights).error
        rank = error.mean(1).argsort().argsort()[:, None]
        afresh = rank >= len(weights) - len(weights) // 3
        misfits = (error >= error.mean(1, keepdim=True)) | afresh
        masks = [afresh, *misfits.split([count for _, count in self._parts[1:]], 1)]
        parts = zip(
            masks, self.split(self.draw(rng, len(weights))), self.split(weights), strict=True
        )
        return _joined(
            [torch.where(mask[..., None], new, _RELAX * old) for mask, new, old in parts]
        )

    def measure(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        error, n_missed = self._misfit(weights)
        return _judged(error.mean(1, keepdim=True), n_missed.sum(1, keepdim=True))

    def loss(self, weights: Tensor) -> Tensor:
        features, heads = self._run_trunk(weights)
        losses = [
            group.loss(head, features) for group, head in zip(self.groups, heads, strict=True)
        ]
        return torch.cat(losses, 1).mean(1, keepdim=True)

    def only(self, problems: Tensor) -> TrunkAndHeads:
        return self

    def _run_trunk(self, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        trunk, *heads = self.split(weights)
        return self.trunk(trunk[:, 0], self.inputs), heads

    def _misfit(self, weights: Tensor) -> Misfit:
        features, heads = self._run_trunk(weights)
        each = [
            group.misfit(head, features) for group, head in zip(self.groups, heads, strict=True)
        ]
        return Misfit(*(torch.cat(part, 1) for part in zip(*each, strict=True)))


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten(1) for part in parts], 1)[:, None]
