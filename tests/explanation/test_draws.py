"""Joint draws, and the suggestions that are made of them."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask import MultiTaskRegressor, PolytaskError
from polytask.model.likelihoods import OUTCOMES
from polytask.model.terms.population import excess_variance
from samples import base_model, base_table, curve_tasks, rmse, schools

pytestmark = pytest.mark.filterwarnings("ignore:Most rows belong")


@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_draws_agree_with_predictions_and_intervals(likelihood):
    table = base_table(likelihood=likelihood)
    model, rows = base_model(table, likelihood), table[::15]
    targets, means = (model.sample(rows, 6000, of) for of in ("target", "mean"))
    band = model.predict_interval(rows, of="mean")
    assert_allclose(
        np.moveaxis(np.quantile(means, [0.05, 0.95], axis=0), 0, -1), band, rtol=0.06, atol=0.04
    )
    if hasattr(model, "classes_"):
        for chances in (means.mean(0), (targets[..., None] == model.classes_).mean(0)):
            assert_allclose(chances, model.predict_proba(rows), atol=0.04)
    else:
        assert_allclose(
            [targets.mean(0), means.mean(0)], [model.predict(rows)] * 2, rtol=0.08, atol=0.04
        )
        lower, upper = model.predict_interval(rows).T
        assert ((lower < targets) & (targets < upper)).mean() < 0.915
        assert ((lower <= targets) & (targets <= upper)).mean() > 0.87


def test_draws_share_each_groups_head_and_the_shared_mean():
    model = MultiTaskRegressor(
        ["region", "school", "task"], crossed="rater", trunk="linear", random_state=0
    ).fit(schools(regions=40, rater=1), "y")
    relatives = ["a a a a", "a a b b", "a b c c", "b c d d", "c d e a"]
    rows = pd.DataFrame(
        map(str.split, relatives), columns=["region", "school", "task", "rater"]
    ).assign(x=0)
    covariance = np.cov(model.sample(rows, 20_000, "mean").T)[0]
    truth = np.random.default_rng(0).normal(size=(5, 3000))
    region, school, rater = (
        truth[0, :40].var(),
        0.49 * truth[1, :120].var(),
        truth[4, :12].var(ddof=1) * (1 + excess_variance(12)),
    )
    assert_allclose(covariance[[1, 2, 4]], [region + school, region, rater], rtol=0.3)
    strangers = rows.iloc[[0] * 400].assign(region=np.arange(400), rater=np.arange(400))
    average = model.sample(strangers, 2000, "mean").mean(1)
    alone, shared = covariance[0] / 400, (region + school / 3) / 40
    assert 0.6 < (average.var() - alone) / shared < 2
    assert_array_equal(model.sample(rows, 3), model.sample(rows, 3))


def test_a_wide_model_draws_every_target():
    table = pd.DataFrame({"x": np.arange(60)})
    table[["t0", "t1", "t2"]] = table[["x"]].to_numpy() * [1, 2, 3] + np.random.default_rng(
        0
    ).normal(size=(60, 3))
    model = MultiTaskRegressor(trunk="linear", random_state=0).fit(table, ["t0", "t1", "t2"])
    assert_allclose(model.sample(table, 500).mean(0), model.predict(table), atol=0.4)


def test_the_command_gives_totals_whose_intervals_are_no_sums_of_limits(run, model, curves):
    model.save("m")
    curves.assign(side=np.where(curves["x"] > 0, "right", "left")).to_csv("t.csv", index=False)
    totals = pd.read_csv(io.StringIO(run("predict m t.csv --total-by side")[0])).set_index("side")
    right = curves[curves["x"] > 0]
    assert totals.loc["right", "total"] == pytest.approx(model.predict(right).sum())
    width = totals.loc["right", "upper"] - totals.loc["right", "lower"]
    assert 1 < width / np.hypot.reduce(np.ptp(model.predict_interval(right), axis=1)) < 2
    assert len(run("suggest m t.csv -n 3 --goal max")[0].splitlines()) == 4


def test_suggested_rows_teach_more_and_find_better_values_than_random_ones(model):
    tasks, found = curve_tasks(40, 60, seed=1, prefix="new").groupby("task"), []
    for _, rows in tasks:
        learn, top, low = (
            rows.iloc[model.suggest(rows, n, goal)]
            for goal, n in (("learn", 2), ("max", 3), ("min", 3))
        )
        errors = [rmse(model.adapt(own, "y"), rows) for own in (learn, rows[:2])]
        found.append([*errors, rows["y"].max() - top["y"].max(), low["y"].min() - rows["y"].min()])
    learnt, random, *regrets = np.mean(found, 0)
    assert 0.1 < learnt < 0.8 * random
    assert 0 < min(regrets) <= max(regrets) < 0.25


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model, rows: model.sample(rows, 0), "n_draws"),
        (lambda model, rows: model.sample(rows, 10**9), "the limit is"),
        (lambda model, rows: model.predict_interval(rows, of="curve"), "of must be"),
        (lambda model, rows: model.suggest(rows[:2], 3), "Cannot suggest 3 of 2"),
        (lambda model, rows: model.suggest(rows, goal="best"), "goal must be"),
    ],
)
def test_bad_arguments_are_refused(model, curves, ask, message):
    with pytest.raises(PolytaskError, match=message):
        ask(model, curves)
