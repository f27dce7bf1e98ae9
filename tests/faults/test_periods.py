"""Orders that are summed into periods may come in any batches."""

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import polytask
from polytask import MultiTaskRegressor, PolytaskError
from polytask.cli.server import create_app
from polytask.model.terms import Dynamic
from polytask.persistence.estimator import fitted_of

START = pd.Timestamp("2024-01-01")


def till(rate, days, n_shops=6):
    """A row for each sale, `rate` times a day in each shop."""
    rng, count = np.random.default_rng(0), round(rate * days * n_shops)
    times = START + pd.to_timedelta(np.sort(rng.uniform(0, days, count)), "D").round("s")
    return pd.DataFrame({"shop": rng.integers(n_shops, size=count), "time": times})


def summing(every, **options):
    return MultiTaskRegressor("shop", order_by="time", every=every, random_state=0, **options)


def day_of(table, hour=0):
    return (table["time"] - START - pd.Timedelta(hours=hour)).dt.days


@pytest.mark.parametrize(
    ("every", "rate", "hour", "wanted"),
    [("week", 5, 0, 700), ("day", 6, 6, 120), ("day", 0.3, 0, 6)],
)
@pytest.mark.filterwarnings("ignore:The new rows")  # a slow shop has the odd busy day
def test_nightly_exports_give_the_true_rate(every, rate, hour, wanted):
    table = till(rate, 126).assign(y=20.0)
    night = day_of(table, hour)
    model = summing(every).fit(table[night < 98], "y")
    for _, rows in table[night >= 98].groupby(night):
        model = model.adapt(rows, "y")
    assert model.predict(model.future(3)).mean() == pytest.approx(wanted, rel=0.15)


def test_with_no_target_the_rows_are_counted(run, tmp_path):
    table = till(4, 70).assign(receipt=lambda t: 5000 + t.index)
    early, later = table[day_of(table) < 56], table[day_of(table) >= 56]
    early.to_csv("early.csv", index=False)
    later.to_csv("later.csv", index=False)
    run("fit early.csv --task shop --order-by time --every day --key receipt -o m")
    model = polytask.load("m")
    assert model.predict(model.future(7)).mean() == pytest.approx(4, rel=0.1)
    assert -0.3 < model.score(later, None) < 0.1  # nothing beats the rate itself
    assert "RMSE" in run("monitor m later.csv")[0]
    run("adapt m later.csv -o n")
    client = TestClient(create_app(tmp_path / "m", "t"), headers={"Authorization": "Bearer t"})
    rows = later.astype({"time": str}).to_dict("records")
    assert client.post("/adapt", json={"rows": rows}).json()["skipped"] == 0
    for adapted in (model.adapt(later, None), polytask.load("m"), polytask.load("n")):
        assert set(adapted.task_rows(model.future(1))) == {69}
    with pytest.raises(PolytaskError, match="y is None"):
        summing(None).fit(early, None)


def test_an_open_period_is_forgotten_with_its_series(tmp_path):
    model = summing("week", trunk="linear").fit(table := till(2, 70).assign(y=1.5), "y")
    model = model.adapt(table[-1:].assign(shop="Zebulon", time=START + pd.Timedelta(days=71)), "y")
    for each, is_named in ((model, True), (model.forget("Zebulon"), False)):
        each.save(tmp_path / "m")
        assert (b"Zebulon" in (tmp_path / "m").read_bytes()) == is_named


def test_sizes_that_would_not_fit_in_memory_are_refused():
    with pytest.raises(PolytaskError, match="Series times periods"):
        summing("hour").fit(till(0.01, 730, n_shops=2000), None)
    model = summing("week", trunk="linear").fit(till(2, 70), None)
    with pytest.raises(PolytaskError, match="Steps ahead"):
        model.future(4_000_000)
    with pytest.raises(PolytaskError, match="Quantiles"):
        model.predict_quantiles(model.future(1), np.linspace(0.01, 0.99, 100_000))


@pytest.mark.parametrize(("swing", "n_levels"), [(0, 1), (0.9, 2)])
def test_rare_orders_get_a_common_path_only_if_they_move_together(swing, n_levels):
    rng, (shop, day) = np.random.default_rng(0), np.indices((12, 90)).reshape(2, -1)
    table = pd.DataFrame({"shop": shop, "time": START + pd.to_timedelta(day, "D")})
    table["y"] = rng.poisson(0.4 * (1 + swing * np.sin(day / 5)))
    [moving] = fitted_of(summing(None).fit(table, "y")).terms_of(Dynamic)
    assert len(moving.hierarchies[0]) == n_levels
