"""The stacker, against answers that follow from its losses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from polytask.training.stacking import UNITS, simplex, stack, tallied


@pytest.mark.parametrize("truth", [[1], [0.3, 0.7], [0, 1], [0.2, 0, 0.8], [0.4, 0.1, 0.2, 0.3]])
def test_the_best_weights_are_those_of_least_squares(truth):
    rng, options = np.random.default_rng(0), simplex(len(truth), 10)
    members = rng.normal(size=(len(truth), 2000))
    errors = (options - truth) @ members + 0.5 * rng.normal(size=2000)
    weights = stack(options, tallied(errors**2, 0, np.arange(2000)), 0)
    assert weights.sum() == pytest.approx(1)
    assert weights == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("deviates", [-3, -1, 0, 0.5, 3])
def test_a_near_tie_is_shared_as_a_paired_test_would_share_it(deviates):
    noise = stats.zscore(np.random.default_rng(1).normal(size=200))
    losses = np.array([10 + noise + deviates / 200**0.5, 10 + 0 * noise])
    share = stack(np.arange(2.0), losses[:, None], 0)
    assert share == pytest.approx(stats.norm.cdf(deviates), abs=0.07)


def test_a_penalty_decides_a_tie_and_a_score_without_rows_nothing():
    losses = np.array([[[1.0, 2.0], [0, 0]], [[1.0, 2.0], [0, 0]]])
    assert stack(np.arange(2.0), losses, np.array([0.01, 0])) == 1
    assert stack(np.arange(2.0), losses * [[[1.02]], [[1]]], np.array([0, 0.01])) == 1


def test_tallies_keep_each_scores_total():
    rng = np.random.default_rng(0)
    losses, score = rng.random((3, 900)), rng.integers(2, size=900)
    totals = tallied(losses, score, np.arange(900))
    assert totals.shape == (3, 2, UNITS)
    assert_allclose(totals.sum(-1), losses @ np.eye(2)[score])
