"""A nightly job may be retried, or fed a cumulative export. No row may count twice, or be lost."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.model.likelihoods import OUTCOMES
from samples import base_model, base_table, coverage, stores

LEVELS = {
    "flat": {},
    "nested": {"task": ["region", "task"]},
    "crossed": {"crossed": "rater"},
    "ordered": {"order_by": "week"},
}


def table_of(seed, n_rows, likelihood, level="flat"):
    """Each seed's weeks follow those of the seed before."""
    table = base_table(seed, n_rows, likelihood, n_tasks=12)
    row = np.arange(len(table))
    columns = {
        "nested": {"region": row // n_rows % 3},
        "crossed": {"rater": np.random.default_rng(seed).integers(30, size=len(row))},
        "ordered": {"week": 10 * seed + row % n_rows},
    }
    return table.assign(**columns.get(level, {}))


@cache
def fitted(likelihood="gaussian", level="flat"):
    with quiet():
        table = table_of(0, 10, likelihood, level)
        return base_model(table, likelihood, trunk="linear", **LEVELS[level])


def quiet():
    return warnings.catch_warnings(action="ignore", category=PolytaskWarning)


def answers(model, rows):
    with quiet():
        return np.append(model.predict_interval(rows), model.task_rows(rows))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("likelihood", OUTCOMES)
@settings(derandomize=True, deadline=None, database=None, max_examples=4)
@given(st.integers(1, 24), st.sampled_from(["t", "new"]), st.booleans())
@pytest.mark.usefixtures("short_searches")
def test_a_replayed_batch_changes_no_answer(likelihood, level, size, prefix, replace):
    batch = table_of(1, 2, likelihood, level).sample(size, random_state=size)
    batch["task"] = batch["task"].str.replace("t", prefix)
    with quiet():
        once = fitted(likelihood, level).adapt(batch, "y", replace=replace)
        twice = once.adapt(batch[::-1], "y", replace=replace, repeats="skip")
    # A correction that leaves no digest is made again, so what tasks share settles a bit further.
    room = replace * {"crossed": 0.02, "ordered": 1e-3}.get(level, 1e-9)
    assert_allclose(answers(twice, batch), answers(once, batch), room, room)
    assert once.task_rows(batch).min() >= (1 if replace or prefix == "new" else 11)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("likelihood", ["gaussian", "lognormal", "tweedie", "beta"])
def test_a_whole_batch_that_comes_again_needs_no_option(likelihood, level):
    once = fitted(likelihood, level).adapt(batch := table_of(1, 2, likelihood, level), "y")
    with pytest.warns(PolytaskWarning, match="Skipped 24 of 24"):
        assert_array_equal(answers(once.adapt(batch[::-1], "y"), batch), answers(once, batch))


@pytest.mark.parametrize("level", ["flat", "nested", "crossed"])
@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_a_small_batch_that_comes_twice_is_a_replay_or_a_replicate(likelihood, level):
    batch = table_of(1, 2, likelihood, level)[:2].assign(x=[5.0, 2.0], rater=None)
    with quiet():
        once = fitted(likelihood, level).adapt(batch, "y")
        with pytest.raises(PolytaskError, match=r"2 of 2 row.*repeats='skip'.*repeats='learn'"):
            once.adapt(batch, "y")
        assert set(once.adapt(batch, "y", repeats="skip").task_rows(batch)) == {12}
        assert set(once.adapt(batch, "y", repeats="learn").task_rows(batch)) == {14}


def test_lone_zeros_count_however_many_tasks_have_them():
    rng, task = np.random.default_rng(0), np.arange(400)
    table = pd.DataFrame({"task": task, "y": rng.poisson(1, 400)})
    model = base_model(table, "poisson", trunk="linear")
    for nights, y in enumerate([rng.poisson(1, 400), 0, 0], 2):
        model = model.adapt(batch := pd.DataFrame({"task": task, "y": y}), "y")
        assert set(model.task_rows(batch)) == {nights}


ARRANGEMENTS = {
    "as they came": lambda rows: rows,
    "latest first": lambda rows: rows[::-1],
    "shuffled": lambda rows: rows.sample(frac=1, random_state=len(rows)),
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(
    ("likelihood", "level"),
    [("bernoulli", "flat"), ("poisson", "flat"), *(("gaussian", level) for level in LEVELS)],
)
def test_a_cumulative_export_teaches_only_its_new_rows(likelihood, level, arrangement):
    nights = [table_of(seed, 2 if seed else 10, likelihood, level) for seed in range(4)]
    stepwise = cumulative = fitted(likelihood, level)
    for i in range(1, 4):
        export = ARRANGEMENTS[arrangement](pd.concat(nights[: i + 1]))
        with pytest.warns(PolytaskWarning, match=f"Skipped {96 + 24 * i} of {len(export)} "):
            cumulative = cumulative.adapt(export, "y")
        stepwise = stepwise.adapt(nights[i], "y")
    is_close = arrangement == "shuffled" and (likelihood != "gaussian" or level == "crossed")
    assert set(cumulative.task_rows(export)) == {16}
    assert_allclose(*(answers(own, export) for own in (cumulative, stepwise)), atol=is_close + 1e-7)


@pytest.mark.parametrize("with_first", [False, True])
def test_a_cumulative_export_of_discrete_rows_is_known_too(with_first):
    nights = [base_table(seed, 4, "poisson").assign(x=[0, 1, 2, 3] * 30) for seed in range(4)]
    model = base_model(nights[0], "poisson", trunk="linear")
    for i in range(1, 4):
        with quiet():
            model = model.adapt(pd.concat(nights[1 - with_first : i + 1]), "y")
    assert set(model.task_rows(nights[0])) == {16}


def test_bands_stay_honest_under_nightly_exports_with_a_corrected_row():
    model, export = base_model(base_table(), trunk="linear"), base_table()
    for night in range(1, 10):
        export = pd.concat([export, base_table(night, 1)], ignore_index=True)
        export.loc[11 * night, "y"] += 0.01
        with quiet():
            model = model.adapt(export, "y", repeats="skip")
    assert set(model.task_rows(export)) == {19}
    assert 0.85 < coverage(model, base_table(99, 100)) < 0.95


def test_an_older_batch_and_a_sample_of_the_training_rows_are_known():
    model, early = fitted(), table_of(1, 2, "gaussian")
    model = model.adapt(early, "y").adapt(table_of(2, 2, "gaussian"), "y")
    for batch, repeats in ((early, None), (table_of(0, 10, "gaussian")[::2], "skip")):
        with pytest.warns(PolytaskWarning, match=f"Skipped {len(batch)} of {len(batch)} "):
            assert set(model.adapt(batch, "y", repeats=repeats).task_rows(batch)) == {14}
    assert model.forget("t0").adapt(early[:2], "y").task_rows(early[:1]) == 2


def test_a_mixture_of_old_and_new_rows_is_refused_until_it_is_explained():
    model, new = base_model(base_table(), trunk="linear"), base_table(1, 5)
    mixture = pd.concat([base_table()[::2], new])
    with pytest.raises(PolytaskError, match=r"150 of 300 row.*repeats="):
        model.adapt(mixture, "y")
    with pytest.warns(PolytaskWarning, match="Skipped 150 of 300"):
        found = model.adapt(mixture, "y", repeats="skip")
    assert_allclose(answers(found, new), answers(model.adapt(new, "y"), new))


@pytest.mark.parametrize("n_rows", [1, 10, 40, 300])
def test_fresh_rows_are_never_taken_for_old_ones(n_rows):
    model = base_model(base_table(), trunk="linear")
    for seed in range(1, 21):
        with warnings.catch_warnings(action="ignore"):
            model = model.adapt(batch := base_table(seed, n_rows), "y")
    assert set(model.task_rows(batch)) == {10 + 20 * n_rows}


def test_a_series_goes_by_its_times():
    table = stores(6, 200)[["task", "date", "y"]]
    step = np.arange(1200) % 200
    model = MultiTaskRegressor("task", order_by="date", trunk="linear", random_state=0)
    model.fit(table[(step < 190) & (step != 185)], "y")
    expected = model.adapt(table[(step >= 190) | (step == 185)], "y")
    for start in (0, 180):
        with pytest.warns(PolytaskWarning, match=f"Skipped {6 * (189 - start):,} of"):
            found = model.adapt(table[step >= start].sample(frac=1, random_state=0), "y")
        assert_allclose(found.predict(expected.future(3)), expected.predict(expected.future(3)))


def test_a_wide_table_is_known_again():
    table = base_table(n_tasks=1, n_rows=40).drop(columns="task").eval("z = 2 * y")
    model = MultiTaskRegressor(trunk="linear").fit(table[:30], ["y", "z"])
    with pytest.warns(PolytaskWarning, match="Skipped 60 of 80"):
        assert (model.adapt(table, ["y", "z"]).task_rows(table) == 40).all()


def test_the_command_run_twice_equals_the_command_run_once(run, tmp_path):
    fitted().save("m")
    table_of(1, 1, "gaussian")[:3].to_csv("night.csv", index=False)
    run("adapt m night.csv -o m")
    once = (tmp_path / "m").read_bytes()
    assert "had all 3 rows already" in run("adapt m night.csv -o m")[0]
    assert (tmp_path / "m").read_bytes() == once
    assert polytask.load("m").task_rows("night.csv").tolist() == [11] * 3


def patients(seed, rate=0.045):
    rng, task = np.random.default_rng(seed), np.arange(200).repeat(4)
    return pd.DataFrame({"task": task, "age": 40 + task % 30, "y": rng.random(len(task)) < rate})


def test_a_retried_batch_of_rare_events_counts_once_and_fresh_ones_can_be_certified():
    model, batch = base_model(patients(0), "bernoulli", trunk="linear"), patients(1)[::4]
    with pytest.warns(PolytaskWarning, match="Skipped 200"):
        assert set(model.adapt(batch, "y").adapt(batch, "y").task_rows(batch)) == {5}
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        assert polytask.certify(model, patients(2), "y", scope="known")


def test_fresh_rows_are_learnt_where_a_fractional_target_repeats():
    def doses(seed):
        rng, task = np.random.default_rng(seed), np.arange(100).repeat(6)
        return pd.DataFrame(
            {"task": task, "x": task % 7, "y": task * 1.37 + rng.choice([0.123, 4.567], 600)}
        )

    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        model = base_model(doses(0), trunk="linear")
        assert (
            model.adapt(doses(1)[::6], "y").task_rows(doses(1)).tolist()
            == (model.task_rows(doses(1)) + 1).tolist()
        )


def test_a_batch_that_holds_each_row_twice_counts_once():
    model, batch = base_model(base_table(), trunk="linear"), base_table(1, 3)
    with pytest.raises(PolytaskError, match="90 of 180"):
        model.adapt(twice := pd.concat([batch, batch]), "y")
    with pytest.warns(PolytaskWarning, match="Skipped 90 of 180"):
        assert set(model.adapt(twice, "y", repeats="skip").task_rows(batch)) == {13}


def test_a_late_row_fills_a_gap_long_ago():
    table = stores(4, 300, step="D").drop(columns=["score", "region", "price"])
    model = base_model(table.drop(index=20), order_by="date", trunk="linear")
    assert model.adapt(table[20:21], "y").task_rows(table[:1]) == 300
