"""Columns of vectors, in each form that users have them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import cross_val_score

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.cli.server import create_app


def draw(seed, n_rows=400, size=40):
    rng, task = np.random.default_rng(seed), np.arange(n_rows) % 8
    x = rng.normal(size=(n_rows, size)).round(3)
    return task, x, rng.normal(x[:, :16].sum(1) / 2 + np.sin(task), 0.3)


def fit(X, y, **options):
    return MultiTaskRegressor(
        **{"task": "task", "trunk": "linear", "random_state": 0} | options
    ).fit(X, y)


def written(path, frame):
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


FORMS = {
    "pandas lists": lambda t, x, _: pd.DataFrame({"task": t, "v": x.tolist()}),
    "pandas arrays": lambda t, x, _: pd.DataFrame({"task": t, "v": list(x.astype(np.float32))}),
    "pandas images": lambda t, x, _: pd.DataFrame({"task": t, "v": list(x.reshape(-1, 5, 8))}),
    "polars lists": lambda t, x, _: pl.DataFrame({"task": t, "v": x.tolist()}),
    "polars arrays": lambda t, x, _: pl.DataFrame({"task": t, "v": x}),
    "polars images": lambda t, x, _: pl.DataFrame({"task": t, "v": x.reshape(-1, 5, 8)}),
    "arrow": lambda t, x, _: pa.table({"task": t, "v": x.tolist()}),
    "dict": lambda t, x, _: {"task": t, "v": x},
    "rows": lambda t, x, _: [{"task": a, "v": b} for a, b in zip(t, x.tolist(), strict=True)],
    "parquet": lambda t, x, at: written(at / "t.parquet", pd.DataFrame({"task": t, "v": list(x)})),
    "csv of lists": lambda t, x, at: written(
        at / "t.csv", pd.DataFrame({"task": t, "v": x.tolist()})
    ),
    "csv of arrays": lambda t, x, at: written(
        at / "t.csv", pd.DataFrame({"task": t, "v": list(x)})
    ),
}


@pytest.fixture(scope="module")
def model():
    task, x, y = draw(0)
    return fit({"task": task, "v": x}, y)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_vectors_gives_one_model(form, model, tmp_path):
    (task, x, y), (asked, fresh, truth) = draw(0), draw(1)
    own = fit(FORMS[form](task, x, tmp_path), y)
    found = own.predict(FORMS[form](asked, fresh, tmp_path))
    assert_allclose(found, model.predict({"task": asked, "v": fresh}), atol=1e-6)
    assert 0.28 < np.sqrt(np.mean((found - truth) ** 2)) < 0.42
    assert own.summary().columns["v"] == "vectors of 40 numbers"


def test_a_short_vector_loses_nothing():
    def circle(seed):
        x = np.random.default_rng(seed).normal(size=(500, 2))
        return {"task": np.arange(500) % 5, "v": x}, np.linalg.norm(x, axis=1)

    assert fit(*circle(0), trunk="kernel").score(*circle(1)) > 0.95


def counts(seed, n_rows=600):
    rng, task = np.random.default_rng(seed), np.arange(n_rows) % 8
    x = sparse.random_array(
        (n_rows, 60), density=0.1, rng=rng, data_sampler=lambda size: np.ones(size)
    )
    y = rng.normal(x @ np.cos(np.arange(60)) + np.sin(task), 0.3)
    return task, sparse.hstack([x, sparse.coo_array((n_rows, 2**20))]), y


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("place", ["beside", "first", "last"])
def test_a_sparse_matrix_is_a_column_of_vectors(kind, place, tmp_path):
    def table(seed):
        task, x, y = counts(seed)
        blocks = [sparse.coo_array(task[:, None]), x][:: -1 if place == "last" else 1]
        return {"task": task, "v": kind(x)} if place == "beside" else kind(sparse.hstack(blocks)), y

    fit(*table(0), task={"beside": "task", "first": 0, "last": -1}[place]).save(tmp_path / "m")
    model = polytask.load(tmp_path / "m")
    assert 0.92 < model.score(*table(1)) < 0.985
    assert model.adapt(*table(2)).task_rows(table(1)[0])[0] == 150
    assert (tmp_path / "m").stat().st_size < 100_000


def test_a_sparse_matrix_needs_no_tasks_and_goes_through_scikit_learn():
    _, x, y = counts(0)
    scores = cross_val_score(MultiTaskRegressor(trunk="linear"), x.tocsr(), y, cv=2)
    assert 0.6 < scores.min() <= scores.max() < 0.9


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "row 1: its vector has 2 numbers, but the others have 40"),
        ([np.inf] * 40, "row 1: its vector must hold finite numbers"),
        ("[0.1 ... 0.2]", "row 1: it is no vector"),
    ],
)
def test_a_bad_vector_is_refused_by_its_row(cell, message, model):
    task, x, y = draw(0)
    table = pd.DataFrame({"task": task, "v": [x[0].tolist(), cell, *x[2:].tolist()]})
    for call in (model.predict, lambda rows: fit(rows, y)):
        with pytest.raises(PolytaskError, match=message):
            call(table)
    with pytest.raises(PolytaskError, match="row 0: it is no vector"):
        model.predict({"task": [1], "v": [0.5]})


def test_a_missing_vector_or_entry_counts_as_the_average(model):
    rows = pd.DataFrame(
        {"task": 0, "v": [None, np.nan, [], [np.nan] * 40, [0.0] * 40, [None] * 39 + [0.0]]}
    )
    with pytest.warns(PolytaskWarning, match="have gaps"):
        assert_allclose(model.predict(rows), 0, atol=0.4)
    with pytest.warns(PolytaskWarning, match="have gaps"):
        assert_allclose(model.predict(rows[:1]), 0, atol=0.4)


def test_the_command_and_the_server_read_vectors(model, run, tmp_path):
    (task, x, y), (asked, fresh, _) = draw(0), draw(1, 5)
    pl.DataFrame({"task": task, "v": x, "y": y}).write_parquet("t.parquet")
    (rows := pl.DataFrame({"task": asked, "v": fresh})).write_parquet("new.parquet")
    run("fit t.parquet --task task --target y --trunk linear -o m")
    for source, written in (("new.parquet", "a.csv"), ("new.parquet", "b.xlsx")):
        run(f"predict m {source} -o {written}")
        assert_allclose(polytask.load("m").predict(written), model.predict(rows), atol=1e-6)
    assert_allclose(pd.read_csv("a.csv")["prediction"], model.predict(rows), atol=1e-6)
    assert " v " in run("explain m t.parquet --report page.html")[0].replace("\n", " ")
    answer = TestClient(create_app(tmp_path / "m", None)).post(
        "/predict", json={"rows": rows.to_dicts()}
    )
    assert_allclose(
        [row["prediction"] for row in answer.json()["rows"]], model.predict(rows), atol=1e-6
    )
