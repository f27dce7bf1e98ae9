import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask.encoding.features.encoder import Encoder, read_times
from polytask.errors import PolytaskError, PolytaskWarning
from polytask.model.scale import Scale
from polytask.tables import limits
from polytask.tables.frames import as_table


def table(**columns):
    return as_table(pd.DataFrame(columns))


def fit(data, task=None, uses=None, **options):
    task = np.zeros(data.n_rows, dtype=np.intp) if task is None else task
    return Encoder.fit(data, task, np.arange(data.n_rows) if uses is None else uses, **options)


def test_numbers_are_standardised_and_gaps_are_marked():
    data = table(x=[1, 5, None, None], kind=["b", " B", "a", "B"])
    encoder = fit(data)
    inputs, groups = encoder.encode(data).inputs, encoder.groups
    assert inputs.tolist() == [
        [-1, -0.5, -0.25, 0.25],
        [1, -0.5, -0.25, 0.25],
        [0, 0.5, 0.75, -0.75],
        [0, 0.5, -0.25, 0.25],
    ]
    assert groups.tolist() == [0, 1, 2, 2]
    assert [c.describe() for c in encoder.columns] == ["number, 50.0% empty", "category: 'a', 'B'"]


def test_the_encoding_is_frozen_at_fit():
    encoder = fit(table(x=[1, 5], kind=["a", "b"]))
    later = table(extra=[[0]] * 3, KIND=["new", "A", None], x=[7, None, 1e300])
    assert encoder.encode(later).inputs.tolist() == [[2, 0, 0], [0, 0.5, -0.5], [100, 0, 0]]
    assert encoder.encode(table(x=["7"], kind=["b"])).inputs.tolist() == [[2, -0.5, 0.5]]
    with pytest.raises(PolytaskError, match="no column 'kind'"):
        encoder.encode(table(x=[1]))


def test_only_rows_in_use_set_the_encoding():
    number, category = fit(table(x=[1, 5, 99], c=["a", "b", "z"]), uses=np.array([0, 1])).columns
    assert (number.scale, category.levels) == (Scale(3, 2), ("a", "b"))


@pytest.mark.parametrize("size", [1e-300, 1.0, np.finfo(float).max])
def test_any_magnitude(size):
    data = table(x=[-size, size])
    assert_allclose(fit(data).encode(data)[0], [[-1], [1]])


def test_one_wild_value_does_not_squash_the_rest():
    data = table(x=[*range(99), 1e12])
    assert 0.9 < fit(data).encode(data)[0][:99].std() < 1.1


def test_a_constant_column_and_no_columns_encode_as_zeros():
    data = table(x=[3, 3])
    assert fit(data).encode(data)[0].tolist() == [[0], [0]]
    assert fit(data.without(["x"])).encode(data)[0].tolist() == [[0], [0]]


@pytest.mark.parametrize("cells", [["1.5", "2", "oops"], ["0", "1", "oops", *["0", "1"] * 30]])
def test_one_stray_word_does_not_make_a_category(cells):
    with pytest.raises(PolytaskError, match=r"row 2: 'oops' is not a number.*--categorical"):
        fit(table(x=cells))
    assert "oops" in fit(table(x=cells), categorical=["x"]).columns[0].levels


def test_one_stray_word_among_dates():
    with pytest.raises(PolytaskError, match=r"row 2: 'soon' is not a date.*--categorical"):
        fit(table(x=["2025-01-01", "2025-01-02", "soon"]))


def test_a_mix_of_numbers_and_words_is_a_category():
    assert fit(table(x=["1", "2", "3+"] * 4)).columns[0].levels == ("1", "2", "3+")


def test_categorical_numbers_match_their_text():
    encoder = fit(table(x=[1.0, 2.0]), categorical=["x"])
    assert encoder.encode(table(x=["2"])).inputs.tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("id", range(30), "an id"),
        ("OrderID", range(30), "an id"),
        ("Unnamed: 0", range(30), "an id"),
        ("__index_level_0__", range(30), "an id"),
        ("ref", [f"R{i}" for i in range(30)], "different in most rows"),
        ("note", [f"said {i % 25} things" for i in range(30)], "different in most rows"),
        ("blank", [None] * 30, "empty"),
        ("blank", ["NA"] * 30, "empty"),
        ("blank", [pd.NaT] * 30, "empty"),
        ("owner", list("abcde") * 6, "names the task again"),
    ],
)
def test_useless_columns_are_left_out_with_a_note(name, values, reason):
    data = table(paid=range(30), **{name: values})
    with pytest.warns(PolytaskWarning, match=f"Left out column '{name}'.*{reason}"):
        encoder = fit(data, task=np.arange(30) % 5)
    assert [column.name for column in encoder.columns] == ["paid"]
    assert encoder.left_out[0][0] == name
    kept = fit(data, task=np.arange(30) % 5, keep=[name])
    assert len(kept.columns) == 2
    assert np.isfinite(kept.encode(data)[0]).all()


def test_lists_are_left_out():
    with pytest.warns(PolytaskWarning, match="lists or records"):
        assert fit(as_table(pl.DataFrame({"x": [[1], [2, 3]]}))).columns == ()


@pytest.mark.parametrize(
    ("step", "count", "described"),
    [
        ("YS", 5, "date (trend)"),
        ("MS", 24, "date (trend, season)"),
        ("D", 30, "date (trend, weekday)"),
        ("h", 48, "date (trend, time of day)"),
    ],
)
def test_dates_get_the_cycles_that_they_can_show(step, count, described):
    data = table(x=pd.date_range("2024-01-01", periods=count, freq=step))
    assert fit(data).columns[0].describe() == described


def test_cycles_repeat_and_the_trend_does_not():
    encoder = fit(table(x=pd.date_range("2024-01-01", periods=400, freq="h")))
    inputs = encoder.encode(table(x=["2024-01-04 06:00", "2024-01-11 06:00", None])).inputs
    groups = encoder.groups
    assert inputs[1, 0] - inputs[0, 0] == pytest.approx(7 * 24 / np.arange(400).std())
    assert_allclose(inputs[:2, groups == 1], [np.eye(7)[0] - 1 / 7] * 2)  # Thursdays
    assert_allclose(inputs[:2, groups == 2], [[1, 0]] * 2, atol=1e-9)
    assert not inputs[2].any()


def test_rare_levels_count_as_the_average():
    data = table(x=[f"level {i}" for i in range(256)] * 3 + ["rare"])
    encoder = fit(data)
    assert (len(encoder.columns[0].levels), encoder.columns[0].n_rare) == (256, 1)
    assert not encoder.encode(data).inputs[-1].any()


@pytest.mark.parametrize(
    ("limit", "what"), [("CATEGORIES", "Categories in column 'x'"), ("ENCODED_COLUMNS", "levels")]
)
def test_limits(monkeypatch, limit, what):
    monkeypatch.setattr(limits, limit, 3)
    assert len(fit(table(x=list("abcabc"))).columns[0].levels) == 3
    with pytest.raises(PolytaskError, match=f"{what}.*: 4, but the limit is 3"):
        fit(table(x=list("abcdabcd")))


def test_times_can_have_no_gaps():
    assert_array_equal(read_times(table(t=[dt.date(1970, 1, 3)]), "t", "date"), [2])
    with pytest.raises(PolytaskError, match="row 1: rows are ordered by this column"):
        read_times(table(t=[1, None]), "t", "number")
