"""Series that launch, step or peak, in the files that planners have."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.cli import main
from polytask.model.members import Lags
from polytask.persistence.estimator import fitted_of


def panel(dates, n_series=8, mean=lambda series, step: 0, noise=0.3, seed=0):
    series, step = np.indices((n_series, len(dates))).reshape(2, -1)
    y = np.random.default_rng(seed).normal(mean(series, step) + 0.0 * step, noise)
    return pd.DataFrame({"task": series, "date": np.asarray(dates)[step], "y": y})


def months(count, start="2019-01-01"):
    return pd.date_range(start, periods=count, freq="MS")


def seasonal(series, step):
    return series / 5 + np.sin(step * np.pi / 6)


def fit(table, **options):
    return MultiTaskRegressor("task", **{"order_by": "date", "random_state": 0} | options).fit(
        table, "y"
    )


def split(table, steps):
    is_later = table.groupby("task").cumcount(ascending=False) < steps
    return table[~is_later], table[is_later]


@pytest.fixture(scope="module")
def sales():
    table = panel(months(60), 12, lambda s, t: 3 + seasonal(s, t) / 2, 0.1)
    past, later = split(table.assign(y=np.exp(table["y"]).round()), 6)
    return fit(past), past, later


def test_every_answer_of_a_combined_forecast_is_of_one_distribution(sales, tmp_path):
    model, _, later = sales
    assert fitted_of(model).terms_of(Lags)
    draws, limits = model.sample(later, 4000), model.predict_interval(later)
    assert np.abs(np.quantile(draws, [0.05, 0.95], axis=0).T - limits).max() <= 2
    assert draws.mean(0) == pytest.approx(model.predict(later), rel=0.03)
    assert model.predict_cdf(later, [40])[:, 0] == pytest.approx((draws <= 40).mean(0), abs=0.03)
    assert not (draws % 1).any()
    model.save(tmp_path / "m")
    assert (polytask.load(tmp_path / "m").predict_interval(later) == limits).all()


def test_a_window_is_the_same_after_steps_as_at_once_and_goes_when_forgotten(sales):
    model, past, later = sales
    stepped = model.adapt(split(later, 3)[0], "y").adapt(split(later, 3)[1], "y")
    [lags] = fitted_of(stepped).terms_of(Lags)
    wanted = pd.concat([past, later]).query("task == 3")["y"]
    assert lags.scale.inverse(lags.recall(["3"])[1][0, 0, -60:]) == pytest.approx(wanted, rel=1e-4)
    assert "3" not in fitted_of(stepped.forget(3)).terms_of(Lags)[0].store


@pytest.mark.parametrize(("before", "after"), [(0, 155), (155, 0)])
def test_a_launch_is_no_trend_and_a_discontinued_line_stays_so(before, after):
    table = panel(pd.date_range("2023-01-02", periods=68, freq="7D"), 20)
    is_late = table["date"] >= table["date"].unique()[50]
    mean = np.where(table["task"] == 0, np.where(is_late, after, before), 20 + 5 * table["task"])
    model = fit(table.assign(y=np.random.default_rng(0).poisson(mean)))
    assert model.predict(model.future(52).filter(task=0)) == pytest.approx(after, rel=0.15, abs=3)


@pytest.mark.filterwarnings("ignore:The new rows")
def test_a_lasting_step_is_followed_after_three_rows():
    past, later = split(panel(months(56), 21, seasonal), 8)
    model, later, errors = fit(past), later.assign(y=later["y"] + 5 * (later["task"] == 0)), []
    for _, month in later.groupby("date"):
        errors.append((month["y"] - model.predict(month)).iloc[0])
        model = model.adapt(month, "y")
    assert errors[0] > 4
    assert np.abs(errors[3:]).mean() < 0.8  # the noise alone gives 0.24


@pytest.mark.parametrize(
    ("dates", "is_peak", "steps"),
    [
        (
            pd.date_range("2019-01-04", periods=260, freq="7D"),
            lambda d: (d.dt.month == 11) & d.dt.day.between(23, 29),
            52,
        ),
        (pd.date_range("2023-01-01", periods=460), lambda d: d.dt.day == 1, 35),
    ],
    ids=["Thanksgiving in weekly rows", "each first of the month"],
)
def test_a_peak_of_the_calendar_is_learnt(dates, is_peak, steps):
    table = panel(dates, 6, lambda s, t: 100 + s, 3)
    past, later = split(table.assign(y=table["y"] + 60 * is_peak(table["date"])), steps)
    errors = later["y"] - fit(past).predict(later)
    assert abs(errors[is_peak(later["date"])].mean()) < 8
    assert 2.5 < errors.std() < 4.5


def test_a_country_gives_the_holidays_that_the_history_lacks():
    table = panel(pd.date_range("2024-05-01", "2024-11-30"), 5, lambda s, t: 50, 1)
    closed = pd.to_datetime(
        [
            "2024-05-27",
            "2024-06-19",
            "2024-07-04",
            "2024-09-02",
            "2024-10-14",
            "2024-11-11",
            "2024-11-28",
        ]
    )
    past, later = split(table.assign(y=table["y"] - 20 * table["date"].isin(closed)), 7)
    found = fit(past, holidays="us").predict(later)
    assert found == pytest.approx(50 - 20 * later["date"].isin(closed).to_numpy(), abs=4)
    with pytest.raises(PolytaskError, match="country's code"):
        fit(past, holidays="Atlantis")


def test_constant_rates_are_forecast_as_well_as_by_croston():
    table, rates = panel(months(60), 30), np.linspace(0.2, 3, 30)
    table["y"] = np.random.default_rng(0).poisson(rates[table["task"]])

    def croston(y):
        at = np.flatnonzero(y)
        sizes, gaps = (
            pd.Series(x).ewm(alpha=0.1, adjust=False).mean().iloc[-1]
            for x in (y.to_numpy()[at], np.diff(at, prepend=-1))
        )
        return sizes / gaps

    model = fit(table)
    rows = model.future(6)
    ours = np.abs(model.predict(rows) - rates[rows["task"]]).mean()
    assert 0.05 < ours < np.abs(table.groupby("task")["y"].apply(croston) - rates).mean()


@pytest.mark.parametrize("n_months", [13, 14])
@pytest.mark.parametrize("seed", range(3))
def test_a_little_over_a_year_is_enough(n_months, seed):
    past, later = split(panel(months(n_months + 6), 21, seasonal, seed=seed), 6)
    model = fit(past)
    lower, upper = model.predict_interval(later).T
    naive = past.groupby("task").tail(12).groupby("task").head(6)["y"].to_numpy()
    assert 0.85 < later["y"].between(lower, upper).mean() <= 1
    assert 0.9 < np.mean(upper - lower) < 2.5
    assert np.abs(later["y"] - model.predict(later)).mean() < np.abs(later["y"] - naive).mean()


def test_intervals_stay_as_they_were_long_after_the_fit():
    table = panel(
        pd.date_range("2023-01-01", periods=651), 5, lambda s, t: np.sin(t * 2 * np.pi / 7)
    )
    (past, last), early = split(table, 1), table["date"] < "2023-05-31"
    adapted = fit(table[early]).adapt(past[~early[past.index]], "y")
    assert np.diff(adapted.predict_interval(last)) == pytest.approx(2 * 1.645 * 0.3, rel=0.25)


@pytest.mark.filterwarnings("ignore::polytask.PolytaskWarning")
@pytest.mark.parametrize("seed", range(12))
def test_every_forecast_is_of_a_plausible_size(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 31))
    table = panel(months(count), 12)
    start, jump = rng.integers(count, size=(2, 12))[:, table["task"]]
    step = table.groupby("task").cumcount()
    mean = (
        rng.lognormal(2, 1.5, 12)[table["task"]]
        * (step >= start * (seed % 2))
        * np.where(step > jump, 2, 1)
    )
    table = table.assign(y=rng.poisson(mean))[(rng.random(len(table)) > 0.15) | (step == count - 1)]
    model = fit(table)
    rows, most = model.future(12), table["y"].max()
    assert 0 <= model.predict(rows).min() <= model.predict(rows).max() < 10 * most
    assert 0 <= model.sample(rows, 200).min() <= model.sample(rows, 200).max() < 300 * most


def orders():
    rng, days = np.random.default_rng(0), panel(pd.date_range("2024-01-01", periods=73), 4)
    rows = days.loc[days.index.repeat(rng.integers(0, 7, len(days)))]
    return rows.assign(
        y=rng.uniform(5, 15, len(rows)),
        date=rows["date"] + pd.to_timedelta(rng.integers(9, 18, len(rows)), "h"),
    )


def test_orders_are_summed_into_days_and_an_empty_day_is_zero(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders().assign(date=lambda t: t["date"].dt.date).to_csv("orders.csv", index=False)
    fitting = [
        "fit",
        "orders.csv",
        "--task",
        "task",
        "--target",
        "y",
        "--order-by",
        "date",
        "-o",
        "m",
    ]
    asking = ["forecast", "m", "--steps", "7", "--total-by", "date"]
    assert (main(fitting), main(asking)) == (0, 2)
    assert "--every" in capsys.readouterr().err
    assert (
        main([*fitting, "--every", "day"])
        == main([*asking, "-o", "out.csv", "--plot", "f.png"])
        == 0
    )
    assert pl.read_csv("out.csv")["total"].mean() == pytest.approx(4 * 3 * 10, rel=0.15)


def test_a_week_that_an_export_cuts_short_stays_open_until_it_is_over():
    table = orders()
    model = fit(table[table["date"] < "2024-02-28"], every="week")
    assert model.future(1)["date"].unique().to_list() == [dt.date(2024, 2, 26)]
    model = model.adapt(table[table["date"].between("2024-02-28", "2024-03-12")], "y")
    assert model.task_rows(model.future(1)).tolist() == [10] * 4
    assert model.predict(model.future(1)).mean() == pytest.approx(7 * 3 * 10, rel=0.15)


def test_all_series_start_from_one_origin_and_ended_ones_are_named():
    table = panel(months(36), 6)
    model = fit(
        table[table.groupby("task").cumcount() < np.array([36, 36, 35, 34, 36, 12])[table["task"]]]
    )
    with pytest.warns(PolytaskWarning, match="ended long ago: '5'"):
        rows = model.future(until="2022-04-15")
    assert rows["date"].to_list() == [dt.date(2022, month, 1) for month in (1, 2, 3, 4)] * 5
    assert rows["task"].dtype == pl.Int64


@pytest.mark.parametrize(
    ("step", "spelling"),
    [
        ("MS", lambda d: {"date": d.year * 100 + d.month}),
        ("MS", lambda d: {"date": (d.year + d.month / 100).round(2)}),
        ("D", lambda d: {"date": d.year * 10_000 + d.month * 100 + d.day}),
        ("D", lambda d: {"date": (d - pd.Timestamp("1899-12-30")).days}),
        ("QS", lambda d: {"year": d.year, "part": d.quarter}),
        ("W-MON", lambda d: {"year": d.isocalendar().year, "week": d.isocalendar().week}),
    ],
)
@pytest.mark.usefixtures("short_searches")
def test_dates_as_numbers_give_the_same_forecast_in_their_own_spelling(step, spelling):
    dates = pd.date_range(end="2023-12-31", periods=20, freq=step)
    plain = fit(table := panel(dates, 5, seasonal), trunk="linear")

    def spelt(dates):
        return {
            name: np.asarray(cells.tolist())
            for name, cells in spelling(pd.DatetimeIndex(dates)).items()
        }

    columns = spelt(table["date"])
    model = fit(table.drop(columns="date").assign(**columns), order_by=[*columns], trunk="linear")
    rows, wanted = model.future(3), plain.future(3)
    assert rows.drop("task").to_dict(as_series=False) == {
        k: v.tolist() for k, v in spelt(wanted["date"].to_list()).items()
    }
    assert model.predict(rows) == pytest.approx(plain.predict(wanted))


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-01-01 09:00", periods=70, freq="bh"),
        pd.date_range("2021-01-01", periods=36, freq="BME"),
        pd.date_range("2023-01-01", periods=36, freq="SMS"),
    ],
    ids=["office hours", "last working days", "the 1st and the 15th"],
)
def test_the_tables_own_calendar_goes_on(dates):
    rows = fit(panel(dates[:-12], 4), trunk="linear").future(12).filter(task=0)
    assert pd.to_datetime(rows["date"].to_list()).tolist() == dates[-12:].tolist()


def test_one_stray_saturday_opens_no_shop():
    table = panel(pd.bdate_range("2024-01-01", periods=20), 5)
    table.loc[len(table)] = 0, pd.Timestamp("2024-01-13"), 0.0
    assert fit(table).future(10)["date"].dt.weekday().max() == 5


@pytest.mark.parametrize("date", ["2205-03-01", "2025-05-01"])
def test_a_mistyped_year_is_named(sales, date):
    model, past, later = sales
    for learn, rows in ((fit, past), (lambda rows: model.adapt(rows, "y"), later)):
        rows = rows.reset_index(drop=True)
        rows.loc[7, "date"] = pd.Timestamp(date)
        with pytest.raises(PolytaskError, match=f"row 7.*{date[:4]}"):
            learn(rows)


def test_constant_columns_and_those_of_the_date_need_no_future_values(tmp_path):
    table = panel(months(36), 12, seasonal)
    table = table.assign(
        size=table["task"] ** 0.5,
        kind=np.where(table["task"] % 2, "a", "b"),
        month=table["date"].dt.month_name(),
        year=table["date"].dt.year,
    )
    (past, later), path = split(table, 3), tmp_path / "m"
    model = fit(past)
    assert model.predict_interval(model.future(3).sort("task", "date")) == pytest.approx(
        model.predict_interval(later)
    )
    model.save(path)
    assert main(["forecast", str(path), "-o", str(tmp_path / "out.csv")]) == 0


@pytest.mark.parametrize("label", [lambda d: d.strftime("%Y-%m-%d"), lambda d: d.strftime("%b %Y")])
def test_a_sheet_with_a_column_for_each_month_is_a_panel(label, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = panel(months(30), 5, seasonal)[4:]
    table.pivot(index="task", columns="date", values="y").rename(columns=label).assign(
        **{label(months(31)[-1]): None}
    ).to_csv("wide.csv")
    assert (
        main(
            ["fit", "wide.csv", "--task", "task", "--target", "y", "--order-by", "date", "-o", "m"]
        )
        == 0
    )
    assert main(["forecast", "m", "--steps", "2", "-o", "out.csv"]) == 0
    model = fit(table)
    assert pl.read_csv("out.csv")["prediction"].to_numpy() == pytest.approx(
        model.predict(model.future(2)), abs=1e-3
    )


def test_a_price_that_is_set_each_month_is_not_taken_for_the_month():
    table = panel(pd.date_range("2024-01-01", periods=120), 4)
    table["price"] = np.array([0, 5, 3, 4, 1])[table["date"].dt.month]
    assert fit(table, trunk="linear").summary().columns["price"] == "number"


@pytest.mark.filterwarnings("ignore:The new rows")
def test_one_series_never_sets_the_present(sales):
    model, _, later = sales
    stray = later[:1].assign(date=pd.Timestamp("2025-05-01"))
    rows = model.adapt(stray, "y", force=True).future(1)
    assert rows.filter(date=dt.date(2023, 7, 1))["task"].to_list() == sorted(range(1, 12), key=str)


def test_a_new_product_in_a_plan_is_forecast_as_a_new_series(run):
    table = panel(months(42), 7, seasonal, 0.1).assign(price=np.cos(np.arange(294)))
    past, later = split(table.eval("y = y - price"), 6)
    fit(past.query("task < 6"), trunk="linear").save("m")
    later.drop(columns="y").to_csv("plan.csv", index=False)
    run("forecast m plan.csv --steps 6 -o out.csv")
    found = pd.read_csv("out.csv")
    assert found["task"].tolist() == later["task"].tolist()
    assert np.corrcoef(found["prediction"][-6:], later["y"][-6:])[0, 1] > 0.9


@pytest.mark.parametrize("country", ["DE-Augsburg", "de-by"])
def test_a_region_of_a_country_may_be_spelt_in_any_case(country):
    table = panel(pd.date_range("2024-05-01", periods=30), 4)
    assert "country's" in fit(table, holidays=country, trunk="linear").summary().chosen["holidays"]


@pytest.mark.usefixtures("short_searches")
def test_the_heads_of_thirteen_targets_move():
    table, names = panel(months(30), 4, noise=0.1), [f"y{i}" for i in range(13)]
    noise = np.random.default_rng(0).normal(0, 0.1, (120, 13))
    table[names] = noise + 3.0 * (table[["date"]] >= "2020-09-01").to_numpy()
    model = MultiTaskRegressor("task", order_by="date", trunk="linear", random_state=0)
    model.fit(table.drop(columns="y"), names)
    assert model.predict(model.future(1)) == pytest.approx(3, abs=0.6)


@pytest.mark.filterwarnings("ignore:The new rows", "ignore:Column.*far beyond")
def test_temperatures_of_a_summer_are_followed_through_winter():
    table = panel(pd.date_range("2023-06-01", periods=34, freq="7D"), 6)
    step = table.groupby("task").cumcount()
    table["y"] += np.interp(step, [0, 14, 28], [20, 18, -6]) + table["task"] / 5
    model = fit(table[step < 15])
    for each in range(15, 33):
        model = model.adapt(table[step == each], "y")
    assert model.predict(table[step == 33]) == pytest.approx(table["y"][step == 33], abs=2)
