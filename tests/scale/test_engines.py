"""One set of checks for the local engine, Dask's cluster and Spark, all on loopback."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import polytask
from polytask import MultiTaskClassifier
from polytask.tables import streams
from samples import yes_no_tasks
from scale import clusters

DASK = pytest.param("dask", marks=pytest.mark.processes)
SPARK = pytest.param("spark", marks=[pytest.mark.processes, pytest.mark.spark])
everywhere = pytest.mark.parametrize("engine", ["local", DASK, SPARK])
on_clusters = pytest.mark.parametrize("engine", [DASK, SPARK])
pytestmark = pytest.mark.filterwarnings(
    "ignore:PySpark does not yet fully support",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)


@pytest.fixture(scope="module")
def paths():
    """Let the workers import what the tests do."""
    folders = [
        Path(polytask.__file__).parents[1],
        *(Path(each).parents[0] for each in (Path(__file__).parent, sys.modules["texts"].__file__)),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def local():
    return lambda table: pl.from_pandas(table).lazy()


@pytest.fixture(scope="module")
def dask(paths):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, silence_logs=50, **options) as cluster, Client(cluster):
        yield lambda table: dd.from_pandas(table.reset_index(drop=True), npartitions=3)


@pytest.fixture(scope="module")
def spark(paths):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2,3]").config("spark.ui.enabled", "false")
    with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as session:
        session.sparkContext.setLogLevel("OFF")
        yield lambda table: session.createDataFrame(
            pa.Table.from_pandas(table, preserve_index=False)
        )


@pytest.fixture
def spread(engine, request):
    return request.getfixturevalue(engine)


@pytest.fixture
def shards(monkeypatch):
    return lambda: monkeypatch.setattr(streams, "SHARD_ROWS", clusters.SHARD_ROWS)


@everywhere
@pytest.mark.parametrize("kind", clusters.KINDS)
def test_a_fit_is_as_good_as_in_one_piece(kind, spread, shards):
    clusters.check_fit(kind, spread, shards)


@everywhere
def test_rare_values_are_found_and_bad_ones_refused(spread, shards):
    clusters.check_rare_values_and_errors(spread, shards)


@everywhere
def test_orders_are_summed_and_each_key_counts_once(spread, shards):
    clusters.check_sums_and_keys(spread, shards)


@on_clusters
@pytest.mark.parametrize("kind", ["nested", "crossed", "dated"])
def test_adapting_is_as_good_as_in_one_piece(kind, spread, shards):
    clusters.check_adapt(kind, spread, shards)


@everywhere
def test_predictions_come_in_the_callers_frame(engine, spread, shards, monkeypatch):
    collect = {
        "local": lambda frame: frame.collect().to_pandas(),
        "dask": lambda frame: frame.compute(),
        "spark": lambda frame: frame.toArrow().to_pandas(),
    }
    clusters.check_predictions(spread, collect[engine], shards, monkeypatch)


@on_clusters
def test_every_row_counts_once_though_workers_die(spread, shards, monkeypatch, tmp_path):
    train, _ = clusters.tables("plain")
    shards()
    monkeypatch.setattr("polytask.engines.opening.reader", lambda *_: clusters.dying_once(tmp_path))
    clusters.assert_counts_once(clusters.estimator("plain").fit(spread(train), "y"), train)
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second"}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_an_eager_frame_keeps_its_kind_and_all_its_columns(form):
    table = yes_no_tasks(10, 10).assign(prediction=1)[::-1]
    model = MultiTaskClassifier("task", trunk="linear").fit(table[["task", "x", "y"]], "y")
    found = model.predict_frame(frame := form(table))
    assert type(found) is type(frame)
    assert np.array(found["prediction_new"]).tolist() == model.predict(table).tolist()
    assert_allclose(np.array(found["probability_yes"]), model.predict_proba(table)[:, 1])
    assert np.array(found["prediction"]).tolist() == [1] * 100


@pytest.mark.parametrize("has_seasons", [False, True])
def test_a_very_large_panel_skips_its_past_only_if_that_does_not_help(has_seasons, monkeypatch):
    rng, (shop, week) = np.random.default_rng(0), np.indices((40, 330)).reshape(2, -1)
    waves = has_seasons * rng.normal(size=(40, 52))[shop, week % 52] / 2
    score = rng.normal(0, 0.2, (40, 330)).cumsum(1).ravel() * (not has_seasons) + waves
    table = pd.DataFrame({"shop": shop, "week": week, "y": rng.normal(score, 0.5)})
    table = table[(shop > 0) | (week < 150)]  # the first has closed
    monkeypatch.setattr(streams, "SHARD_ROWS", 8000)
    monkeypatch.setattr("polytask.engines.fitting.VERY_LARGE", 10_000)
    monkeypatch.setattr("polytask.engines.recent._WINDOWS", (112,))
    with warnings.catch_warnings(record=True, action="always") as said:
        model = polytask.MultiTaskRegressor(
            "shop", order_by="week", trunk="linear", random_state=0
        ).fit(table, "y")
    assert set(model.task_rows(table)) == ({150, 330} if has_seasons else {112})
    assert any("its last 112 steps" in str(each.message) for each in said) != has_seasons
