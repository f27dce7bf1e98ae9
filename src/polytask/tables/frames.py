"""Dataframes, arrays and paths as tables."""

from __future__ import annotations

import math
import os
import zoneinfo
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray

from polytask.errors import PolytaskError
from polytask.tables.arrow import allowing_offsets, plain
from polytask.tables.reading import read_table
from polytask.tables.table import Table, cell_text, series_of
from polytask.tables.vectors import sparse_column

Columns = tuple[Sequence[Any], int, Callable[[int], pl.Series]]  # labels, rows, and a getter

_WAYS_TO_ROWS = ("fetchall", "cursor", "execute", "connect", "compile", "read")
_SMALL_FRAME = 4000  # cells
_NARROW = 64  # columns, up to which a sparse matrix is read as an array
_EXACT_IN = {"float64": "fO", "int64": "iO"}  # the kinds of array that hold them unchanged
_NULLABLE = {"b": pl.Boolean, "i": pl.Int64, "u": pl.UInt64, "f": pl.Float64}


def as_table(data: Any, source: str = "X", wanted: Sequence[str] = ()) -> Table:
    """`wanted` names columns by which to find the header, should `data` be a path."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(data, wanted)
    if hasattr(data, "tocsr"):
        return _sparse_table(data.tocsr(), source, wanted)
    labels, n_rows, fetch = _columns_of(data, source)
    if not n_rows:
        raise PolytaskError(f"{source} has no rows.")
    named = any(isinstance(label, str) for label in labels)
    names = tuple(map(str, labels if named else range(len(labels))))
    levels = data.index.names if is_pandas_dataframe(data) else ()
    index = tuple(str(level) for level in levels if level is not None and str(level) not in names)
    return Table(names, n_rows, fetch, named, source, index=index)


def _sparse_table(matrix: Any, source: str, wanted: Sequence[str]) -> Table:
    """A wide matrix is one column of vectors, beside those that are `wanted` by their position."""
    if matrix.ndim < 2 or matrix.shape[1] <= _NARROW or not matrix.shape[0]:
        return as_table(matrix.toarray(), source)
    (n_rows, width), own = matrix.shape, [name for name in wanted if name.lstrip("-").isdigit()]
    if beyond := [name for name in own if not -width <= int(name) < width]:
        raise PolytaskError(f"{source} has {width:,} columns, so none is at position {beyond[0]}.")
    names = sorted({*own}, key=int)

    def fetch(i: int) -> pl.Series:
        if i < len(names):
            return _from_numpy(matrix[:, [int(names[i])]].toarray()[:, 0])
        rest = matrix.copy()
        rest.data[np.isin(rest.indices, [int(name) % width for name in names])] = 0
        return sparse_column(rest)

    return Table((*names, "vector"), n_rows, fetch, False, source)


def _columns_of(data: Any, source: str) -> Columns:
    # pandas and polars go direct: on a few rows, narwhals' wrappers would be most of the cost.
    if isinstance(data, pl.DataFrame):
        return data.columns, data.height, lambda i: plain(data.to_series(i))
    if is_pandas_dataframe(data):
        return (labels := data.columns.tolist()), len(data), _pandas_columns(data, labels)
    if isinstance(data, Mapping) or (
        isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)
    ):
        return _mapping_columns(data, source)
    if isinstance(data, np.ndarray) and (fields := data.dtype.names):
        return fields, len(data), lambda i: _from_numpy(data[fields[i]])
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise PolytaskError(f"{source} repeats a column name. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        names = frame.columns
        return names, len(frame), lambda i: _from_narwhals(frame.get_column(names[i]))
    _refuse_unread(data, source)
    from sklearn.utils import check_array  # slow to import, and the commands never get here

    array = check_array(_keeping_gaps(data), dtype=None, ensure_all_finite=False, input_name=source)
    return range(array.shape[1]), len(array), lambda i: _from_numpy(array[:, i])


def _refuse_unread(data: Any, source: str) -> None:
    """Cursors, connections, queries, open files and generators lead to rows, but hold none."""
    if any(hasattr(data, name) for name in ("__len__", "__array__", "shape")):
        return
    if isinstance(data, Iterable) or any(hasattr(data, name) for name in _WAYS_TO_ROWS):
        raise PolytaskError(
            f"{source} is of the type {type(data).__name__}, which is not a table. Read it into a "
            "dataframe first: a query with pandas.read_sql or polars.read_database, an open file "
            "with read_csv, or rows with pandas.DataFrame(rows, columns=names)."
        )


def _mapping_columns(data: Any, source: str) -> Columns:
    """From columns by name, from one row, or from a list of rows."""
    if not isinstance(data, Mapping):
        if not all(isinstance(row, Mapping) for row in data):
            raise PolytaskError(f"Some rows of {source} are dicts, and some are not.")
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    columns = list(data.values())
    shapes = [(len(c),) if isinstance(c, list | tuple) else np.shape(c) for c in columns]
    lengths = {shape[0] for shape in shapes if shape} or {min(len(columns), 1)}
    if len(lengths) > 1:
        raise PolytaskError(f"The columns of {source} differ in length: {sorted(lengths)}.")
    [n_rows] = lengths

    def fetch(i: int) -> pl.Series:
        column = columns[i] if shapes[i] else [columns[i]] * n_rows
        if math.prod(shapes[i][1:]) > 1:  # a vector for each row
            is_sparse = hasattr(column, "tocsr")
            return sparse_column(column) if is_sparse else series_of([*np.asarray(column)])
        if isinstance(column, list | tuple) and not set(map(type, column)) <= {int, bool}:
            return series_of(column)
        return as_target_table(column)[0].fetch(0)

    return list(data), n_rows, fetch


def _from_narwhals(column: nw.Series[Any]) -> pl.Series:
    with allowing_offsets():
        return plain(column.to_polars())


def _pandas_columns(data: Any, labels: list[Any]) -> Callable[[int], pl.Series]:
    """A small frame's plain columns come out in one go, since pandas is slow to hand out each."""
    if data.size > _SMALL_FRAME:
        return lambda i: _from_pandas(data[labels[i]])
    cells, dtypes = data.to_numpy(), data.dtypes.tolist()

    def fetch(i: int) -> pl.Series:
        name, common = dtypes[i].type.__name__, cells.dtype.kind
        if name == "str":
            return series_of([cell if isinstance(cell, str) else None for cell in cells[:, i]])
        if isinstance(dtypes[i], np.dtype) and common in _EXACT_IN.get(name, ""):
            return pl.Series(cells[:, i].astype(dtypes[i]))
        return _from_pandas(data[labels[i]])

    return fetch


def _keeping_gaps(data: Any) -> Any:
    """NumPy would drop a mask, and turn a gap in a list with text into the word "nan"."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    if isinstance(data, list | tuple) and np.asarray(data).dtype.kind == "U":
        return np.asarray(data, dtype=object)
    return data


def as_target_table(y: Any) -> tuple[Table, bool]:
    """The targets as a table, and whether they came with a columns axis."""
    if isinstance(y, Table):
        return y, len(y.names) > 1
    if is_pandas_series(y):
        return _single(y.name, _from_pandas(y)), False
    series = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _single(series.name, series.to_polars()), False
    if isinstance(series, nw.LazyFrame):
        raise PolytaskError(
            "y is a lazy frame, whose rows have no set order, so they cannot be paired with those "
            "of X. Join it to X, and pass the name of the target's column as y."
        )
    if isinstance(series, nw.DataFrame):
        return as_table(y, "y"), True
    _refuse_unread(y, "y")
    values = np.asarray(_keeping_gaps(y))
    if values.ndim == 1:
        return _single(None, _from_numpy(values)), False
    return as_table(values, "y"), True


def _single(name: object, column: pl.Series) -> Table:
    own = name if isinstance(name, str) else ""
    return Table((own or "y",), len(column), lambda _: column, bool(own), "y")


def _from_numpy(values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind == "c":
        raise PolytaskError("Complex data not supported. Split it into real columns.")
    if values.dtype.kind in "Mm":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind in "biuf":
        return pl.Series(values.astype(np.float64) if values.dtype.kind == "f" else values.copy())
    return series_of(values.tolist())


def _from_pandas(series: Any) -> pl.Series:
    """By way of NumPy, since pandas' own route to polars needs pyarrow."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(series.values)
    if hasattr(dtype, "pyarrow_dtype"):
        with allowing_offsets():
            return plain(pl.Series(series.array.__arrow_array__()))
    if dtype.kind == "M" and str(dtype.tz) in _zones():
        utc = _from_numpy(series.array.to_numpy(dtype="M8[us]")).dt.replace_time_zone("UTC")
        return utc.dt.convert_time_zone(str(dtype.tz))
    if dtype.name == "category":
        levels = [*map(cell_text, dtype.categories.tolist()), None]  # a gap's code is -1
        return pl.Series([levels[i] for i in series.array.codes.tolist()], dtype=pl.Categorical)
    values = series.to_numpy(dtype=object, na_value=None).tolist()
    if dtype.kind in _NULLABLE:
        return pl.Series(values, dtype=_NULLABLE[dtype.kind], strict=False)
    return series_of(values)


_zones = cache(zoneinfo.available_timezones)


def in_memory(data: Any) -> Any:
    """Anything whose rows can be counted and taken, in its own type where that has rows."""
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if isinstance(data, Table | Mapping):
        return as_table(data)
    if isinstance(frame := nw.from_native(data, pass_through=True), nw.LazyFrame):
        return frame.collect().to_native()
    if isinstance(data, list | tuple):
        return np.asarray(_keeping_gaps(data))
    _refuse_unread(data, "X")
    return as_table(data) if isinstance(data, str | os.PathLike) else data


def count_rows(data: Any) -> int:
    if isinstance(data, Table):
        return data.n_rows
    return int(data.shape[0]) if hasattr(data, "tocsr") else len(data)


def take_rows(data: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(data, Table):
        return data.take(rows)
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows]
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    return frame[rows].to_native() if isinstance(frame, nw.DataFrame) else np.asarray(data)[rows]


def row_chunks(data: Any, size: int) -> Iterator[Any]:
    data = in_memory(data)
    count = count_rows(data)
    for start in range(0, max(count, 1), size):
        yield data if count <= size else take_rows(data, np.arange(start, min(start + size, count)))
