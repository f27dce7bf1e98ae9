"""How often `monitor` raises an alarm on batches in which nothing has changed.

Usage: monitoring.py seasons | weeks FILE
"""

import sys
import warnings

import numpy as np
import pandas as pd

import polytask


def shops(seed: int) -> pd.DataFrame:
    """40 shops over 70 months. They share each month's weather, and a shock."""
    rng, (shop, month) = np.random.default_rng(seed), np.indices((40, 70)).reshape(2, -1)
    weather = rng.normal(12 + 10 * np.sin(np.arange(70) * np.pi / 6), 1.5)
    temperature, price = rng.normal(weather[month], 1), rng.lognormal(0, 0.2, len(shop))
    mean = rng.normal(size=40)[shop] + temperature / 5 - price + rng.normal(0, 0.3, 70)[month]
    dates = pd.date_range("2018-01-01", periods=70, freq="MS")[month]
    columns = {"shop": shop, "date": dates, "temperature": temperature, "price": price}
    return pd.DataFrame(columns | {"y": rng.normal(mean, 0.5)})


def alarms(model: polytask.MultiTaskRegressor, later: pd.DataFrame, dates: int) -> list[list[bool]]:
    """With the target and without, for so many dates at a time. The model then learns them."""
    found = []
    for _, batch in later.groupby(later["date"].rank(method="dense").sub(1) // dates):
        checks = (
            polytask.monitor(model, batch, "y"),
            polytask.monitor(model, batch.drop(columns="y")),
        )
        found.append([not health.ok for health in checks])
        model = model.adapt(batch, "y")
    return found


def report(name: str, found: list[list[bool]]) -> None:
    labelled, unlabelled = np.mean(found, 0)
    print(f"{name}: {labelled:.1%} of {len(found)} batches, and {unlabelled:.1%} without targets")


def seasons() -> None:
    months, quarters = [], []
    for seed in range(25):
        is_late = (table := shops(seed))["date"] >= "2022-11"
        model = polytask.MultiTaskRegressor("shop", order_by="date", random_state=0)
        model.fit(table[~is_late], "y")
        months += alarms(model, table[is_late], 1)
        quarters += alarms(model, table[is_late], 3)
    report("whole months", months)
    report("whole seasons", quarters)


def weeks(path: str) -> None:
    """On ten stores of a file with store, brand, date, price, coupon, advert and y."""
    table = pd.read_csv(path, parse_dates=["date"])
    table = table[table["store"].isin(table["store"].unique()[:10])]
    is_late = table["date"] > np.sort(table["date"].unique())[-41]
    for likelihood in ("auto", "lognormal"):
        model = polytask.MultiTaskRegressor(
            ["store", "brand"], order_by="date", likelihood=likelihood, random_state=0
        ).fit(table[~is_late], "y")
        own = [alarms(model, week, 1)[0] for _, week in table[~is_late].groupby("date")]
        report(f"{likelihood}, the fit's own weeks", own)
        report(f"{likelihood}, later weeks", alarms(model, table[is_late], 1))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](*sys.argv[2:])
