import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import cross_val_predict

from polytask.errors import PolytaskError
from polytask.tables.splits import NewTaskSplit, WithinTaskSplit

TASK = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [1, 2, 3, 9, 10, 50]))
FRAME = pd.DataFrame({"store": TASK, "x": 0.5})
both = pytest.mark.parametrize("splitter", [NewTaskSplit, WithinTaskSplit])


def held_out(split, data=FRAME):
    return [test.tolist() for _, test in split.split(data)]


@both
def test_every_row_is_tested_once_and_never_trained_on_then(splitter):
    folds = list(splitter("store", 3).split(FRAME))
    assert len(folds) == splitter("store", 3).get_n_splits() == 3
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(75))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(75))


def test_within_task_folds_share_out_each_task_evenly():
    folds = held_out(WithinTaskSplit("store", 3))
    counts = np.array([np.bincount(TASK[test], minlength=6) for test in folds])
    assert np.ptp(counts, axis=0).tolist() == [1, 1, 0, 0, 1, 1]


def test_new_task_folds_hold_out_whole_tasks():
    for train, test in NewTaskSplit("store", 3).split(FRAME):
        assert len(set(TASK[test])) == 2
        assert not set(TASK[test]) & set(TASK[train])


@both
def test_folds_depend_on_the_seed_and_not_on_the_form_of_the_table(splitter, tmp_path):
    folds = held_out(splitter("store"))
    FRAME.to_csv(tmp_path / "a.csv")
    assert held_out(splitter(0), FRAME.to_numpy()) == folds
    assert held_out(splitter(["Store"]), tmp_path / "a.csv") == folds
    assert held_out(splitter("store", random_state=1)) != folds


def test_scikit_learn_takes_a_splitter():
    frame = pd.DataFrame({"store": list("aabb")})
    predicted = cross_val_predict(
        DummyRegressor(), frame, [1, 1, 5, 5], cv=NewTaskSplit("store", 2)
    )
    assert predicted.tolist() == [5, 5, 1, 1]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (NewTaskSplit("store", 7), "6 tasks cannot fill 7 folds"),
        (WithinTaskSplit("store", 1), "n_splits must be"),
        (WithinTaskSplit("shop"), "no column 'shop'"),
        (WithinTaskSplit("store", random_state=-1), "random_state must be"),
    ],
)
def test_impossible_splits(split, message):
    with pytest.raises(PolytaskError, match=message):
        held_out(split)
