import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.engines.local import FromFile
from polytask.engines.opening import reader
from polytask.engines.sampling import Sizes
from polytask.tables import streams
from polytask.tables.reading import read_table
from polytask.training import tuning
from polytask.training.learners.adam import AdamW
from polytask.training.scale import checkpoints
from samples import curve_tasks, first_rows, rmse, yes_no_tasks


@pytest.fixture(autouse=True)
def small_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "SHARD_ROWS", 300)
    monkeypatch.chdir(tmp_path)


def test_shards_hold_every_row_once_and_split_only_a_huge_task():
    table = pd.concat([curve_tasks(60, 10), curve_tasks(1, 600, prefix="huge")])
    table = table.sample(frac=1, random_state=0)
    engine = FromFile(streams.Stream.open(pl.from_pandas(table).lazy()), reader("y", None, 3))
    deal = Sizes.of(engine, ["task"]).deal([], are_series=False)
    shards = list(engine.map(lambda raw: raw.table.adding("y", raw.targets["y"]), deal))
    numbers = np.concatenate([shard.row_numbers for shard in shards])
    assert_array_equal(np.sort(numbers), 1 + np.arange(1200))
    assert_array_equal(pl.concat([shard["y"] for shard in shards]), table["y"].iloc[numbers - 1])
    spread = pl.concat([shard["task"].unique() for shard in shards]).value_counts()
    assert spread.filter(pl.col("count") > 1).rows() == [("huge0", 4)]
    # Hashes deal the tasks, so the shards are only about equal.
    assert max(shard.n_rows for shard in shards) < 450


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
        model.fit(pl.from_pandas(table).lazy(), "y")
    assert model.classes_.tolist() == ["maybe", "no", "yes"]
    table.loc[995, "y"] = "no"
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
    monkeypatch.setattr(streams, "SHARD_ROWS", 1000)  # so that every row is one that it trains on
    table, saves = yes_no_tasks(60, 10), []
    model = MultiTaskClassifier("task", trunk="neural", random_state=0)
    expected, save = model.fit(table, "y").predict_proba(table), checkpoints.Checkpoint.save

    def save_and_stop(self, state):
        save(self, state)
        saves.append(state and int(state["progress"][0]))
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint="progress").fit(table, "y")
    for row in (0, 15, 25):
        with pytest.raises(PolytaskError, match="not a checkpoint of this fit"):
            model.fit(table.assign(x=table["x"].mask(table.index == row, 0)), "y")
    assert_array_equal(model.fit(table, "y").predict_proba(table), expected)
    assert saves[1:4] == [10, 20, 30]
    assert not list(tmp_path.iterdir())


def test_a_query_that_orders_its_rows_anew_loses_none():
    table = curve_tasks(30, 30)
    model = MultiTaskRegressor("task", trunk="linear").fit(
        pl.from_pandas(table).lazy().unique(), "y"
    )
    assert set(model.task_rows(table)) == {30}


@pytest.mark.parametrize("form", [lambda table: table, lambda table: pl.from_pandas(table).lazy()])
def test_what_a_small_table_may_hold_a_large_one_may_too(form):
    days = pd.date_range("2024-01-13", periods=90).repeat(10)[::-1]
    table = curve_tasks(90, 10).assign(day=days.strftime("%d/%m/%Y"))
    table["rare"] = table["y"].where(table["task"] == "t3")
    table.loc[7, ["task", "y"]] = None
    table = pd.concat([table, table[:1].assign(day="06/02/2024")], ignore_index=True)
    with pytest.warns(PolytaskWarning, match="Left out 1 row"):
        model = MultiTaskRegressor("task", trunk="linear").fit(form(table), ["y", "rare"])
    asked = pd.concat([table[:7], table[8:], table[-1:]])  # its last chunk has one unclear date
    in_iso = asked[-1:].assign(day="2024-02-06")
    assert_allclose(model.predict(form(asked))[-1:], model.predict(in_iso))


def test_labels_keep_their_type():
    table = yes_no_tasks(40, 10)
    labels = (table.pop("y") == "yes").astype(int).astype("category")
    assert MultiTaskClassifier("task", trunk="linear").fit(table, labels).classes_.tolist() == [
        0,
        1,
    ]


def test_the_kind_of_target_and_excels_numbers_are_settled_by_the_whole_file(run):
    table = curve_tasks(70, 10).assign(code=["1"] * 699 + ["x"])
    table.assign(y=np.sort(np.floor(np.exp(table["y"] / 2)))).to_parquet("rows.parquet")
    assert (
        "target: numbers"  # its first rows hold only 0 and 1
        in run("fit rows.parquet --task task --target y --drop code --trunk linear -o m")[0]
    )
    run("predict m rows.parquet -o out.xlsx")
    assert read_table("out.xlsx")["code"].to_list() == table["code"].to_list()


def test_the_learning_rate_cools(monkeypatch):
    rates, step = [], AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self, by: (rates.append(self.rate), step(self, by)))
    monkeypatch.setattr(tuning, "STEADY_STEPS", 5)
    MultiTaskRegressor("task", trunk="neural", random_state=0).fit(curve_tasks(20, 10), "y")
    shares = np.array(rates[::2]) / tuning.LEARNING_RATE  # the others are the noise's
    assert shares[[0, 5, 20]] == pytest.approx([1, 1, 0.5])
