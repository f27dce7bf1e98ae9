"""What every engine must do. Each cluster's test file runs these checks on its own frames."""

import os
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.engines.base import Raw
from samples import stores
from texts import sentences

SHARD_ROWS = 4000
KINDS = {
    "plain": {"task": "task"},
    "nested": {"task": ["region", "task"]},
    "crossed": {"task": "task", "crossed": "item"},
    "dated": {"task": ["region", "task"], "order_by": "date"},
    "text": {"task": "task", "text": "note"},
}


@cache
def tables(kind):
    """About four shards of rows, in no order, and fresh rows of the same tasks."""
    rng = np.random.default_rng(0)
    if kind == "dated":
        table = stores(320, 54).drop(columns="score").eval("y = y + price / 4")
        is_late = table["date"] > table["date"].unique()[-5]
    else:
        task = np.append(np.arange(500).repeat(36), np.zeros(3000, int))  # the first is huge
        table = pd.DataFrame({"task": task, "x": rng.uniform(-2, 2, len(task))})
        score = table["x"] + rng.normal(size=500)[task] + rng.normal(0, 0.3, 500)[task] * table["x"]
        if kind == "nested":
            table["region"], score = task // 10, score + rng.normal(size=50)[task // 10]
        elif kind == "crossed":
            table["item"] = rng.integers(600, size=len(task))
            score += rng.normal(size=600)[table["item"]]
        elif kind == "text":
            is_good = rng.random(len(task)) < 0.5
            words = np.where(is_good, "fine", "poor")
            table["note"] = [
                f"{a} {b}"
                for a, b in zip(
                    words, sentences(rng.integers(300, size=(len(task), 8)), 300), strict=True
                )
            ]
            score += is_good
        table["y"], is_late = rng.normal(score, 0.5), table.index % 4 == 0
    return table[~is_late].sample(frac=1, random_state=0), table[is_late]


def estimator(kind):
    return MultiTaskRegressor(trunk="linear", random_state=0, **KINDS[kind])


def error(model, rows):
    """Of series, it leaves out each date's mean, which rests on one draw of the common walk."""
    missed = model.predict(rows) - rows["y"]
    missed -= missed.groupby(rows["date"]).transform("mean") if "date" in rows else 0
    return np.sqrt(np.mean(missed**2))


def assert_counts_once(model, table):
    assert_array_equal(model.task_rows(table), table.groupby("task")["y"].transform("size"))


def check_fit(kind, spread, shards):
    train, test = tables(kind)
    whole = estimator(kind).fit(train, "y")
    shards()
    model = estimator(kind).fit(spread(train), "y")
    # So small a sample has only 80 series to show how they move.
    most = 0.05 if kind == "dated" else 0.01
    assert error(model, test) == pytest.approx(error(whole, test), rel=most)
    assert_counts_once(model, train)
    if kind == "crossed":
        counts = train["item"].value_counts()
        [item] = model._fitted.crossings
        assert_array_equal(item.recall(counts.index.astype(str)).n_rows[0], counts)


def check_adapt(kind, spread, shards):
    train, test = tables(kind)
    is_first = train["date"] < "2017" if kind == "dated" else train.index % 3 == 0
    model = estimator(kind).fit(train[is_first], "y")
    whole = model.adapt(train[~is_first], "y")
    shards()
    parts = model.adapt(spread(train[~is_first]), "y")
    assert error(parts, test) == pytest.approx(error(whole, test), rel=0.01)
    assert_counts_once(parts, train)
    with pytest.warns(PolytaskWarning, match="Skipped"):
        assert_counts_once(parts.adapt(spread(train[~is_first]), "y", repeats="skip"), train)
    assert_counts_once(parts.adapt(spread(train[is_first]), "y", replace=True), train[is_first])


def check_sums_and_keys(spread, shards):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=210)
    orders = pd.DataFrame(
        {"shop": rng.choice(5, 14_000, p=[0.6, 0.1, 0.1, 0.1, 0.1]), "n": range(14_000)}
    )
    orders = orders.assign(
        day=days[rng.integers(210, size=14_000)].strftime("%d/%m/%Y"), y=rng.gamma(4, 5, 14_000)
    )
    is_early = pd.to_datetime(orders["day"], dayfirst=True) < "2024-06-12"
    early = pd.concat([orders[is_early], orders[is_early][:500]])  # some come twice
    model = MultiTaskRegressor(
        "shop", order_by="day", every="week", key="n", trunk="linear", random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        whole = model.fit(early, "y").adapt(orders, "y")
        shards()
        parts = model.fit(spread(early), "y").adapt(spread(orders), "y")
    assert_allclose(parts._fitted.sums.totals, whole._fitted.sums.totals)
    assert_allclose(parts.predict(parts.future(2)), whole.predict(whole.future(2)), rtol=1e-3)


def check_rare_values_and_errors(spread, shards):
    train = tables("plain")[0].reset_index(drop=True)
    table = train.assign(y=np.where(train["y"] > 0, "yes", "no"), kind="usual")
    table.loc[9000, "y"], table.loc[[5, 12_000], "kind"] = "maybe", "rare"
    shards()
    model = MultiTaskClassifier("task", trunk="linear", random_state=0).fit(spread(table), "y")
    assert model.classes_.tolist() == ["maybe", "no", "yes"]
    assert "'rare'" in model.summary().columns["kind"]
    with pytest.raises(PolytaskError, match="column 'x'"):
        estimator("plain").fit(
            spread(train.assign(x=train["x"].mask(train.index == 7000, np.inf))), "y"
        )
    with pytest.raises(PolytaskError, match="must name its target"):
        estimator("plain").fit(spread(train), train["y"])


def check_predictions(spread, collect, shards, monkeypatch):
    train, test = tables("nested")
    model, test = estimator("nested").fit(train, "y"), test.assign(n=range(len(test)))
    wanted = np.column_stack(
        [
            model.predict(test),
            model.predict_interval(test, 0.8),
            model.predict_quantiles(test, [0.5]),
        ]
    )
    shards()
    for most in (10**9, 10_000):  # so that the model goes whole, and then in parcels
        monkeypatch.setattr("polytask.engines.frames.SHIPPED_BYTES", most)
        found = model.predict_frame(frame := spread(test), 0.8, [0.5])
        assert type(found) is type(frame)
        found = collect(found).sort_values("n")
        assert list(found) == [*test, "prediction", "lower", "upper", "quantile_0.5"]
        assert_allclose(found.iloc[:, -4:], wanted, atol=1e-9)


def dying_once(folder):
    """Make a reader of rows that kills its worker once on a partition, and once on a shard."""

    def read(table):
        for name in ("first", "second"):
            if 3 in table["task"] and (name == "first") == ((table["task"] == 3).sum() < 27):
                try:
                    Path(folder, name).touch(exist_ok=False)
                    os._exit(1)
                except FileExistsError:
                    pass
        return Raw.of(table, ["y"], None)

    return read
