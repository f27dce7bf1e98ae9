"""Honest repeats all count, copies stay on one side of a split, and ids keep their meaning."""

import numpy as np
import pandas as pd
import pytest

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskWarning, WithinTaskSplit
from polytask.assess.folds import draw_folds
from polytask.assess.problem import Problem
from samples import base_model, base_table, schools

LINEAR = {"trunk": "linear", "random_state": 0}


def visits(draw):
    """300 patients with an age and a weight, and 6 visits each."""
    rng, task = np.random.default_rng(0), np.arange(300).repeat(6)
    age, weight = rng.normal([[50], [70]], 10, (2, 300))[:, task]
    return pd.DataFrame({"task": task, "age": age, "weight": weight, "y": draw(rng, task)})


OUTCOMES = {
    "bernoulli": lambda rng, task: rng.random(1800) < 0.035,
    "poisson": lambda rng, task: rng.poisson(0.015, 1800),
    "tweedie": lambda rng, task: rng.gamma(2, 1, 1800) * (rng.random(1800) < 0.1),
    "gaussian": lambda rng, task: rng.gamma(2, 1, 1800) * (task % 5 > 0),
}


@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_a_rare_outcome_keeps_its_rate(likelihood):
    table = visits(OUTCOMES[likelihood])
    model = base_model(table, likelihood, trunk="linear")
    is_label = likelihood == "bernoulli"
    predicted = model.predict_proba(table)[:, 1] if is_label else model.predict(table)
    assert set(model.task_rows(table)) == {6}
    assert predicted.mean() == pytest.approx(table["y"].mean(), rel=0.1)
    assert Problem.read(model, table, "y", None, 0).cells.sizes.sum() == 1800
    for _, test in WithinTaskSplit("task", 3).split(table.drop(columns="y"), table["y"]):
        assert set(table.iloc[test].groupby("task").size()) == {2}


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_copies_with_a_discrete_target_all_count_and_are_never_split(likelihood):
    table = pd.concat([base_table(likelihood=likelihood)] * 2)
    model = base_model(table, likelihood, trunk="linear")
    assert set(model.task_rows(table)) == {20}
    problem = Problem.read(model, table, "y", None, 0)
    assert problem.cells.data.table.n_rows == 600
    for fold in draw_folds(problem, [3], np.random.default_rng(0)):
        for mask in (fold.train, *fold.cases[None], *fold.cases[3]):
            assert (mask[0, :300] == mask[0, 300:]).all()
    for train, test in WithinTaskSplit("task").split(table[["task", "x"]], table["y"]):
        assert set(table.index[train]).isdisjoint(table.index[test])


def test_a_price_that_recurs_beside_others_is_no_copy():
    rng, task = np.random.default_rng(0), np.arange(20).repeat(200)
    product = rng.integers(40, size=4000)
    amount = rng.uniform(1, 9, (20, 40)).round(2)[task, product] * rng.geometric(0.5, 4000)
    table = pd.DataFrame({"task": task, "product": product, "y": amount})
    model = MultiTaskRegressor("task", likelihood="gaussian", **LINEAR).fit(table, "y")
    assert set(model.task_rows(table)) == {200}


def test_a_doubled_export_is_known_when_it_comes_again():
    table = pd.concat([base_table()] * 2)
    model = base_model(table, trunk="linear")
    with pytest.warns(PolytaskWarning, match="Skipped 600 of 600"):
        assert set(model.adapt(table, "y").task_rows(table)) == {20}


def test_ids_with_a_decimal_point_are_the_known_ones_at_every_level(run):
    table = schools(rater=1).replace({r"^[rscj]": ""}, regex=True)
    key = ["region", "school", "task"]
    model = MultiTaskRegressor(key, crossed="rater", **LINEAR).fit(table, "y")
    model.save("m")
    later = schools(1, rater=1).replace({r"^[rscj]": ""}, regex=True)
    later.loc[:5, "task"] = "7"
    dotted = later.astype(dict.fromkeys([*key, "rater"], float))
    dotted.to_csv("t.csv", index=False)
    assert (model.predict("t.csv") == model.predict(later)).all()
    run("adapt m t.csv -o m")
    assert set(polytask.load("m").tasks_) == {*model.tasks_, ("0", "0", "7.0")}
    assert ("1", "2", "0") not in model.forget(("1.0", "2", "0.0")).tasks_


def test_a_fit_that_had_both_spellings_keeps_them_apart():
    table = base_table(n_tasks=2).assign(task=["3"] * 10 + ["3.0"] * 10, y=[0, 1] * 10)
    model = MultiTaskClassifier("task", **LINEAR).fit(table, "y").adapt(table[:1].assign(x=1), "y")
    assert model.task_rows(table[9:11]).tolist() == [11, 10]


@pytest.mark.parametrize("stray", ["big.", "ｂｉｇ", " BIG"])
def test_a_stray_spelling_of_a_level_is_that_level(stray):
    table = base_table().assign(size=["big", "small"] * 150)
    table["y"] += table["size"] == "big"
    strays = table.assign(size=table["size"].mask(table.index % 20 == 0, stray))
    clean, mixed = (base_model(own, trunk="linear") for own in (table, strays))
    assert (clean.predict(strays) == clean.predict(table)).all()
    assert mixed.predict(strays) == pytest.approx(clean.predict(table))


def test_order_lines_with_one_price_for_each_product_all_count():
    rng = np.random.default_rng(0)
    product, (weight, price) = rng.zipf(1.3, 2000) % 300, rng.lognormal(size=(2, 300)).round(2)
    table = pd.DataFrame({"task": np.arange(2000) % 20, "x": weight[product], "y": price[product]})
    model = MultiTaskRegressor("task", **LINEAR).fit(table, "y")
    assert set(model.task_rows(table)) == {100}
    assert model.predict(table).sum() == pytest.approx(table["y"].sum(), rel=0.03)
