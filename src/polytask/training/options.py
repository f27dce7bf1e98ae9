"""How a user wants a model fitted."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from polytask.arguments import RandomState
from polytask.encoding.roles import Roles
from polytask.errors import PolytaskError
from polytask.model.arrays import is_module
from polytask.tables.table import listing
from polytask.training.learners import TRUNKS
from polytask.training.learners.availability import need_trees

if TYPE_CHECKING:
    import torch
    from torch import nn


@dataclass(frozen=True)
class Options:
    roles: Roles
    trunk: str | nn.Module
    device: str | torch.device
    random_state: RandomState
    verbose: bool
    checkpoint: str | os.PathLike[str] | None
    distributed: bool

    @classmethod
    def of(cls, params: dict[str, Any], *, are_classes: bool) -> Options:
        """Read and check an estimator's parameters."""

        def own(record: type) -> dict[str, Any]:
            return {f.name: params[f.name] for f in fields(record) if f.name in params}

        options = cls(Roles(are_classes=are_classes, **own(Roles)), **own(cls))
        options._check()
        return options

    def _check(self) -> None:
        if self.trunk not in TRUNKS and not is_module(self.trunk):
            options = f"{listing(TRUNKS)} or a torch.nn.Module"
            raise PolytaskError(f"trunk must be one of {options}, not {self.trunk!r}.")
        if self.trunk == "trees":
            need_trees()
        if self.device != "cpu":
            from polytask.training.scale.devices import check_device

            check_device(self.device)
        if self.checkpoint is not None and not isinstance(self.random_state, int | np.integer):
            raise PolytaskError(
                "A checkpoint needs a whole number as random_state, to resume with."
            )
        if self.distributed and self.roles.task is None:
            raise PolytaskError("A distributed fit shares out tasks, so it needs a task column.")
