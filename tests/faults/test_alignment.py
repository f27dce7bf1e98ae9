"""A pandas index that disagrees with the order of the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import polytask
from polytask import FewShotClassifier, JointNetwork, MultiTaskClassifier, MultiTaskRegressor
from samples import base_table

X = base_table(n_tasks=8).sample(frac=1, random_state=0)
Y, WEIGHT = X.pop("y"), X["x"] + 1
BOTH_READINGS = r"by label or by position.*\.loc\[.*to_numpy"


def linear():
    return MultiTaskRegressor("task", trunk="linear", random_state=0)


@pytest.fixture(scope="module")
def fitted():
    return linear().fit(X, Y)


def weighted_calls(fitted):
    return [
        *(own.fit for own in (linear(), MultiTaskClassifier("task"), JointNetwork("task"))),
        fitted.adapt,
        fitted.score,
        lambda X, y, weight=None: polytask.evaluate(linear(), X, y, sample_weight=weight),
        lambda X, y, weight=None: polytask.plan(linear(), X, y, sample_weight=weight),
    ]


def test_a_reordered_target_is_refused_everywhere(fitted):
    for call in (
        *weighted_calls(fitted),
        fitted.calibrate,
        FewShotClassifier().fit,
        lambda X, y: polytask.certify(fitted, X, y),
        lambda X, y: polytask.monitor(fitted, X, y),
    ):
        for y in (Y.sort_index(), Y.to_frame()[::-1]):
            with pytest.raises(polytask.PolytaskError, match=BOTH_READINGS):
                call(X, y)


def test_reordered_weights_are_refused_everywhere(fitted):
    for call in weighted_calls(fitted):
        for inputs in ((X, Y), (X.assign(y=Y), "y"), (X.to_dict("list"), Y)):
            with pytest.raises(polytask.PolytaskError, match=f"sample_weight.*{BOTH_READINGS}"):
                call(*inputs, WEIGHT.sort_index())


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(X["task"].to_numpy()),
        pd.MultiIndex.from_arrays([X["task"].to_numpy(), X.index]),
        pd.date_range("2024-01-01", periods=len(X)),
        pd.CategoricalIndex(X.index),
        pd.Index([np.nan, *range(1, len(X))]),
    ],
    ids=["repeated", "levels", "dates", "categories", "gap"],
)
def test_labels_of_any_kind_are_compared(fitted, index):
    table, y = X.set_axis(index), Y.set_axis(index)
    assert fitted.score(table, y) == fitted.score(X, Y)
    with pytest.raises(polytask.PolytaskError, match=BOTH_READINGS):
        fitted.score(table, y[::-1])


def test_a_fold_of_a_reordered_pair_is_refused():
    with pytest.raises(polytask.PolytaskError, match=BOTH_READINGS):
        cross_val_score(linear(), X, Y.sort_index(), error_score="raise")


@pytest.mark.parametrize(
    ("of_x", "of_y"),
    [
        (X.index, X.index + 1000),
        (X.index, X.index.astype(str)),
        (X.index, X.index.astype("Float64")),
        (range(len(X)), range(1, len(X) + 1)),
        ([0] * len(X), range(len(X))),
    ],
)
def test_an_unrelated_index_pairs_by_position(fitted, of_x, of_y):
    assert fitted.score(X.set_axis(of_x), Y.set_axis(of_y)) == fitted.score(X, Y)


def test_cross_validation_and_pipelines_work():
    renumbered = FunctionTransformer(lambda table: table.reset_index(drop=True))
    folds, weights = KFold(2, shuffle=True, random_state=0), {"sample_weight": WEIGHT}
    assert cross_val_score(linear(), X, Y, cv=folds, params=weights).min() > 0.8
    assert_array_equal(
        cross_val_score(make_pipeline(renumbered, linear()), X, Y, cv=folds),
        cross_val_score(linear(), X, Y.to_numpy(), cv=folds),
    )
