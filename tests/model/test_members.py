"""A new member needs one class, and a line that registers its learner."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask.model.members.base import Member, Opinion
from polytask.model.scale import Scale
from polytask.model.store import HeadStore
from polytask.model.terms import TERMS, Dynamic
from polytask.persistence.estimator import fitted_of
from polytask.training import members
from samples import coverage, rmse

PERIOD = 5  # which no calendar has


@pytest.fixture
def seasonal_naive(monkeypatch):
    monkeypatch.setitem(TERMS, "naive", None)  # so that it is gone after the test

    @dataclass(frozen=True)
    class Naive(Member):
        """A series' record is its latest step, and then its latest value in each phase."""

        name = "naive"
        store: HeadStore = field(default_factory=HeadStore)

        def read(self, query):
            steps = query.model.terms_of(Dynamic)[0].timed(query).time.round().astype(int)
            records = self.store.recall(query.encoded.ids, np.full(1 + PERIOD, -1e9))
            return steps, records, (query.rows.task, 1 + steps % PERIOD)

        def absorb(self, query):
            steps, records, cells = self.read(query)
            records[cells], records[:, 0] = query.rows.y[0], query.rows.blocks.largest(1.0 * steps)
            return replace(self, store=self.store.keeping(query.encoded.ids, records))

        def forecast(self, query):
            steps, records, cells = self.read(query)
            last, scale = records[cells], query.model.schema.targets.columns[0].scale
            ahead = steps - records[query.rows.task, 0]
            quantiles = scale.inverse(last) + np.array([[-1.8], [0], [1.8]])
            return Opinion(quantiles, Scale(0.0, 1.0), ahead, (last > -1e9) * (ahead > 0))

        def forget(self, ids, blend):
            return replace(self, store=self.store.without(ids))

    return lambda fitted, context: lambda encoded: Naive()


def series(size):
    rng, (task, step) = np.random.default_rng(0), np.indices((12, 80)).reshape(2, -1)
    y = rng.normal(size * rng.normal(size=(12, PERIOD))[task, step % PERIOD])
    table = pd.DataFrame({"task": task, "step": step, "y": y})
    return table[step < 60], table[(step >= 60) & (step < 70)], table[step >= 70]


def fit(table):
    return polytask.MultiTaskRegressor("task", order_by="step", random_state=0).fit(table, "y")


@pytest.mark.parametrize("with_lags", [False, True])
def test_a_new_member_is_stacked_scored_adapted_drawn_from_and_saved(
    seasonal_naive, with_lags, monkeypatch, tmp_path
):
    past, next_rows, later = series(size=8)
    monkeypatch.setattr(members, "LEARNERS", members.LEARNERS * with_lags)
    without = fit(past).adapt(next_rows, "y")
    monkeypatch.setattr(members, "LEARNERS", [*members.LEARNERS, seasonal_naive])
    fit(past).adapt(next_rows, "y").save(tmp_path / "m")
    model = polytask.load(tmp_path / "m")

    assert "naive" in model.summary().chosen["forecasters"]
    assert 1 < rmse(model, later) < rmse(without, later) / 2
    assert model.summary().held_out["error"] == pytest.approx(rmse(model, later), rel=0.25)
    assert 0.8 < coverage(model, later) < 0.98
    draws = model.sample(later, 2000)
    assert_allclose(draws.mean(0), model.predict(later), atol=0.25)
    assert_allclose(np.quantile(draws, [0.05, 0.95], 0).T, model.predict_interval(later), atol=0.6)
    assert_array_equal(fitted_of(model.forget(3)).members[-1].store.ids, model.forget(3).tasks_)


def test_a_member_that_only_adds_noise_gets_little_weight(seasonal_naive, monkeypatch):
    monkeypatch.setattr(members, "LEARNERS", [seasonal_naive])
    assert 0 <= sum(each.weight for each in fitted_of(fit(series(size=0)[0])).members) < 0.3
