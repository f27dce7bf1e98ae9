"""Guarantees hold where cells, copies or times are not independent."""

import numpy as np
import pandas as pd
import pytest

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.report.text import describe_certificate, score_table
from samples import base_model, base_table

LINEAR = {"trunk": "linear", "random_state": 0}


def correlated(n_rows, n_targets, seed, n_tasks=0):
    """Targets that share nearly all their noise."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n_rows, 1))
    table = pd.DataFrame(x + noise + 0.05 * rng.normal(size=(n_rows, n_targets))).add_prefix("y")
    tasks = {"task": np.arange(n_rows) % n_tasks} if n_tasks else {}
    return table.assign(x=x[:, 0], **tasks), list(table)


def test_a_rows_cells_count_as_one_draw_in_a_certificate():
    model = MultiTaskRegressor(**LINEAR).fit(*correlated(200, 30, 0))
    options = {"scope": "known", "confidence": 0.8, "clip": 2.0}
    risk = polytask.certify(model, *correlated(5000, 30, 1), **options).observed
    bounds = [
        polytask.certify(model, *correlated(40, 30, s), **options).bound for s in range(2, 62)
    ]
    assert np.mean(np.array(bounds) >= risk) >= 0.8
    assert np.median(bounds) < 1.8 * risk


def test_a_rows_cells_count_as_one_draw_in_a_calibration():
    model = MultiTaskRegressor("task", **LINEAR).fit(*correlated(200, 10, 0, 2))
    fresh, names = correlated(200, 10, 1, 2)

    def covered(n_rows, seed, level):
        calibrated = model.calibrate(*correlated(n_rows, 10, seed, 2), scope="known")
        lower, upper = calibrated.predict_interval(fresh, level).transpose(2, 0, 1)
        return np.mean((lower <= fresh[names]) & (fresh[names] <= upper))

    with pytest.warns(PolytaskWarning, match="promises nothing"):
        assert covered(6, 2, 0.9) == 1
    assert 0.7 <= np.mean([covered(12, seed, 0.7) for seed in range(2, 82)]) < 0.82


def visits(n_tasks, seed, prefix):
    """Ten rows at one time, then two after the task has jumped."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), 12)
    time = np.tile([0] * 10 + [1, 1], n_tasks)
    level = rng.normal(size=(n_tasks, 2))[task, time]
    y = level + 0.05 * rng.normal(size=len(task))
    return pd.DataFrame({"task": [f"{prefix}{i}" for i in task], "time": time, "y": y})


def test_only_strictly_later_rows_are_scored():
    model, held = base_model(visits(60, 0, "t"), order_by="time", **LINEAR), visits(400, 1, "n")
    adapted, later = model.adapt(held.groupby("task").head(3), "y"), held[held["time"] == 1]
    risk = np.mean(np.minimum(np.abs(adapted.predict(later) - later["y"]), 4) ** 2)
    found = polytask.certify(model, held, "y", clip=4.0)
    assert found.observed == pytest.approx(risk, rel=0.03)
    assert risk < found.bound < 1.5 * risk
    tied = polytask.certify(model, held[(held["time"] == 0) | (held["task"] != "n5")], "y")
    assert (tied.skipped, tied.n_tasks) == (("n5",), 399)
    with pytest.raises(PolytaskError, match="No task has a row later"):
        model.calibrate(held[held["time"] == 0], "y")


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
@pytest.mark.parametrize(
    "choose",
    [
        lambda seen, fresh: seen.sample(60, random_state=0),
        lambda seen, fresh: pd.concat([seen, fresh.groupby("task").head(1)]),
        lambda seen, fresh: pd.concat([seen[::5], fresh]),
    ],
)
def test_rows_that_the_model_saw_are_refused(choose, likelihood, tmp_path):
    seen, fresh = (base_table(seed, 40, likelihood) for seed in (0, 1))
    base_model(seen, likelihood, **LINEAR).save(tmp_path / "m")
    choose(seen, fresh).to_csv(tmp_path / "held.csv", index=False)
    model = polytask.load(tmp_path / "m")
    assert not polytask.certify(model, fresh, "y", scope="known").is_vacuous
    for guarantee in (polytask.certify, type(model).calibrate):
        with pytest.raises(PolytaskError, match="rows that the model learnt from"):
            guarantee(model, tmp_path / "held.csv", "y", scope="known")
    with pytest.raises(PolytaskError, match="rows that the model learnt from"):
        polytask.certify(model.adapt(fresh, "y"), fresh[::2], "y", scope="known")


def test_copies_of_held_out_rows_do_not_tighten_a_bound():
    model, held = base_model(base_table(), **LINEAR), base_table(1, 3)
    once = polytask.certify(model, held, "y", scope="known")
    assert polytask.certify(model, pd.concat([held] * 9), "y", scope="known") == once


def test_a_forgotten_task_leaves_no_id(tmp_path):
    base_model(base_table(), **LINEAR).forget("t17").save(tmp_path / "m")
    assert b"t17" not in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize(
    ("bound", "clip", "shown"),
    [(0.00049, None, "0.049%"), (0.12341, None, "12.4%"), (4.001, 9.0, "4.01 (RMSE 2.01)")],
)
def test_a_printed_bound_is_rounded_up(bound, clip, shown):
    found = polytask.certify(base_model(base_table(), **LINEAR), base_table(1), "y", scope="known")
    text = describe_certificate(found.to_dict() | {"bound": bound, "clip": clip})
    assert f"at most {shown}." in " ".join(text.split())


def test_a_gain_that_rounds_to_nothing_has_no_sign():
    row = {"shots": None, "gain": -0.001, "gain_lower": -0.02, "gain_upper": 0.05}
    summary = {"few_shots": None, "scores": [row | {"method": name} for name in "ab"]}
    assert score_table(summary, gains=True)[1] == ["b", "0% (-2% to 5%)"]
