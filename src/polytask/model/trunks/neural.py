"""Neural trunks: the built-in ensemble, and copies of a user's own module."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from polytask.model.trunks.basis import Ramps
from polytask.training.devices import has_native_bfloat16

NARROW, WIDE = 48, 96  # hidden units
_RAMP_GAIN = 0.3  # ramps give sharp detail, which should be slower to learn than smooth trends
_REACH = 6.0  # standard deviations, beyond which an input no longer moves the network


@dataclass(frozen=True)
class Layer:
    """One affine map for each member. Rows are the last axis, so that members can share them."""

    weight: Tensor  # (members, fan out, fan in)
    bias: Tensor  # (members, fan out, 1)

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        like: Tensor,
        shape: tuple[int, int, int],
        std: float,
        bias: float,
    ) -> Layer:
        weight, offset = rng.normal(0, std, shape), rng.normal(0, bias, (*shape[:2], 1))
        return cls(like.new_tensor(weight), like.new_tensor(offset))

    @classmethod
    def readout(
        cls,
        rng: np.random.Generator,
        like: Tensor,
        members: int,
        fan_in: int,
        outputs: int,
        width: int,
    ) -> Layer:
        """Starts as a random intercept: the first feature is constant, the others are faint."""
        shape = (members, outputs * (1 + width), fan_in)
        layer = cls.draw(rng, like, shape, 0.1 / math.sqrt(fan_in), 0)
        layer.bias[:, 1 :: 1 + width] = 0.6
        return layer

    def __call__(self, x: Tensor) -> Tensor:
        """(fan in, rows) or (members, fan in, rows) → (members, fan out, rows)."""
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if x.dim() == 3:
            return torch.baddbmm(bias, weight, x)
        return torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), x).view(*bias.shape[:2], -1)


def _by_output(flat: Tensor, outputs: int) -> Tensor:
    return flat.unflatten(1, (outputs, -1)).mT


@dataclass(frozen=True)
class NeuralTrunk:
    """Members with two SiLU layers and a linear skip, which run as one batched network."""

    ramps: Ramps
    gain: Tensor  # (columns,)
    first: Layer
    second: Layer
    readout: Layer
    skip: Tensor  # (members, outputs · (1 + width), columns + ramps)
    outputs: int

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        x: Tensor,
        gain: Tensor,
        *,
        members: int,
        hidden: int,
        outputs: int,
        width: int,
    ) -> NeuralTrunk:
        ramps, like = Ramps.fit(x), x.float()
        encoded = _encode(x, ramps, gain)
        length = max(float(encoded.square().sum(1).mean().sqrt()), 1e-3)
        fan_in = encoded.shape[1]
        return cls(
            ramps,
            gain,
            first=Layer.draw(rng, like, (members, hidden, fan_in), 1 / length, 0.5),
            second=Layer.draw(rng, like, (members, hidden, hidden), hidden**-0.5, 0.1),
            readout=Layer.readout(rng, like, members, hidden, outputs, width),
            skip=like.new_zeros(members, outputs * (1 + width), fan_in),
            outputs=outputs,
        )

    def parameters(self) -> list[Tensor]:
        layers = (self.first, self.second, self.readout)
        return [self.skip, *(part for layer in layers for part in (layer.weight, layer.bias))]

    def state(self) -> list[Tensor]:
        return self.parameters()

    def prepare(self, inputs: Tensor) -> Tensor:
        """The part that training does not change, in training's precision."""
        is_wide = self.first.weight.shape[1] >= WIDE  # narrower ones are not bound by products
        dtype = torch.bfloat16 if is_wide and has_native_bfloat16(inputs.device) else torch.float32
        return _encode(inputs, self.ramps, self.gain).to(dtype)

    def run(self, x: Tensor, *, training: bool = False) -> Tensor:
        hidden = silu(self.second(silu(self.first(x.T))))
        skipped = (self.skip.flatten(0, 1).to(x.dtype) @ x.T).view(*self.skip.shape[:2], -1)
        exact = torch.promote_types(x.dtype, torch.float32)
        return _by_output(self.readout(hidden).to(exact) + skipped, self.outputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        """(inputs, columns) → (members, outputs, inputs, 1 + width), in the inputs' float64."""
        return self.run(_encode(inputs, self.ramps, self.gain))


def _encode(x: Tensor, ramps: Ramps, gain: Tensor) -> Tensor:
    return torch.cat(
        [x.clamp(-_REACH, _REACH) * gain, ramps(x) * (_RAMP_GAIN * gain[ramps.column])], 1
    )


@dataclass(frozen=True)
class ModuleTrunk:
    """Copies of a module from (rows, columns) to (rows, any width), each with a linear readout."""

    copies: nn.ModuleList
    readout: Layer
    outputs: int

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        x: Tensor,
        module: nn.Module,
        *,
        members: int,
        outputs: int,
        width: int,
    ) -> ModuleTrunk:
        copies = nn.ModuleList(copy.deepcopy(module) for _ in range(members)).to(x.device).eval()
        with torch.no_grad():  # this also gives lazy layers their shapes
            fan_in = _run_copies(copies, x[:2]).shape[-1]
        return cls(copies, Layer.readout(rng, x.float(), members, fan_in, outputs, width), outputs)

    def with_copies(self, copies: nn.ModuleList) -> Self:
        return replace(self, copies=copies)

    def parameters(self) -> list[Tensor]:
        free = [weight for weight in self.copies.parameters() if weight.requires_grad]
        return [self.readout.weight, self.readout.bias, *free]

    def state(self) -> list[Tensor]:
        """The parameters, and running statistics that must be averaged with them."""
        return [*self.parameters(), *(b for b in self.copies.buffers() if b.is_floating_point())]

    def prepare(self, inputs: Tensor) -> Tensor:
        return inputs

    def run(self, x: Tensor, *, training: bool = False) -> Tensor:
        hidden = _run_copies(self.copies.train(training), x)
        return _by_output(self.readout(hidden.double().mT), self.outputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.run(inputs)


def _run_copies(copies: nn.ModuleList, x: Tensor) -> Tensor:
    dtype = next((weight.dtype for weight in copies.parameters()), torch.float32)
    return torch.stack([module(x.to(dtype)).reshape(len(x), -1) for module in copies])
