"""What sits behind a seam works with everything else."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskRegressor
from polytask.model import arrays
from polytask.model.likelihoods import OUTCOMES, LogNormal
from polytask.persistence.estimator import fitted_of
from polytask.training.learners import LEARNERS, TRUNKS
from samples import (
    FURTHER_KINDS,
    curve_tasks,
    first_rows,
    grid,
    options_for,
    rmse,
    schools,
)
from texts import sentences

DRAW = {
    "gaussian": lambda score, rng: score + 0.3 * rng.normal(size=len(score)),
    "student_t": lambda score, rng: score + 0.2 * rng.standard_t(3, len(score)),
    "lognormal": lambda score, rng: np.exp(score + 0.3 * rng.normal(size=len(score))),
    "poisson": lambda score, rng: rng.poisson(np.exp(score + 1)),
    "negative_binomial": lambda score, rng: rng.negative_binomial(9, 1 / (1 + np.exp(score - 1))),
    "bernoulli": lambda score, rng: 3 * score + rng.logistic(size=len(score)) > 0,
    "categorical": lambda score, rng: np.digitize(score + rng.normal(0, 0.3, len(score)), [-1, 1]),
}


def targets(likelihood, score, rng):
    if likelihood in DRAW:
        return {"y": DRAW[likelihood](score, rng)}
    return FURTHER_KINDS[likelihood](score, rng)


def flags(likelihood):
    options = options_for(likelihood).items()
    return " ".join(f"--{name} {','.join(map(str, np.ravel(own)))}" for name, own in options)


def drawn(likelihood, n_tasks, seed=0, prefix="t"):
    table, task, rng = grid(n_tasks, 14, seed, prefix)
    score = table["x"].to_numpy() / 2 + rng.normal(size=n_tasks)[task]
    return table.assign(**targets(likelihood, score, rng))


@pytest.mark.parametrize("trunk", [trunk for trunk in TRUNKS if trunk != "auto"])
@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_every_trunk_and_likelihood_adapts_saves_and_serves(trunk, likelihood, run):
    drawn(likelihood, 12).to_csv("t.csv", index=False)
    n_new = 60 if likelihood == "bernoulli" else 30  # its accuracy is a noisy score
    support, query = first_rows(drawn(likelihood, n_new, seed=1, prefix="new"), 6)
    support.to_csv("support.csv", index=False)
    run(f"fit t.csv --task task --target y --trunk {trunk} {flags(likelihood)} -o m")
    run("adapt m support.csv -o adapted")
    model, adapted = polytask.load("m"), polytask.load("adapted")
    intervals = adapted.predict_interval(query)
    assert_allclose(model.adapt(support, "y").predict_interval(query), intervals, atol=1e-9)
    query = query.query("status == 'none'") if "status" in query else query
    with pytest.warns(polytask.PolytaskWarning, match="Most rows"):
        before = model.score(query, "y")
    assert before + 0.05 < adapted.score(query, "y") < 0.99


@pytest.mark.parametrize(("likelihood", "trunk"), list(zip(OUTCOMES, cycle(TRUNKS), strict=False)))
@pytest.mark.usefixtures("short_searches")
def test_every_likelihood_takes_nested_and_crossed_ids(likelihood, trunk, run):
    table = schools(regions=20, rater=1)
    table = table.assign(**targets(likelihood, table["y"].to_numpy() / 2, np.random.default_rng(0)))
    is_new = table["region"].str[1:].astype(int) >= 6
    table[~is_new].to_csv("t.csv", index=False)
    table[is_new & (table["task"] != "c0")].to_csv("support.csv", index=False)
    ids = "--task region,school,task --crossed rater"
    assert (
        "crossed id"
        in run(f"fit t.csv {ids} --target y --trunk {trunk} {flags(likelihood)} -o m")[0]
    )
    run("adapt m support.csv -o adapted")
    model, adapted, query = (
        polytask.load("m"),
        polytask.load("adapted"),
        table[is_new & (table["task"] == "c0")],
    )
    query = query.query("status == 'none'") if "status" in query else query
    with pytest.warns(polytask.PolytaskWarning, match="Most rows"):
        scores = [
            own.score(query, "y") for own in (model, adapted, model.adapt("support.csv", "y"))
        ]
    assert scores[0] < scores[1] == pytest.approx(scores[2])


@pytest.mark.parametrize(("likelihood", "trunk"), list(zip(OUTCOMES, cycle(TRUNKS), strict=False)))
@pytest.mark.usefixtures("short_searches")
def test_every_likelihood_reads_text_and_vectors_beside_nested_and_crossed_ids(
    likelihood, trunk, run
):
    rng, table = np.random.default_rng(0), schools(regions=12).drop(columns="x")
    chosen, vectors = rng.integers(12, size=(len(table), 4)), rng.normal(size=(len(table), 3))
    score = (chosen < 3).sum(1) - 1 + vectors[:, 0] / 2
    table = table.assign(
        note=sentences(chosen, 12), v=vectors.tolist(), **targets(likelihood, score, rng)
    )
    table[::2].to_parquet("t.parquet")
    table[1::4].to_csv("support.csv", index=False)
    command = f"fit t.parquet --task region,school,task --crossed rater --target y --trunk {trunk}"
    run(f"{command} {flags(likelihood)} -o m")
    run("adapt m support.csv -o adapted")
    model, query = polytask.load("adapted"), table[3::4]
    query = query.query("status == 'none'") if "status" in query else query
    for column in ("note", "v"):
        shuffled = query.assign(**{column: np.roll(query[column], 1)})
        assert model.score(shuffled, "y") + 0.03 < model.score(query, "y") < 0.99


@pytest.mark.parametrize("count", [1, 15, 70])
@pytest.mark.parametrize("side", [1, 7, 24, 25, 64])
def test_every_way_to_invert_a_factor_agrees_with_lapack(side, count):
    roots = np.random.default_rng(side).normal(size=(count, side, side))
    matrices = roots @ roots.mT + np.eye(side)
    expected = np.linalg.inv(np.linalg.cholesky(matrices))
    assert_allclose(inverse := arrays.inverse_cholesky(matrices), expected, atol=1e-12)
    assert_array_equal(np.triu(inverse, 1), 0)


def test_a_new_likelihood_is_one_class(run, monkeypatch):
    monkeypatch.setitem(OUTCOMES, "decibels", None)  # so that it is gone after the test

    @dataclass(frozen=True)
    class Decibels(LogNormal):
        name = "decibels"
        description = "powers"

    drawn("lognormal", 10).to_csv("t.csv", index=False)
    fit = "fit t.csv --task task --target y --trunk linear --likelihood"
    assert "powers" in run(f"{fit} decibels -o new")[0]
    run(f"{fit} lognormal -o old")
    assert run("predict new t.csv")[0] == run("predict old t.csv")[0]


def test_a_blend_takes_three_families(monkeypatch, curves):
    three = [LEARNERS[name] for name in ("linear", "kernel", "neural")]
    monkeypatch.setitem(LEARNERS, "auto", lambda job: [learner(job)[0] for learner in three])
    monkeypatch.setattr("polytask.training.tuning.EVEN_PULL", 1e3)  # so that none is dropped
    model = MultiTaskRegressor("task", random_state=0).fit(curves, "y")
    assert len(fitted_of(model).blend.families) == 3
    support, query = first_rows(curve_tasks(30, 10, seed=1, prefix="new"), 5)
    assert 0.1 < rmse(model.adapt(support, "y"), query) < 0.5
