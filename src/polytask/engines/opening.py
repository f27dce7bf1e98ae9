"""Choose the engine for a caller's table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from narwhals.dependencies import (
    is_dask_dataframe,
    is_pyspark_connect_dataframe,
    is_pyspark_dataframe,
)

from polytask.encoding.inputs import is_list_of_text
from polytask.engines.base import Engine, Raw
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.tables.table import Table


def cluster_of(X: Any) -> ModuleType | None:
    """Find the module for a Dask or Spark frame."""
    is_spark = is_pyspark_dataframe(X) or is_pyspark_connect_dataframe(X)
    if not (name := "spark" if is_spark else "dask" if is_dask_dataframe(X) else None):
        return None
    try:
        return import_module(f"polytask.engines.{name}")
    except ModuleNotFoundError as error:
        raise PolytaskError(f"This needs {error.name}. Install polytask[{name}].") from None


def on_cluster(X: Any, y: Any, sample_weight: Any) -> Engine | None:
    if not (module := cluster_of(X)):
        return None
    if not isinstance(sample_weight, str | None):
        raise PolytaskError("With a Dask or Spark frame, sample_weight must name a column.")
    engine: Engine = module.ENGINE(X, reader(y, sample_weight, len(X.columns)))
    return engine


def reader(y: Any, weight: str | Floats | None, n_columns: int) -> Callable[[Table], Raw]:
    names = [y] if isinstance(y, str) else y if is_list_of_text(y) else [] if y is None else None
    if names is None or len(names) > n_columns:
        raise PolytaskError("X is read in parts, so y must name its target column(s).")
    return partial(Raw.of, names=names, weight=weight)
