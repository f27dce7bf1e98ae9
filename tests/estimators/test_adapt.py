"""The laws of adapting."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from polytask import MultiTaskClassifier, PolytaskError
from samples import first_rows, yes_no_tasks

pytestmark = pytest.mark.filterwarnings("ignore:The new rows of")  # they are arbitrary
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
row = st.tuples(st.sampled_from(["t0", "t1", "new", "newer"]), st.floats(-3, 3), st.floats(-2, 2))
tables = st.lists(row, min_size=1, max_size=6).map(
    lambda rows: pd.DataFrame(rows, columns=["task", "x", "y"])
)
PROBE = pd.DataFrame({"task": ["t0", "t1", "new", "newer", "t2", "t3"], "x": np.linspace(-2, 2, 6)})


def learnt(model, rows):
    return model.adapt(rows, "y", repeats="learn", force=True)  # the drawn rows are arbitrary


def assert_alike(a, b):
    assert_allclose(a.predict_interval(PROBE), b.predict_interval(PROBE), atol=1e-7)
    assert_array_equal(a.task_rows(PROBE), b.task_rows(PROBE))


@seeded
@given(tables, tables)
def test_steps_and_their_order_do_not_matter(model, early, late):
    assert_alike(learnt(learnt(model, early), late), learnt(model, pd.concat([late, early])))


@seeded
@given(tables)
def test_the_original_and_the_other_tasks_are_unchanged(model, rows):
    before, others = model.predict(PROBE), ~PROBE["task"].isin(rows["task"])
    assert_allclose(learnt(model, rows).predict(PROBE)[others], before[others], atol=1e-12)
    assert_array_equal(model.predict(PROBE), before)


@seeded
@given(tables)
def test_replacing_is_forgetting_then_adapting(model, rows):
    known = set(rows["task"]) & set(model.tasks_)
    replaced = model.adapt(rows, "y", replace=True)
    assert_alike(replaced, learnt(model.forget(known), rows))
    assert_alike(replaced, replaced.adapt(rows, "y", replace=True))


@seeded
@given(tables)
def test_more_rows_never_widen_a_head(model, rows):
    from polytask.model.heads.linear import condition

    before, after = (
        np.square(condition(m._fitted.recall(["t0", "new"]).sums[0]).root).sum(-1)
        for m in (model, learnt(model, rows))
    )
    assert (after <= before + 1e-12).all()


def test_fitting_a_head_and_adapting_one_are_the_same(model, curves):
    assert_alike(model.adapt(curves, "y", replace=True), model)


def test_a_forgotten_task_is_unseen(model):
    assert model.forget("t0").task_rows(PROBE)[0] == 0
    assert "t0" in model.tasks_
    with pytest.raises(PolytaskError, match="no task 'nobody'"):
        model.forget(["nobody"])


def test_a_classifier_adapted_row_by_row_is_close_to_one_adapted_at_once():
    fitted = MultiTaskClassifier("task", trunk="linear", random_state=0)
    fitted.fit(yes_no_tasks(60, 15), "y")
    support, query = first_rows(yes_no_tasks(40, 15, seed=1, prefix="new"), 10)
    stepwise = fitted
    for _, rows in support.groupby(support.groupby("task").cumcount()):
        stepwise = stepwise.adapt(rows, "y")
    gap = np.abs(stepwise.predict_proba(query) - fitted.adapt(support, "y").predict_proba(query))
    assert gap.mean() < 0.01
    assert gap.max() < 0.05
