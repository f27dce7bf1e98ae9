"""Work that cannot change the answer stops early. Steps are counted, as times would vary."""

from unittest import mock

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from polytask import MultiTaskRegressor
from polytask.model.terms import Dynamic
from polytask.training.learners.trainer import Trainer
from samples import grid


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_a_network_far_behind_a_mixed_model_gives_up(monkeypatch):
    table, task, rng = grid(20, 12)
    level, slope = rng.normal(size=(2, 20))[:, task]
    table["y"] = level + slope * table["x"] + 0.003 * rng.normal(size=len(task))

    def fit():
        with counting(Trainer, "step") as step:
            model = MultiTaskRegressor("task", random_state=0).fit(table, "y")
        return step.call_count, model.predict(table)

    raced_steps, raced = fit()
    monkeypatch.setattr("polytask.training.tuning.NETWORK_HANDICAP", np.inf)
    steps, patient = fit()
    assert 0 < raced_steps < steps / 2
    assert_allclose(raced, patient, atol=0.003)


def test_sweeps_end_when_only_a_few_counts_still_swing(monkeypatch):
    rng, (task, day) = np.random.default_rng(0), np.indices((6, 207)).reshape(2, -1)
    rate = rng.uniform(0.5, 4, 6)[task] * (1 + 0.3 * np.sin(2 * np.pi * day / 7))
    dates = pd.date_range("2024-01-01", periods=207)
    table = pd.DataFrame({"task": task, "date": dates[day], "y": rng.poisson(rate)})
    past, later = table[day < 200], table[day >= 200]
    model = MultiTaskRegressor("task", order_by="date", random_state=0).fit(past, "y")

    def relearn():
        with counting(Dynamic, "sweep") as sweep:
            adapted = model.forget(range(6)).adapt(past, "y")
        return sweep.call_count, adapted.predict(later)

    few_sweeps, early = relearn()
    monkeypatch.setattr("polytask.model.terms.dynamic.term._SETTLED", 0.0)
    sweeps, late = relearn()
    assert 1 < few_sweeps <= sweeps / 2
    assert_allclose(early, late, rtol=0.05)
    assert 0.85 < early.sum() / rate[day >= 200].sum() < 1.15
