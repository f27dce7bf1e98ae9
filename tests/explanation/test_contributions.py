"""Contributions, against the shap library and against known truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError
from polytask.explanation import shapley
from samples import base_table, schools

pytestmark = pytest.mark.filterwarnings("ignore:Most rows belong")


def interacting(n_rows, n_columns):
    rng, task = np.random.default_rng(0), np.arange(n_rows) % 8
    x = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    score = x["x0"] * x["x1"] + np.sin(2 * x["x2"]) + rng.normal(size=8)[task] * (1 + x["x0"] / 2)
    return x.assign(task=task, y=rng.normal(score, 0.2))


@pytest.mark.parametrize("kind", ["numbers", "sizes", "yes or no", "constrained"])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # shap's own, of matplotlib
def test_inputs_get_the_shap_librarys_values(kind):
    import shap

    table, names = interacting(160, 4), ["x0", "x1", "x2", "x3"]
    if kind == "yes or no":
        model = MultiTaskClassifier("task", trunk="kernel").fit(table.eval("y = y > 0"), "y")
    else:
        options = {
            "sizes": {"likelihood": "lognormal"},
            "constrained": {"monotonic_cst": {"x2": 1}},
        }
        model = MultiTaskRegressor("task", trunk="kernel", **options.get(kind, {}))
        model.fit(table.assign(y=np.exp(table["y"] / 3)), "y")

    def predict(x):
        rows = pd.DataFrame(x, columns=names).assign(task=3)
        return model.predict_proba(rows)[:, 1] if kind == "yes or no" else model.predict(rows)

    background, rows = table[:40], table.query("task == 3")[:2]
    theirs = shap.explainers.Exact(predict, background[names].to_numpy())(rows[names].to_numpy())
    ours = polytask.explain(model, background).contributions(rows)
    assert_allclose(ours[names], theirs.values, atol=1e-6)
    assert_allclose(ours["baseline"] + ours["task"], theirs.base_values, atol=1e-6)


def test_sampled_orders_agree_with_all_coalitions():
    x, partner = np.random.default_rng(0).normal(size=(2, 6))

    def values(design):
        blend = np.where(design.own, x, partner)
        return (blend[:, 0] * blend[:, 1] + blend[:, 2:5].prod(1) + blend[:, 5]) @ design.weights

    exact = values(shapley.exact(6, 1))
    assert exact[5] == pytest.approx(x[5] - partner[5])
    assert_allclose(values(shapley.sampled(6, 2000)), exact, atol=0.02)


def test_many_rows_of_many_columns_get_nearly_what_single_rows_do():
    table = interacting(800, 14)
    found = polytask.explain(MultiTaskRegressor("task", trunk="kernel").fit(table, "y"), table)
    many, few = found.contributions().to_numpy()[:4], found.contributions(range(4)).to_numpy()
    # A small background shifts two inputs that interact, by about the same in every row.
    assert 0 < (many - few).std(0).max() < few[:, 2:5].std() / 10
    assert np.abs(many - few).max() < few[:, 2:5].std() / 2
    assert np.abs(many - few)[:, 5:].max() < 0.03  # the inputs that interact with none


@pytest.fixture(scope="module")
def sales():
    """A promotion adds 30, a year's wave is 20 high, and series rise by 0.2 a week."""
    rng, (shop, week) = np.random.default_rng(0), np.indices((8, 170)).reshape(2, -1)
    table = pd.DataFrame(
        {"shop": shop, "date": pd.date_range("2020-01-06", periods=170, freq="7D")[week]}
    )
    table["promotion"], table["level"] = 1 * (rng.random(len(week)) < 0.15), rng.random(len(week))
    wave = 20 * np.sin(2 * np.pi * week / 52.18)
    table["y"] = rng.normal(200 + 10 * shop + 0.2 * week + wave + 30 * table["promotion"], 3)
    model = MultiTaskRegressor("shop", order_by="date", random_state=0).fit(table[week < 158], "y")
    return model, table[week < 158], table[week >= 158], wave[week >= 158], week[week >= 158] - 157


def test_a_forecast_splits_into_its_promotion_season_and_trend(sales):
    model, past, ahead, wave, steps = sales
    found = polytask.explain(model, past).contributions(ahead)
    assert found.columns == [
        *("baseline", "shop", "level", "trend", "season", "holiday"),
        *("promotion", "level (input)", "prediction"),
    ]
    is_on, effect = ahead["promotion"].to_numpy() == 1, found["promotion"].to_numpy()
    assert effect[is_on].mean() - effect[~is_on].mean() == pytest.approx(30, rel=0.1)
    assert np.abs(found["season"] - wave).mean() < 3
    assert np.polyfit(steps, found["trend"], 1)[0] == pytest.approx(0.2, abs=0.1)
    assert np.polyfit(ahead["shop"], found["shop"], 1)[0] == pytest.approx(10, rel=0.15)
    assert_allclose(found["prediction"], model.predict(ahead))


def test_one_promoted_week_is_compared_with_the_fits_average(sales):
    model, _, ahead, *_ = sales
    found = polytask.explain(model, ahead.query("promotion == 1")[:1])
    assert found.contributions()["promotion"].item() == pytest.approx(30 * 0.85, rel=0.1)
    assert found.importance.filter(column="promotion")["shared"].item() > 20
    assert "For this row, y is predicted to be" in repr(found)
    labels = [each.get_text() for each in found.plot_contributions(0).axes[0].get_yticklabels()]
    assert labels[0] == "baseline"
    assert "promotion" in labels


def test_each_level_of_ids_gets_its_own_part():
    table, truth = schools(regions=20, rater=1), np.random.default_rng(0).normal(size=(5, 3000))
    model = MultiTaskRegressor(["region", "school", "task"], crossed="rater", trunk="linear")
    found = polytask.explain(model.fit(table, "y"), table).contributions()
    assert found.columns == ["baseline", "region", "school", "rater", "task", "x", "prediction"]
    region, school, rater = (table[n].str[1:].astype(int) for n in ("region", "school", "rater"))
    # Three schools cannot tell their region's effect from their own average.
    both = truth[0, region] + 0.7 * truth[1, 3 * region + school]
    assert np.corrcoef(found["region"] + found["school"], both)[0, 1] > 0.9
    assert np.corrcoef(found["rater"], truth[4, rater])[0, 1] > 0.95
    assert [found[name].round(9).n_unique() for name in ("region", "school")] == [20, 60]


def test_any_number_of_classes_is_explained():
    table = base_table(0, 40, n_tasks=12).assign(y=lambda t: pd.qcut(t["y"], 14, labels=False))
    model = MultiTaskClassifier("task", trunk="linear", random_state=0).fit(table, "y")
    found = polytask.explain(model, table)
    assert found.contrast("x", 2, 8).lower > 0
    assert "task" in repr(polytask.explain(model, table.drop(columns="y")))
    parts = polytask.explain(model, table, target=0).contributions(slice(5))
    assert_allclose(parts[:, :-1].sum_horizontal(), model.predict_proba(table[:5])[:, 0])


def test_targets_that_are_tasks_have_contributions():
    table = interacting(60, 3).drop(columns="task").eval("z = 2 * x1 + y / 10")
    model = MultiTaskRegressor(trunk="linear").fit(table, ["y", "z"])
    found = polytask.explain(model, table, target="z")
    assert_allclose(found.contributions()["x1"], 2 * (table["x1"] - table["x1"].mean()), atol=0.25)
    with pytest.raises(PolytaskError, match="has only contributions"):
        found.coefficients()


def test_the_command_writes_them(sales, run):
    model, _, ahead, *_ = sales
    model.save("m")
    ahead.to_csv("t.csv", index=False)
    run("predict m t.csv --contributions -o out.csv")
    found = pd.read_csv("out.csv")
    assert_allclose(found.filter(like="contribution_").sum(axis=1), found["prediction"], rtol=1e-6)
    theirs = polytask.explain(model, ahead).contributions()["promotion"]
    assert_allclose(found["contribution_promotion"], theirs, rtol=1e-6)
