"""A few draws of each law in benchmarks/laws.py, which can try many more."""

import pytest

from laws import LAWS, holds


@pytest.mark.parametrize("draw", range(3))
@pytest.mark.parametrize("name", LAWS)
def test_a_law_holds(name, draw):
    holds(name, [0, draw])
