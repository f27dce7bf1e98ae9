"""A simulated panel of the M5 contest's shape, beside mlforecast and statsforecast.

Usage: python benchmarks/panels.py polytask|lightgbm|ets [SERIES] [DAYS]

It has 10 stores of daily unit sales, mostly small counts, with weekly and yearly seasons, levels
that wander, launches and prices. A peer needs `pip install mlforecast statsforecast`. The loss is
M5's root mean squared scaled error over the last 28 days, with every series counting equally.
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

HORIZON, START = 28, np.datetime64("2011-01-29")


def store(number, n_items, n_days):
    items, rng = np.random.default_rng(0), np.random.default_rng([1, number])
    day, shape = np.arange(n_days + HORIZON), (n_items, n_days + HORIZON)
    size, weekly, yearly, phase = items.normal(
        [[-0.8], [1], [0.15], [0]], [[1.2], [0.4], [0.1], [1]], (4, n_items)
    )[..., None]
    cut = (rng.random((n_items, len(day) // 7 + 1)) < 0.06).repeat(7, 1)[:, : len(day)]
    score = (
        size + rng.normal(0, 0.4, (n_items, 1)) + rng.normal(0, 0.015, shape).cumsum(1) + 0.4 * cut
    )
    score += weekly * np.array([0.25, 0.22, -0.05, -0.12, -0.15, -0.13, 0.0])[day % 7]
    score += yearly * np.sin(2 * np.pi * day / 365.25 + phase)
    sales = rng.negative_binomial(4, 4 / (4 + np.exp(score)))
    launch = np.where(rng.random(n_items) < 0.4, rng.integers(n_days - 100, size=n_items), 0)
    columns = {
        "store": np.full(sales.size, number, np.int16),
        "item": np.arange(n_items, dtype=np.int16).repeat(len(day)),
        "date": np.tile(START + day, n_items),
        "price": (np.exp(items.normal(1, 0.6, (n_items, 1))).round(1) * (1 - 0.2 * cut)).ravel(),
        "y": (sales * (day >= launch[:, None])).ravel().astype(np.int32),
    }
    return pl.DataFrame(columns)


def polytask(path, ahead):
    import polytask

    model = polytask.MultiTaskRegressor(["store", "item"], order_by="date", random_state=0)
    found = model.fit(path, "y").predict(ahead)
    model.save(saved := path.with_name("model"))
    print(
        f"{saved.stat().st_size / len(model.tasks_) / 1000:.1f} kB a series;",
        model.summary().chosen,
    )
    return found


def _long(frame):
    key = pl.col("store").cast(pl.Int32) * 10_000 + pl.col("item")
    return frame.select("price", "y", unique_id=key, ds="date")


def lightgbm(path, ahead):
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean

    past = _long(pl.read_parquet(path)).filter(pl.col("y").cum_sum().over("unique_id") > 0)
    model = MLForecast(
        LGBMRegressor(
            objective="tweedie",
            tweedie_variance_power=1.1,
            n_estimators=150,
            learning_rate=0.07,
            verbose=-1,
        ),
        "1d",
        lags=[7, 14, 21, 28],
        lag_transforms={1: [RollingMean(days, 1) for days in (7, 28, 84)], 7: [RollingMean(28, 1)]},
        date_features=["weekday", "ordinal_day"],
    )
    model.fit(past, static_features=[], dropna=False)
    ahead = _long(ahead).drop("y")
    found = model.predict(HORIZON, X_df=ahead.join(past, "unique_id", "semi"))
    # A series that has never sold anything is forecast at 0.
    found = ahead.join(found, ["unique_id", "ds"], "left", maintain_order="left")
    return found["LGBMRegressor"].fill_null(0).to_numpy()


def ets(path, ahead):
    from joblib import Parallel, delayed
    from statsforecast.models import AutoETS

    series = _long(pl.read_parquet(path)).group_by("unique_id", maintain_order=True).agg("y")["y"]
    jobs = (
        delayed(AutoETS(7).forecast)(y.to_numpy()[(y > 0).arg_max() :].astype(float), HORIZON)
        for y in series
    )
    return np.concatenate([each["mean"] for each in Parallel(-1)(jobs)])


def main(method, n_series="30490", n_days="1941"):
    with tempfile.TemporaryDirectory() as folder:
        ahead, scales, end = [], [], START + int(n_days)
        for number in range(10):
            rows = store(number, int(n_series) // 10, int(n_days))
            ahead.append(rows.filter(pl.col("date") >= end))
            rows = rows.filter(pl.col("date") < end)
            rows.write_parquet(Path(folder, f"store{number}"))
            change = pl.col("y").diff().filter(pl.col("y").cum_sum() > 0)
            scales.append(rows.group_by("item", maintain_order=True).agg((change**2).mean())["y"])
        pl.scan_parquet(f"{folder}/store*").sink_parquet(path := Path(folder, "rows.parquet"))
        ahead, start = pl.concat(ahead), time.perf_counter()
        errors = (globals()[method](path, ahead) - ahead["y"].to_numpy()).reshape(-1, HORIZON)
        seconds, memory = (
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
    loss = np.nanmean(np.sqrt((errors**2).mean(1) / pl.concat(scales).to_numpy()))
    print(f"{method}: RMSSE {loss:.4f} in {seconds:.0f} s and {memory / 1e6:.1f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
