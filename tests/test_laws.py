"""A few draws of each law in benchmarks/laws.py, which can try many more."""

import pytest

from laws import LAWS, holds


@pytest.mark.parametrize("draw", range(3))
@pytest.mark.parametrize("name", LAWS)
def test_a_law_holds(name, draw):
    holds(name, [0, draw])


@pytest.mark.parametrize("draw", [4, 5])
def test_a_table_may_start_just_before_christmas(draw):
    holds("a_closed_day_is_closed_once", [5, draw])
