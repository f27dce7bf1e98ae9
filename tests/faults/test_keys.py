"""A key names a row, so that it counts once in whatever batches it comes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.tables import streams
from samples import base_model, base_table

KINDS = {
    "numbers": ("gaussian", {}),
    "trees": ("gaussian", {"trunk": "trees"}),
    "network": ("gaussian", {"trunk": "neural"}),
    "counts": ("poisson", {}),
    "trials": ("binomial", {}),
    "censored": ("censored gaussian", {}),
    "yes or no": ("bernoulli", {}),
    "classes": ("categorical", {}),
    "nested": ("gaussian", {"task": ["region", "task"]}),
    "crossed": ("gaussian", {"crossed": "rater"}),
    "ordered": ("gaussian", {"order_by": "week"}),
    "constrained": ("gaussian", {"monotonic_cst": {"x": 1}}),
}


def receipts(likelihood="gaussian"):
    """Inputs that recur, so that only the key tells rows apart. It starts again in each task."""
    table, row = base_table(0, 16, likelihood, n_tasks=12), np.arange(192)
    return table.assign(
        x=table["x"] // 4, receipt=row % 16, region=row // 64, rater=row % 5, week=row % 16 // 2
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("short_searches")
@pytest.mark.filterwarnings("ignore:Column.*'week' go far beyond")
def test_a_key_works_with_every_kind_of_model(kind, run):
    (likelihood, options), linear = KINDS[kind], {"trunk": "linear"}
    table = receipts(likelihood)
    model = base_model(table.query("receipt < 10"), likelihood, key="receipt", **linear | options)
    assert model.summary().columns["receipt"] == "key"
    model.save("m")
    table.query("receipt > 6").sample(frac=1, random_state=0).to_csv("night.csv", index=False)
    assert "Skipped 36 of 108" in run("adapt m night.csv -o m")[1]
    found, wanted = polytask.load("m"), model.adapt(table.query("receipt >= 10"), "y")
    asked = table.drop(columns="receipt")
    assert set(found.task_rows(asked)) == {16}
    assert_allclose(found.predict_interval(asked), wanted.predict_interval(asked), atol=1e-4)
    with pytest.warns(PolytaskWarning, match="Skipped 192 of 192"):
        found.adapt(table, "y", repeats="learn")


@pytest.mark.parametrize("layout", ["wide", "shards", "frequencies"])
def test_a_key_works_with_every_layout(layout, monkeypatch):
    table = receipts()[["task", "x", "y", "receipt"]].eval("z = 2 * y").assign(w=2)
    y, weight = ["y", "z"] if layout == "wide" else "y", "w" if layout == "frequencies" else None
    table = table[["task", "x", "receipt", *y, *filter(None, [weight])]]
    monkeypatch.setattr(streams, "SHARD_ROWS", 50 if layout == "shards" else streams.SHARD_ROWS)
    model = MultiTaskRegressor("task", key="receipt", trunk="linear", weighting="frequency")
    model.fit(table.query("receipt < 10"), y, weight)
    with pytest.warns(PolytaskWarning, match="Skipped"):
        assert (model.adapt(table, y).task_rows(table) == (32 if weight else 16)).all()


def test_a_key_must_name_one_row():
    table, model = receipts(), MultiTaskRegressor("task", key="receipt", trunk="linear")
    with pytest.warns(PolytaskWarning, match="192"):
        assert set(model.fit(pd.concat([table, table]), "y").task_rows(table)) == {16}
    with pytest.raises(PolytaskError, match="receipt"):
        model.fit(table.assign(receipt=table["receipt"] // 2), "y")
    with pytest.raises(PolytaskError, match="receipt"):
        model.adapt(table.drop(columns="receipt"), "y")


def test_certify_knows_a_row_by_its_key():
    table = receipts()
    model = base_model(table.query("receipt < 10"), key="receipt", trunk="linear")
    assert polytask.certify(model, table.query("receipt >= 10"), "y", scope="known").n_rows == 72
    with pytest.raises(PolytaskError, match="learnt from"):
        polytask.certify(model, table.query("receipt >= 9"), "y", scope="known")


@pytest.mark.parametrize("told_by", ["key", "date", "repeats"])
def test_prices_that_do_not_change_count_every_day(told_by):
    rng, task = np.random.default_rng(0), np.arange(20)
    prices = rng.uniform(1, 50, (5, 20)).round(2)[[*range(5), *[4] * 10]]
    days = [pd.DataFrame({"task": task, "y": y, "day": day}) for day, y in enumerate(prices)]
    if told_by != "key":
        dates = pd.date_range("2024-01-01", periods=15)
        days = [day.assign(day=date) for day, date in zip(days, dates, strict=True)]
    days = [day.drop(columns=["day"] * (told_by == "repeats")) for day in days]
    model = MultiTaskRegressor("task", key="day" if told_by == "key" else None, trunk="linear")
    model.fit(pd.concat(days[:5]), "y")
    for day in days[5:]:
        model = model.adapt(day, "y", repeats="learn" if told_by == "repeats" else None)
    assert set(model.task_rows(day)) == {15}
    if told_by == "repeats":
        with pytest.warns(PolytaskWarning, match=r"repeats='learn'.*key=.*dates"):
            model.adapt(day, "y")
