"""Two columns of ids that cross. The model may swap them, and users must never see that."""

import numpy as np
import pandas as pd
import pytest

import polytask
from polytask import MultiTaskRegressor


def shelves(n_stores=8, first=0, seed=0):
    """Brands differ by 2, and stores by 0.5."""
    rng, (store, brand, week) = (
        np.random.default_rng(seed),
        np.indices((n_stores, 6, 10)).reshape(3, -1),
    )
    score = 2 * np.sin(1.0 + brand) + rng.normal(0, 0.5, n_stores)[store]
    table = pd.DataFrame(
        {"store": first + store, "brand": np.array([*"abcdef"])[brand], "week": week}
    )
    return table.assign(y=rng.normal(score, 0.3))


@pytest.fixture(scope="module")
def model():
    model = MultiTaskRegressor(["store", "brand"], trunk="linear", random_state=0).fit(
        shelves(), "y"
    )
    assert model._fitted.schema.task == ("brand", "store")
    return model


def test_keys_keep_the_users_order(model, tmp_path):
    model.save(tmp_path / "m")
    model = polytask.load(tmp_path / "m")
    assert model.tasks_[:2] == [("0", "a"), ("0", "b")]
    assert model.forget((0, "a")).tasks_ == model.tasks_[1:]
    assert model.rank(3, "brand", 2, X={"week": [1]})["store", "brand"].rows() == [
        (3, "b"),
        (3, "a"),
    ]
    assert model.embedding("brand")["brand"].to_list() == [*"abcdef"]
    wrong = shelves().eval("y = y + 9 * (store == 2) * (brand == 'c') + 0.01")
    assert polytask.monitor(model, wrong, "y").surprising_tasks[0] == ("2", "c")
    moving = MultiTaskRegressor(["store", "brand"], order_by="week", trunk="linear").fit(
        shelves(), "y"
    )
    assert moving.future(1).rows()[:2] == [(0, "a", 10), (0, "b", 10)]


def test_each_column_has_effects_and_contrasts_of_its_own(model):
    found, table = polytask.explain(model, shelves()), shelves()
    assert set(found.variance["source"]) == {"features", "store", "brand", "store:brand", "noise"}
    assert [len(found.effects(name)) for name in ("store", "brand", "store:brand")] == [8, 6, 48]
    assert found.effects("store:brand")["id"].str.contains(r"^\d / [a-f]$").all()
    for name, a, b in (("brand", "a", "d"), ("store", 1, 2)):
        means, contrast = table.groupby(name)["y"].mean(), found.contrast(name, a, b)
        assert contrast.lower < means[b] - means[a] < contrast.upper < contrast.lower + 0.4


def test_new_stores_are_the_draws_of_a_certificate(model):
    certificate = polytask.certify(model, shelves(12, first=100, seed=1), "y")
    assert "the 12 groups of 'store'" in certificate.assumptions
