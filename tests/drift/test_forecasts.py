from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polytask
from polytask import MultiTaskRegressor, PolytaskError
from polytask.model.ledger import Ledger
from polytask.model.likelihoods import OUTCOMES
from polytask.model.terms import Dynamic
from polytask.persistence.estimator import fitted_of, with_fitted
from polytask.training.learners import TRUNKS
from samples import FURTHER_KINDS, base_model, coverage, rmse, stores

PLAIN = ["task", "date", "y"]


def fit(table, **options):
    return base_model(table, **{"order_by": "date", "trunk": "linear"} | options)


def split(table, steps):
    is_later = table.groupby("task").cumcount(ascending=False) < steps
    return table[~is_later], table[is_later]


@pytest.fixture(scope="module")
def shops():
    past, later = split(stores(30, 72)[PLAIN], 12)
    return fit(past[past["task"] != "t0"]), past, later[later["task"] != "t0"]


def test_a_forecast_has_the_season_and_intervals_that_grow(shops):
    model, _, later = shops
    assert 0.15 < rmse(model, later) < 0.45  # the season alone has a deviation of 0.7
    width = np.diff(model.predict_interval(later)).reshape(-1, 12).mean(0)
    assert 1.8 < width[-1] / width[0] < 4  # in truth 2.5


def test_a_new_series_gets_its_season_from_the_others(shops):
    model, past, _ = shops
    later = split(stores(30, 72).query("task == 't0'"), 12)[1]
    assert rmse(model.adapt(past[past["task"] == "t0"][-3:], "y"), later) < 0.5


def test_the_past_is_smoothed(shops):
    truth = split(stores(30, 72).query("task != 't0'"), 12)[0]
    assert 0.02 < rmse(shops[0], truth.assign(y=truth["score"])) < 0.08  # the noise is 0.1
    assert 0.85 < coverage(shops[0], truth) < 0.995
    between = truth.assign(date=truth["date"] + pd.Timedelta(days=15))[:59]
    ends = shops[0].predict(truth[:60])
    assert_allclose(shops[0].predict(between), (ends[1:] + ends[:-1]) / 2, atol=0.12)


def test_adapting_month_by_month_tracks_the_series_in_a_record_of_one_size(shops):
    model, _, later = shops
    size, scores = (
        model._fitted.terms_of(Dynamic)[0].hierarchies[0][0].store.segments[0].records.shape,
        [],
    )
    for _, month in later.groupby("date"):
        scores.append((rmse(model, month), coverage(model, month)))
        model = model.adapt(month, "y")
    error, covered = np.mean(scores, 0)
    assert 0.1 < error < 0.2
    assert 0.82 < covered < 0.97
    assert (
        model._fitted.terms_of(Dynamic)[0]
        .hierarchies[0][0]
        .store.compacted()
        .segments[0]
        .records.shape
        == size
    )
    ahead = model.future(3)
    assert_allclose(model.predict(ahead), shops[0].adapt(later, "y").predict(ahead), atol=0.1)


def test_a_late_row_counts_for_less_the_later_it_is(shops):
    model, past, later = shops
    model = with_fitted(model, replace(fitted_of(model), ledger=Ledger()))  # so times may recur
    own, asked, moves = past[past["task"] == "t1"], later[later["task"] == "t1"][:1], []
    for back in (1, 6, 36):
        row = own[-back:][:1]
        low, high = (model.adapt(row.assign(y=row["y"] + own), "y") for own in (0, 0.2))
        moves.append((high.predict(asked) - low.predict(asked)).item())
        assert high.future(1).equals(model.future(1))
    assert 0.2 > moves[0] > 2 * abs(moves[1])
    assert moves[0] > 5 * abs(moves[2]) > 0


def test_replacing_and_forgetting_leave_nothing_of_a_series(shops):
    model, past, later = shops
    own, asked = past[past["task"] == "t1"], later[later["task"] == "t1"]
    assert_allclose(
        model.adapt(own, "y", replace=True).predict(asked), model.predict(asked), atol=1e-6
    )
    stranger = asked.assign(task="never")
    with pytest.warns(polytask.PolytaskWarning):
        assert_allclose(model.forget("t1").predict(asked), model.predict(stranger))


def test_paths_share_their_past_and_the_common_walk(shops):
    model, _, later = shops
    draws = model.sample(later, 2000).reshape(2000, -1, 12)
    lower, upper = model.predict_interval(later).T
    assert np.mean(
        (lower < draws.reshape(2000, -1)) & (draws.reshape(2000, -1) < upper)
    ) == pytest.approx(0.9, abs=0.01)
    # In truth a total over the stores has 10.1 for its deviation, and one over the months 2.9.
    assert 6 < draws[:, :, -1].sum(1).std() < 17
    assert 1.8 < draws.sum(2).std(0).mean() < 5


def test_unrelated_series_are_forecast_nearly_as_well_as_can_be():
    past, later = split(stores(20, 66, common=0)[PLAIN], 6)
    assert 0.12 < rmse(fit(past), later) < 0.17  # at best 0.15, on average


def test_a_store_follows_its_region():
    table = stores(25, 50).assign(region=[f"r{i // 250}" for i in range(1250)])
    table["y"] += np.where((table["region"] == "r0") & (table["date"] > "2018-08"), 1.0, 0)
    past, later = split(table[["region", *PLAIN]], 1)
    model = fit(past[(past["task"] != "t0") | (past["date"] < "2018-08")], task=["region", "task"])
    assert rmse(model, later[later["task"] == "t0"]) < 0.5  # its own rows end before the step


def test_each_series_has_its_own_slope_on_a_known_column():
    table = stores(12, 50)
    table["y"] += table["price"] * np.linspace(-1, 0, 12).repeat(50)
    past, later = split(table[["price", *PLAIN]], 2)
    model = fit(past)
    slopes = model.predict(later.assign(price=1)) - model.predict(later.assign(price=0))
    assert_allclose(slopes[::2], np.linspace(-1, 0, 12), atol=0.08)


def test_a_holiday_and_the_week_are_found_in_daily_rows():
    table = stores(5, 1098, step="D", period=7)[PLAIN]
    table["y"] -= 2 * (table["date"].dt.strftime("%m-%d") == "12-25")
    past, later = split(table, 10)
    assert later["date"].min() < pd.Timestamp("2017-12-25")
    model = fit(past)
    assert [round(own.period) for own in model._fitted.terms_of(Dynamic)[0].calendar.seasons] == [
        7,
        365,
    ]
    assert rmse(model, later[later["date"] == "2017-12-25"]) < 0.5


def test_intermittent_counts_with_gaps_get_their_rate():
    table, rng = stores(20, 72), np.random.default_rng(1)
    table = table.assign(rate=np.exp(table["score"] - 1.5))
    table = table.assign(y=rng.poisson(table["rate"]))[rng.random(len(table)) < 0.8]
    past, later = split(table, 3)
    found = fit(past[PLAIN], likelihood="poisson").predict(later)
    assert (past["y"] == 0).mean() > 0.5
    assert 0.7 < found.sum() / later["rate"].sum() < 1.4
    assert np.corrcoef(np.log(found), np.log(later["rate"]))[0, 1] > 0.8


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-31", periods=12, freq="ME").date,
        pd.date_range("2020-01-01", periods=12, freq="QS").date,
        pd.date_range("2000-01-01", periods=12, freq="YS").date,
        pd.bdate_range("2024-01-03", periods=20).date,
        pd.date_range("2024-01-07", periods=12, freq="W").date,
        pd.date_range("2024-03-20", periods=14, freq="D", tz="Europe/Paris"),
        pd.date_range("2024-01-01", periods=12, freq="15min"),
        np.arange(1990, 2050, 5),
        np.arange(12) / 4,
    ],
    ids=lambda times: str(times[-1]),
)
def test_the_future_goes_on_as_the_times_did(times):
    table = pd.DataFrame({"task": "a", "date": times, "y": np.sin(np.arange(len(times)))})
    assert fit(table[:-3]).future(3)["date"].to_list() == list(times[-3:])


def test_a_model_without_times_has_no_future(model):
    with pytest.raises(PolytaskError, match="order_by"):
        model.future()
    with pytest.raises(PolytaskError, match="step between its times"):
        polytask.load(Path(__file__).parents[1] / "formats/version_1/dated.safetensors").future()


def of_kind(table, likelihood):
    score, rng = table["score"].to_numpy() / 2, np.random.default_rng(0)
    if likelihood in FURTHER_KINDS:
        return table.assign(**FURTHER_KINDS[likelihood](score, rng))
    noisy, counts = score + rng.logistic(size=len(score)) / 2, rng.poisson(np.exp(score + 1))
    kinds = {"poisson": counts, "negative_binomial": counts, "lognormal": np.exp(noisy / 2)}
    kinds |= {"bernoulli": noisy > 0, "categorical": np.digitize(noisy, [-0.5, 0.5])}
    return table.assign(y=kinds.get(likelihood, noisy))


@pytest.mark.parametrize(
    ("likelihood", "trunk", "options"),
    list(
        zip(
            OUTCOMES,
            cycle(TRUNKS),
            cycle([{}, {"task": ["region", "task"]}, {"crossed": "rater"}]),
            strict=False,
        )
    ),
)
@pytest.mark.usefixtures("short_searches")
def test_every_likelihood_trunk_and_level_moves_adapts_and_saves(
    likelihood, trunk, options, tmp_path
):
    table = of_kind(stores(8, 36), likelihood).assign(rater=np.arange(288) % 5)
    past, later = split(table, 6)
    model = fit(past.drop(columns="score"), likelihood=likelihood, trunk=trunk, **options)
    first, second = split(later, 3)
    model.adapt(first.drop(columns="score"), "y").save(tmp_path / "m")
    draws = polytask.load(tmp_path / "m").sample(second.assign(trials=20), 200, of="mean")
    mean = draws.mean(0) if draws.ndim == 2 else draws.mean(0) @ np.arange(draws.shape[-1])
    assert pd.Series(mean).corr(second["score"].reset_index(drop=True), method="spearman") > 0.45


def test_target_columns_are_series_too():
    wide = stores(5, 40).pivot(index="date", columns="task", values="y").reset_index()
    model = MultiTaskRegressor(order_by="date", trunk="linear", random_state=0)
    model.fit(wide[:-2], [f"t{i}" for i in range(5)])
    assert_allclose(model.predict(model.future(2)), wide[-2:].drop(columns="date"), atol=0.6)


def test_the_command_forecasts_totals_and_draws(run, shops):
    shops[0].save("m")
    run("forecast m --steps 12 -o f.csv --plot f.svg")
    found = pd.read_csv("f.csv")
    assert_allclose(found["prediction"], shops[0].predict(found), atol=1e-6)
    assert set(found["date"]) == set(shops[2]["date"].dt.strftime("%F"))
    assert "smoothed past" in Path("f.svg").read_text()
    run("forecast m --total-by date -o t.csv --plot t.png")
    assert_allclose(
        pd.read_csv("t.csv")["total"], found.groupby("date")["prediction"].sum(), atol=1e-5
    )


def test_the_command_names_the_columns_that_it_needs_and_takes_them_from_a_file(run):
    past, later = split(stores(4, 30)[["price", *PLAIN]], 2)
    (model := fit(past)).save("m")
    assert "future values of 'price'" in run("forecast m", status=2)[1]
    later[::-1].drop(columns="y").rename(columns=str.upper).to_csv("p.csv", sep=";", index=False)
    assert "no row for t0, 2017-07-01" in run("forecast m p.csv --steps 3", status=2)[1]
    later.assign(price="dear").to_csv("q.csv", index=False)
    assert "q.csv, column 'price', row 2" in run("forecast m q.csv --steps 2", status=2)[1]
    run("forecast m p.csv --steps 2 -o f.csv --plot f.png")
    assert_allclose(pd.read_csv("f.csv")["prediction"], model.predict(later), atol=1e-6)


@pytest.mark.usefixtures("short_searches")
def test_evaluate_backtests_by_horizon_beside_naive_forecasts():
    table = stores(6, 96)[PLAIN]
    found = polytask.evaluate(
        MultiTaskRegressor("task", order_by="date", trunk="linear"), table, "y"
    )
    first, *_, last, whole = found.to_dict()["backtest"]
    y = table["y"].to_numpy().reshape(6, 96)
    for name, back in (("naive", lambda o, h: o), ("seasonal_naive", lambda o, h: o + h - 12)):
        errors = [y[:, o + h] - y[:, back(o, h)] for o in (59, 71, 83) for h in range(1, 13)]
        assert whole[name] == pytest.approx(np.abs(errors).mean())
    assert first["error"] < last["error"]
    assert whole["error"] < whole["seasonal_naive"] < whole["naive"]
    assert "steps ahead" in str(found)
    assert "steps ahead" in found.to_html()
