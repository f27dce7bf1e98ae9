"""The small solvers behind constraints and crossed effects, against other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

from polytask.model.monotone import isotonic
from polytask.model.solver import anderson_step


@pytest.mark.parametrize("length", [1, 2, 39])
def test_isotonic_regression_agrees_with_scipy(length):
    rng = np.random.default_rng(length)
    values, weight = rng.normal(size=(20, length)).cumsum(1), 10 ** rng.uniform(-6, 0, length)
    wanted = [isotonic_regression(row, weights=weight).x for row in values]
    assert_allclose(isotonic(values, weight), wanted, atol=1e-7)


@pytest.mark.parametrize("side", [1, 4, 8])
def test_anderson_solves_a_linear_system_in_as_many_rounds_as_it_has_unknowns(side):
    rng, x, history = np.random.default_rng(side), np.zeros(side), []
    matrix, right = np.diag(np.geomspace(0.01, 1, side)), rng.normal(size=side)
    for _ in range(side + 3):
        history.append((x, right - matrix @ x))
        x = x + anderson_step(np.array(history), np.ones(side))
    assert_allclose(x, np.linalg.solve(matrix, right), rtol=1e-4)
