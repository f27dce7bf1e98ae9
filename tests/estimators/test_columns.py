"""A column or a spelling is given up only where the table shows that it carries nothing."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import (
    FewShotClassifier,
    JointNetwork,
    MultiTaskClassifier,
    MultiTaskRegressor,
    PolytaskError,
    PolytaskWarning,
)
from polytask.encoding.features.clues import Clues
from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.features.spellings import Spellings
from polytask.encoding.labels import find_classes
from polytask.tables.contents import contents_of
from polytask.tables.frames import as_table
from polytask.tables.hours import read_hours
from samples import rmse

QUICK = {"trunk": "linear", "random_state": 0}
GENOTYPES = np.array(["aa", "Aa", "AA"])


def base(seed=0, n_tasks=30, n_rows=10):
    rng, task = np.random.default_rng(seed), np.arange(n_tasks).repeat(n_rows)
    x = rng.uniform(0, 10, len(task))
    y = rng.normal(size=n_tasks)[task] + 0.2 * x + rng.normal(0, 0.2, len(task))
    return pd.DataFrame({"task": task, "x": x, "y": y}), task, rng


def fit(table, **options):
    return MultiTaskRegressor("task", **QUICK | options).fit(table, "y")


def cased(table, cells):
    features = as_table(table[["x"]].assign(kind=cells))
    clues = Clues(features, table["task"].to_numpy(), table["y"].to_numpy()[None])
    return clues.cased(Spellings.of(features["kind"]), "kind")


def test_levels_that_differ_stay_apart_beside_strays_that_do_not(tmp_path):
    table, _, rng = base()
    level = rng.integers(5, size=300)
    table["kind"] = np.array([*GENOTYPES, "North", "South"])[level]
    table.loc[(level == 3) & (rng.random(300) < 0.2), "kind"] = "north"
    table["y"] += np.array([0, 2, 4, 1, 3])[level]
    fit(table[::2]).save(tmp_path / "m")
    model = polytask.load(tmp_path / "m")
    assert rmse(model, table[1::2]) < 0.25
    asked = table.loc[[0] * 5].assign(kind=["North", "north", " NORTH", "South", "south"])
    assert_array_equal(model.predict(asked), model.predict(asked)[[0, 0, 0, 3, 3]])
    with pytest.warns(PolytaskWarning, match="never saw 'aA'"):
        model.predict(asked.assign(kind="aA"))
    assert set(polytask.explain(model, table).curve("kind")["value"].str.to_titlecase()) == {
        *("Aa", "North", "South")
    }
    assert len(polytask.explain(model, table).curve("kind")) == 5


@pytest.mark.parametrize("way", ["small", "trait", "slope", "yes or no", "one task"])
def test_spellings_may_differ_in_any_way(way):
    table, task, rng = base()
    level = task % 3 if way == "trait" else rng.integers(3, size=300)
    sizes = {"small": 0.1, "slope": 0.1 * (table["x"] - 5), "trait": 1.5}
    table["y"] += level * sizes.get(way, 1)
    if way == "yes or no":
        table["y"] = 1.0 * (table["y"] > 2)
    assert cased(table.assign(task=task * (way != "one task")), GENOTYPES[level]) == {"aa"}


@pytest.mark.parametrize("way", ["one row", "rows", "tasks", "with x", "rare outcome"])
def test_stray_spellings_are_rarely_taken_for_levels(way):
    n_split = 0
    for seed in range(40):
        table, task, rng = base(seed)
        is_north = rng.random(300) < 0.5
        table["y"] = (
            1.0 * (rng.random(300) < 0.05) if way == "rare outcome" else table["y"] + is_north
        )
        strays = {"rows": rng.random(300) < 0.3, "tasks": task < 8, "with x": table["x"] > 8}
        is_stray = strays.get(way, is_north.cumsum() == 1)
        n_split += bool(cased(table, np.where(is_north, np.where(is_stray, "north", "North"), "S")))
    assert n_split <= 1


def test_a_category_of_many_levels_keeps_case_only_where_it_matters():
    table, _, rng = base(n_rows=40)
    level = rng.integers(140, size=len(table))
    table["kind"] = [f"{'qQ'[own % 2]}{own // 2}" for own in level]
    effect = rng.normal(size=140)
    apart = table.assign(y=table["y"] + effect[level])
    assert rmse(fit(apart[apart.index % 4 > 0]), apart[::4]) < 0.3
    model = fit(table.assign(y=table["y"] + effect[level // 2]))
    assert_array_equal(*(model.predict(table[:1].assign(kind=own)) for own in ("q7", "Q7")))


def test_the_other_estimators_keep_levels_apart():
    table, _, rng = base(n_tasks=2, n_rows=45)
    level = rng.integers(3, size=90)
    table = table.assign(kind=GENOTYPES[level], y=level)
    few_shot = FewShotClassifier(n_steps=30, random_state=0).fit(table[["kind"]], level)
    assert_array_equal(few_shot.predict(table), level)
    joint = JointNetwork("task", random_state=0).fit(table.drop(columns="x"), "y")
    assert rmse(joint, table) < 0.3


@pytest.mark.parametrize(
    ("counts", "classes"),
    [
        ({"aa": 2, "Aa": 18, "AA": 80}, ("AA", "Aa", "aa")),
        ({"aa": 20, "Aa": 40, "AA": 30, "unknown": 5}, ("AA", "Aa", "aa", "unknown")),
        ({"A": 1, "a": 1, "B": 1, "b": 1}, ("A", "B", "a", "b")),
        ({"Polish": 20, "polish": 20}, ("Polish", "polish")),
        ({"Yes": 50, "yes": 1, "No": 50}, ("No", "Yes")),
        ({"Yes": 50, "yes": 40, "No": 50, "NO ": 40}, ("No", "Yes")),
        ({"Y": 50, "y": 40, "N": 50, "n": 40}, ("N", "Y")),
        ({"Cat": 50, "cat": 30, "Dog": 50}, ("Cat", "Dog")),
        ({"A": 50, "a": 2, "B": 50}, ("A", "B")),
        ({"1": 5, "1.0": 4, "true": 4, "0": 5}, ("0", "1")),
    ],
)
def test_which_spellings_are_classes(counts, classes):
    assert find_classes(as_table({"y": np.repeat([*counts], [*counts.values()])})) == classes


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (GENOTYPES, {}),
        (GENOTYPES, {"ordinal": list(GENOTYPES)}),
        (["Polish", "other", "polish"], {}),
    ],
)
def test_classes_that_differ_only_in_case_are_learnt(labels, options):
    table, _, _ = base()
    table["y"] = np.array(labels)[np.digitize(table["x"], [3, 7])]
    model = MultiTaskClassifier("task", **QUICK, **options).fit(table, "y")
    assert model.classes_.tolist() == sorted(labels)
    assert model.score(table, "y") == np.mean(model.predict(table) == table["y"]) > 0.9


def test_a_few_shot_model_gains_a_class_of_another_case():
    x = np.arange(3).repeat(10)[:, None] + np.linspace(0, 0.1, 30)[:, None]
    model = FewShotClassifier(n_steps=10, random_state=0).fit(x[:20], GENOTYPES[:2].repeat(10))
    assert model.adapt(x[11:21], ["Aa"] * 9 + ["AA"]).classes_.tolist() == ["AA", "Aa", "aa"]


@pytest.mark.parametrize(
    ("cell", "level"), [("Esat", "East"), ("wets", "West"), ("Nrth", "North"), ("up", None)]
)
def test_the_nearest_level_is_in_its_own_spelling(cell, level):
    column = CategoryColumn.fit("side", Spellings.of(pl.Series(["East", "West", "North"])))
    assert column.nearest(cell) == level


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("body_mass_index", "fractions"),
        ("dose_id", "fractions"),
        *((name, "whole") for name in ("air_index", "size_code", "atomic_number", "dose_id")),
        ("floor_no", "serial"),
    ],
)
def test_a_measurement_of_each_task_is_kept_whatever_its_name(name, kind):
    table, task, rng = base(n_tasks=40)
    values = rng.permutation(40) if kind == "serial" else rng.choice(500, 40, replace=False)
    table[name] = values[task] + 0.25 * (kind == "fractions")
    table["y"] += 3.5 * values[task] / values.std()
    with pytest.warns(PolytaskWarning, match="Most rows"):
        assert rmse(fit(table[task < 30]), table[task >= 30]) < 1.4


@pytest.mark.parametrize("name", ["time_index", "week_no"])
def test_a_count_of_rows_that_matters_is_kept(name):
    table, _, rng = base()
    table[name] = rng.permutation(300)
    table["y"] += np.cos(table[name] / 50)
    assert rmse(fit(table, trunk="kernel"), table) < 0.25


@pytest.mark.parametrize("name", ["id", "sample_no", "store_code"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_true_id_changes_nothing(name, is_sorted):
    table, _, _ = base()
    table = table.sort_values("y") if is_sorted else table
    numbered = table.assign(**{name: 100 + table["task"] if "store" in name else range(300)})
    with pytest.warns(PolytaskWarning, match=f"Left out column '{name}'"):
        model = fit(numbered)
    assert_allclose(model.predict(numbered), fit(table).predict(table))


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["08:30", "8:30 PM", "08:30:18", None, "24:00"], [8.5, 20.5, 8.505, np.nan, 24]),
        (["12:15 a.m.", "12:15pm", "7 PM", "8h30", "08:30+02:00"], [0.25, 12.25, 19, 8.5, 8.5]),
        (["36:15:00", "1 day, 2:00:00", "0 days 00:30:00", "-1:30"], [36.25, 26, 0.5, -1.5]),
        (pl.Series([dt.time(8, 30), None]), [8.5, np.nan]),
        (pl.Series([dt.timedelta(days=1, minutes=30), None]), [24.5, np.nan]),
    ],
)
def test_times_are_hours(cells, hours):
    table = as_table(pl.DataFrame({"at": cells}))
    assert contents_of(table["at"]) == "hours"
    assert_allclose(read_hours(table, "at"), hours)


@pytest.mark.parametrize(
    "cells", [["1:20", "1:40"] * 20 + ["1:80"], ["2:1", "0:0"], ["59:30", "1:02:10"]]
)
def test_ratios_scores_and_unclear_durations_are_no_times(cells):
    assert contents_of(pl.Series(cells)) == "text"


def test_a_column_of_times_is_learnt_as_its_hours_are():
    table, _, rng = base()
    minutes = rng.integers(1440, size=300)
    table["y"] += minutes / 300
    times = [dt.time(*divmod(own, 60)) for own in minutes]
    model = fit(table.assign(at=[f"{own:%H:%M}" for own in times]))
    hours = table.assign(at=minutes / 60)
    expected = fit(hours).predict(hours)
    for cells in (times, [f"{own:%I:%M %p}" for own in times], pd.to_timedelta(minutes, "min")):
        assert_allclose(model.predict(table.assign(at=cells)), expected, atol=1e-6)
    with pytest.raises(PolytaskError, match="row 0: 'noonish' is not a time"):
        model.predict(table.assign(at="noonish"))


def test_times_can_order_rows():
    table, _, _ = base()
    model = fit(table.assign(x=[f"{hour}:30" for hour in range(10)] * 30), order_by="x")
    assert model.future(2)["x"][:2].to_list() == [10.5, 11.5]
