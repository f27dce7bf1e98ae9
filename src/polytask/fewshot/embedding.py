"""What a few-shot classifier learns: an embedding, and a centroid for each class."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special
from sklearn.metrics.pairwise import euclidean_distances
from torch import Tensor, nn

from polytask.encoding.labels import Label
from polytask.errors import PolytaskError
from polytask.fewshot.episodes import Tuning, members, tune, tuning_episodes
from polytask.fewshot.features import ImageFeatures, TableFeatures
from polytask.fewshot.metric import JUNK, ON_SPHERE
from polytask.fewshot.training import MetricTrainer, Recipe, class_batches, embed
from polytask.model.arrays import Floats, Index
from polytask.model.ragged import rank_within

_VALIDATED = 0.4  # the share of the steps for which some rows and classes are held out
_INPUT_SHARES = (0.0, 0.25, 0.5, 0.75, 0.9)
_MAX_KEPT_INPUTS = 4096
_MAX_TUNING_ROWS = 3000


@dataclass(frozen=True)
class Embedding:
    features: TableFeatures | ImageFeatures
    network: nn.ModuleList  # of one
    on_sphere: bool
    input_gain: float = 0.0  # a trunk taught few classes drops much of what tells new ones apart
    softness: float = 1.0
    radius: float = 1.0

    def __call__(self, inputs: Tensor) -> Floats:
        points = embed(self.network[0], inputs, on_sphere=self.on_sphere)
        return _joined(points, inputs, self.input_gain)


def _joined(points: Tensor, inputs: Tensor, gain: float) -> Floats:
    return (torch.cat([points, gain * inputs.flatten(1)], 1) if gain else points).cpu().numpy()


def learn_embedding(
    start: Embedding,
    inputs: Tensor,
    labels: Index,
    recipe: Recipe,
    steps: int,
    rng: np.random.Generator,
    on_step: Callable[[float], None],
) -> Embedding:
    """Train with some rows and classes held out, tune on those, and go on with all of them."""
    trainer, done = MetricTrainer(start.network[0], recipe, inputs.device), itertools.count(1)
    n_classes, first = int(labels.max()) + 1, round(_VALIDATED * steps)

    def train(rows: Index, count: int) -> None:
        batches = class_batches(inputs, labels, rows, recipe.augment, rng)
        trainer.train(batches, count, n_classes, lambda: on_step(next(done) / steps))

    unseen, held = _hold_out(labels, rng)
    train(np.flatnonzero(~unseen & ~held), first)
    tuned = _tuned(start, inputs, labels, [unseen, held], rng, blend=recipe.loss == "softmax")
    train(np.arange(len(labels)), steps - first)
    if tuned is None:  # too few rows to hold any out
        tuned = _tuned(start, inputs, labels, [labels >= JUNK], rng, blend=False) or start
    if not np.isfinite(tuned(inputs[:100])).all():
        raise PolytaskError("Training diverged: the trunk's outputs are no longer finite.")
    start.network.cpu().eval().requires_grad_(False)
    return tuned


def _hold_out(labels: Index, rng: np.random.Generator) -> tuple[np.typing.NDArray[np.bool_], ...]:
    """Masks of the rows of a few whole classes, and of a fifth of the larger classes' rows."""
    n_classes, group = int(labels.max()) + 1, labels - JUNK
    n_unseen = int(np.clip(n_classes // 10, 2 + (n_classes >= 8), 50)) if n_classes >= 5 else 0
    unseen = np.isin(labels, rng.choice(n_classes, n_unseen, replace=False))
    spare = np.bincount(group)[group] // 5
    held = (rank_within(group, rng.random(len(group))) < spare) & (spare >= 2) & ~unseen
    watched = np.isin(labels, [JUNK, *rng.permutation(n_classes)[:50]])
    return unseen, held & watched


def _tuned(
    start: Embedding,
    inputs: Tensor,
    labels: Index,
    masks: list[np.typing.NDArray[np.bool_]],
    rng: np.random.Generator,
    *,
    blend: bool,
) -> Embedding | None:
    rows = rng.permutation(np.flatnonzero(np.any(masks, axis=0)))[:_MAX_TUNING_ROWS]
    if not len(rows):
        return None
    groups = [members(np.where(mask[rows], labels[rows], JUNK), more_than=1) for mask in masks]
    if not (trials := tuning_episodes(groups, rng)):
        return None
    x, junk = inputs[rows], np.flatnonzero(labels[rows] == JUNK)
    points = embed(start.network[0], x, on_sphere=start.on_sphere)
    if not points.isfinite().all():
        return None
    shares = _INPUT_SHARES if blend and x[0].numel() <= _MAX_KEPT_INPUTS else (0.0,)
    ratio = float(points.var(0).sum() / x.var(0).sum().clamp_min(1e-12))
    options: dict[float, Tuning] = {
        gain: tune(_joined(points, x, gain), trials, junk)
        for gain in ((ratio * share / (1 - share)) ** 0.5 for share in shares)
    }
    gain, best = min(options.items(), key=lambda option: option[1].loss)
    return replace(start, input_gain=gain, softness=best.softness, radius=best.radius)


@dataclass(frozen=True)
class Centroids:
    """Sums rather than means, so that a class can gain rows."""

    embedding: Embedding
    classes: tuple[Label, ...]  # sorted; junk is among them, with no rows
    sums: Tensor  # (classes, width)
    counts: Tensor  # (classes,)
    label_column: str = "y"

    def chances(self, points: Floats) -> Floats:
        """A class with no rows is the junk, which is as near as the nearest class's boundary."""
        counts = self.counts.numpy()
        real = counts > 0
        centres = self.sums.numpy()[real] / counts[real, None]
        squared, inflation = (
            euclidean_distances(points, centres, squared=True),
            1 + 1 / counts[real],
        )
        distances = np.empty((len(points), len(counts)))
        distances[:, real] = squared
        distances[:, ~real] = self.embedding.radius * inflation[squared.argmin(1), None]
        return special.softmax(-distances / (self.embedding.softness * inflation.mean()), axis=1)


def starting_embedding(
    features: TableFeatures | ImageFeatures, network: nn.Module, loss: str
) -> Embedding:
    return Embedding(features, nn.ModuleList([network]), on_sphere=loss in ON_SPHERE)
