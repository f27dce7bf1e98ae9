"""The built-in neural trunk: an ensemble that runs as one batched network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polytask.model.arrays import Array, Floats, sigmoid
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Inputs
from polytask.model.trunks.basis import Ramps

# Saved weights depend on both.
_RAMP_GAIN = 0.3  # ramps give sharp detail, which should be slower to learn than smooth trends
_REACH = 6.0  # standard deviations, beyond which an input stops moving the network


def _silu(x: Floats) -> Floats:
    return np.asarray(x * sigmoid(x))


@dataclass(frozen=True)
class Layer:
    """One affine map for each member. Rows are the last axis, so that members can share them."""

    weight: Annotated[Array, "members fan_out fan_in"]
    bias: Annotated[Array, "members fan_out 1"]

    def __call__(
        self, x: Annotated[Array, "members? fan_in rows"]
    ) -> Annotated[Array, "members fan_out rows"]:
        return self.weight @ x + self.bias


def by_output(flat: Annotated[Array, "members fan_out rows"], outputs: int) -> TrunkOutputs:
    return flat.reshape(len(flat), outputs, -1, flat.shape[-1]).mT


def encode(
    x: Inputs, ramps: Ramps, gain: Annotated[Array, "columns"]
) -> Annotated[Array, "inputs columns+ramps"]:
    """Give the network's first inputs: the clipped columns, and their ramps."""
    parts = [x.clip(-_REACH, _REACH) * gain, ramps(x) * (_RAMP_GAIN * gain[ramps.column])]
    return np.concatenate(parts, 1)


@dataclass(frozen=True)
class NeuralTrunk:
    """Members with two SiLU layers and a linear skip."""

    ramps: Ramps
    gain: Annotated[Array, "columns"]
    first: Layer
    second: Layer
    readout: Layer
    skip: Annotated[Array, "members outputs*(1+width) columns+ramps"]
    outputs: int

    @property
    def width(self) -> int:
        return self.skip.shape[1] // self.outputs - 1

    def __call__(self, inputs: Inputs) -> TrunkOutputs:
        x = encode(inputs, self.ramps, self.gain).T
        hidden = _silu(self.second(_silu(self.first(x))))
        return by_output(self.readout(hidden) + self.skip @ x, self.outputs)
