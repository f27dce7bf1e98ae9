import random
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from samples import curve_tasks, first_rows, grid, rmse


def linear(**options):
    return MultiTaskRegressor("task", trunk="linear", random_state=0, **options)


def width(model, rows):
    return np.diff(model.predict_interval(rows))[:, 0]


def test_a_linear_trunk_is_a_mixed_model():
    table, task, rng = grid(200, 8)
    level, slope = rng.multivariate_normal([1, 2], [[1, 0.3], [0.3, 0.5]], 200)[task].T
    table["y"] = level + slope * table["x"] + 0.5 * rng.normal(size=len(task))
    with warnings.catch_warnings(action="ignore"):
        mixed = smf.mixedlm("y ~ x", table, groups="task", re_formula="~x").fit()
    assert_allclose(linear().fit(table, "y").predict(table), mixed.fittedvalues, atol=0.01)


def test_new_tasks_are_learnt_from_a_few_rows_and_intervals_cover(model, curves):
    support, query = first_rows(curve_tasks(300, 10, seed=1, prefix="new"), 4)
    adapted = model.adapt(support, "y")
    assert rmse(adapted, query) < 0.25
    assert rmse(linear().fit(curves, "y").adapt(support, "y"), query) > 0.6
    lower, upper = adapted.predict_interval(query).T
    assert 0.84 < query["y"].between(lower, upper).mean() < 0.96


@pytest.mark.parametrize("trunk", ["kernel", "neural"])
def test_each_family_finds_the_shared_curve(curves, trunk):
    support, query = first_rows(curve_tasks(50, 10, seed=1, prefix="new"), 5)
    fitted = MultiTaskRegressor("task", trunk=trunk, random_state=0).fit(curves, "y")
    assert rmse(fitted.adapt(support, "y"), query) < 0.35


def test_identical_tasks_are_pooled():
    table, _, rng = grid(60, 6)
    table["y"] = np.sin(2 * table["x"]) + 0.3 * rng.normal(size=len(table))
    fitted = MultiTaskRegressor("task", random_state=0).fit(table, "y")
    assert fitted.predict(table.assign(x=0.5)).std() < 0.03


def test_noisy_tasks_get_wider_intervals():
    table, task, rng = grid(30, 40)
    table["y"] = table["x"] + np.where(task % 2, 1.0, 0.2) * rng.normal(size=len(task))
    widths = width(linear().fit(table, "y"), table)
    assert widths[task % 2 == 1].mean() > 2.5 * widths[task % 2 == 0].mean()


def test_an_unseen_task_gets_the_prior_and_narrows_with_rows(model):
    rows = curve_tasks(1, 30, seed=3, prefix="new")
    both = pd.DataFrame({"task": ["t0", "t1", "new0", "other"], "x": 0.7})
    assert model.task_rows(both).tolist() == [12, 12, 0, 0]
    assert model.predict(both)[2] == model.predict(both)[3] == pytest.approx(0.7, abs=0.5)
    widths = [width(model.adapt(rows[:count], "y"), both)[2] for count in (0, 2, 30)]
    assert widths[0] > 3 > widths[1] > widths[2]


def test_a_prediction_depends_on_its_own_row_alone(model, curves):
    rows = curves.sample(50, random_state=0)
    together = model.predict(rows)
    assert_allclose(model.predict(rows[7:8]), together[7:8])
    assert_allclose(model.predict(rows[::-1]), together[::-1])
    with pytest.warns(PolytaskWarning, match="far beyond"):
        assert_allclose(model.predict(pd.concat([rows, rows[:1].assign(x=1e12)]))[:-1], together)


def test_tasks_of_very_different_sizes_all_train():
    table = curve_tasks(4, 500)
    sizes = table["task"].map({"t0": 1, "t1": 2, "t2": 3, "t3": 500})
    table = table[table.groupby("task").cumcount() < sizes]
    fitted = MultiTaskRegressor("task", random_state=0).fit(table, "y")
    assert set(fitted.task_rows(table)) == {1, 2, 3, 500}
    assert rmse(fitted, table) < 0.12


def test_a_seed_fixes_the_model_and_no_global_state_moves(model, curves):
    def state():
        numpy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()

    before = state()
    again = MultiTaskRegressor("task", random_state=0).fit(
        curves.sample(frac=1, random_state=0), "y"
    )
    assert state() == before
    assert_array_equal(again.predict_interval(curves), model.predict_interval(curves))


@pytest.mark.parametrize("likelihood", ["student_t", "lognormal", "negative_binomial"])
def test_the_order_of_rows_moves_no_bit(curves, likelihood):
    table = curves.assign(y=np.ceil(np.exp(curves["y"])), hours=1 + curves["x"] ** 2)
    weight, exposure = 2 + np.sin(table["x"]), "hours" if "binomial" in likelihood else None

    def intervals(rows):
        fitted = linear(likelihood=likelihood, exposure=exposure).fit(rows, "y", weight[rows.index])
        return fitted.predict_interval(table)

    assert_array_equal(intervals(table.sample(frac=1, random_state=0)), intervals(table))


def test_units_do_not_matter(curves):
    # Below 0, since a target that is all above it has that limit.
    scaled = curves.assign(x=curves["x"] * 1e-9, y=curves["y"] * 1e12 - 1e13)
    expected = linear().fit(curves, "y").predict(curves) * 1e12 - 1e13
    assert_allclose(linear().fit(scaled, "y").predict(scaled), expected, rtol=1e-5)


def test_every_kind_of_table_gives_the_same_model(curves, tmp_path):
    curves.to_csv(tmp_path / "t.csv", index=False)
    expected = linear().fit(curves[["task", "x"]], curves["y"]).predict(curves)
    frame = pl.from_pandas(curves)
    for table in (frame, frame.lazy(), pa.Table.from_pandas(curves), tmp_path / "t.csv"):
        assert_allclose(linear().fit(table, "y").predict(table), expected)
    array = curves[["task", "x"]].to_numpy()
    fitted = linear().set_params(task=0).fit(array, curves["y"].to_numpy())
    assert_allclose(fitted.predict(array), expected)


def test_text_booleans_dates_and_gaps_are_features():
    table, task, rng = grid(20, 30)
    table["colour"] = rng.choice(["red", "blue", None], len(task))
    table["open"] = rng.random(len(task)) < 0.5
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=600), "D")
    table.loc[::7, "x"] = np.nan
    weekend = table["day"].dt.day_of_week >= 5
    table["y"] = table["x"].fillna(3) + 2 * (table["colour"] == "red") - table["open"] + weekend
    fitted = linear().fit(table, "y")
    assert rmse(fitted, table) < 0.02
    odd = table[:1].assign(colour="green", extra=1).iloc[:, ::-1]
    red, blue = (fitted.predict(odd.assign(colour=colour)) for colour in ("red", "blue"))
    with pytest.warns(PolytaskWarning, match="never saw 'green'"):
        assert blue < fitted.predict(odd) < red


def test_weights_are_relative_precisions(curves):
    spoilt = curves.assign(y=np.where(curves.index % 4, curves["y"], 4.0))
    weight = np.where(curves.index % 4, 1.0, 1e-6)
    predicted = linear().fit(spoilt, "y", weight).predict(curves)
    clean = linear().fit(curves[weight == 1], "y").predict(curves)
    unweighted = linear().fit(spoilt, "y").predict(curves)
    assert np.abs(predicted - clean).mean() < 0.1 * np.abs(unweighted - clean).mean()
    assert_allclose(linear().fit(spoilt, "y", 1000 * weight).predict(curves), predicted, atol=1e-6)


def test_empty_targets_are_like_deleted_rows(curves):
    gaps = curves.assign(y=curves["y"].mask(curves.index.isin([3, 7]) | (curves["task"] == "t5")))
    weight, kept = np.linspace(1, 2, len(gaps)), gaps["y"].notna()
    with pytest.warns(PolytaskWarning, match=r"14 row.*'t5'"):
        fitted = linear().fit(gaps, "y", weight)
    assert_allclose(
        fitted.predict(curves), linear().fit(gaps[kept], "y", weight[kept]).predict(curves)
    )


def test_forecast_intervals_widen_with_time_and_cover():
    table, task, rng = grid(60, 30)
    table["x"] = np.tile(np.arange(30.0), 60)
    table["y"] = rng.normal(size=(60, 30)).cumsum(1).ravel() + 5 * rng.normal(size=60)[task]
    past, future = first_rows(table, 22)
    fitted = MultiTaskRegressor("task", order_by="x", random_state=0).fit(past, "y")
    widths = width(fitted, future)
    assert widths[future["x"] == 29].mean() > 1.4 * widths[future["x"] == 22].mean()
    assert 0.85 < future["y"].between(*fitted.predict_interval(future).T).mean() < 0.97


def test_distances_in_the_representation_are_differences_over_tasks(model):
    x = np.linspace(-1.5, 1.5, 7)[:, None]
    truth = pdist(np.c_[x, np.sin(2 * x)], "sqeuclidean")
    found = pdist(model.transform(pd.DataFrame(x, columns=["x"])), "sqeuclidean")
    assert np.abs(found / truth - 1).mean() < 0.25  # forty tasks fix a variance to about 20%


def test_ids_keep_their_spelling():
    ids = ["007", "7", "NA", "Aa", "AA"]
    table = pd.DataFrame({"task": ids * 4, "x": np.arange(20) // 5})
    fitted = linear().fit(table, 10 * (np.arange(20) % 5) + table["x"].to_numpy())
    assert sorted(fitted.tasks_) == sorted(ids)
    assert fitted.predict(pd.DataFrame({"task": [7], "x": [0]})) == pytest.approx(10, abs=0.1)


def test_a_new_store_starts_from_its_region():
    table, task, rng = grid(30, 6)
    table["region"] = np.where(task % 2, "north", "south")
    table["y"] = 10 * (task % 2) + rng.normal(size=30)[task] + 0.1 * rng.normal(size=180)
    fitted = linear().set_params(task=["region", "task"]).fit(table, "y")
    assert ("north", "t1") in fitted.tasks_
    with pytest.warns(PolytaskWarning, match="Most rows"):
        assert fitted.predict(table[5:7].assign(task="new")) == pytest.approx([0, 10], abs=1)


def test_a_unique_text_column_is_left_out(curves):
    noted = curves.assign(comment=[f"note {i}" for i in curves.index])
    with pytest.warns(PolytaskWarning, match="Left out column 'comment'"):
        fitted = linear().fit(noted, "y")
    assert_array_equal(fitted.predict(curves), linear().fit(curves, "y").predict(curves))


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_tiny_and_constant_tables_fit(rows):
    table = pd.DataFrame({"task": "a", "x": 1.0, "y": [3.0] * rows})
    assert MultiTaskRegressor("task").fit(table, "y").predict(table) == pytest.approx([3] * rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(task=t["task"].mask(t.index == 4)), "row 4: the task id is empty"),
        (lambda t: t.assign(task=t["x"]), "not a whole number"),
        (lambda t: t.assign(x=t["x"].mask(t.index == 2, np.inf)), "'x', row 2: infinity"),
        (lambda t: t.assign(y=np.nan), "empty in every row"),
        (lambda t: t.assign(y="high"), "MultiTaskClassifier"),
        (lambda t: t.drop(columns="task"), "no column 'task'"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_bad_tables_get_a_clear_error(curves, change, message):
    with pytest.raises(PolytaskError, match=message):
        linear().fit(change(curves), "y")


@pytest.mark.parametrize("option", ["trunk", "device", "likelihood", "order_by", "random_state"])
def test_a_bad_option_is_named(curves, option):
    with pytest.raises(PolytaskError, match="nonsense"):
        linear().set_params(**{option: "nonsense"}).fit(curves, "y")


def test_bad_calls_get_a_clear_error(model, curves):
    with pytest.raises(PolytaskError, match="no column 'x'"):
        model.predict(curves[["task"]])
    with pytest.raises(PolytaskError, match="between 0 and 1"):
        model.predict_interval(curves, level=90)
    with pytest.raises(PolytaskError, match="give it away"):
        linear().fit(curves, curves["y"])
