"""The model that a fit judges is the one that answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from polytask import MultiTaskRegressor, explain
from polytask.model.members import Lags
from polytask.persistence.estimator import fitted_of, with_fitted
from samples import base_table, coverage, rmse


def fit(table, **options):
    return MultiTaskRegressor("task", random_state=0, **options).fit(table, "y")


def trials(seed, n_places):
    """Varieties in places. Two columns follow the place, so no task repeats an input."""
    rng, (task, place) = np.random.default_rng(seed), np.indices((60, n_places)).reshape(2, -1)
    x = rng.normal(size=(n_places, 2))[place] + 0.3 * rng.normal(size=(len(task), 2))
    table = pd.DataFrame({"task": task, "place": place, "height": x[:, 0], "days": x[:, 1]})
    bends = np.sin(2 * x[:, 0] + rng.uniform(0, 7, 60)[task]) * np.cos(2 * x[:, 1])
    truth = 3 * rng.normal(size=n_places)[place] + 0.5 * rng.normal(size=60)[task] + bends
    is_held = rng.random(len(task)) < 0.3
    table["y"] = rng.normal(truth, 0.3)
    return table[~is_held], table[is_held]


@pytest.mark.parametrize(("seed", "n_places"), [(0, 9), (1, 16)])
def test_flexible_heads_do_not_take_the_effects_of_crossed_ids(seed, n_places):
    train, test = trials(seed, n_places)
    model, lines = (fit(train, crossed="place", trunk=trunk) for trunk in ("kernel", "linear"))
    assert 0.3 < rmse(model, test) < 1.05 * rmse(lines, test)
    assert model.summary().held_out["error"] == pytest.approx(rmse(model, test), rel=0.25)
    assert 0.83 < coverage(model, test) < 0.99


def test_the_kernel_leaves_the_noise_where_no_task_repeats_an_input():
    def noise(seed):
        rng, task = np.random.default_rng(seed), np.arange(120) % 30
        table = pd.DataFrame(rng.normal(size=(120, 4))).add_prefix("x").assign(task=task)
        table["y"] = rng.normal(rng.normal(size=30)[task])
        return explain(fit(table, trunk="kernel"), table).variance["variance"][-1]

    found = list(map(noise, range(8)))
    assert 0.65 < np.mean(found) < 1.2  # the truth is 1
    assert min(found) > 1 / 4


def test_a_summary_shows_what_a_false_constraint_costs():
    train, fresh = base_table(0, 30), base_table(1, 30)
    model = fit(train, monotonic_cst={"x": -1})
    assert rmse(model, fresh) > 2 * rmse(fit(train), fresh)
    assert model.summary().held_out["error"] == pytest.approx(rmse(model, fresh), rel=0.15)
    assert 0.85 < coverage(model, fresh) < 0.95


@pytest.mark.filterwarnings("ignore::polytask.PolytaskWarning")
@pytest.mark.parametrize("side", [1, -1])
def test_a_constrained_answer_goes_on_beyond_the_range(side):
    model, later = fit(base_table(0), monotonic_cst={"x": 1}, trunk="linear"), base_table(1)
    later = later.assign(x=later["x"] + 10 * side, y=later["y"] + 2 * side)
    model = model.adapt(later[::2], "y")
    assert 0.17 < rmse(model, later[1::2]) < 0.27
    assert 0.8 < coverage(model, later[1::2]) < 0.97


@pytest.fixture(scope="module", params=[("7D", 30), ("D", 15)], ids=str)
def promotions(request):
    """Sales rise by 60 in a promotion, and dip in the step after it."""
    (step, dip), rng = request.param, np.random.default_rng(0)
    task, at = np.indices((50, 110)).reshape(2, -1)
    is_promoted = rng.random(len(at)) < 0.15
    is_after = np.roll(is_promoted, 1) & (at > 0)
    dates = pd.date_range("2020-01-06", periods=110, freq=step)
    table = pd.DataFrame({"task": task, "date": dates[at], "promotion": is_promoted * 1})
    table["y"] = rng.normal(100 + 5 * task + 60 * is_promoted - dip * is_after, 3)
    return fit(table[at < 100], order_by="date"), table[at >= 100], is_after[at >= 100], dip


def test_a_forecast_knows_the_dip_after_a_promotion(promotions):
    model, later, is_after, dip = promotions
    errors = model.predict(later) - later["y"]
    assert abs(errors[is_after].mean()) < dip / 2  # the trees know it, and the heads do not
    assert abs(errors[~is_after].mean()) < 2


def test_a_forecasters_summary_includes_its_lags(promotions):
    model, later, *_ = promotions
    fitted = fitted_of(model)
    [lags] = fitted.terms_of(Lags)
    heads = with_fitted(model, fitted.with_term(replace(lags, weight=0)))
    assert model.summary().held_out["error"] == pytest.approx(rmse(model, later), rel=0.25)
    assert model.summary().held_out["error"] < 0.8 * rmse(heads, later)


@pytest.mark.parametrize("seed", range(2))
def test_tasks_of_very_unlike_sizes_are_predicted_as_well_as_by_their_own_lines(seed):
    rng, (task, year) = np.random.default_rng(seed), np.indices((60, 19)).reshape(2, -1)
    y = (10 ** rng.uniform(4, 9, 60))[task] * (1 + rng.normal(0.015, 0.01, 60)[task] * year)
    y *= 1 - 0.2 * (task == 0) * (year > 15)  # a country that loses a province
    table, is_held = pd.DataFrame({"task": task, "year": year, "y": y}), rng.random(len(y)) < 0.3
    train, test = table[~is_held], table[is_held]
    assert 0 < rmse(fit(train), test) < 0.01 * table["y"].std()


@pytest.mark.parametrize("seed", range(3))
def test_the_seed_hardly_moves_the_predictions_of_a_few_skewed_rows(seed):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(8), rng.integers(6, 9, 8))
    table = pd.DataFrame({"task": task, "x": rng.normal(size=len(task))})
    table["y"] = rng.lognormal(1 + 0.5 * rng.normal(size=8)[task] + 0.3 * table["x"], 0.6)
    models = [MultiTaskRegressor("task", random_state=each).fit(table, "y") for each in range(3)]
    moved = np.ptp([model.predict(table) for model in models], axis=0)
    assert 0 < (moved / np.diff(models[0].predict_interval(table))[:, 0]).max() < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_winter_wave_is_forecast_about_as_well_as_by_last_years(seed):
    rng, week = np.random.default_rng(seed), np.arange(52 * 5 + 26)
    peaks = 52.18 * np.arange(6) + rng.normal(20, 1.5, 6)
    waves = rng.lognormal(1.2, 0.2, 6) @ np.exp(-(((week - peaks[:, None]) / 4.5) ** 2) / 2)
    dates = pd.date_range("2012-09-02", periods=len(week), freq="7D")
    table = pd.DataFrame({"task": 0, "date": dates, "y": (1 + waves) * rng.lognormal(0, 0.04, 286)})
    naive = np.sqrt(np.mean(table["y"].diff(52)[-26:] ** 2))
    assert 0 < rmse(fit(table[:-26], order_by="date"), table[-26:]) < 1.25 * naive


def test_the_summary_of_short_ordered_tasks_is_of_their_next_rows():
    rng, (task, visit) = np.random.default_rng(0), np.indices((80, 13)).reshape(2, -1)
    table = pd.DataFrame({"task": task, "visit": visit})
    table["y"] = rng.normal(rng.normal(size=(80, 13)).cumsum(1).ravel(), 0.2)
    model, later = fit(table[visit < 10], order_by="visit"), table[visit >= 10]
    assert model.summary().held_out["error"] == pytest.approx(rmse(model, later), rel=0.25)
