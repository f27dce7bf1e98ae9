"""The tree trunk: boosted trees for the mean, and the leading features of a smooth trunk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polytask.model.arrays import Array, Floats, Index
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Inputs
from polytask.model.trunks.kernel import KernelTrunk

_ROUNDING = 1e-9
_VISITS = 2**15  # rows times trees at a time, which stay in the processor's cache


@dataclass(frozen=True)
class Forest:
    """All trees' nodes, in flat arrays.

    A row moves to `child`, or to the node after that if it is above the threshold. A leaf is its
    own child, with an infinite threshold.
    """

    root: Annotated[Index, "outputs trees"]
    column: Annotated[Index, "nodes"]
    threshold: Annotated[Floats, "nodes"]
    child: Annotated[Index, "nodes"]
    value: Annotated[Floats, "nodes"]
    depth: int

    def __call__(self, x: Annotated[Floats, "rows columns"]) -> Annotated[Floats, "outputs rows"]:
        parts = np.array_split(x, min(1 + len(x) * self.root.size // _VISITS, len(x)))
        return np.concatenate(list(map(self._sum, parts)), 1)

    def _sum(self, x: Floats) -> Floats:
        node, flat, start = self.root[..., None], x.ravel(), np.arange(len(x)) * x.shape[1]
        for _ in range(self.depth):
            is_above = flat.take(self.column.take(node) + start) > self.threshold.take(node)
            node = self.child.take(node) + is_above
        return self.value.take(node).sum(1)


@dataclass(frozen=True)
class TreeTrunk:
    """Trees for the mean.

    They are flat beyond the range that they saw, so a smooth trend goes on.
    """

    forest: Forest
    smooth: KernelTrunk  # with one member
    limits: Annotated[Array, "2 columns"]

    @property
    def width(self) -> int:
        return self.smooth.width

    def __call__(self, inputs: Inputs) -> TrunkOutputs:
        outputs, within = self.smooth(inputs), inputs.clip(*self.limits)
        mean = self.forest(inputs)[None]
        if (far := (abs(within - inputs) > _ROUNDING).any(1)).any():
            mean[..., far] += outputs[:, :, far, 0] - self.smooth(within[far])[..., 0]
        outputs[..., 0] = mean
        return outputs
