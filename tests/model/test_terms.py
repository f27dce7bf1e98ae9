"""A new term is one file, and its registration."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polytask
from polytask.model.store import HeadStore
from polytask.model.terms.base import TERMS, Moments, Term
from polytask.training import terms
from samples import base_model, base_table


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(TERMS, "loyalty", None)  # so that it is gone after the test

    @dataclass(frozen=True)
    class Loyalty(Term):
        """Each batch that a task sends raises its score by one deviation. It is unsure by 2."""

        name = "loyalty"
        batches: HeadStore = field(default_factory=HeadStore)

        def _count(self, query):
            return self.batches.recall(query.encoded.ids, np.zeros(1))

        def moments(self, query, before):
            return Moments(mean=self._count(query)[query.rows.task].T, domain_var=4.0)

        def draw(self, query, before, n_draws, rng):
            return 2 * rng.standard_normal((1, 1, n_draws))

        def absorb(self, query):
            return Loyalty(self.batches.keeping(query.encoded.ids, self._count(query) + 1))

        def forget(self, ids, blend):
            return replace(self, batches=self.batches.without(ids))

    learners = [*terms.LEARNERS, lambda fitted, context: fitted.with_term(Loyalty())]
    monkeypatch.setattr(terms, "LEARNERS", learners)
    return base_model(base_table(), trunk="linear")


def test_a_new_term_predicts_adapts_draws_forgets_and_saves(model, monkeypatch, tmp_path):
    monkeypatch.setattr(terms, "LEARNERS", terms.LEARNERS[:-1])
    plain, asked, unit = (
        base_model(base_table(), trunk="linear"),
        base_table(1),
        base_table()["y"].std(ddof=0),
    )
    assert_allclose(model.predict(asked) - plain.predict(asked), unit)

    adapted = model.adapt(base_table(2), "y")
    assert_allclose(
        adapted.predict(asked) - plain.adapt(base_table(2), "y").predict(asked), 2 * unit
    )

    draws = adapted.sample(asked[::100], 8000)
    assert_allclose(np.diff(adapted.predict_interval(asked)), 2 * 1.645 * 2 * unit, rtol=0.02)
    assert 0.9 < np.corrcoef(draws.T).min() < 1

    is_gone = asked["task"] == "t3"
    without, usual = (each.forget(["t3"]).predict(asked)[is_gone] for each in (adapted, plain))
    assert_allclose(without, usual)

    adapted.save(tmp_path / "model")
    assert_allclose(polytask.load(tmp_path / "model").predict(asked), adapted.predict(asked))
