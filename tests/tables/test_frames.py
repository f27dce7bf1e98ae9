import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask.encoding.features.encoder import Encoder, contents_of
from polytask.errors import PolytaskError
from polytask.tables.dates import read_days
from polytask.tables.frames import as_table, as_target_table
from polytask.tables.ids import read_ids
from polytask.tables.numbers import read_numbers, tidy_text

FRAME = pl.DataFrame(
    {
        "task": [7, 10, 7],
        "x": [1.5, None, 3.0],
        "flag": [True, None, False],
        "kind": ["a", None, "B"],
        "when": [dt.datetime(2025, 1, 1, 6), None, dt.datetime(2025, 3, 1)],
    }
)
FORMS = {
    "lazy": FRAME.lazy,
    "arrow": FRAME.to_arrow,
    "pandas": FRAME.to_pandas,
    "pandas with an index": lambda: FRAME.to_pandas().set_axis([5, 5, 1]),
    "pandas nullable": lambda: FRAME.to_pandas().convert_dtypes(),
    "pandas objects": lambda: FRAME.to_pandas().convert_dtypes().astype(object),
    "pandas arrow": lambda: FRAME.to_pandas(use_pyarrow_extension_array=True),
    "pandas categories": lambda: FRAME.to_pandas().astype("category"),
    "records": lambda: FRAME.to_pandas().to_records(index=False),
}


def column_of(values):
    return as_target_table(values)[0]


@pytest.mark.parametrize("form", FORMS)
def test_every_library_encodes_alike(form):
    reference, table = as_table(FRAME), as_table(FORMS[form]())
    ids, task = read_ids(table, ["task"])
    assert (ids, task.tolist()) == (["10", "7"], [1, 0, 1])
    encoder = Encoder.fit(reference.without(["task"]), task, np.arange(3))
    assert_array_equal(encoder.encode(table).inputs, encoder.encode(reference).inputs)
    if form != "pandas categories":
        assert Encoder.fit(table.without(["task"]), task, np.arange(3)) == encoder


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, None, 3], dtype="Int8"),
        pd.Series([1, None, 3], dtype="UInt64"),
        pd.Series([1, None, 3], dtype="Float32"),
        pd.Series([1, None, 3], dtype="Sparse[float]"),
        pd.Series([1, pd.NA, 3.0], dtype=object),
        pd.Series(["1", None, 3], dtype=object),
        pd.Series([Decimal(1), None, Decimal("3.00")]),
        pd.Series(pd.to_timedelta([1, None, 3], "D")),
        pl.Series([Decimal(1), None, Decimal(3)]),
        pl.Series([1, None, 3], dtype=pl.UInt8),
        pl.Series([1, None, 3.0], dtype=pl.Object),
        pa.chunked_array([[1], [None, 3]]),
        np.array([1, np.nan, 3], dtype=np.float16),
        np.array([1, np.nan, 3], dtype=">f8"),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.array([b"1", b"", b"3"]),
        [1, None, 3],
    ],
    ids=lambda values: f"{type(values).__name__}-{getattr(values, 'dtype', '')}",
)
def test_numbers_of_every_dtype(values):
    table = column_of(values)
    is_duration = table["y"].dtype == pl.Duration
    assert contents_of(table["y"]) == ("hours" if is_duration else "number")
    assert_array_equal(read_numbers(table, "y"), [1, np.nan, 3])


TOKYO = pd.Series(pd.to_datetime(["1970-01-02 15:00", None])).dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    "values",
    [
        TOKYO,
        TOKYO.dt.as_unit("s"),
        TOKYO.astype(object),
        TOKYO.copy().convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(TOKYO.dt.as_unit("ns")).rename(""),
        np.array(["1970-01-02T06", "NaT"], dtype="M8[h]"),
        [dt.datetime(1970, 1, 2, 6), None],
    ],
    ids=lambda values: f"{type(values).__name__}-{getattr(values, 'dtype', '')}",
)
def test_times_are_read_in_utc(values):
    table = column_of(values)
    assert contents_of(table["y"]) == "date"
    assert_allclose(read_days(table, "y"), [1.25, np.nan], rtol=1e-15)


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([2, None, 10], dtype="category"),
        pl.Series(["2", None, "10"], dtype=pl.Enum(["10", "2"])),
        pa.chunked_array([pa.array(["2", None, "10"]).dictionary_encode()]),
    ],
)
def test_a_categorical_of_numbers_stays_a_category(values):
    column = column_of(values)["y"]
    assert contents_of(column) == "text"
    assert tidy_text(column).to_list() == ["2", None, "10"]


@pytest.mark.parametrize("dtype", ["UInt64", "uint64", "object", "category"])
def test_large_ids_keep_every_digit(dtype):
    frame = pd.DataFrame({"t": pd.Series([2**64 - 1, 2**64 - 2], dtype=dtype)})
    assert read_ids(as_table(frame), ["t"])[0] == [str(2**64 - 2), str(2**64 - 1)]


@pytest.mark.parametrize("kind", [list, lambda rows: np.array(rows, dtype=object), pd.DataFrame])
def test_unnamed_columns_go_by_position(kind):
    table = as_table(kind([["a", 1.5], [np.nan, 2]]))
    assert (table.named, table.resolve(-1)) == (False, "1")
    assert table["0"].to_list() == ["a", None]
    assert read_numbers(table, "1").tolist() == [1.5, 2]
    with pytest.raises(PolytaskError, match="has no column names"):
        table.resolve("store")
    with pytest.raises(PolytaskError, match="one of the 2 columns"):
        table.resolve(2)


def test_names_ignore_case_and_spaces_unless_they_differ_by_them():
    table = as_table(pl.DataFrame({"Unit  Price": [1], "cafe\u0301": [2], "Ab": [3], "AB": [4]}))
    assert [table[name][0] for name in ("unit_price", "Café", "Ab", "AB")] == [1, 2, 3, 4]
    with pytest.raises(PolytaskError, match="could mean any of 'Ab', 'AB'"):
        table["ab"]


@pytest.mark.parametrize(
    ("y", "names", "has_axis"),
    [
        (pd.Series([1], name="sales"), ("sales",), False),
        (pl.Series("sales", [1]), ("sales",), False),
        (np.ones(1), ("y",), False),
        (np.ones((1, 2)), ("0", "1"), True),
        (pd.DataFrame({"sales": [1]}), ("sales",), True),
    ],
)
def test_targets(y, names, has_axis):
    table, axis = as_target_table(y)
    assert (table.names, axis, table[names[0]][0]) == (names, has_axis, 1)


def test_a_gap_in_a_list_of_labels_stays_a_gap():
    assert column_of(["a", np.nan, "nan"])["y"].to_list() == ["a", None, "nan"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), "repeats a column name"),
        (pd.DataFrame({"a": []}), "has no rows"),
        (pd.DataFrame({"a": [1j]}), "Complex data"),
        (np.zeros((1, 10_001)), "limit is 10,000"),
    ],
)
def test_unusable_tables(data, message):
    with pytest.raises(PolytaskError, match=message):
        as_table(data)["a"]
