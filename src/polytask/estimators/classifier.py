"""The estimator for yes/no outcomes and classes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from polytask.arguments import ColumnRefs, RandomState, check_level
from polytask.estimators.base import MultiTaskModel
from polytask.model.arrays import Floats
from polytask.model.predictive import Of, Predictive
from polytask.persistence.estimator import fitted_of
from polytask.serving.answers import answer

if TYPE_CHECKING:
    import torch
    from torch import nn


class MultiTaskClassifier(ClassifierMixin, MultiTaskModel):  # type: ignore[misc]
    """One trunk shared by all tasks, and a logistic or softmax head for each.

    The parameters are those of `MultiTaskRegressor`. Labels are numbers, booleans or text, and
    the columns of a wide y share one set of classes. `ordinal` lists ordered grades, lowest first.
    """

    def __init__(
        self,
        task: ColumnRefs = None,
        *,
        crossed: ColumnRefs = None,
        key: ColumnRefs = None,
        ordinal: Sequence[Any] | None = None,
        weighting: str = "precision",
        order_by: ColumnRefs = None,
        holidays: str | None = None,
        categorical: ColumnRefs = None,
        text: ColumnRefs = None,
        text_model: str | os.PathLike[str] | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        trunk: str | nn.Module = "auto",
        device: str | torch.device = "cpu",
        random_state: RandomState = None,
        verbose: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
    ) -> None:
        self.task = task
        self.crossed = crossed
        self.key = key
        self.ordinal = ordinal
        self.weighting = weighting
        self.order_by = order_by
        self.holidays = holidays
        self.categorical = categorical
        self.text = text
        self.text_model = text_model
        self.monotonic_cst = monotonic_cst
        self.trunk = trunk
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint = checkpoint
        self.distributed = distributed

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted. Every axis of classes is in this order."""
        return self._sorted(fitted_of(self).schema.targets.classes)

    @property
    def grades_(self) -> NDArray[Any]:
        """The labels of an ordinal target, from lowest to highest."""
        targets = fitted_of(self).schema.targets
        if targets.columns[0].likelihood != "ordinal":
            raise AttributeError("Only a model that was fitted with `ordinal` has grades.")
        return targets.classes

    def _sorted(self, answer: NDArray[Any], axis: int = -1) -> NDArray[Any]:
        """The model itself keeps grades in their own order."""
        return answer.take(fitted_of(self).schema.targets.sorting, axis)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class: (rows,) or (rows, targets)."""
        return np.asarray(self.classes_[self.predict_proba(X).argmax(-1)])

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities averaged over the head's uncertainty, with `classes_` on the last axis."""
        return self._sorted(answer(fitted_of(self), X, Predictive.chances))

    def predict_interval(self, X: Any, level: float = 0.9, of: Of = "target") -> Floats:
        """How far each probability could move as its task gains rows: (…, classes, 2).

        `of="mean"` adds the uncertainty of what all tasks share.
        """
        return self._sorted(self._limits(X, level, of, Predictive.chance_interval), -2)

    def predict_set(self, X: Any, level: float = 0.9) -> NDArray[np.bool_]:
        """Which of `classes_` to keep, so that a share `level` of the sets holds the true one."""
        level = check_level(level)
        return self._sorted(answer(fitted_of(self), X, lambda each: each.class_set(level)))

    def sample(
        self, X: Any, n_draws: int = 1000, of: Of = "target", random_state: RandomState = 0
    ) -> NDArray[Any]:
        """Joint draws of the whole table's labels: (draws, rows), or (draws, rows, targets).

        `of="mean"` draws probabilities, with `classes_` on a last axis.
        """
        draws = super().sample(X, n_draws, of, random_state)
        return self._sorted(draws) if of == "mean" else draws

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labels that are predicted rightly, gaps aside."""
        fitted, data = fitted_of(self).read_labelled(X, y, sample_weight)
        likeliest = answer(fitted, data.table, Predictive.chances).argmax(-1)
        weight = ~np.isnan(data.values) * (1.0 if data.weight is None else data.weight)
        return float(np.average(data.values == likeliest.T, weights=weight))
