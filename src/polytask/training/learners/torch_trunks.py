"""The trunks that train in PyTorch: a user's own module, and the built-in network on a GPU."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from polytask.model.arrays import Array, Floats
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.module import ModuleTrunk, run_copies
from polytask.model.trunks.neural import Layer, by_output
from polytask.training import tuning
from polytask.training.learners.base import Job
from polytask.training.learners.network import (
    Change,
    Network,
    PullBack,
    Trainable,
    first_readout,
    remixed,
)
from polytask.training.scale import devices


@contextmanager
def in_torch(job: Job, module: nn.Module | None) -> Iterator[Trainable]:
    """Start a trunk on the job's device, and leave torch's global state as it was afterwards."""
    device = devices.check_device(job.device)
    with (
        devices.private_torch_state(device, np.random.default_rng(job.seed)),
        devices.one_torch_thread() if len(job.rows) < tuning.LARGE_ROWS else nullcontext(),
    ):
        yield NetworkOnDevice(job, device) if module is None else Module(job, module, device)


class NetworkOnDevice(Network):
    """The built-in network, with its weights and its products on a device."""

    xp = torch

    def __init__(self, job: Job, device: torch.device) -> None:
        self._device = device
        super().__init__(job)

    def to_device(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    def to_host(self, array: Tensor) -> Array:
        return array.numpy(force=True)


class Module(Trainable):
    """A copy of the user's module for each member, under a linear readout that stays in NumPy."""

    def __init__(self, job: Job, module: nn.Module, device: torch.device) -> None:
        self._device, self._outputs = device, len(job.rows.y)
        copies = nn.ModuleList(copy.deepcopy(module) for _ in range(job.folds.count)).to(device)
        with torch.no_grad():  # this also gives lazy layers their shapes
            some = self.prepare(job.split.rows.inputs[job.split.rows.input[:2]])
            self._readout = first_readout(job, run_copies(copies.eval(), some).shape[-1])
        self._copies, self._free = copies, [w for w in copies.parameters() if w.requires_grad]
        self.weights = [self._readout.weight, self._readout.bias, *map(Tensor.detach, self._free)]
        self.statistics = [each for each in copies.buffers() if each.is_floating_point()]

    def prepare(self, inputs: Floats) -> Tensor:
        return torch.as_tensor(inputs, device=self._device)

    def run(self, prepared: Tensor, *, training: bool = False) -> tuple[TrunkOutputs, PullBack]:
        with torch.set_grad_enabled(training):
            hidden = run_copies(self._copies.train(training), prepared)
        values = hidden.numpy(force=True)

        def pull_back(gradient: TrunkOutputs) -> list[Array]:
            by_outputs = gradient.mT.reshape(len(values), -1, len(prepared))
            found = [by_outputs @ values, by_outputs.sum(-1)[..., None]]
            if not self._free:
                return found
            by_hidden = hidden.new_tensor(by_outputs.mT @ self._readout.weight)
            return [
                *found,
                *torch.autograd.grad(hidden, self._free, by_hidden, materialize_grads=True),
            ]

        return by_output(self._readout(values.mT), self._outputs), pull_back

    def trunk(self, change: Change) -> ModuleTrunk:
        readout = Layer(remixed(self._readout.weight, change), remixed(self._readout.bias, change))
        return ModuleTrunk(self._copies.cpu().eval().requires_grad_(False), readout, self._outputs)

    def random_state(self) -> dict[str, Array]:
        return devices.random_states(self._device)

    def restore(self, state: dict[str, Array]) -> None:
        devices.restore_random_states(self._device, {k: torch.tensor(v) for k, v in state.items()})
