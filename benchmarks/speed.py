"""Time, peak memory and held-out error, beside the peers. Run it on an idle machine.

Usage: speed.py [sets] [shapes] [counts] [peers] [linear] [adapt] [scale] [ranks]
Each fit runs alone in a fresh process. Its time leaves out imports, and its memory includes them.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from polytask import MultiTaskRegressor
from sets import SEEDS, SOURCES, Source, select, split
from synthetic import curved_tasks

CAP_SECONDS = 100


def apart(function, *arguments, ranks: int = 0) -> dict | None:
    """The function's result from a new process, or None if that outlasts the cap."""
    launcher = (
        ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        if ranks
        else []
    )
    command = [
        sys.executable,
        *launcher,
        __file__,
        "call",
        json.dumps([function.__name__, *arguments]),
    ]
    try:
        output = subprocess.check_output(
            command, timeout=CAP_SECONDS * (10 if function is fit_file else 1)
        )
    except subprocess.TimeoutExpired:
        return None
    return json.loads(output.splitlines()[-1])


def peak_gigabytes() -> float:
    """On Linux. `getrusage` would count the parent process's peak too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def timed(predict, truth) -> dict:
    start = time.perf_counter()
    predicted = predict()
    return {
        "seconds": time.perf_counter() - start,
        "GB": peak_gigabytes(),
        "RMSE": float(np.sqrt(np.mean((np.asarray(predicted) - truth) ** 2))),
    }


def report(results: dict[str, dict | None]) -> None:
    print(pd.DataFrame({name: found for name, found in results.items() if found}).T.round(4))
    for name in (name for name, found in results.items() if not found):
        print(f"{name}: stopped at the cap of {CAP_SECONDS} seconds")


def statsmodels_with_slopes(train: pd.DataFrame, test: pd.DataFrame, source: Source) -> np.ndarray:
    from statsmodels.regression.mixed_linear_model import MixedLM

    from peers import _design, _features

    x, x_test = _design(train, test, _features(train))
    varies = pd.DataFrame(x).groupby(train["task"].to_numpy()).nunique().max().to_numpy() > 1
    varies[0] = True  # the intercept
    fit = MixedLM(train["y"].to_numpy(), x, train["task"].to_numpy(), x[:, varies]).fit()
    effects = np.array([fit.random_effects[task] for task in test["task"]])
    return x_test @ fit.fe_params + (x_test[:, varies] * effects).sum(1)


def fit_one(method: str, data: list[int]) -> dict:
    import peers
    from modules import module_per_task

    def ours(train, test, source):
        return MultiTaskRegressor("task", random_state=0).fit(train, "y").predict(test)

    methods = peers.peers_for("number") | {
        "polytask": ours,
        "statsmodels, slopes": statsmodels_with_slopes,
        "a module per task": lambda train, test, source: module_per_task(train, test),
    }
    train, test = curved_tasks(*data), curved_tasks(data[0], 10, seed=1)
    train, test = (rows.astype({"task": str}).sort_values("task") for rows in (train, test))
    return timed(lambda: methods[method](train, test, Source("")), test["y"].to_numpy())


def fit_file(path: str, n_tasks: int) -> dict:
    """Under torchrun, each rank takes its own tasks."""
    rank, size = (
        int(os.environ.get(name, value)) for name, value in (("RANK", 0), ("WORLD_SIZE", 1))
    )
    rows = pl.scan_parquet(path).filter(pl.col("task") % size == rank) if size > 1 else path
    model, test = (
        MultiTaskRegressor("task", distributed=size > 1, random_state=0),
        curved_tasks(n_tasks, 20, seed=1),
    )
    return timed(lambda: model.fit(rows, "y").predict(test), test["y"].to_numpy())


def write_file(path: str, n_tasks: int, n_rows: int, block: int) -> dict:
    blocks = (curved_tasks(block, n_rows, first=first) for first in range(0, n_tasks, block))
    pl.concat(map(pl.from_pandas, blocks)).write_parquet(path)
    return {}


def sets() -> None:
    """On the training rows of the development sets, taking turns in one process."""
    import peers
    from accuracy import estimator

    seconds = {}
    estimator(SOURCES["chicks"]).fit(SOURCES["chicks"].load(), "y")  # imports
    for name in select(["development", "binary", "counts"]):
        runs = []
        for seed in SEEDS[:1]:
            source, train = SOURCES[name], split(SOURCES[name], seed).train
            fits = (
                partial(estimator(source).fit, train, "y"),
                partial(peers.catboost_with_id, train, train[:1], source),
            )
            runs.append([timeit.timeit(fit, number=1) for fit in fits])
        seconds[name] = np.mean(runs, axis=0)
    table = pd.DataFrame(seconds, ["polytask", "CatBoost"]).T.eval("ratio = polytask / CatBoost")
    print(table.round(2), f"\nGeometric mean {np.exp(np.log(table['ratio']).mean()):.2f}")


def fit_shape(kind: str, method: str) -> dict:
    import peers
    from accuracy import estimator

    rng, label = np.random.default_rng(0), np.arange(2000) % 200
    wide, near = rng.normal(size=(100, 5000)), rng.normal(size=(200, 10))[label]
    x, y = {
        "number": (wide, wide[:, :3].sum(1) + rng.normal(0, 0.3, 100)),
        "classes": (near + rng.normal(0, 0.5, near.shape), label),
        "14 classes": (near[label % 14] + rng.normal(0, 1.5, near.shape), label % 14),
    }[kind]
    task, source = (
        [f"t{i}" for i in rng.integers(10, size=len(y))],
        Source("", kind=kind.split()[-1]),
    )
    table = pd.concat(
        [pd.DataFrame(x).add_prefix("x"), pd.DataFrame({"task": task, "y": y})], axis=1
    )
    fits = {
        "polytask": partial(estimator(source).fit, table, "y"),
        "CatBoost": partial(peers.catboost_with_id, table, table[:1], source),
    }
    return {"seconds": timeit.timeit(fits[method], number=1), "GB": peak_gigabytes()}


def shapes() -> None:
    """100 rows of 5,000 columns, and 2,000 rows of 200 classes or of 14."""
    for kind in ("number", "classes", "14 classes"):
        report({f"{kind}, {m}": apart(fit_shape, kind, m) for m in ("polytask", "CatBoost")})


def counts() -> None:
    """Six daily series of small counts, over 200 days."""
    rng, (task, day) = np.random.default_rng(0), np.indices((6, 200)).reshape(2, -1)
    rate = rng.uniform(0.5, 4, 6)[task] * (1 + 0.3 * np.sin(2 * np.pi * day / 7))
    dates = pd.date_range("2024-01-01", periods=200)
    table = pd.DataFrame({"task": task, "date": dates[day], "y": rng.poisson(rate)})
    fit = partial(MultiTaskRegressor("task", order_by="date", random_state=0).fit, table, "y")
    print(f"{min(timeit.repeat(fit, number=1, repeat=3)):.1f} s")


def peers() -> None:
    methods = ["polytask", "CatBoost + id", "LightGBM + id", "GPBoost, slopes"]
    methods += ["statsmodels, slopes", "a module per task"]
    report({method: apart(fit_one, method, [2000, 50]) for method in methods})


def lmer_seconds(train: pd.DataFrame, *, slopes: bool) -> float:
    """Of the fit alone, with a random slope on each column that varies within tasks, or none."""
    from peers import _design, _features

    x = pd.DataFrame(_design(train, train, _features(train))[0][:, 1:]).add_prefix("x")
    varies = x.groupby(train["task"].to_numpy()).nunique().max() > 1
    fixed, random = ("+".join(["1", *own]) for own in (x, x.columns[varies & slopes]))
    control = "lmerControl(check.nobs.vs.nRE = 'ignore')"
    fit = f"lmer(y ~ {fixed} + ({random} | task), d, control = {control})"
    script = f"library(lme4); d <- read.csv('stdin'); cat(system.time({fit})[3])"
    table = x.assign(task=train["task"].to_numpy(), y=train["y"].to_numpy()).to_csv(index=False)
    try:
        command = ["Rscript", "-e", script]
        done = subprocess.run(
            command, input=table.encode(), capture_output=True, timeout=20, check=True
        )
    except subprocess.TimeoutExpired:
        return np.inf
    return float(done.stdout)


def linear() -> None:
    """Beside lme4, which needs Rscript on the path. It is stopped after 20 seconds."""
    model, seconds = MultiTaskRegressor("task", trunk="linear", random_state=0), {}
    model.fit(SOURCES["chicks"].load(), "y")  # imports
    for name in select(["development"]):
        train = split(SOURCES[name], 0).train
        ours = timeit.timeit(partial(model.fit, train, "y"), number=1)
        seconds[name] = [ours, *(lmer_seconds(train, slopes=own) for own in (True, False))]
    print(pd.DataFrame(seconds, ["polytask", "lmer, slopes", "lmer, intercepts"]).T.round(2))


def adapt() -> None:
    """The median of 1,000 times to adapt on 5 rows and predict 100."""
    support, query = curved_tasks(1, 5, first=10**6), curved_tasks(1, 100, first=10**6, seed=1)
    small = MultiTaskRegressor("task", random_state=0).fit(curved_tasks(100, 50), "y")
    models = {
        "100 tasks": small,
        "100,000 tasks": small.adapt(curved_tasks(99_900, 2, first=100), "y"),
    }
    calls = [lambda m=model: m.adapt(support, "y").predict(query) for model in models.values()]
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(1000)]
    print(dict(zip(models, (1000 * np.median(times, axis=0)).round(2).tolist(), strict=True)), "ms")


def scale() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, results = str(Path(folder, "rows.parquet")), {}
        for n_tasks in (10_000, 100_000):
            apart(write_file, path, n_tasks, 100, 10_000)
            results[f"{100 * n_tasks:,} rows"] = apart(fit_file, path, 10_000)
        report(results)


def ranks() -> None:
    with tempfile.TemporaryDirectory() as folder:
        apart(write_file, path := str(Path(folder, "rows.parquet")), 10_000, 100, 10_000)
        report({f"{count} rank(s)": apart(fit_file, path, 10_000, ranks=count) for count in (1, 2)})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["call"]:
        name, *arguments = json.loads(sys.argv[2])
        result = globals()[name](*arguments)
        if int(os.environ.get("RANK", 0)) == 0:
            print(json.dumps(result))
    else:
        parts = {
            part.__name__: part
            for part in (sets, shapes, counts, peers, linear, adapt, scale, ranks)
        }
        for name in sys.argv[1:] or parts:
            print(f"\n{name}", flush=True)
            parts[name]()
