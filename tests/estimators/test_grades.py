"""Every axis of classes is sorted, whatever the order of the grades."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer

from polytask import MultiTaskClassifier
from samples import grid

GRADES = ["poor", "fair", "good"]


@pytest.fixture(scope="module")
def table():
    table, _, rng = grid(30, 10)
    return table.assign(y=np.digitize(rng.normal(table["x"], 0.05), [-0.3, 0.4]))


def fit(table, labels, **options):
    model = MultiTaskClassifier("task", trunk="linear", random_state=0, **options)
    return model.fit(table.drop(columns="y"), np.array(labels)[table["y"]])


def test_every_answer_is_in_the_order_of_the_sorted_classes(table):
    words, numbers = (fit(table, own, ordinal=own) for own in (GRADES, [0, 1, 2]))
    assert (words.classes_.tolist(), words.grades_.tolist()) == (sorted(GRADES), GRADES)
    X, order = table.drop(columns="y"), [1, 2, 0]
    assert get_scorer("neg_log_loss")(words, X, np.array(GRADES)[table["y"]]) > -0.2
    assert_array_equal(words.predict_proba(X), numbers.predict_proba(X)[:, order])
    assert_array_equal(words.predict_set(X), numbers.predict_set(X)[:, order])
    for of in ("target", "mean"):
        expected = numbers.predict_interval(X, of=of)[:, order]
        assert_array_equal(words.predict_interval(X, of=of), expected)
    assert_array_equal(words.sample(X, 5, "mean"), numbers.sample(X, 5, "mean")[..., order])
    assert_array_equal(words.sample(X, 5), words.grades_[numbers.sample(X, 5)])
    assert_array_equal(words.predict(X), words.grades_[numbers.predict(X)])
    assert not hasattr(fit(table, GRADES), "grades_")


def test_the_command_names_each_probability_rightly(table, run):
    model = fit(table, GRADES, ordinal=GRADES)
    model.save("m")
    table.to_csv("rows.csv", index=False)
    run("predict m rows.csv -o out.csv")
    found = pd.read_csv("out.csv")[[f"probability_{label}" for label in model.classes_]]
    assert_allclose(found, model.predict_proba(table), atol=1e-6)
