"""The tree trunk."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask import MultiTaskRegressor
from polytask.model.trunks.trees import TreeTrunk
from polytask.persistence.estimator import fitted_of
from polytask.training.learners.forest import Grower, Plot
from samples import grid, rmse


def steps(seed):
    table, task, rng = grid(30, 30, seed)
    a, b, c = rng.uniform(-1, 1, (3, len(task)))
    score = 2 * ((a > 0.3) & (b < 0.2)) - 2 * (c > 0.6) * (table["x"] > 0)
    score += np.random.default_rng(0).normal(size=30)[task]
    return table.assign(a=a, b=b, c=c, y=score + 0.2 * rng.normal(size=len(task)))


def fit(table, weight=None, **options):
    return MultiTaskRegressor("task", random_state=0, **options).fit(table, "y", weight)


def test_the_arrays_give_what_lightgbm_does():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=400), rng.integers(3, size=400) - 0.3, np.ones(400)])
    plot = Plot(x)
    growers = [Grower(plot, seed, pace=1) for seed in range(3)]
    for grower, y in zip(
        growers, (np.sin(3 * x[:, 0]) * x[:, 1], x[:, 1] ** 2, x[:, 0] * 0), strict=True
    ):
        grower.grow(y, np.ones(400))
    assert growers[0].sum.std() > 0.1
    assert_allclose(plot.forest(growers)(x + 1e-12), [own.sum for own in growers], atol=1e-12)


def test_auto_takes_trees_for_thresholds_and_not_for_curves(model):
    auto, smooth = fit(steps(0)), fit(steps(0), trunk="kernel")
    assert 0.2 < rmse(auto, steps(1)) < 0.85 * rmse(smooth, steps(1))
    shares = [
        sum(f.weight for f in fitted_of(own).blend.families if isinstance(f.trunk, TreeTrunk))
        for own in (auto, model)
    ]
    assert shares[0] > 0.5
    assert shares[1] == 0


def test_trees_repeat_in_any_order_of_rows_and_heed_weights_and_gaps():
    table, rng = steps(0), np.random.default_rng(0)
    table.loc[::10, "a"] = np.nan
    is_spoilt = rng.random(len(table)) < 0.2
    table["y"] += 5 * is_spoilt
    weight = pd.Series(np.where(is_spoilt, 1e-4, 1))
    first, second = (fit(table[::way], weight[::way], trunk="trees") for way in (1, -1))
    later = steps(1)
    assert_array_equal(first.predict(later), second.predict(later))
    assert 0.2 < rmse(first, later) < 0.55


def test_a_trend_goes_on_beyond_the_trees():
    table = steps(0).assign(y=lambda t: t["y"] + 2 * t["x"])
    model, rows = fit(table, trunk="trees"), table[:1].assign(c=0)
    assert model.predict(rows.assign(x=2.6)) - model.predict(rows.assign(x=2)) == pytest.approx(
        1.1, abs=0.2
    )


def test_trees_need_no_feature():
    table = steps(0)[["task", "y"]]
    assert rmse(fit(table, trunk="trees"), table) == pytest.approx(
        rmse(fit(table, trunk="linear"), table), rel=0.02
    )
