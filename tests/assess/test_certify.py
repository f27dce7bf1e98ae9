import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor, PolytaskError, PolytaskWarning, bounds
from samples import curve_tasks, first_rows, yes_no_tasks


@pytest.fixture(scope="module")
def labels():
    return first_rows(yes_no_tasks(30, 40), 20)


@pytest.fixture(scope="module")
def classifier(labels):
    return MultiTaskClassifier("task", trunk="linear", random_state=0).fit(labels[0], "y")


def new_curves(n_tasks, n_rows=8, seed=1):
    return curve_tasks(n_tasks, n_rows, seed, prefix="new")


def test_a_transfer_certificate_is_the_kl_bound_on_clipped_errors(model):
    held = new_curves(25)
    found = polytask.certify(model, held, "y", shots=0, method="kl", clip=2.0)
    with pytest.warns(PolytaskWarning, match="Most rows"):
        errors = np.minimum(np.abs(model.predict(held) - held["y"]), 2) ** 2
    assert found.observed == pytest.approx(errors.mean())
    expected = bounds.kl_upper(mean=errors.mean() / 4, n=25, delta=0.05)
    assert found.bound == pytest.approx(4 * expected.value)
    assert "clipped at 2.00" in repr(found)


def test_transfer_certificates_hold_as_often_as_they_say(model):
    options = {"shots": 0, "confidence": 0.8}
    risk = polytask.certify(model, new_curves(4000, 3), "y", **options).observed
    found = [polytask.certify(model, new_curves(60, 3, s), "y", **options) for s in range(2, 52)]
    assert np.mean([c.bound >= risk for c in found]) >= 0.8
    assert np.median([c.bound for c in found]) < 1.3 * risk
    assert 0.3 < np.mean([c.observed >= risk for c in found]) < 0.7


def test_a_known_task_without_held_out_rows_counts_as_the_worst(classifier, labels):
    held = labels[1]
    whole = polytask.certify(classifier, held, "y", scope="known")
    assert whole.observed == pytest.approx(1 - classifier.score(held, "y"))
    fewer = polytask.certify(classifier, held[held["task"] != "t3"], "y", scope="known")
    assert fewer.skipped == ("t3",)
    assert whole.observed < whole.bound < fewer.bound < whole.observed + 0.1


@pytest.mark.parametrize("method", ["pac_bayes", "margin"])
def test_a_head_bound_is_above_the_error_on_fresh_rows(classifier, method):
    own, fresh = first_rows(yes_no_tasks(1, 8000, seed=3, prefix="new"), 4000)
    found = polytask.certify(classifier, own, "y", scope="head", method=method)
    adapted = classifier.adapt(own, "y")
    assert found.observed == pytest.approx(1 - adapted.score(own, "y"), abs=0.002)
    assert 1 - adapted.score(fresh, "y") < found.bound < {"pac_bayes": 0.6, "margin": 0.8}[method]


def test_data_that_took_part_in_the_fit_are_refused(model, curves):
    with pytest.raises(PolytaskError, match="trained the trunk"):
        polytask.certify(model, curves, "y")
    with pytest.raises(PolytaskError, match="rows that the model learnt from"):
        polytask.certify(model, curves, "y", scope="known")


def test_a_forecast_is_certified_only_on_whole_tasks():
    early, late = first_rows(curve_tasks(6, 10).sort_values("x"), 7)
    model = MultiTaskRegressor("task", order_by="x", trunk="linear").fit(early, "y")
    with pytest.raises(PolytaskError, match="forecasts"):
        polytask.certify(model, late, "y", scope="known")
    assert "later ones" in polytask.certify(model, new_curves(5), "y").assumptions


def test_a_calibration_mends_coverage_for_its_shots_alone_and_is_saved(model, tmp_path):
    noisy = curve_tasks(600, 8, seed=4, prefix="new", noise=0.5)
    held, (support, query) = noisy[:2400], first_rows(noisy[2400:], 3)
    model.calibrate(held, "y", shots=3).save(tmp_path / "m")
    calibrated = polytask.load(tmp_path / "m")

    def coverage(model):
        lower, upper = model.adapt(support, "y").predict_interval(query, 0.9).T
        return query["y"].between(lower, upper).mean()

    assert coverage(model) < 0.8
    assert coverage(calibrated) == pytest.approx(0.9, abs=0.03)
    two = first_rows(support, 2)[0]
    assert_allclose(*(m.adapt(two, "y").predict_interval(query) for m in (model, calibrated)))


def test_six_tasks_promise_nothing_at_95_percent(model):
    support, query = first_rows(curve_tasks(1, 5, prefix="other"), 3)
    adapted = model.calibrate(new_curves(6), "y").adapt(support, "y")
    with pytest.warns(PolytaskWarning, match="needs 19 tasks"):
        assert_array_equal(adapted.predict_interval(query, 0.95), [[-np.inf, np.inf]] * 2)


def test_calibrated_sets_hold_the_label_until_a_known_task_changes(classifier, labels):
    held, fresh = first_rows(labels[1], 10)
    calibrated = classifier.calibrate(held, "y", scope="known")
    sets = calibrated.predict_set(fresh, 0.85)
    assert 0.8 < sets[np.arange(len(fresh)), (fresh["y"] == "yes").astype(int)].mean() < 0.92
    with pytest.warns(PolytaskWarning, match="voids"):
        calibrated.adapt(fresh, "y")
