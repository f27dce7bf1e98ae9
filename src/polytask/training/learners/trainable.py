"""Neural trunks as gradient descent sees them: their starting weights, and their parameters."""

from __future__ import annotations

import copy
import math
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from polytask.model.arrays import Floats
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.module import ModuleTrunk, run_copies
from polytask.model.trunks.neural import Layer, NeuralTrunk, encode
from polytask.training import tuning
from polytask.training.learners.base import Job
from polytask.training.learners.design import fit_ramps
from polytask.training.scale.devices import has_native_bfloat16, to_torch


class Trainable(Protocol):
    trunk: Any

    def parameters(self) -> list[Tensor]: ...

    def state(self) -> list[Tensor]:
        """The parameters, and running statistics that must be averaged with them."""
        return self.parameters()

    def last_weights(self) -> list[Tensor]:
        """Those in which the outputs are linear: (members, outputs * (1 + width), …)."""

    def prepare(self, inputs: Tensor) -> Tensor:
        """The part that training does not change, in training's precision."""
        return inputs

    def run(self, prepared: Tensor, *, training: bool = False) -> TrunkOutputs: ...


class TrainableNetwork(Trainable):
    def __init__(self, job: Job, hidden: int) -> None:
        x, members = job.split.rows.inputs[job.split.rows.input], job.folds.count
        ramps, gain = fit_ramps(x), np.ones(x.shape[1])
        encoded = encode(x, ramps, gain)
        length, fan_in = max(math.sqrt((encoded**2).sum(1).mean()), 1e-3), encoded.shape[1]
        first = _draw(job, (members, hidden, fan_in), 1 / length, 0.5)
        second = _draw(job, (members, hidden, hidden), hidden**-0.5, 0.1)
        readout = _readout(job, hidden)
        skip = readout.bias.new_zeros(*readout.bias.shape[:2], fan_in)
        ramps, gain = to_torch((ramps, gain), job.device)
        self.trunk = NeuralTrunk(ramps, gain, first, second, readout, skip, len(job.rows.y))
        is_quicker = hidden >= tuning.WIDE and has_native_bfloat16(skip.device)
        self.dtype = torch.bfloat16 if is_quicker else torch.float32

    def parameters(self) -> list[Tensor]:
        layers = (self.trunk.first, self.trunk.second, self.trunk.readout)
        return [self.trunk.skip, *(part for layer in layers for part in (layer.weight, layer.bias))]

    def last_weights(self) -> list[Tensor]:
        return [self.trunk.readout.weight, self.trunk.readout.bias, self.trunk.skip]

    def prepare(self, inputs: Tensor) -> Tensor:
        return encode(inputs, self.trunk.ramps, self.trunk.gain).to(self.dtype)

    def run(self, prepared: Tensor, *, training: bool = False) -> TrunkOutputs:
        return self.trunk.run(prepared)


class TrainableModule(Trainable):
    def __init__(self, job: Job, module: nn.Module) -> None:
        x = to_torch(job.split.rows.inputs[job.split.rows.input[:2]], job.device)
        copies = nn.ModuleList(copy.deepcopy(module) for _ in range(job.folds.count))
        with torch.no_grad():  # this also gives lazy layers their shapes
            fan_in = run_copies(copies.to(x.device).eval(), x).shape[-1]
        self.trunk = ModuleTrunk(copies, _readout(job, fan_in), len(job.rows.y))

    def parameters(self) -> list[Tensor]:
        free = [weight for weight in self.trunk.copies.parameters() if weight.requires_grad]
        return [self.trunk.readout.weight, self.trunk.readout.bias, *free]

    def state(self) -> list[Tensor]:
        buffers = (b for b in self.trunk.copies.buffers() if b.is_floating_point())
        return [*self.parameters(), *buffers]

    def last_weights(self) -> list[Tensor]:
        return [self.trunk.readout.weight, self.trunk.readout.bias]

    def run(self, prepared: Tensor, *, training: bool = False) -> TrunkOutputs:
        return self.trunk.read_out(run_copies(self.trunk.copies.train(training), prepared))


@torch.no_grad()
def remix(network: Trainable, change: Annotated[Floats, "members outputs 1+width 1+width"]) -> None:
    """Multiply the network's outputs by `change`, for good."""
    for weight in network.last_weights():
        by_output = weight.view(*change.shape[:3], -1)
        by_output.copy_(weight.new_tensor(change).mT @ by_output)


def _draw(job: Job, shape: tuple[int, int, int], deviation: float, bias: float) -> Layer:
    parts = job.rng.normal(0, deviation, shape), job.rng.normal(0, bias, (*shape[:2], 1))
    return Layer(*(to_torch(part.astype(np.float32), job.device) for part in parts))


def _readout(job: Job, fan_in: int) -> Layer:
    """Starts as a random intercept: the first feature is constant, the others are faint."""
    each = 1 + min(tuning.NEURAL_WIDTH, 1 + math.ceil(len(job.rows) / job.rows.n_tasks))
    layer = _draw(
        job, (job.folds.count, len(job.rows.y) * each, fan_in), 0.1 / math.sqrt(fan_in), 0
    )
    layer.bias[:, 1::each] = 0.6
    return layer
