"""What every estimator that can be saved has: one frozen record of all that it learnt."""

from __future__ import annotations

import copy
from typing import Any, Generic, TypeVar

F = TypeVar("F")
E = TypeVar("E", bound="HasFitted[Any]")


class HasFitted(Generic[F]):
    _fitted: F

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)


def fitted_of(estimator: HasFitted[F]) -> F:
    """Give the record, on which the rest of the package works."""
    if not estimator.__sklearn_is_fitted__():
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(estimator)
    return estimator._fitted


def with_fitted(estimator: E, fitted: Any) -> E:
    """Copy an estimator, and give the copy this record."""
    model = copy.copy(estimator)
    model._fitted = fitted
    return model
