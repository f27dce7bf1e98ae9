"""Maps from inputs to coordinates in which a canonical distance is an ordinary one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from polytask import checks
from polytask.errors import PolytaskError
from polytask.fewshot.features import TableFeatures
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.persistence.estimator import HasFitted, fitted_of
from polytask.serving.answers import head_means, project, represent_with_ids
from polytask.tables.frames import as_table

MAX_HEADS = 2000  # where every head is a coordinate


class Coordinates(ABC):
    @abstractmethod
    def __call__(self, X: Any) -> Floats: ...

    def measuring(self, discrepancy: str) -> Coordinates:
        if discrepancy != (own := getattr(self, "discrepancy", "squared")):
            raise PolytaskError(f"This distance was made for the {own} discrepancy. Make another.")
        return self


def of_outputs(outputs: Floats, discrepancy: str) -> Floats:
    """Scaled so that the plain distance is the mean over tasks."""
    power = {"squared": 0.5, "absolute": 1}.get(discrepancy, 0)
    return outputs / outputs.shape[1] ** power


def _numbers(X: Any) -> Floats:
    return checks.array("X", np.reshape(X, (-1, 1)) if np.ndim(X) == 1 else X, axes=2)


@dataclass(frozen=True)
class Scaled(Coordinates):
    gain: float

    def __call__(self, X: Any) -> Floats:
        return self.gain * _numbers(X)


@dataclass(frozen=True)
class Directions(Coordinates):
    def __call__(self, X: Any) -> Floats:
        points = _numbers(X)
        if not (length := np.linalg.norm(points, axis=1, keepdims=True)).all():
            raise PolytaskError(f"Row {length.argmin()} is all zeros, so it has no direction.")
        return points / length


@dataclass(frozen=True)
class Functions(Coordinates):
    functions: tuple[Callable[[Any], Any], ...]
    discrepancy: str

    def __call__(self, X: Any) -> Floats:
        outputs = [np.ravel(function(X)) for function in self.functions]
        values = checks.array("The functions' outputs", outputs, axes=2).T
        checks.same_length(X=X, outputs=values)
        return of_outputs(values, self.discrepancy)


@dataclass(frozen=True, eq=False)
class Lookup(Coordinates):
    """Coordinates for the inputs at which tasks were sampled, and for no others."""

    features: TableFeatures
    position: dict[bytes, int]
    values: Floats
    discrepancy: str

    @classmethod
    def of(cls, X: Any, values: Floats, discrepancy: str) -> Lookup:
        features = TableFeatures.fit(as_table(X))
        keys = _keys(features, X)
        checks.same_length(X=keys, outputs=values)
        position = {key: i for i, key in enumerate(keys)}
        if (clash := (values[[position[key] for key in keys]] != values).any(1)).any():
            raise PolytaskError(
                f"Row {clash.argmax()} of X is repeated with other outputs. Average them."
            )
        return cls(features, position, values, discrepancy)

    def __call__(self, X: Any) -> Floats:
        rows = [self.position.get(key, -1) for key in _keys(self.features, X)]
        if -1 in rows:
            raise PolytaskError(
                f"The tasks were not sampled at the input in row {rows.index(-1)}. "
                "distance.learn(X) gives a distance for any input."
            )
        return self.values[rows]


def _keys(features: TableFeatures, X: Any) -> list[bytes]:
    return [row.tobytes() for row in features.inputs(X, "the distance") + 0.0]


@dataclass(frozen=True)
class _Prior(Coordinates):
    fitted: Fitted
    centred: bool

    def __call__(self, X: Any) -> Floats:
        points = represent_with_ids(self.fitted, self.fitted.read(X, features_only=True))
        return points[..., int(self.centred) :].reshape(len(points), -1)


@dataclass(frozen=True, eq=False)
class _FittedHeads(Coordinates):
    fitted: Fitted
    heads: Annotated[Floats, "outputs 1+features heads"]
    discrepancy: str
    gain: float

    def __call__(self, X: Any) -> Floats:
        fitted = self.fitted
        scores = project(fitted, self.fitted.read(X, features_only=True), self.heads)
        if self.discrepancy == "zero_one":
            scores = fitted.schema.targets.decide(scores)
        return self.gain * scores.reshape(len(scores), -1)


def _fitted_heads(fitted: Fitted, discrepancy: str, centred: bool) -> _FittedHeads:
    ids = fitted.store.ids
    if not ids:
        raise PolytaskError('The model has no fitted heads. Use heads="prior".')
    if fitted.blend.id_width:
        raise PolytaskError('The distance between ids with learnt features needs heads="prior".')
    check_zero_one(discrepancy, all(t.classes for t in fitted.schema.targets.columns), centred)
    if discrepancy != "squared":
        ids = ids[:: -(-len(ids) // MAX_HEADS)]
    heads = head_means(fitted, ids)
    heads = heads - heads.mean(-1, keepdims=True) if centred else heads
    if discrepancy == "squared":  # only their second moments matter
        heads = np.linalg.qr(heads.mT).R.mT
    gain = float(of_outputs(np.ones((1, len(ids))), discrepancy)[0, 0])
    return _FittedHeads(fitted, heads, discrepancy, gain)


def check_zero_one(discrepancy: str, of_classes: bool, centred: bool) -> None:
    if discrepancy == "zero_one" and (centred or not of_classes):
        raise PolytaskError("The zero_one discrepancy needs a model of classes, and no centring.")


def of_model(model: Any, heads: str, discrepancy: str, centred: bool) -> Callable[[Any], Floats]:
    if isinstance(model, Coordinates):
        return model.measuring(discrepancy)
    if not isinstance(model, HasFitted):
        raise PolytaskError(
            f"CanonicalDistance takes a fitted polytask model, not a {type(model).__name__}. For "
            "sampled tasks, use CanonicalDistance.from_outputs or .from_functions."
        )
    check_is_fitted(model)
    if heads == "fitted":
        return _fitted_heads(fitted_of(model), discrepancy, centred)
    if discrepancy != "squared":
        raise PolytaskError(f'The {discrepancy} discrepancy needs heads="fitted".')
    return _Prior(fitted_of(model), centred)
