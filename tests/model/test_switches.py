"""A table just below a size switch gets much the same answers as one just above it."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

from polytask import MultiTaskClassifier, MultiTaskRegressor
from samples import first_rows, grid, yes_no_tasks

TUNING = "polytask.training.tuning."
NOISE = 0.3


@pytest.fixture
def both_sides(monkeypatch):
    """Fit once with the constant at each of two values, which lie around the table's size."""

    def fit(constant, values, table, target="y", kind=MultiTaskRegressor, **options):
        models = []
        for value in values:
            monkeypatch.setattr(constant, value)
            models.append(kind("task", random_state=0, **options).fit(table, target))
        return models

    return fit


def bends(n_tasks=20, n_rows=24):
    table, task, rng = grid(n_tasks, n_rows)
    level, slope = rng.normal(size=(2, n_tasks))[:, task]
    score = level + np.sin(table["x"]) + 0.3 * slope * table["x"]
    return table.assign(y=score + NOISE * rng.normal(size=len(task)))


def assert_alike(models, rows):
    """Predictions differ by under a third of the noise, and widths by under 15%."""
    first, second = (model.predict(rows) for model in models)
    assert np.sqrt(np.mean((first - second) ** 2)) < NOISE / 3
    first, second = (np.diff(model.predict_interval(rows)).mean() for model in models)
    assert first == pytest.approx(second, rel=0.15)


@pytest.mark.parametrize(
    ("constant", "values", "trunk"),
    [
        (TUNING + "SMALL_ROWS", (319, 320), "auto"),
        (TUNING + "FEW_TREE_ROWS", (320, 321), "auto"),
        (TUNING + "LARGE_ROWS", (320, 321), nn.Sequential(nn.LazyLinear(8), nn.Tanh())),
        ("polytask.tables.streams.SHARD_ROWS", (319, 320), "auto"),
    ],
)
def test_one_more_row_changes_little(both_sides, constant, values, trunk):
    train, test = first_rows(bends(), 16)
    assert_alike(both_sides(constant, values, train, trunk=trunk), test)


def test_one_more_event_changes_little(both_sides):
    table = yes_no_tasks(8, 8)
    events = table["y"].value_counts().min()
    models = both_sides(
        TUNING + "FEW_EVENTS", (events, events + 1), table, "y", MultiTaskClassifier, trunk="neural"
    )
    first, second = (model.predict_proba(table) for model in models)
    assert 0 < np.abs(first - second).mean() < 0.01


def test_one_more_output_changes_little_without_a_time(both_sides):
    train, test = first_rows(bends().assign(z=lambda t: t["x"] - t["y"][::-1].to_numpy() / 9), 16)
    first, second = both_sides(TUNING + "MANY_OUTPUTS", (1, 2), train, ["y", "z"])
    assert np.sqrt(np.mean((first.predict(test) - second.predict(test)) ** 2)) < NOISE / 3


def walks():
    """Series of 24 times whose levels wander, and their next three times."""
    rng, time = np.random.default_rng(0), np.tile(np.arange(27), 20)
    y, z = rng.normal(0, 0.2, (2, 20, 27)).cumsum(-1).reshape(2, -1)
    y, z = (level + NOISE * rng.normal(size=len(time)) for level in (y, z))
    table = pd.DataFrame({"task": np.repeat(np.arange(20), 27), "time": time, "y": y, "z": z})
    return table[time < 24], table[time >= 24]


def test_one_more_time_changes_a_forecast_little(both_sides):
    train, test = (part.drop(columns="z") for part in walks())
    assert_alike(both_sides(TUNING + "LONG_SERIES", (24, 25), train, order_by="time"), test)


def test_one_more_output_changes_a_forecast_little(both_sides):
    train, test = walks()
    first, second = both_sides(TUNING + "MANY_OUTPUTS", (1, 2), train, ["y", "z"], order_by="time")
    assert np.sqrt(np.mean((first.predict(test) - second.predict(test)) ** 2)) < NOISE / 3


def ratings(taste):
    """Each task rates eight items four times. `taste` scales what suits one task and no other."""
    rng = np.random.default_rng(0)
    task, item = np.repeat(np.arange(20), 32), np.tile(np.arange(8), 80)
    (level, liking), (quality, trait) = rng.normal(size=(2, 20)), rng.normal(size=(2, 8))
    score = level[task] + quality[item] + taste * liking[task] * trait[item]
    table = pd.DataFrame({"task": task, "item": [f"i{i}" for i in item]})
    return first_rows(table.assign(y=score + NOISE * rng.normal(size=len(task))), 16)


@pytest.mark.parametrize("taste", [0, 1])
@pytest.mark.parametrize(
    ("constant", "options"),
    [
        ("polytask.encoding.roles.FEW_LEVELS", {"crossed": "item"}),
        ("polytask.encoding.crossed.MANY_LEVELS", {}),
    ],
)
def test_one_more_level_changes_little(both_sides, constant, options, taste):
    train, test = ratings(taste)
    assert_alike(both_sides(constant, (7, 8), train, **options), test)
