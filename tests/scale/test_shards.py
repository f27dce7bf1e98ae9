import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.estimators import checkpoints
from polytask.tables import streams
from samples import curve_tasks, first_rows, rmse, yes_no_tasks


@pytest.fixture(autouse=True)
def small_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "SHARD_ROWS", 300)
    monkeypatch.chdir(tmp_path)


def test_shards_hold_every_row_once_and_split_only_a_huge_task(monkeypatch):
    monkeypatch.setattr(streams, "_PIECE_ROWS", 50)
    table = pd.concat([curve_tasks(60, 10), curve_tasks(1, 600, prefix="huge")]).sample(
        frac=1, random_state=0
    )
    stream = streams.Stream.open(pl.from_pandas(table).lazy())
    with stream.shards(["task"], 300, np.random.default_rng(0)) as loaders:
        shards = [load() for load in loaders]
    numbers = np.concatenate([shard.row_numbers for shard in shards])
    assert_array_equal(np.sort(numbers), 1 + np.arange(1200))
    assert_array_equal(pl.concat([shard["y"] for shard in shards]), table["y"].iloc[numbers - 1])
    spread = pl.concat([shard["task"].unique() for shard in shards]).value_counts()
    assert spread.filter(pl.col("count") > 1).rows() == [("huge0", 4)]
    assert max(shard.n_rows for shard in shards) < 350


@pytest.mark.parametrize("form", ["path", "memory"])
def test_a_sharded_fit_gives_every_task_the_head_of_all_its_rows(form):
    train, test = first_rows(curve_tasks(80, 16), 12)
    train, weight = train.sample(frac=1, random_state=0), np.linspace(1, 2, len(train))
    train.to_parquet("rows.parquet", index=False)
    model = MultiTaskRegressor("task", trunk="neural", random_state=0)
    model.fit("rows.parquet" if form == "path" else train, "y", weight)
    assert rmse(model, test) < 0.16
    at_once = model.adapt(train, "y", weight, replace=True)
    assert_allclose(model.predict_interval("rows.parquet"), at_once.predict_interval(train))


def test_a_rare_class_a_gap_and_a_bad_cell_are_found_in_any_shard():
    table = yes_no_tasks(100, 10)
    table.loc[[990, 995], "y"] = ["maybe", None]
    model = MultiTaskClassifier("task", trunk="linear", random_state=0)
    with pytest.warns(PolytaskWarning, match="Left out 1 row"):
        assert model.fit(pl.from_pandas(table).lazy(), "y").classes_.tolist() == [
            "maybe",
            "no",
            "yes",
        ]
    table.loc[700, "x"] = np.inf
    with pytest.raises(PolytaskError, match="'x', row 701"):
        model.fit(pl.from_pandas(table).lazy(), "y")
    with pytest.raises(PolytaskError, match="must name its target"):
        model.fit(pl.from_pandas(table).lazy(), table["x"])


def test_the_commands_stream_parquet_in_and_out(run):
    table = curve_tasks(70, 10).assign(note=1.5)
    table.to_parquet("rows.parquet")
    out, _ = run("fit rows.parquet --task task --target y --drop note --trunk linear -o m")
    assert "700 rows in 70 tasks" in out
    expected = polytask.load("m").predict(table)
    for name, read in (("out.parquet", pl.read_parquet), ("out.csv.gz", pl.read_csv)):
        run(f"predict m rows.parquet -o {name}")
        assert_allclose(read(name)["prediction"], expected, rtol=1e-7)


def test_an_interrupted_fit_resumes_to_the_same_model(monkeypatch, tmp_path):
    table, saves = yes_no_tasks(60, 10), []
    model = MultiTaskClassifier("task", trunk="neural", random_state=0)
    expected, save = model.fit(table, "y").predict_proba(table), checkpoints.CheckpointFile.save

    def save_and_stop(self, state):
        save(self, state)
        saves.append(state and int(state["progress"][0]))
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints.CheckpointFile, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint="progress").fit(table, "y")
    with pytest.raises(PolytaskError, match="not a checkpoint of this fit"):
        model.fit(table[1:], "y")
    assert_array_equal(model.fit(table, "y").predict_proba(table), expected)
    assert saves[1:4] == [10, 20, 30]
    assert not list(tmp_path.iterdir())
