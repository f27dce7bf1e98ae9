"""What only a few tasks have is learnt, whichever shard they are dealt to."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from polytask import MultiTaskClassifier, MultiTaskRegressor
from polytask.engines.base import Raw
from polytask.engines.local import InMemory
from polytask.engines.sampling import Sizes, draw_sample
from polytask.persistence.estimator import fitted_of
from polytask.tables import streams
from polytask.tables.frames import as_table
from samples import rmse

TASK = np.arange(400).repeat(10)
IS_RARE = (TASK < 3) & (np.arange(4000) % 2 == 0)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(streams, "SHARD_ROWS", 400)


def base():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 4000)
    y = rng.normal(0, 0.3, 400)[TASK] + 0.2 * x + rng.normal(0, 0.2, 4000)
    return pd.DataFrame({"task": TASK, "x": x, "y": y}), rng


def lazy(table):
    return pl.from_pandas(table).lazy()


def fit(rows):
    return MultiTaskRegressor("task", trunk="linear", random_state=0).fit(rows, "y")


@pytest.mark.parametrize("form", [lazy, pd.DataFrame])
def test_levels_come_from_all_shards(form):
    table, rng = base()
    level = np.where(TASK < 10, 1 + TASK // 2, 0) * rng.integers(2, size=4000)
    table = table.assign(kind=np.array(list("abcdef"))[level], y=table["y"] + level)
    assert rmse(fit(form(table)), table[level > 0]) < 0.3


@pytest.mark.parametrize("kind", ["gap", "constant", "empty", "empty text", "range"])
def test_so_do_gaps_values_and_ranges(kind):
    table, rng = base()
    z = rng.uniform(1, 2, 4000)
    table["z"], effect = {
        "gap": (np.where(IS_RARE, np.nan, z), 3),
        "constant": (np.where(IS_RARE, z, 0), 3 * z),
        "empty": (np.where(IS_RARE, z, np.nan), 3 * z),
        "empty text": (np.where(IS_RARE, "on", None), 3),
        "range": (np.where(IS_RARE, z + 20, z), 3),
    }[kind]
    table["y"] += IS_RARE * effect
    assert rmse(fit(lazy(table)), table[IS_RARE]) < 0.35


def test_a_value_of_zero_in_any_shard_rules_out_the_logarithm():
    table, rng = base()
    table["z"] = np.where(IS_RARE, 0, rng.lognormal(size=4000))
    model = MultiTaskRegressor("task", likelihood="lognormal", trunk="linear", random_state=0)
    model.fit(lazy(table.assign(y=np.exp(table["y"]))), "y")
    assert np.abs(np.log(model.predict(table)) - table["y"])[IS_RARE].mean() < 0.25
    assert not fitted_of(model).schema.encoder.columns[1].is_logged


def test_a_level_that_comes_once_in_each_shard_is_no_id():
    table, rng = base()
    level = rng.integers(500, size=4000)
    table = table.assign(
        item=[f"i{own}" for own in level], y=table["y"] + rng.normal(size=500)[level]
    )
    assert rmse(fit(lazy(table)), table) < 0.5


def test_an_ordinary_tables_sample_is_one_shard_of_whole_tasks():
    table, rng = base()
    engine = InMemory(
        Raw.of(as_table(table.assign(kind=rng.choice(list("abc"), 4000))), ["y"], None)
    )
    sizes = Sizes.of(engine, ["task"])
    sample, _ = draw_sample(engine, sizes, sizes.chances(rng, 400, are_series=False))
    assert sample.table["task"].value_counts()["count"].to_list() == [10] * 40


def test_classes_of_any_case_come_from_all_shards_under_frequency_weights():
    table, rng = base()
    labels = np.where(IS_RARE, "aa", rng.choice(["Aa", "AA"], 4000))[::-1]
    model = MultiTaskClassifier("task", weighting="frequency", trunk="linear", random_state=0)
    model.fit(table[["task", "x"]], labels, 1 + TASK % 2)
    assert model.classes_.tolist() == ["AA", "Aa", "aa"]
