"""The kernel trunk: a mixed model, plus a Gaussian process for the mean and one for each task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Array
from polytask.model.beliefs import TrunkOutputs
from polytask.model.trunks.base import Inputs
from polytask.model.trunks.basis import Ramps, matern


class Terms(NamedTuple):
    shared: Annotated[Array, "inputs 1+columns+ramps"]  # the mean's linear terms
    varying: Annotated[Array, "inputs 1+slopes"]  # the tasks' linear terms
    coordinates: Annotated[Array, "inputs columns+ranks"]  # the kernel's


@dataclass(frozen=True)
class Design:
    """The inputs that the kernel trunk reads, and the forms in which it reads them."""

    columns: Annotated[Array, "columns"]  # of the inputs
    slopes: Annotated[Array, "slopes"]  # of `columns`: those that vary within tasks
    ramps: Ramps
    ranked: Annotated[Array, "ranks"]  # of `columns`: those that are also read by rank
    to_rank: Annotated[Array, "ramps ranks"]

    def __call__(self, inputs: Inputs) -> Terms:
        x = inputs[:, self.columns]
        one, ramps = np.ones_like(inputs[:, :1]), self.ramps(x)
        return Terms(
            np.concatenate([one, x, ramps], 1),
            np.concatenate([one, x[:, self.slopes]], 1),
            np.concatenate([x, ramps @ self.to_rank], 1),
        )


@dataclass(frozen=True)
class Expansion:
    """Linear terms and kernel values at landmarks, mixed by one matrix per member and output."""

    scale: Annotated[Array, "coordinates"]  # inverse lengths
    landmarks: Annotated[Array, "landmarks coordinates"]  # already scaled
    mixing: Annotated[Array, "members outputs terms+landmarks width"]

    def __call__(
        self,
        linear: Annotated[Array, "inputs terms"],
        coordinates: Annotated[Array, "inputs coordinates"],
    ) -> Annotated[Array, "members outputs inputs width"]:
        (members, outputs, terms, width) = self.mixing.shape
        basis = np.concatenate([linear, matern(coordinates * self.scale, self.landmarks)], 1)
        mixed = basis @ self.mixing.swapaxes(1, 2).swapaxes(0, 1).reshape(terms, -1)
        return mixed.reshape(-1, members, outputs, width).swapaxes(0, 1).swapaxes(1, 2)


@dataclass(frozen=True)
class KernelTrunk:
    design: Design
    mean: Expansion
    features: Expansion

    @property
    def width(self) -> int:
        return self.features.mixing.shape[-1]

    def __call__(self, inputs: Inputs) -> TrunkOutputs:
        shared, varying, coordinates = self.design(inputs)
        parts = [self.mean(shared, coordinates), self.features(varying, coordinates)]
        return np.concatenate(parts, -1)
