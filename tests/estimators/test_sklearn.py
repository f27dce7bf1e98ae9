import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, WithinTaskSplit
from samples import grid

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "weights are precisions, not repeats",
    "check_sample_weight_equivalence_on_sparse_data": "the same",
    "check_classifier_multioutput": "a wide y gives probabilities a targets axis",
}


@pytest.mark.filterwarnings("ignore::polytask.PolytaskWarning")
@parametrize_with_checks(
    [MultiTaskRegressor(trunk="linear"), MultiTaskClassifier(trunk="linear")],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def shifted():
    table, task, _ = grid(2, 20)
    return table, table["x"] + np.where(task, -10, 10)


def test_each_task_uses_its_own_head_in_cross_validation(shifted):
    model = MultiTaskRegressor("task", trunk="linear")
    predicted = cross_val_predict(model, *shifted, cv=WithinTaskSplit("task", 2))
    assert predicted == pytest.approx(shifted[1], abs=0.1)


def test_the_recipe_for_pipelines_and_searches(shifted):
    prepare = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    search = GridSearchCV(
        make_pipeline(prepare, MultiTaskRegressor("task", random_state=0)),
        {"multitaskregressor__trunk": ["linear", "kernel"]},
        cv=WithinTaskSplit("task", 2),
    )
    assert search.fit(*shifted).predict(shifted[0]) == pytest.approx(shifted[1], abs=0.1)


def test_a_pipeline_that_rescales_the_ids_is_refused():
    x = np.c_[np.arange(12) % 3, np.arange(12)]
    with pytest.raises(PolytaskError, match="pipeline step"):
        make_pipeline(StandardScaler(), MultiTaskRegressor(0)).fit(x, x[:, 1])
