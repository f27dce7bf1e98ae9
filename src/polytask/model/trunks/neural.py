"""The built-in neural trunk: an ensemble that runs as one batched network.

It trains on tensors and predicts on NumPy's arrays, so it is written in what the two share.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from polytask.model.arrays import Array
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Inputs
from polytask.model.trunks.basis import Ramps

# Saved weights depend on both.
_RAMP_GAIN = 0.3  # ramps give sharp detail, which should be slower to learn than smooth trends
_REACH = 6.0  # standard deviations, beyond which an input stops moving the network


def _library(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def _cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype, copy=False) if _library(x) is np else x.to(dtype)


def _affine(bias: Array, a: Array, b: Array) -> Array:
    """bias + a @ b, for matrices or for equal stacks of them."""
    if _library(a) is np:
        return np.add(product := a @ b, bias, out=product)
    return bias.addmm(a, b) if a.ndim == 2 else bias.baddbmm(a, b)


def _silu(x: Array) -> Array:
    if _library(x) is not np:
        return _library(x).nn.functional.silu(x)
    denominator = np.negative(x)
    with np.errstate(over="ignore"):
        np.exp(denominator, out=denominator)
    denominator += 1
    return np.divide(x, denominator, out=denominator)


@dataclass(frozen=True)
class Layer:
    """One affine map for each member. Rows are the last axis, so that members can share them."""

    weight: Annotated[Array, "members fan_out fan_in"]
    bias: Annotated[Array, "members fan_out 1"]

    def __call__(
        self, x: Annotated[Array, "members? fan_in rows"]
    ) -> Annotated[Array, "members fan_out rows"]:
        weight, bias = _cast(self.weight, x.dtype), _cast(self.bias, x.dtype)
        if x.ndim == 3:
            return _affine(bias, weight, x)
        flat = _affine(bias.reshape(-1, 1), weight.reshape(-1, len(x)), x)
        return flat.reshape(*bias.shape[:2], -1)


def by_output(flat: Annotated[Array, "members fan_out rows"], outputs: int) -> TrunkOutputs:
    return flat.reshape(len(flat), outputs, -1, flat.shape[-1]).mT


def encode(
    x: Inputs, ramps: Ramps, gain: Annotated[Array, "columns"]
) -> Annotated[Array, "inputs columns+ramps"]:
    parts = [x.clip(-_REACH, _REACH) * gain, ramps(x) * (_RAMP_GAIN * gain[ramps.column])]
    return _library(x).concat(parts, 1)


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

    def run(self, x: Annotated[Array, "inputs columns+ramps"]) -> TrunkOutputs:
        """In the precision of `x`, but for the last sum, which has at least float32's."""
        xp, hidden = _library(x), _silu(self.second(_silu(self.first(x.T))))
        skipped = _cast(self.skip.reshape(-1, x.shape[1]), x.dtype) @ x.T
        read = _cast(self.readout(hidden), xp.promote_types(x.dtype, xp.float32))
        return by_output(read + skipped.reshape(read.shape), self.outputs)

    def __call__(self, inputs: Inputs) -> TrunkOutputs:
        return self.run(encode(inputs, self.ramps, self.gain))
