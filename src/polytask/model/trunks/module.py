"""Copies of a user's own torch module: the one trunk that needs torch to predict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Inputs
from polytask.model.trunks.neural import Layer, by_output

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class ModuleTrunk:
    """Copies of a module from (rows, columns) to (rows, any width), each with a linear readout."""

    copies: nn.ModuleList
    readout: Layer
    outputs: int

    @property
    def width(self) -> int:
        return self.readout.bias.shape[1] // self.outputs - 1

    def __call__(self, inputs: Inputs) -> TrunkOutputs:
        import torch

        with torch.no_grad():
            hidden = run_copies(self.copies.eval(), torch.from_numpy(inputs)).numpy()
        return by_output(self.readout(hidden.mT), self.outputs)


def run_copies(copies: nn.ModuleList, x: Tensor) -> Annotated[Tensor, "members inputs hidden"]:
    import torch

    dtype = next((weight.dtype for weight in copies.parameters()), torch.float32)
    return torch.stack([module(x.to(dtype)).reshape(len(x), -1) for module in copies]).double()
