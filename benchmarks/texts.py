"""Free text on simulated tables: tastes, idle words, and time beside scikit-learn's.

Usage: texts.py [tastes] [idle] [speed] [vectors]
"""

from __future__ import annotations

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from polytask import MultiTaskRegressor


def vocabulary(count: int) -> np.ndarray:
    """Made-up words of two to four syllables, always the same ones."""
    rng, syllables = np.random.default_rng(0), [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
    words = ("".join(rng.choice(syllables, rng.integers(2, 5))) for _ in range(2 * count))
    return np.array([*dict.fromkeys(words)][:count])


def sentences(chosen: np.ndarray, n_words: int) -> list[str]:
    return list(map(" ".join, vocabulary(n_words).astype(object)[chosen].tolist()))


def reviews(n_rows: int, seed: int = 0, n_words: int = 20_000, length: int = 60) -> pd.DataFrame:
    """Words follow Zipf's law, and each has a small effect. A task has about 100 rows."""
    rng, truth = np.random.default_rng([1, seed]), np.random.default_rng(0)
    share = 1 / np.arange(1, n_words + 1)
    chosen = rng.choice(n_words, (n_rows, length), p=share / share.sum())
    task, x = rng.integers(max(n_rows // 100, 10), size=n_rows), rng.normal(size=n_rows)
    said = truth.normal(0, length**-0.5, n_words)[chosen].sum(1)
    y = rng.normal(said + 0.5 * x + 0.5 * truth.normal(size=task.max() + 1)[task], 0.5)
    return pd.DataFrame({"task": task, "x": x, "review": sentences(chosen, n_words), "y": y})


def ratings(seed: int = 0, n_people: int = 150, n_items: int = 300, each: int = 40) -> pd.DataFrame:
    """An item's level and three features follow its words. `level` is all that a person's and an
    item's intercepts could know.
    """
    rng = np.random.default_rng(seed)
    chosen = rng.integers(60, size=(n_items, 6))
    traits = rng.normal(0, 6**-0.5, (60, 4))[chosen].sum(1) + rng.normal(0, 0.2, (n_items, 4))
    traits -= traits.mean(0)
    person = np.arange(n_people).repeat(each)
    item = rng.permuted(np.tile(np.arange(n_items), (n_people, 1)), axis=1)[:, :each].ravel()
    tastes = rng.normal(0, 0.5, (n_people, 4))[person]
    level = tastes[:, 0] + 0.5 * traits[item, 0]
    y = rng.normal(level + np.vecdot(tastes[:, 1:], traits[item, 1:]), 0.4)
    about = np.array(sentences(chosen, 60))[item]
    return pd.DataFrame({"person": person, "item": item, "about": about, "level": level, "y": y})


def rmse(predicted, rows: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((predicted - rows["y"]) ** 2)))


def tastes() -> None:
    """The error on items that have no ratings, over that of their true level."""
    for seed in range(5):
        table = ratings(seed)
        train, new = table[table["item"] >= 50], table[table["item"] < 50]
        model = MultiTaskRegressor("person", crossed="item", random_state=0)
        model.fit(train.drop(columns="level"), "y")
        print(f"{rmse(model.predict(new), new) / rmse(new['level'], new):.3f}")


def idle() -> None:
    """The error with a column of random words or of ids, over that without it."""
    from sets import SOURCES, split

    for name in ("gapminder", "chicks", "sleep", "milk", "exam", "soybean", "radon", "crime"):
        parts, ratios = split(SOURCES[name], 0), []
        both, rng = pd.concat([parts.train, parts.known]), np.random.default_rng(0)
        words = sentences(rng.integers(300, size=(len(both), 8)), 300)
        for more in ({}, {"note": words}, {"note": [f"order {i}" for i in range(len(both))]}):
            table = both.assign(**more)
            train, test = table[: len(parts.train)], table[len(parts.train) :]
            model = MultiTaskRegressor("task", random_state=0).fit(train, "y")
            ratios.append(rmse(model.predict(test), test))
        print(f"{name:12}", np.round(np.array(ratios[1:]) / ratios[0], 4))


def fit_reviews(path: str, method: str) -> dict:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    from speed import peak_gigabytes

    test, model = reviews(2000, seed=1), MultiTaskRegressor("task", random_state=0)
    table = pd.read_parquet(path) if method == "tf-idf and ridge" else pl.scan_parquet(path)
    start = time.perf_counter()
    if method == "tf-idf and ridge":
        model, test_x = make_pipeline(TfidfVectorizer(), Ridge()), test["review"]
        model.fit(table["review"], table["y"])
    else:
        test_x = test
        model.fit(table if method == "polytask" else table.drop("review"), "y")
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "GB": peak_gigabytes(), "RMSE": rmse(model.predict(test_x), test)}


def speed() -> None:
    """Each fit runs in a fresh process."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (100_000, 1_000_000):
            reviews(n_rows).to_parquet(path := str(Path(folder, "rows.parquet")))
            for method in ("polytask", "without the text", "tf-idf and ridge"):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    found = pool.submit(fit_reviews, path, method).result()
                print(f"{n_rows:9,} {method:18}", {k: round(v, 2) for k, v in found.items()})


def vectors() -> None:
    """671 rows of 384 numbers, as one column and as 384."""
    rng = np.random.default_rng(0)
    hidden, task = rng.normal(size=(1671, 20)), rng.integers(20, size=1671)
    x = hidden @ rng.normal(size=(20, 384)) + rng.normal(0, 3, (1671, 384))
    y = rng.normal(hidden[:, :10].sum(1) / 3 + np.abs(hidden[:, 0]) + task / 10, 0.5)
    plain = pd.DataFrame({"task": task, "y": y})
    for name, table in (
        ("one column", plain.assign(vector=list(x))),
        ("384 columns", plain.join(pd.DataFrame(x).add_prefix("x"))),
    ):
        model, start = MultiTaskRegressor("task", random_state=0), time.perf_counter()
        model.fit(table[:671], "y")
        seconds, test = time.perf_counter() - start, table[671:]
        print(f"{name:12}{seconds:5.1f} s, RMSE {rmse(model.predict(test), test):.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("tastes", "idle", "speed", "vectors"):
        print(f"\n{name}", flush=True)
        globals()[name]()
