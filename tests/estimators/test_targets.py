"""Classes, counts, skewed and heavy-tailed numbers, and wide tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import log_loss

from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from samples import first_rows, grid, yes_no_tasks

QUICK = {"trunk": "linear", "random_state": 0}


def test_a_classifier_gains_from_each_row_of_a_new_task():
    fitted = MultiTaskClassifier("task", random_state=0).fit(yes_no_tasks(60, 15), "y")
    assert fitted.classes_.tolist() == ["no", "yes"]
    support, query = first_rows(yes_no_tasks(150, 30, seed=1, prefix="new"), 10)
    with pytest.warns(PolytaskWarning, match="Most rows"):
        losses = [log_loss(query["y"], fitted.adapt(support[:0], "y").predict_proba(query))]
    for shots in (2, 10):
        adapted = fitted.adapt(first_rows(support, shots)[0], "y")
        losses.append(log_loss(query["y"], adapted.predict_proba(query)))
    assert losses[0] > losses[1] > losses[2]
    assert losses[2] < 0.85 * losses[0]
    with pytest.raises(PolytaskError, match="'maybe' is not one of the model's classes"):
        fitted.adapt(support.assign(y="maybe"), "y")


def test_three_text_classes_with_one_absent_from_a_task():
    table, task, rng = grid(30, 30)
    scores = np.outer(table["x"], [2, 0, -2]) + rng.normal(size=(30, 3))[task]
    scores[task == 0, 2] = -np.inf
    table["y"] = np.array(["cat", "ant", "bee"])[(scores + rng.gumbel(size=(900, 3))).argmax(1)]
    fitted = MultiTaskClassifier("task", random_state=0).fit(table, "y")
    chances = fitted.predict_proba(table)
    assert fitted.classes_.tolist() == ["ant", "bee", "cat"]
    assert_allclose(chances.sum(1), 1)
    assert chances.min() > 0
    assert np.abs(chances - special.softmax(scores, 1)[:, [1, 2, 0]]).mean() < 0.06
    lower, upper = np.moveaxis(fitted.predict_interval(table), -1, 0)
    assert ((lower < chances) & (chances < upper)).mean() > 0.99
    truth = special.softmax(scores, 1)[:, [1, 2, 0]]
    assert 0.8 < ((lower < truth) & (truth < upper)).mean() < 0.98


def test_a_label_that_is_constant_within_tasks_warns():
    table, task, _ = grid(10, 5)
    with pytest.warns(PolytaskWarning, match="constant within every task"):
        MultiTaskClassifier("task", **QUICK).fit(table, task % 2)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_a_rate_is_recovered_and_scales_with_exposure(likelihood):
    table, task, rng = grid(20, 30)
    rate = np.exp(0.5 * table["x"] + 0.5 * rng.normal(size=20)[task])
    table["days"] = rng.choice([10, 20, 30], len(task))
    table["y"] = rng.poisson(rate * table["days"])
    fitted = MultiTaskRegressor("task", likelihood=likelihood, exposure="days", random_state=0)
    predicted = fitted.fit(table, "y").predict(table)
    assert np.abs(predicted / table["days"] / rate - 1).mean() < 0.05
    assert_allclose(fitted.predict(table.assign(days=2 * table["days"])), 2 * predicted)


def test_only_the_negative_binomial_covers_overdispersed_counts():
    table, task, rng = grid(20, 80)
    table["y"] = rng.poisson(
        np.exp(3 + 0.3 * rng.normal(size=20)[task]) * rng.gamma(3, 1 / 3, 1600)
    )
    train, test = first_rows(table, 40)

    def coverage(likelihood):
        fitted = MultiTaskRegressor("task", likelihood=likelihood, **QUICK).fit(train, "y")
        return test["y"].between(*fitted.predict_interval(test).T).mean()

    assert coverage("poisson") < 0.7
    assert coverage("negative_binomial") == pytest.approx(0.9, abs=0.04)


def test_lognormal_limits_are_positive_and_the_prediction_is_the_mean():
    table, _, rng = grid(20, 150)
    table["y"] = np.exp(table["x"] + rng.normal(size=3000))
    fitted = MultiTaskRegressor("task", likelihood="lognormal", **QUICK).fit(table, "y")
    assert fitted.predict_interval(table, 0.999).min() > 0
    assert (fitted.predict(table) / np.exp(table["x"] + 0.5)).mean() == pytest.approx(1, abs=0.07)


def test_heavy_tails_shrug_off_outliers():
    table, task, rng = grid(30, 12)
    truth = table["x"] + rng.normal(size=30)[task]
    table["y"] = truth + 0.1 * rng.normal(size=360) + 100 * (rng.random(360) < 0.03)
    fitted = MultiTaskRegressor("task", likelihood="student_t", random_state=0).fit(table, "y")
    assert np.abs(fitted.predict(table) - truth).mean() < 0.1


@pytest.mark.parametrize(("likelihood", "value"), [("poisson", 1.5), ("lognormal", 0)])
def test_an_impossible_value_is_named(likelihood, value):
    with pytest.raises(PolytaskError, match=f"row 1: the {likelihood} likelihood takes"):
        MultiTaskRegressor(likelihood=likelihood).fit([[0], [1], [2]], [1, value, 2])


def test_a_sparse_wide_table_is_the_same_as_its_long_form():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.normal(size=150)})
    values = x.to_numpy() * rng.normal(1, 0.3, 12) + rng.normal(0, 0.3, (150, 12))
    wide = pd.DataFrame(values).add_prefix("y").mask(rng.random(values.shape) < 0.8)
    x, wide = x[wide.notna().any(axis=1)], wide.dropna(how="all")
    long = pd.concat([x, wide], axis=1).melt("x", var_name="task", value_name="y")
    from_wide = MultiTaskRegressor(random_state=0).fit(x, wide).predict(x)
    from_long = MultiTaskRegressor("task", random_state=0).fit(long.dropna(), "y").predict(long)
    assert_allclose(from_wide.T.ravel(), from_long, atol=1e-6)


@pytest.mark.parametrize("task_column", ["task", None])
def test_mixed_kinds_and_units_share_one_model(task_column):
    table, _, rng = grid(10, 60)
    x = table["x"].to_numpy()
    truth = np.c_[1e6 * x, np.exp(1 + x / 2), special.expit(2 * x)]
    y = pd.DataFrame(
        {
            "revenue": truth[:, 0] + 1e5 * rng.normal(size=600),
            "visits": rng.poisson(truth[:, 1]),
            "churned": np.where(rng.random(600) < truth[:, 2], "yes", "no"),
        }
    ).mask(np.arange(600)[:, None] % 5 == np.arange(3))
    kinds = {"visits": "poisson", "churned": "bernoulli"}
    table = table if task_column else table[["x"]]
    fitted = MultiTaskRegressor(task_column, likelihood=kinds, random_state=0).fit(table, y)
    assert (np.abs(fitted.predict(table) - truth).mean(0) < [3e4, 0.25, 0.05]).all()
    assert fitted.predict_interval(table).shape == (600, 3, 2)


def test_a_wide_classifier_takes_on_a_new_column():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = pd.DataFrame(x[["a"]].to_numpy() * [1, -1, 1, -1, 1, -1] > 0).add_prefix("assay")
    fitted = MultiTaskClassifier(**QUICK).fit(x, y.iloc[:, :5])
    assert fitted.predict_proba(x).shape == (200, 5, 2)
    assert fitted.adapt(x[:8], y[["assay5"]][:8]).score(x, y[["assay5"]]) > 0.9
