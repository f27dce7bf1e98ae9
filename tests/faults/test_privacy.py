"""What a saved model reveals, tested on its bytes."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import polytask
from formats.questions import rows as pinned_rows
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.model import hashes
from polytask.persistence.estimator import fitted_of
from samples import base_model, base_table, schools, stores

OLD = Path(__file__).parents[1] / "formats/version_2/only_gaussian.safetensors"
LINEAR = {"trunk": "linear", "random_state": 0}


def encoded(model, table):
    fitted, data = fitted_of(model).read_labelled(table, "y")
    return fitted.schema.encode(data.table, data)


def count_hashes(path, model, table):
    """Of the rows, how many have their hash in the file, in any of the widths in use."""
    whole, numbers = hashes.of_rows(encoded(model, table)), set()
    for tensor in safetensors.numpy.load_file(path).values():
        numbers.update(tensor.ravel().tolist())
    forms = zip(*(own.tolist() for own in (whole, whole >> 12, (whole >> 12) % 2**32)), strict=True)
    return sum(not numbers.isdisjoint(own) for own in forms)


def ledger_of(model):
    """All that it holds, as numbers."""
    ledger = fitted_of(model).ledger
    ids = ledger.store.ids
    identities = ledger.identities.recall(ids, np.array([None]))[:, 0]
    known = [each for each in identities if each is not None]
    return np.hstack([np.uint64(ledger.total), *map(np.ravel, ledger.recall(ids)), *known]).tolist()


@pytest.mark.parametrize("key", [None, "receipt"])
@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "gaussian"])
@pytest.mark.filterwarnings("ignore::polytask.PolytaskWarning")
def test_the_ledger_is_the_same_whatever_the_targets_of_a_few_rows(likelihood, key, tmp_path):
    table = base_table(n_rows=12, likelihood=likelihood).assign(receipt=range(360))
    base_model(table[["task", "x", "y", *filter(None, [key])]], likelihood, key=key, **LINEAR).save(
        tmp_path / "m"
    )
    model = polytask.load(tmp_path / "m")
    assert count_hashes(tmp_path / "m", model, table) == 0
    row = table[:1].assign(task="new", receipt=999)
    found = [ledger_of(model.adapt(row.assign(y=y), "y"))[1:] for y in table["y"].unique()[:2]]
    assert found[0] == found[1]
    if likelihood == "bernoulli":  # twelve answers are 4,096 guesses
        assert not fitted_of(model).ledger.recall(model.tasks_).digest.any()


def test_nothing_in_the_ledger_depends_on_a_forgotten_tasks_rows():
    model, batch = base_model(base_table(), **LINEAR), base_table(1, 8, n_tasks=2)
    other = batch.assign(y=batch["y"] + 0.01 * (batch["task"] == "t0"))
    one, two = (model.adapt(rows, "y") for rows in (batch, other))
    assert ledger_of(one) != ledger_of(two)
    assert ledger_of(one.forget("t0")) == ledger_of(two.forget("t0"))


def test_saving_an_older_file_drops_its_hashes_and_it_still_knows_its_table(tmp_path):
    table, model = pinned_rows("t", 6), polytask.load(OLD)
    model.save(tmp_path / "m")
    assert [count_hashes(path, model, table) for path in (OLD, tmp_path / "m")] == [72, 0]
    model = polytask.load(tmp_path / "m")
    with pytest.raises(PolytaskError, match="rows that the model learnt from"):
        polytask.certify(model, table, "y", scope="known")
    with pytest.warns(PolytaskWarning, match="Skipped 72 of 73"):
        adapted = model.adapt(pd.concat([table, table[1:2].assign(x=0.123)]), "y")
    assert adapted.task_rows(table[:2]).tolist() == [12, 13]


@pytest.mark.parametrize("n_series", [1, 3, 4])
@pytest.mark.parametrize("stage", ["fit", "adapt"])
@pytest.mark.usefixtures("short_searches")
def test_a_common_path_rests_on_four_series_or_more(stage, n_series, tmp_path):
    table = stores(12, 84)[["task", "date", "y"]]
    is_late = table.index % 84 >= 60
    late = table[is_late & (table.index < 84 * n_series)]
    secret = np.random.default_rng(0).normal(0, 0.3, 24)
    late, answers = late.assign(y=late["y"] + np.tile(secret, n_series)), []
    model = MultiTaskRegressor("task", order_by="date", **LINEAR)
    with warnings.catch_warnings(action="ignore", category=PolytaskWarning):
        if stage == "fit":
            model.fit(pd.concat([table[~is_late], late]), "y")
        else:
            model = model.fit(table[~is_late], "y").adapt(late, "y")
        model.forget("t0").save(tmp_path / "m", heads=False)
        answers = polytask.load(tmp_path / "m").predict(late[:24].assign(task="anyone"))
    beyond_the_season = answers - np.sin(2 * np.pi * np.arange(60, 84) / 12)
    replay = np.corrcoef(np.diff(beyond_the_season), np.diff(secret))[0, 1]
    assert replay > 0.7 if n_series == 4 else abs(replay) < 0.4


def rated(n_raters, trunk):
    table = schools(rater=1, raters=n_raters)
    table["task"] = table["region"] + table["school"] + table["task"]
    table["rater"] = "Rater-" + table["rater"]
    table.loc[[0, 1], "rater"], table.loc[[2, 8], "rater"] = "Private", "Twofold"
    table = table[["task", "rater", "x", "y"]]
    model = MultiTaskRegressor("task", crossed="rater", trunk=trunk, random_state=0)
    return model.fit(table, "y"), table


@pytest.mark.parametrize(("n_raters", "trunk"), [(8, "kernel"), (8, "linear"), (40, "kernel")])
def test_crossed_ids_leave_the_file_with_their_tasks(n_raters, trunk, tmp_path):
    (model, table), path = rated(n_raters, trunk), tmp_path / "m"

    def names_in(model, **options):
        model.save(path, **options)
        content = path.read_bytes().lower()
        return [name for name in ("private", "twofold", "rater-") if name.encode() in content]

    assert names_in(model) == ["private", "twofold", "rater-"]
    assert names_in(model.forget("r0s0c0")) == ["twofold", "rater-"]
    fewer = polytask.load(path).forget("r0s0c1")
    assert names_in(fewer) == ["rater-"]
    assert_allclose(fewer.predict(table[12:]), model.predict(table[12:]))
    assert names_in(model, heads=False) == []
    assert np.isfinite(polytask.load(path).adapt(table, "y").predict(table)).all()
