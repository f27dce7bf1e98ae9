"""Backtests against refits by hand and textbook scores, and comparisons of two models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from samples import base_model, base_table, in_a_browser, stores

TABLE = stores(4, 48).drop(columns=["score", "region"]).eval("y = y + 10")
MODEL = MultiTaskRegressor("task", order_by="date", trunk="linear", random_state=0)
DATES = TABLE["date"].unique()


@pytest.fixture(scope="module")
def tested():
    return polytask.backtest(MODEL, TABLE, "y", steps=4, origins=2)


def test_forecasts_are_those_of_a_fit_up_to_the_origin(tested):
    rows = tested.rows.to_pandas()
    assert list(rows)[:8] == [
        "task",
        "date",
        "origin",
        "step",
        "actual",
        "prediction",
        "lower",
        "upper",
    ]
    assert list(pd.to_datetime(rows["origin"].unique())) == list(DATES[[39, 43]])
    ahead = TABLE[TABLE["date"].isin(DATES[40:44])]
    model = clone(MODEL).fit(TABLE[TABLE["date"] <= DATES[39]], "y")
    assert_allclose(rows["prediction"][:16], model.predict(ahead))
    assert_allclose(rows[["lower", "upper"]][:16], model.predict_interval(ahead))
    assert_array_equal(rows["actual"][:16], ahead["y"])


def test_no_fit_sees_its_future(tested):
    changed = TABLE.assign(y=TABLE["y"].mask(TABLE["date"] > DATES[39], -999))
    other = polytask.backtest(MODEL, changed.sample(frac=1, random_state=0), "y", 4, 2)
    assert_allclose(other.rows["prediction"][:16], tested.rows["prediction"][:16])


def test_scores_follow_their_definitions(tested):
    y, rows = TABLE["y"].to_numpy().reshape(4, 48), tested.rows
    ours = rows["prediction"].to_numpy().reshape(2, 4, 4)
    actual = np.stack([y[:, 40:44], y[:, 44:]])
    scale = np.array([np.abs(y[:, 12:end] - y[:, : end - 12]).mean(1) for end in (40, 44)])[
        ..., None
    ]
    forecasts = {
        "polytask": ours,
        "naive": np.stack([y[:, [39] * 4], y[:, [43] * 4]]),
        "seasonal naive": np.stack([y[:, 28:32], y[:, 32:36]]),
    }
    for method, forecast in forecasts.items():
        error, scores = forecast - actual, tested.scores.filter(method=method)
        wanted = [
            abs(error).mean(),
            abs(error).sum() / actual.sum(),
            (abs(error) / scale).mean(),
            error.mean(),
        ]
        assert_allclose(scores.filter(by="all")["mae", "wape", "mase", "bias"].row(0), wanted)
        assert_allclose(scores.filter(by="step")["mae"], abs(error).mean((0, 1)))
        assert_allclose(scores.filter(by="series")["mae"], abs(error).mean((0, 2)))
        assert_allclose(scores.filter(by="total")["mae"], abs(error.sum(1)).mean())
    # The naive forecast's deciles are those of a random walk.
    spread = np.array([np.sqrt((np.diff(y[:, :end]) ** 2).mean(1)) for end in (40, 44)])[..., None]
    levels = np.arange(1, 10)[:, None, None, None] / 10
    miss = actual - stats.norm.ppf(levels, forecasts["naive"], spread * np.sqrt([1, 2, 3, 4]))
    naive = tested.scores.filter(by="all", method="naive")
    assert naive["pinball"].item() == pytest.approx(
        np.maximum(levels * miss, (levels - 1) * miss).mean()
    )


def test_orders_are_summed_and_several_targets_kept_apart():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=140)[rng.integers(140, size=3000)]
    orders = pd.DataFrame(
        {
            "origin": rng.choice(["a", "b"], 3000),
            "day": days,
            "n": 1.0,
            "paid": rng.gamma(9, 9, 3000),
        }
    )
    model = MultiTaskRegressor("origin", order_by="day", every="week", trunk="linear")
    found = polytask.backtest(model, orders, ["n", "paid"], steps=2, origins=1)
    assert found.rows.columns[:4] == ["origin (input)", "target", "day", "origin"]
    late = orders[orders["day"] >= "2024-05-06"]
    assert dict(found.rows["target", "actual"].group_by("target").sum().rows()) == pytest.approx(
        dict(late[["n", "paid"]].sum())
    )
    assert found.scores.filter(by="total", method="polytask")["wape"].to_numpy() == pytest.approx(
        0.08, abs=0.07
    )
    assert len(found.plot(["a / paid"]).axes) == 1


def test_what_cannot_be_backtested_is_refused():
    with pytest.raises(PolytaskError, match="48 times, which is too few for 46 steps"):
        polytask.backtest(MODEL, TABLE, "y", steps=46)
    for model in (MultiTaskRegressor("task"), MultiTaskClassifier("task", order_by="date")):
        with pytest.raises(PolytaskError, match="needs order_by"):
            polytask.backtest(model, TABLE, "y")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs a browser")
def test_the_page_leads_with_the_forecasts(tmp_path):
    table = TABLE.replace({"task": {"t0": "<b>x</b>"}})
    page = in_a_browser(polytask.backtest(MODEL, table, "y", 4, 1).to_html(), tmp_path)
    assert page.pop("heading").startswith("The forecasts' error is")
    assert page == {"drawn": [True], "fetched": 0, "overflows": False, "named": True}


def test_the_command_gives_the_same(tested, run):
    TABLE.to_csv("t.csv", index=False)
    problem = "t.csv --task task --target y --order-by date --trunk linear"
    out, _ = run(f"backtest {problem} --steps 4 --origins 2 --jobs 1 --json -o rows.csv")
    assert json.loads(out)["scores"][0]["mae"] == pytest.approx(tested.scores["mae"][0], rel=1e-4)
    assert len(pd.read_csv("rows.csv")) == 32


def test_weekly_rows_are_totalled_by_month_and_a_plot_takes_names(run):
    stores(4, 30, step="7D").drop(columns=["score", "price"]).to_csv("t.csv", index=False)
    run("fit t.csv --task region,task --target y --order-by date --trunk linear -o m")
    run("forecast m --steps 9 -o weeks.csv")
    run("forecast m --steps 9 --total-by month -o months.csv")
    weeks, months = pd.read_csv("weeks.csv"), pd.read_csv("months.csv")
    wanted = weeks.groupby(weeks["date"].str[:7] + "-01")["prediction"].sum()
    assert dict(zip(months["month"], months["total"], strict=True)) == pytest.approx(dict(wanted))
    assert "Drew 2 series" in run("forecast m --plot p.png --series t1,T3")[1]
    assert "No series is called 't9'" in run("forecast m --plot p.png --series t9", status=2)[1]


def test_a_comparison_is_a_paired_test_over_tasks(run):
    table, fresh = base_table(), base_table(1)
    old, new = base_model(table.groupby("task").head(2)), base_model(table)
    found = polytask.compare(old, new, fresh, "y", level=0.9)
    squares = [
        ((m.predict(fresh) - fresh["y"]) ** 2).groupby(fresh["task"]).mean() for m in (old, new)
    ]

    def change(before, after, axis=-1):
        return np.sqrt(after.mean(axis)) - np.sqrt(before.mean(axis))

    theirs = stats.bootstrap(
        squares, change, paired=True, confidence_level=0.9, method="percentile", rng=0
    )
    assert found.estimate == pytest.approx(change(*map(np.array, squares)))
    assert (found.lower, found.upper) == pytest.approx(
        theirs.confidence_interval, abs=(found.upper - found.lower) / 8
    )
    assert dict(found.by_task["task", "difference"].rows()) == pytest.approx(
        dict(squares[1] ** 0.5 - squares[0] ** 0.5)
    )
    assert (found.better, polytask.compare(new, old, fresh, "y").better) == ("new", "old")
    assert polytask.compare(new, new, fresh, "y").better is None
    old.save("old")
    new.save("new")
    fresh.to_csv("t.csv", index=False)
    assert run("compare old new t.csv")[0].startswith("The new model is better.")


def test_a_comparison_says_when_it_is_unfair_or_impossible():
    table, fresh = base_table(likelihood="poisson"), base_table(1, likelihood="poisson")
    counts, plain = base_model(table, "poisson"), base_model(fresh)
    with pytest.warns(PolytaskWarning, match="The new model has learnt 100% of these rows"):
        assert polytask.compare(counts, plain, fresh, "y").metric == "RMSE"
    labels = base_model(table.eval("y = (y > 2) * 1"), "bernoulli")
    with pytest.raises(PolytaskError, match="the same targets"):
        polytask.compare(
            counts, labels, base_table(2, likelihood="bernoulli").eval("y = y * 1"), "y"
        )
