"""The coordinates that need PyTorch: those of its networks, and learnt ones."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from polytask.distances.coordinates import MAX_HEADS, Coordinates, check_zero_one, of_outputs
from polytask.errors import PolytaskError
from polytask.fewshot.features import TableFeatures
from polytask.fewshot.training import embed, match_distances
from polytask.joint.fitted import JointFit
from polytask.joint.network import JointNetwork
from polytask.model.arrays import Floats, Index
from polytask.persistence.estimator import fitted_of
from polytask.tables.frames import as_table
from polytask.training.scale.devices import cpu_by_default, private_torch_state


@dataclass(frozen=True)
class Learnt(Coordinates):
    features: TableFeatures
    network: Callable[[Tensor], Tensor]
    gain: float
    discrepancy: str

    @cpu_by_default()
    def __call__(self, X: Any) -> Floats:
        return self.gain * self.network(self.features(X, "the distance")).numpy()


@dataclass(frozen=True, eq=False)
class _JointHeads(Coordinates):
    fitted: JointFit
    discrepancy: str
    centred: bool

    def __post_init__(self) -> None:
        check_zero_one(self.discrepancy, self.fitted.is_binary, self.centred)

    @cpu_by_default()
    def __call__(self, X: Any) -> Floats:
        fitted = self.fitted.thinned(MAX_HEADS)
        outputs = fitted.every_output(fitted.represent(self.fitted.read(X, features_only=True)))
        outputs = outputs.round() if self.discrepancy == "zero_one" else outputs
        return of_outputs(outputs - self.centred * outputs.mean(1, keepdims=True), self.discrepancy)


def of_network(model: Any, heads: str, discrepancy: str, centred: bool) -> Callable[[Any], Floats]:
    """Give the coordinates of a fitted `FewShotClassifier` or `JointNetwork`."""
    check_is_fitted(model)
    if isinstance(model, JointNetwork):
        return _JointHeads(fitted_of(model), discrepancy, centred)
    if heads != "prior" or discrepancy != "squared" or centred:
        raise PolytaskError("A FewShotClassifier's distance takes no options.")
    return copy.copy(model).transform  # which a later refit of the original leaves alone


@cpu_by_default()
def learn(
    X: Any,
    between: Callable[[Index], Floats],
    width: int,
    rng: np.random.Generator,
    *,
    squared: bool,
) -> Learnt:
    """Train a network whose outputs are as far apart as `between` says that rows of X are."""
    features = TableFeatures.fit(as_table(X))
    inputs = features(X)
    unit = float(between(rng.permutation(len(inputs))[:500]).mean()) or 1.0

    def target(rows: Index) -> Tensor:
        return torch.from_numpy(between(rows) / unit).float()

    with private_torch_state(torch.device("cpu"), rng):
        network = match_distances(inputs, target, width, rng, squared=squared)
    gain, discrepancy = (
        (unit / width) ** (0.5 if squared else 1),
        "squared" if squared else "absolute",
    )
    return Learnt(features, partial(embed, network, on_sphere=False), gain, discrepancy)
