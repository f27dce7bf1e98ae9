"""The seam behind which a fitted trunk sits. `training.learners` fits them."""

from __future__ import annotations

from typing import Annotated, Protocol, TypeAlias

from polytask.model.arrays import Array
from polytask.model.beliefs import TrunkOutputs

Inputs: TypeAlias = Annotated[Array, "inputs columns"]


class Trunk(Protocol):
    """A frozen record of arrays."""

    @property
    def width(self) -> int:
        """How many features it gives a head."""

    def __call__(self, inputs: Inputs) -> TrunkOutputs: ...
