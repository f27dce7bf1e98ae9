"""Dataframes, arrays and paths as tables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.utils import check_array

from polytask.errors import PolytaskError
from polytask.tables.reading import read_table
from polytask.tables.table import Table, as_text, series_of


def as_table(data: Any, source: str = "X", wanted: Sequence[str] = ()) -> Table:
    """`wanted` names columns by which to find the header, should `data` be a path."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(data, wanted)
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise PolytaskError(f"{source} repeats a column name. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return _from_array(data, source)
    if not len(frame):
        raise PolytaskError(f"{source} has no rows.")
    labels = frame.columns
    named = any(isinstance(label, str) for label in labels)
    names = tuple(map(str, labels)) if named else _positional(len(labels))
    return Table(
        names, len(frame), lambda i: _from_series(frame.get_column(labels[i])), named, source
    )


def as_target_table(y: Any) -> tuple[Table, bool]:
    """The targets as a table, and whether they came with a columns axis."""
    if isinstance(y, Table):
        return y, len(y.names) > 1
    series = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series):
        named = isinstance(series.name, str) and bool(series.name)
        column = _from_series(series)
        return Table(
            (series.name if named else "y",), len(series), lambda _: column, named, "y"
        ), False
    if isinstance(series, nw.DataFrame | nw.LazyFrame):
        return as_table(y, "y"), True
    # NumPy would turn a gap in a list of text into the word "nan".
    has_text = isinstance(y, list | tuple) and any(isinstance(value, str) for value in y)
    values = np.asarray(y, dtype=object if has_text else None)
    if values.ndim == 1:
        return Table(("y",), len(values), lambda _: _from_numpy(values), False, "y"), False
    return _from_array(values, "y"), True


def _positional(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _from_array(data: Any, source: str) -> Table:
    array = check_array(data, dtype=None, ensure_all_finite=False, input_name=source)
    names = _positional(array.shape[1])
    return Table(names, len(array), lambda i: _from_numpy(array[:, i]), False, source)


def _from_numpy(values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind == "c":
        raise PolytaskError("Complex data not supported. Split it into real columns.")
    if values.dtype.kind in "Mm":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind in "biuf":
        return pl.Series(values.astype(np.float64) if values.dtype.kind == "f" else values.copy())
    return series_of(values.tolist())


def _from_series(series: nw.Series[Any]) -> pl.Series:
    """By way of NumPy, since pandas' own route to polars needs pyarrow."""
    if not series.implementation.is_pandas_like():
        return series.to_polars()
    if series.dtype == nw.Datetime and series.dtype.time_zone:  # type: ignore[attr-defined]
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    native = series.to_native()
    if isinstance(native.dtype, np.dtype):
        return _from_numpy(native.to_numpy())
    column = series_of(native.to_numpy(dtype=object, na_value=None).tolist())
    if series.dtype in (nw.Categorical, nw.Enum):
        return as_text(column).cast(pl.Categorical)
    return column.cast(pl.Int64, strict=False) if series.dtype.is_integer() else column
