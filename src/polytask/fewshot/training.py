"""Train an embedding on batches that hold a few rows of each of many classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from polytask.fewshot import augment, metric
from polytask.fewshot.embedders import Embedder, ImageEmbedder, TableEmbedder
from polytask.model.arrays import Index
from polytask.training.learners.adam import AutogradAdamW, warm_then_cool

BATCH_ROWS = 256
_RATE, _DECAY = 0.004, 0.05
_EMBEDDED_VALUES = 400_000  # of the inputs, at a time
_DISTANCE_STEPS = 1500


@dataclass(frozen=True)
class Recipe:
    loss: str
    temperature: float | None  # learnt, if None
    augment: str


class ClassBatch(NamedTuple):
    inputs: Tensor
    labels: Tensor


def run(network: nn.Module, inputs: Tensor) -> Tensor:
    dtype = next((weight.dtype for weight in network.parameters()), torch.float32)
    if isinstance(network, ImageEmbedder):
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    return network(inputs.to(dtype)).reshape(len(inputs), -1).float()


@torch.no_grad()
def embed(network: nn.Module, inputs: Tensor, *, on_sphere: bool) -> Tensor:
    size = max(_EMBEDDED_VALUES // inputs[0].numel(), 1)
    points = torch.cat([run(network.eval(), chunk) for chunk in inputs.split(size)]).double()
    return normalize(points) if on_sphere else points


def class_batches(
    inputs: Tensor, labels: Index, rows: Index, augmentation: str, rng: np.random.Generator
) -> Iterator[ClassBatch]:
    """Endless batches from these rows. Each turn of a class counts as a class of its own."""
    junk, rows = rows[labels[rows] == metric.JUNK], rows[labels[rows] != metric.JUNK]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, starts, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    turns = augment.N_TURNS if augmentation == "turns" else 1
    ways = min(len(sizes) * turns, BATCH_ROWS // 2)
    each = int(np.clip(BATCH_ROWS // ways, 2, max(sizes.max(), 2)))
    while True:
        drawn = rng.choice(len(sizes) * turns, ways, replace=False)
        size, start = sizes[drawn // turns, None], starts[drawn // turns, None]
        # Steps of random length, which all together go less than once round the class.
        steps = rng.integers(1, np.maximum(size // each, 1) + 1, (ways, each))
        chosen = rows[start + (rng.integers(size) + steps.cumsum(1)) % size].ravel()
        strays = rng.choice(junk, min(len(junk), BATCH_ROWS // 4), replace=False)
        own = np.append(drawn.repeat(each), np.full(len(strays), metric.JUNK))
        batch, label = inputs[np.append(chosen, strays)], torch.as_tensor(own, device=inputs.device)
        if turns > 1:
            batch = augment.turn(batch, label % turns)
        if augmentation != "none" and batch.dim() == 4:
            batch = augment.jitter(batch, rng)
        yield ClassBatch(batch, label)


class MetricTrainer:
    def __init__(self, network: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self._network, self._recipe = network, recipe
        start = recipe.temperature or (0.2 if recipe.loss == "softmax" else 1.0)
        self._log_temperature = torch.tensor(math.log(start), device=device)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._optimisers = [AutogradAdamW(weights, _RATE, _DECAY)] if weights else []
        if recipe.temperature is None:
            self._optimisers.append(AutogradAdamW([self._log_temperature], _RATE, 0.0))

    def train(
        self, batches: Iterator[ClassBatch], steps: int, n_classes: int, on_step: Callable[[], None]
    ) -> None:
        """One cycle of the learning rate."""
        network, loss = self._network.train(), self._recipe.loss
        for step, (inputs, labels) in zip(range(steps), batches, strict=False):
            with half_precision(network, inputs.device):
                points = run(network, inputs)
            points = normalize(points) if loss in metric.ON_SPHERE else points
            temperature = self._log_temperature.exp()
            value = metric.class_loss(loss, points, labels, temperature, n_classes)
            if value.requires_grad:
                value.backward()
            for optimiser in self._optimisers:
                optimiser.rate = _RATE * warm_then_cool(step / steps)
                optimiser.descend()
            on_step()


def half_precision(network: nn.Module, device: torch.device) -> torch.autocast:
    pays = has_native_bfloat16(device) and isinstance(network, ImageEmbedder)
    return torch.autocast("cpu", torch.bfloat16, pays)


def match_distances(
    inputs: Tensor,
    target: Callable[[Index], Tensor],
    width: int,
    rng: np.random.Generator,
    *,
    squared: bool,
) -> Embedder:
    """A network whose outputs are as far apart as `target(rows)` says: error (6.1).

    Its distances are squared Euclidean or, to match a metric, sums of absolute differences.
    """
    network = TableEmbedder(inputs.shape[1], width)
    optimiser = AutogradAdamW(list(network.parameters()), _RATE, _DECAY)
    for step in range(_DISTANCE_STEPS):
        rows = rng.choice(len(inputs), min(len(inputs), BATCH_ROWS // 2), replace=False)
        points = run(network, inputs[rows])
        distance = metric.squared_distances(points) if squared else torch.cdist(points, points, p=1)
        (metric.mismatch(distance / width, target(rows)) / len(rows) ** 2).backward()
        optimiser.rate = _RATE * warm_then_cool(step / _DISTANCE_STEPS)
        optimiser.descend()
    return network


def has_native_bfloat16(device: torch.device) -> bool:
    """Test for built-in bfloat16, which is then several times faster than float32."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
