"""Years of two digits."""

import datetime as dt

import pytest

from polytask import PolytaskError
from polytask.tables.dates import first_year_of, read_days
from polytask.tables.frames import as_table
from polytask.tables.table import Habits


def dated(years, spelling="25/12/{:02}"):
    return as_table({"born": [spelling.format(year % 100) for year in years]})


def years_in(table):
    epoch = dt.date(1970, 1, 1)
    return [(epoch + dt.timedelta(days)).year for days in read_days(table, "born")]


@pytest.mark.parametrize(
    "spelling",
    [
        "25/12/{:02}",
        "25.12.{:02} 10:30",
        "25-Dec-{:02}",
        "Dec 25, {:02}",
        "Dec-{:02}",
        "25DEC{:02}",
    ],
)
@pytest.mark.parametrize(
    "years",
    [
        [1955, 1975],
        [1968, 1969],
        [1928, 1955, 1975],
        [2024, 2040],
        [1935, 1942, 1975, 1988, 1995, 2005, 2015],
        list(range(1925, 2012)),
        list(range(1950, 2026)),
        [1998, 2003],
        [2024, 2025, 2031],
        list(range(2010, 2056)),
    ],
)
def test_a_column_is_one_run_of_years(years, spelling):
    assert years_in(dated(years, spelling)) == years


def test_years_that_go_all_round_get_a_message():
    with pytest.raises(PolytaskError, match=r"row 0: '25/12/25'.*four digits"):
        read_days(dated(range(1925, 2024)), "born")


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        (dated([1932, 1955, 1975]), 1932),
        (dated([1955, 1975]), 2021),
        (dated(range(2010, 2056)), 2055),
        (as_table({"born": ["1931-01-01", "1999-01-01"]}), 1933),
        (as_table({"born": [dt.date(2020, 1, 1), dt.date(2040, 1, 1)]}), 2045),
    ],
)
def test_a_later_row_is_read_as_the_first_table_was(at_fit, later):
    habits = Habits(first_years=(("born", first_year_of(at_fit, "born")),))
    assert years_in(dated([later]).with_habits(habits)) == [later]


def test_a_model_with_no_century_on_record_reads_as_it_was_fitted():
    assert years_in(dated([55, 68, 69]).with_habits(Habits())) == [2055, 2068, 1969]
