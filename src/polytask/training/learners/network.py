"""The built-in network as gradient descent sees it, with its gradient written out by hand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, Any, Protocol

import numpy as np

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Trunk
from polytask.model.trunks.neural import Layer, NeuralTrunk, by_output, encode
from polytask.training import tuning
from polytask.training.learners.base import Job
from polytask.training.learners.design import fit_ramps

PullBack = Callable[[TrunkOutputs], list[Array]]  # from the outputs' gradient to the weights'
Change = Annotated[Floats, "members outputs 1+width 1+width"]


class Trainable(Protocol):
    """A trunk in training. Its weights may be arrays or tensors, and the rest is NumPy."""

    weights: list[Array]
    statistics: list[Array]  # that training moves too, as it does batch normalisation's

    def prepare(self, inputs: Floats) -> Array:
        """Do the part of the work that training does not change."""

    def run(self, prepared: Array, *, training: bool = False) -> tuple[TrunkOutputs, PullBack]: ...

    def trunk(self, change: Change) -> Trunk:
        """Freeze the weights into a trunk, whose outputs are multiplied by `change`."""

    def random_state(self) -> dict[str, Array]:
        """Give the state of any generator that it draws from, for a checkpoint."""
        return {}

    def restore(self, state: dict[str, Array]) -> None:
        """Go on from a checkpoint's `random_state`."""
        return


class Network(Trainable):
    """Two SiLU layers and a linear skip, for each member.

    The first layer and the skip read the same inputs and a column of ones, so they are one matrix.
    """

    xp: Any = np  # or torch, whose tensors take the same code

    def __init__(self, job: Job) -> None:
        x, members = job.split.rows.inputs[job.split.rows.input], job.folds.count
        hidden = hidden_units(job.rows.y.size)
        self._ramps, self._gain, self._outputs = fit_ramps(x), np.ones(x.shape[1]), len(job.rows.y)
        encoded = encode(x, self._ramps, self._gain)
        length, fan_in = max(math.sqrt((encoded**2).sum(1).mean()), 1e-3), encoded.shape[1]
        first = _draw(job, (members, hidden, fan_in), 1 / length, 0.5)
        second = _draw(job, (members, hidden, hidden), hidden**-0.5, 0.1)
        readout = first_readout(job, hidden)
        skip = np.zeros((*readout.bias.shape[:2], fan_in), np.float32)
        entry = np.block([[first.weight, first.bias], [skip, readout.bias]])
        self.weights = list(
            map(self.to_device, (entry, second.weight, second.bias, readout.weight))
        )
        self.statistics = []

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def prepare(self, inputs: Floats) -> Array:
        x = np.column_stack([encode(inputs, self._ramps, self._gain), np.ones(len(inputs))])
        return self.to_device(x.astype(np.float32))

    def run(self, prepared: Array, *, training: bool = False) -> tuple[TrunkOutputs, PullBack]:
        (entry, second, bias, readout), x = self.weights, prepared
        hidden = second.shape[1]
        entered = (entry.reshape(-1, x.shape[1]) @ x.T).reshape(len(entry), -1, len(x))
        lower, lower_gate = self._silu(entered[:, :hidden])
        upper, upper_gate = self._silu(second @ lower + bias)
        outputs = readout @ upper + entered[:, hidden:]

        def pull_back(gradient: TrunkOutputs) -> list[Array]:
            by_outputs = self.to_device(gradient.mT.reshape(outputs.shape))
            by_upper = _through_silu(readout.mT @ by_outputs, upper, upper_gate)
            by_lower = _through_silu(second.mT @ by_upper, lower, lower_gate)
            by_entered = self.xp.concat([by_lower, by_outputs], 1).reshape(-1, len(x))
            return [
                (by_entered @ x).reshape(entry.shape),
                by_upper @ lower.mT,
                by_upper.sum(-1)[..., None],
                by_outputs @ upper.mT,
            ]

        return by_output(self.to_host(outputs), self._outputs), pull_back

    def _silu(self, x: Array) -> tuple[Array, Array]:
        """Give x · sigmoid(x), and that sigmoid. A tanh is quick, and cannot overflow."""
        gate = x * 0.5
        self.xp.tanh(gate, out=gate)
        gate += 1
        gate *= 0.5
        return x * gate, gate

    def trunk(self, change: Change) -> NeuralTrunk:
        entry, second, bias, readout = map(self.to_host, self.weights)
        first, skip = np.split(entry, [second.shape[1]], 1)
        readout, skip = (remixed(weight, change) for weight in (readout, skip))
        layers = (
            Layer(*np.split(first, [-1], -1)),
            Layer(second, bias),
            Layer(readout, skip[..., -1:]),
        )
        return NeuralTrunk(self._ramps, self._gain, *layers, skip[..., :-1], self._outputs)


def hidden_units(n_cells: int) -> int:
    """Choose the layers' width. Only large tables gain from wide ones."""
    return int(np.clip(math.sqrt(n_cells / tuning.ROWS_PER_WEIGHT), tuning.NARROW, tuning.WIDE))


def _through_silu(gradient: Array, value: Array, gate: Array) -> Array:
    """Multiply a gradient, in place, by SiLU's derivative: gate + value · (1 − gate)."""
    slope = 1 - gate
    slope *= value
    slope += gate
    gradient *= slope
    return gradient


def remixed(weight: Annotated[Floats, "members fan_out k"], change: Change) -> Floats:
    """Change the weights of a last layer, so that its outputs are multiplied by `change`."""
    mixed = change.mT @ weight.reshape(*change.shape[:3], -1)
    return np.asarray(mixed.reshape(weight.shape), weight.dtype)


def first_readout(job: Job, fan_in: int) -> Layer:
    """Start as a random intercept: the first feature is constant, and the others are faint."""
    each = 1 + min(tuning.NEURAL_WIDTH, 1 + math.ceil(len(job.rows) / job.rows.n_tasks))
    shape = job.folds.count, len(job.rows.y) * each, fan_in
    layer = _draw(job, shape, 0.1 / math.sqrt(fan_in), 0)
    layer.bias[:, 1::each] = 0.6
    return layer


def _draw(job: Job, shape: tuple[int, int, int], deviation: float, bias: float) -> Layer:
    parts = job.rng.normal(0, deviation, shape), job.rng.normal(0, bias, (*shape[:2], 1))
    return Layer(*(part.astype(np.float32) for part in parts))
