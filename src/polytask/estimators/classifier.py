"""The estimator for yes/no outcomes and classes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from torch import nn

from polytask.encoding.inputs import RandomState
from polytask.encoding.targets import Targets
from polytask.estimators.base import MultiTaskModel
from polytask.model.calibration import conformal_reach
from polytask.model.chances import chance_limits, chance_of, chances, likeliest_set
from polytask.model.intervals import check_level
from polytask.serving.fitted import Fitted, Prediction
from polytask.tables.columns import Floats
from polytask.tables.splits import ColumnRef
from polytask.tables.table import Table


class MultiTaskClassifier(ClassifierMixin, MultiTaskModel):  # type: ignore[misc]
    """One trunk shared by all tasks, and a logistic or softmax head for each.

    The parameters are those of `MultiTaskRegressor`. Labels are numbers, booleans or text, and
    the columns of a wide y share one set of classes.
    """

    def __init__(
        self,
        task: ColumnRef | Sequence[ColumnRef] | None = None,
        *,
        order_by: ColumnRef | None = None,
        categorical: ColumnRef | Sequence[ColumnRef] | None = None,
        trunk: str | nn.Module = "auto",
        device: str | torch.device = "cpu",
        random_state: RandomState = None,
        verbose: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
    ) -> None:
        self.task = task
        self.order_by = order_by
        self.categorical = categorical
        self.trunk = trunk
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint = checkpoint
        self.distributed = distributed

    @property
    def classes_(self) -> NDArray[Any]:
        classes = self._fitted_or_fail().schema.targets.columns[0].classes
        return np.array(classes, dtype=object if isinstance(classes[0], str) else None)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class: (rows,) or (rows, targets)."""
        return np.asarray(self.classes_[self.predict_proba(X).argmax(-1)])

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities averaged over the head's uncertainty, with `classes_` on the last axis."""
        return self._answer(X, lambda prediction: chances(prediction.forecast.belief))

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """How far each probability could move as its task gains rows: (…, classes, 2)."""
        level = check_level(level)
        return self._answer(X, lambda prediction: chance_limits(prediction.forecast.belief, level))

    def predict_set(self, X: Any, level: float = 0.9) -> NDArray[np.bool_]:
        """Which of `classes_` to keep, so that a share `level` of the sets holds the true one."""
        level, calibrations = check_level(level), self._fitted_or_fail().calibrations

        def kept(prediction: Prediction) -> NDArray[np.bool_]:
            shares = chances(prediction.forecast.belief)
            reach = conformal_reach(calibrations, prediction.calibration, level)[:, None]
            return np.where(np.isnan(reach), likeliest_set(shares, level), 1 - shares <= reach)

        return self._answer(X, kept)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labels that are predicted rightly, gaps aside."""
        fitted, data = self._read_labelled(X, y, sample_weight)
        likeliest = chances(self._with(fitted)._predict(data.table).forecast.belief).argmax(1)
        weight = ~np.isnan(data.values) * (1.0 if data.weight is None else data.weight)
        return float(np.average(likeliest == data.values, weights=weight))

    def _misses(self, fitted: Fitted, prediction: Prediction, values: Floats) -> Floats:
        return 1 - chance_of(chances(prediction.forecast.belief), values)

    def _targets(self, table: Table, wide: bool, y: Any) -> Targets:
        return Targets.of_classes(table, wide, y)
