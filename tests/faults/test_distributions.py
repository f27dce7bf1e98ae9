"""The default learns a target's scale and how its noise varies. Users pass the column as it is."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.model.likelihoods import OUTCOMES
from polytask.model.warp import LOGIT, POWERS, Warp
from polytask.persistence.estimator import fitted_of
from samples import base_model, base_table, coverage, first_rows, rmse, schools

KINDS = {
    "gaussian": lambda s, x, task, rng: s + 0.2 * rng.normal(size=len(s)),
    "counts": lambda s, x, task, rng: rng.poisson(np.exp(s - 1)),
    "shares": lambda s, x, task, rng: rng.beta(10 * special.expit(s), 10 * special.expit(-s)),
    "zeros": lambda s, x, task, rng: rng.gamma(rng.poisson(np.exp(s / 2 - 1)), 5),
    "sizes": lambda s, x, task, rng: np.exp(s + 0.3 * rng.normal(size=len(s))),
    "growing": lambda s, x, task, rng: s + (0.05 + 0.1 * x) * rng.normal(size=len(s)),
    "skewed": lambda s, x, task, rng: s + 0.3 * rng.exponential(size=len(s)),
    "20 times": lambda s, x, task, rng: (s + 0.2 * rng.normal(size=len(s))) * 20 ** (task % 2),
    "300 times": lambda s, x, task, rng: (
        (5 + s + 0.2 * rng.normal(size=len(s))) * 300 ** (task % 2)
    ),
}
NOT_NEGATIVE = ["counts", "shares", "zeros", "sizes"]


def table_of(kind, seed=0, n_rows=10, n_tasks=30, population=0):
    rng, task = np.random.default_rng([1, seed, population]), np.repeat(np.arange(n_tasks), n_rows)
    x = rng.uniform(0, 10, len(task))
    score = np.random.default_rng(population).normal(size=n_tasks)[task] + 0.2 * x
    return pd.DataFrame({"task": task, "x": x, "y": KINDS[kind](score, x, task, rng)})


def default(table, **options):
    return MultiTaskRegressor(**{"task": "task", "random_state": 0} | options).fit(table, "y")


@cache
def fitted(kind, seed=0):
    return default(table_of(kind, seed))


def outcomes(kind):
    """Fresh rows, and where each fell, for three fits."""
    fresh = table_of(kind, 9, 60)
    limits = (
        fitted(kind, seed).predict_quantiles(fresh, [0.05, 0.25, 0.75, 0.95]) for seed in range(3)
    )
    return pd.concat(fresh.assign(place=(fresh[["y"]].to_numpy() > q).sum(1)) for q in limits)


@pytest.mark.parametrize("value", [99, 999_999])
@pytest.mark.parametrize("options", [{}, {"likelihood": "gaussian"}, {"trunk": "linear"}])
def test_a_wild_target_is_named_and_teaches_no_task(value, options):
    table = base_table()
    table.loc[25, "y"] = value
    with pytest.warns(PolytaskWarning, match=f"{value} in row 25"):
        assert 0.19 < rmse(default(table, **options), base_table(1)) < 0.24


def test_a_peak_that_a_column_explains_is_not_wild():
    table = base_table(n_rows=20).assign(sale=lambda t: t.index % 200 == 0)
    model = default(table.assign(y=table["y"] + 99 * table["sale"]), trunk="linear")
    assert_allclose(model.predict(table[table["sale"]]), 99, atol=4)


@pytest.mark.parametrize("kind", NOT_NEGATIVE)
def test_no_limit_is_impossible_and_the_command_chooses_alike(kind, run):
    model, fresh = fitted(kind), table_of(kind, 9, 30)
    limits, draws = model.predict_interval(fresh, 0.99), model.sample(fresh, 20)
    assert min(limits.min(), draws.min()) >= 0
    assert kind != "shares" or max(limits.max(), draws.max()) <= 1
    assert 0.85 < coverage(model, fresh) < 0.99
    assert model.predict(fresh).mean() == pytest.approx(fresh["y"].mean(), rel=0.15)
    table_of(kind).to_csv("t.csv", index=False)
    run("fit t.csv --task task --target y -o m")
    assert_allclose(polytask.load("m").predict(fresh), model.predict(fresh), rtol=1e-3)


@pytest.mark.parametrize("kind", NOT_NEGATIVE)
def test_a_later_refund_is_accepted_and_moves_its_task_little(kind):
    model, rows = fitted(kind), table_of(kind, 1)[:4]
    rows = rows.assign(y=[-0.5, *rows["y"][1:]])
    with pytest.warns(match="counts as 0") if kind in ("counts", "zeros") else nullcontext():
        change = model.adapt(rows, "y").predict(rows) / model.predict(rows)
    assert ((change > 0.4) & (change < 1.5)).all()


def test_a_task_that_goes_below_zero_is_followed_there():
    model = default(base_table().eval("y = y + 50"), trunk="linear")
    cold = base_table(1)[:10].eval("y = y - 20")
    assert rmse(model.adapt(cold, "y", replace=True), cold) < 3


@pytest.mark.parametrize("kind", ["growing", "20 times", "300 times"])
def test_noise_that_varies_is_covered_everywhere(kind):
    found = outcomes(kind)
    group = found["x"] // 2 if kind == "growing" else found["task"] % 2
    assert found["place"].between(1, 3).groupby(group).mean().between(0.85, 0.975).all()


def test_skewed_noise_falls_to_both_sides():
    shares = outcomes("skewed")["place"].value_counts(normalize=True).sort_index()
    assert_allclose(shares[[0, 2, 4]], [0.05, 0.5, 0.05], atol=0.04)


def test_one_gaussian_noise_loses_nothing():
    levels, losses = np.arange(0.05, 1, 0.1), np.zeros(2)
    for seed, shift in [(0, 0), (1, 0), (2, 3), (3, 3)]:
        table, fresh = (
            table_of("gaussian", s, n).eval(f"y = y + {shift}") for s, n in [(seed, 10), (9, 40)]
        )
        for i, likelihood in enumerate(["auto", "gaussian"]):
            errors = fresh[["y"]].to_numpy() - default(
                table, likelihood=likelihood
            ).predict_quantiles(fresh, levels)
            losses[i] += np.mean(errors * (levels - (errors < 0)))
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.filterwarnings("ignore:Most rows", "ignore:.*far beyond")
@pytest.mark.parametrize("n_tasks", [2, 3, 5])
def test_a_new_task_is_covered_after_a_fit_on_few(n_tasks):
    new = table_of("gaussian", 1, 1, 300, population=99).eval("task = task + 100")
    fits = (default(table_of("gaussian", 0, 10, n_tasks, i), trunk="linear") for i in range(60))
    assert 0.85 < np.mean([coverage(model, new) for model in fits]) < 0.97


@pytest.mark.filterwarnings("ignore:Most rows")
def test_a_new_school_is_covered_after_a_fit_on_three():
    table = (
        schools(regions=90)
        .assign(task=lambda t: t["school"] + t["task"])
        .drop(columns=["school", "rater"])
    )
    fits = (
        default(table[162 * i : 162 * (i + 1)], task=["region", "task"], trunk="linear")
        for i in range(30)
    )
    new = table[::9].assign(region=lambda t: "new " + t["region"])
    assert 0.85 < np.mean([coverage(model, new) for model in fits]) < 0.99


@pytest.mark.filterwarnings("ignore:.*order_by")
def test_dated_walks_are_covered_ahead_without_order_by():
    rng, dates = np.random.default_rng(0), pd.date_range("2020-01-01", periods=42, freq="MS")
    y = (
        rng.normal(size=(30, 1))
        + rng.normal(0, 0.3, (30, 42)).cumsum(1)
        + rng.normal(0, 0.3, (30, 42))
    )
    table = pd.DataFrame(
        {"task": np.arange(30).repeat(42), "date": np.tile(dates, 30), "y": y.ravel()}
    )
    is_late = table["date"] >= "2023-01-01"
    assert 0.85 < coverage(default(table[~is_late]), table[is_late]) < 0.97


def test_draws_follow_a_calibration_on_noisier_tasks():
    new = table_of("gaussian", 1, 8, 200, population=1).eval("task = task + 100")
    new["y"] += np.random.default_rng(0).normal(0, 0.8, len(new))
    support, query = first_rows(new[800:], 3)
    model = fitted("gaussian").calibrate(new[:800], "y").adapt(support, "y")
    drawn = query["y"].between(*np.quantile(model.sample(query), [0.05, 0.95], axis=0)).mean()
    assert 0.86 < drawn < 0.96
    assert drawn == pytest.approx(coverage(model, query), abs=0.02)


def test_frequency_weights_do_not_make_a_measurement_look_exact():
    table, weight = table_of("gaussian"), np.random.default_rng(0).integers(0, 4, 300)
    truth = np.random.default_rng(0).normal(size=30).repeat(10) + 0.2 * table["x"]
    weighted = MultiTaskRegressor("task", weighting="frequency", random_state=0).fit(
        table, "y", weight
    )
    ours, plain = (rmse(m, table.assign(y=truth)) for m in (weighted, default(table[weight > 0])))
    assert 0.9 * plain < ours < 1.15 * plain


@pytest.mark.parametrize("kind", [*POWERS, LOGIT])
def test_a_warp_is_box_and_coxs_and_has_an_inverse(kind):
    values = np.random.default_rng(0).beta(2, 5, 100)
    warp = Warp.of(kind, values)
    shifted = values + warp.shift
    theirs = (
        np.log(shifted / (1 + 2 * warp.shift - shifted))
        if kind == LOGIT
        else stats.boxcox(shifted, POWERS[kind])
    )
    assert_allclose(warp(values), stats.zscore(theirs), atol=1e-9)
    assert_allclose(warp.inverse(warp(values)), values)
    assert 0.7 < warp.spread / values.std() < 1.3


def assert_inverse(model, rows):
    levels = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    quantiles = model.predict_quantiles(rows, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert_allclose(quantiles[:, [1, 5]], model.predict_interval(rows, 0.8))
    for i, row in enumerate(quantiles):
        below, at = (
            model.predict_cdf(rows[i : i + 1], x)[0] for x in (row - 1e-3 * (abs(row) + 1e-3), row)
        )
        assert (below <= levels + 2e-3).all()
        assert (at >= levels - 2e-3).all()
    assert_allclose(model.predict_cdf(rows, [-1e9, 1e9]), [[0, 1]] * len(rows), atol=1e-3)


@pytest.mark.parametrize("likelihood", sorted(set(OUTCOMES) - {"categorical", "ordinal"}))
def test_quantiles_never_cross_and_the_cdf_inverts_them(likelihood):
    table = base_table(likelihood=likelihood)
    model = (
        default(table, likelihood="bernoulli", trunk="linear")
        if likelihood == "bernoulli"
        else base_model(table, likelihood, trunk="linear")
    )
    assert_inverse(model, base_table(1, 1, likelihood)[:6])


@pytest.mark.parametrize("kind", [*NOT_NEGATIVE, "skewed"])
def test_every_call_works_with_what_was_chosen(kind, tmp_path):
    model, table, fresh = fitted(kind), table_of(kind), table_of(kind, 9)
    assert_inverse(model, fresh[::60])
    draws, (lower, upper) = model.sample(fresh[::30], 20_000), model.predict_interval(fresh[::30]).T
    assert (
        abs(draws.mean(0) - model.predict(fresh[::30]))
        < 0.04 * (upper - lower) + 0.02 * (kind == "shares")
    ).all()
    contrast, high = polytask.explain(model, table).contrast("x", 2, 8), table_of(kind, 9, 400)
    truth = np.diff([high["y"][abs(high["x"] - x) < 0.5].mean() for x in (2, 8)])[0]
    assert contrast.estimate == pytest.approx(truth, rel=0.35)
    assert len(model.suggest(fresh, 2, "max")) == 2
    assert polytask.monitor(model, fresh, "y").advice == "nothing"
    assert np.isfinite(polytask.certify(model, fresh, "y", scope="known").to_dict()["confidence"])
    model.save(tmp_path / "m")
    assert_allclose(
        polytask.load(tmp_path / "m").predict_interval(fresh), model.predict_interval(fresh)
    )


def test_sizes_get_a_bent_scale_and_a_stated_likelihood_is_obeyed():
    stated = default(table_of("sizes"), likelihood="gaussian")
    bent, plain = (fitted_of(m).schema.targets.columns[0].scale for m in (fitted("sizes"), stated))
    assert (isinstance(bent, Warp), isinstance(plain, Warp)) == (True, False)


def test_the_commands_write_quantiles_and_chances(run):
    fitted("sizes").save("m")
    (rows := table_of("sizes", 1)[:20]).to_csv("t.csv", index=False)
    run("predict m t.csv --quantiles 0.1,0.95 --cdf 2 --cdf=-1 -o p.csv")
    found = pd.read_csv("p.csv")
    assert_allclose(
        found[["quantile_0.1", "quantile_0.95"]],
        fitted("sizes").predict_quantiles(rows, [0.1, 0.95]),
        rtol=1e-4,
    )
    assert_allclose(
        found[["cdf_2", "cdf_-1"]], fitted("sizes").predict_cdf(rows, [2, -1]), atol=1e-4
    )
    run("predict m t.csv --quantiles 0.95 --total-by task -o p.csv")
    assert_allclose(*pd.read_csv("p.csv")[["quantile_0.95", "upper"]].T.to_numpy())
    assert "between 0 and 1" in run("predict m t.csv --quantiles 95", status=2)[1]
    with pytest.raises(PolytaskError, match="between 0 and 1"):
        fitted("sizes").predict_quantiles(rows, [0, 0.5])


def test_evaluate_reports_the_crps_and_coverage_by_third_and_side():
    model = MultiTaskRegressor("task", trunk="linear")
    found = polytask.evaluate(model, table_of("gaussian", n_rows=20), "y", shots=[3])
    known, _ = found.to_dict()["distribution"]
    assert known["crps"] == pytest.approx(0.21 / np.sqrt(np.pi), rel=0.12)
    assert_allclose(
        [known[k] for k in ("low", "middle", "high", "below", "above")],
        [0.9] * 3 + [0.05] * 2,
        atol=0.07,
    )
    assert "CRPS" in repr(found)


def test_students_t_keeps_a_wild_target_from_the_others():
    table = base_table()
    table.loc[25, "y"] = 999_999
    assert 0.2 < rmse(base_model(table, "student_t"), base_table(1)) < 0.3
