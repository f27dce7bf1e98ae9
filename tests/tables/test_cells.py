"""Numbers, dates and ids."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask.encoding.features.encoder import contents_of
from polytask.errors import PolytaskError
from polytask.tables.dates import read_days
from polytask.tables.frames import as_table
from polytask.tables.ids import id_of, key_of, read_ids
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Spelling

APRIL_23 = (dt.date(2025, 4, 23) - dt.date(1970, 1, 1)).days


def table(x, others=None, **spelling):
    frame = pl.DataFrame({"x": x, **(others or {})})
    return replace(as_table(frame), spelling=Spelling(**spelling))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2.5", "+.5", "1E3", "7."], [1, -2.5, 0.5, 1000, 7]),
        (["1,5", "-2", "1,5E2"], [1.5, -2, 150]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["12,34,567.5"], [1234567.5]),
        (["1 234,5", "1\u202f234", "1'234"], [1234.5, 1234, 1234]),
        (["$5", "5 €", "-£1.5", "(2.5)", "\u22123"], [5, 5, -1.5, -2.5, -3]),
        (["588.45-", "1,200.5-", "3"], [-588.45, -1200.5, 3]),
        (["１９．５", "－２", "3"], [19.5, -2, 3]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["TRUE", "false", "1"], [1, 0, 1]),
        (["1", "NA", " n/a", "", None, "NaN", "null", "#N/A"], [1, *[np.nan] * 7]),
    ],
)
def test_numbers(cells, values):
    assert contents_of(pl.Series(cells)) == "number" or "TRUE" in cells
    assert_array_equal(read_numbers(table(cells), "x"), values)


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"),
    [("1,234", ",", 1234, 1.234), ("1,234", ";", 1234, 1.234), ("1.234", ";", 1.234, 1234)],
)
def test_an_ambiguous_number_names_the_column_and_the_option(cell, separator, point, comma):
    with pytest.raises(PolytaskError, match=f"column 'x', row 1: '{cell}' could be .*--decimal"):
        read_numbers(table(["5", cell], separator=separator), "x")
    assert read_numbers(table([cell], separator=separator, decimal="."), "x")[0] == point
    assert read_numbers(table([cell], separator=separator, decimal=","), "x")[0] == comma


@pytest.mark.parametrize(("proof", "value"), [("0.5", 1234), ("0,5", 1.234)])
def test_another_column_settles_the_mark_even_for_a_part_of_the_table(proof, value):
    whole = table(["1,234", "2"], {"y": ["1", proof]}, separator=";")
    assert read_numbers(whole.without(["y"]).take(np.array([0])), "x").tolist() == [value]


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("unknown", "'unknown' is not a number"),
        ("true", "'true' is not a number"),
        ("-", "'-' is not a number"),
        ("1_0", "'1_0' is not a number"),
        ("2,5", "'2,5' is not a number with '.' as the decimal mark"),
        ("inf", "infinity"),
        ("1e999", "infinity"),
    ],
)
def test_a_stray_cell_is_reported_with_its_row(stray, message):
    with pytest.raises(PolytaskError, match=f"column 'x', row 2: {message}"):
        read_numbers(table(["1.5", "2.5", stray]), "x")


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *[
            (cell, 0)
            for cell in [
                "2025-04-23",
                "2025/4/23",
                "2025.04.23",
                "23.04.2025",
                "23. 4. 2025",
                "23/04/2025",
                "4/23/2025",
                "23-04-25",
                "23 Apr 2025",
                "23-APR-25",
                "23APR2025",
                "April 23, 2025",
                "Apr. 23rd 2025",
                "Apr-23-2025",
                "23rd April 2025",
                "Wednesday, April 23, 2025",
                "2025-Apr-23",
            ]
        ],
        ("2025-04-23 06:00", 6),
        ("2025-04-23T06:00:00.000Z", 6),
        ("2025-04-23T06:00:00+02:00", 4),
        ("2025-04-23 06:00:00 UTC", 6),
        ("2025-04-23 06:00:00 EST", 11),
        ("Wed, 23 Apr 2025 06:00:00 -0500", 11),
        ("4/23/2025 6:00 PM", 18),
        ("2025-04", -22 * 24),
        ("4/2025", -22 * 24),
        ("April 2025", -22 * 24),
    ],
)
def test_dates(cell, hours):
    assert contents_of(pl.Series([cell])) == "date"
    days = read_days(table([cell, "NA", None]), "x")
    assert_allclose(days, [APRIL_23 + hours / 24, np.nan, np.nan], rtol=1e-14)


def test_an_ambiguous_date_names_the_column_and_the_option():
    with pytest.raises(PolytaskError, match=r"column 'x', row 1: '03/04/2025' .*--dates dmy"):
        read_days(table(["04/04/2025", "03/04/2025"]), "x")
    assert read_days(table(["03/04/2025"], dates="dmy"), "x")[0] == APRIL_23 - 20
    assert read_days(table(["03/04/2025"], dates="mdy"), "x")[0] == APRIL_23 - 50


def test_one_date_settles_the_order_and_year_first_dates_ignore_it():
    days = read_days(table(["03/04/2025", "23/04/2025", "2025/04/03", "20250403"]), "x")
    assert_array_equal(days - APRIL_23, [-20, 0, -20, -20])
    assert read_days(table(["03/04/2025", "04/23/2025"]), "x")[0] == APRIL_23 - 50
    assert read_days(table(["03.04.2025"]), "x")[0] == APRIL_23 - 20


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("soon", "is not a date"),
        ("2025-02-30", "is not a date"),
        ("45000", "is not a date"),
        ("04/23/2025", "is not in the dmy order"),
    ],
)
def test_a_stray_date_is_reported_with_its_row(stray, message):
    with pytest.raises(PolytaskError, match=f"row 2: '{stray}' {message}"):
        read_days(table(["23/04/2025", "23/04/2025", stray]), "x")


@pytest.mark.parametrize("cell", ["Marketing 2024", "decade-2020", "10-1000", "1000-01", "May"])
def test_words_and_ranges_are_not_dates(cell):
    assert contents_of(pl.Series([cell] * 3)) == "text"


def test_ids_keep_their_spelling():
    ids, task = read_ids(table(["7", "007", "NA", "Aa", "AA", " 7 ", "nan"]), ["x"])
    assert ids == ["007", "7", "AA", "Aa", "NA", "nan"]
    assert task.tolist() == [1, 0, 4, 3, 2, 1, 5]


@pytest.mark.parametrize(
    ("value", "spelt"),
    [
        (7, "7"),
        (7.0, "7"),
        ("7", "7"),
        (2**62 + 1, "4611686018427387905"),
        ("e\u0301", "é"),
        (dt.datetime(2025, 4, 23), "2025-04-23"),
    ],
)
def test_an_id_is_the_same_in_a_column_and_alone(value, spelt):
    assert read_ids(table([value]), ["x"])[0] == [spelt] == [id_of(value)]


@pytest.mark.parametrize("cells", [["a", None], ["a", " "], [1, None], [1.0, np.nan]])
def test_an_empty_id_names_the_row(cells):
    with pytest.raises(PolytaskError, match="column 'x', row 1: the task id is empty"):
        read_ids(table(cells), ["x"])


@pytest.mark.parametrize("broken", [-0.5, np.inf])
def test_rescaled_ids_are_refused(broken):
    with pytest.raises(PolytaskError, match=r"row 1: .* not a whole number"):
        read_ids(table([1.0, broken]), ["x"])


def test_a_key_of_several_columns():
    ids, task = read_ids(table(["a1", "a", "a", "a "], {"y": [1, 11, 2, 11]}), ["x", "y"])
    assert [key_of(i) for i in ids] == [("a", "11"), ("a", "2"), ("a1", "1")]
    assert task.tolist() == [2, 0, 1, 0]
    assert id_of(("a", 2)) == ids[1]
    with pytest.raises(PolytaskError, match=r"row 0: .*control character"):
        read_ids(table(["a\x1fb"]), ["x"])


def test_no_task_column_means_one_task():
    ids, task = read_ids(table([1, 2]), [])
    assert (ids, task.tolist()) == ([""], [0, 0])
