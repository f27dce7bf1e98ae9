"""Columns whose cells are vectors: lists, arrays, their text, or the rows of a sparse matrix."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables import limits
from polytask.tables.numbers import GAPS
from polytask.tables.table import Table, first

SPARSE = pl.Struct({"size": pl.Int32, "indices": pl.List(pl.Int32), "values": pl.List(pl.Float32)})
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|NaN|null|None"
_LIST = rf"^\s*\[\s*(?:(?:{_NUMBER})[\s,;]*)+\]\s*$"  # as a CSV file holds it
_SAMPLE = 200


def sparse_column(matrix: Any) -> pl.Series:
    """Hold a SciPy matrix's rows as records of their size, indices and values, as Spark does."""
    matrix = matrix.tocsr().astype(np.float32)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = pl.DataFrame({"indices": matrix.indices, "values": matrix.data})
    row = pl.Series("row", np.arange(matrix.shape[0]))
    lists = entries.group_by(row.gather(matrix.tocoo().row)).agg("indices", "values")
    rows = row.to_frame().join(lists, "row", "left", maintain_order="left")
    size, filled = pl.lit(matrix.shape[1]).alias("size"), pl.exclude("row").fill_null([])
    return rows.select(pl.struct(size, filled).cast(SPARSE)).to_series()


def _is_sparse(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.Struct) and {*SPARSE.to_schema()} <= {*column.struct.fields}


def holds_vectors(column: pl.Series) -> bool:
    """Test for lists of numbers. Whole numbers in lists of many lengths are ids, as tags are."""
    dtype, cells = column.dtype, column.drop_nulls()
    if dtype == pl.String:
        cells = cells.head(_SAMPLE).filter(cells.head(_SAMPLE) != "")
        if 2 * cells.str.contains(_LIST).sum() <= len(cells):
            return False
        cells = _parsed(cells)
    elif not isinstance(dtype, pl.List | pl.Array):
        return _is_sparse(column)
    if not (inner := _flat(cells).dtype.inner).is_numeric() and inner != pl.Boolean:  # type: ignore[attr-defined]
        return False
    sizes = (cells := _flat(cells)).list.len()
    if not len(cells := cells.filter(sizes > 0)):
        return False
    return cells.list.len().n_unique() == 1 or bool((cells.explode().cast(float) % 1 > 0).any())


def _parsed(text: pl.Series) -> pl.Series:
    return text.str.extract_all(_NUMBER).cast(pl.List(pl.Float64), strict=False)


def _flat(column: pl.Series) -> pl.Series:
    """Turn arrays of any shape, such as images, into lists."""
    if isinstance(dtype := column.dtype, pl.Array):
        if len(dtype.shape) > 1:
            column = column.reshape((len(column), int(np.prod(dtype.shape))))
        return column.arr.to_list()
    return column


def read_vectors(
    table: Table, name: str, size: int | None = None
) -> tuple[Annotated[Any, "rows size"], NDArray[np.bool_]]:
    """Read a dense or sparse matrix in float32, and mark the rows that have a vector."""
    column, problem = _flat(table[name]), "it is no vector, such as [0.1, 0.2]."
    if column.dtype == pl.String or not column.count():
        text = (
            column.cast(pl.String, strict=False)
            if column.count()
            else pl.Series([""] * len(column))
        )
        is_gap = text.str.strip_chars(" []").str.to_lowercase().is_in(GAPS).fill_null(True)
        table.refuse(name, ~is_gap & ~text.str.contains(_LIST).fill_null(True), problem)
        column = _parsed(text.set(is_gap, None))
    if not (_is_sparse(column) or column.dtype == pl.List):
        raise table.error(name, first(column.is_not_null()), problem)
    sizes = column.struct["size"] if _is_sparse(column) else column.list.len()
    lengths = sizes.fill_null(0).to_numpy().astype(np.intp)
    is_filled = lengths > 0
    size = size or int(np.bincount(lengths[is_filled]).argmax())
    if (is_odd := is_filled & (lengths != size)).any():
        found = f"its vector has {lengths[first(is_odd)]:,} numbers, but the others have {size:,}."
        raise table.error(name, first(is_odd), found)
    read = _sparse if _is_sparse(column) else _dense
    return read(table, name, column, is_filled, size), is_filled


def _numbers(table: Table, name: str, lists: pl.Series) -> NDArray[np.float32]:
    """Join the entries of all lists."""
    sizes = lists.list.len().fill_null(0).to_numpy()
    entries = lists.filter(sizes > 0).explode()
    values = entries.cast(pl.Float32, strict=False) if not entries.dtype.is_nested() else None
    is_wrong = (
        np.ones(len(entries), bool)
        if values is None
        else (values.is_infinite() | (values.is_null() & entries.is_not_null()))
        .fill_null(False)
        .to_numpy()
    )
    if is_wrong.any():
        row = int(np.searchsorted(sizes.cumsum(), first(is_wrong), side="right"))
        raise table.error(name, row, "its vector must hold finite numbers.")
    assert values is not None
    return values.to_numpy()


def _dense(table: Table, name: str, column: pl.Series, is_filled: Any, size: int) -> Any:
    limits.refuse_beyond(
        limits.VECTOR_ENTRIES, size, f"Numbers in each vector of {name!r}", "Use a sparse matrix."
    )
    vectors = np.zeros((len(column), size), np.float32)
    vectors[is_filled] = _numbers(table, name, column).reshape(-1, size)
    return vectors


def _sparse(table: Table, name: str, column: pl.Series, is_filled: Any, size: int) -> Any:
    from scipy import sparse

    indices, values = column.struct["indices"], column.struct["values"]
    sizes = indices.list.len().fill_null(0)
    is_valid = (
        (indices.list.min() >= 0) & (indices.list.max() < size) & (values.list.len() == sizes)
    )
    table.refuse(name, ~is_valid.fill_null(True), "its indices must match its values and its size.")
    entries = np.nan_to_num(_numbers(table, name, values))
    parts = indices.filter(sizes > 0).explode().to_numpy(), np.append(0, sizes.cum_sum())
    return sparse.csr_array((entries, *parts), (len(column), size))
