"""Means, intervals and draws are all read from one distribution, so they agree."""

import numpy as np
import pytest

from model.test_seams import targets
from polytask.model.likelihoods import OUTCOMES
from samples import base_model, first_rows, schools, stores

CLASSES = ("bernoulli", "categorical", "ordinal")
STRUCTURES = {
    "four tasks": {},
    "nested": {"task": ["region", "school", "task"]},
    "crossed": {"crossed": "rater"},
    "moving": {"order_by": "date"},
}
N_DRAWS = 20_000


def problem(likelihood, structure):
    """A model; rows of known and new tasks, one of them far out; and tasks to calibrate on."""
    if structure == "moving":
        table = stores(40, 20).rename(columns={"price": "x"}).drop(columns="region")
        score, is_fitted = table.pop("score"), table["task"].str[1:].astype(int) < 6
    else:
        table = schools(regions=5, rater=0.5).assign(task=lambda t: [f"t{i // 6}" for i in t.index])
        score, is_fitted = table["y"], table.index < (24 if structure == "four tasks" else 108)
        kept = {"nested": ["region", "school"], "crossed": ["rater"]}.get(structure, [])
        table = table[["task", "x", *kept]]
    table = table.assign(**targets(likelihood, score.to_numpy() / 2, np.random.default_rng(0)))
    model = base_model(table[is_fitted], likelihood, trunk="linear", **STRUCTURES[structure])
    asked = table.iloc[[0, 7, 19, -2, -1]].assign(x=[0, 1, 4, -1, 0])
    if structure == "moving":
        asked["date"] += np.timedelta64(700, "D")
    return model, asked, table[~is_fitted]


def assert_draws_match(model, asked, mean_within=0.04):
    draws, (lower, upper) = model.sample(asked, N_DRAWS), model.predict_interval(asked).T
    tolerance = 0.04 * (upper - lower)
    for level, limit in ((0.05, lower), (0.95, upper)):
        # A count's quantile may fall to either side of a step, so allow the draws' own error.
        least, most = np.quantile(draws, [level - 0.005, level + 0.005], axis=0)
        assert ((least - tolerance <= limit) & (limit <= most + tolerance)).all(), (
            level,
            least,
            limit,
        )
    # The third row is far out, where ignorance widens an interval but must not raise a mean.
    assert np.delete(
        np.abs(draws.mean(0) - model.predict(asked)) <= mean_within * (upper - lower) + 0.01, 2
    ).all()


@pytest.mark.filterwarnings("ignore::polytask.PolytaskWarning")
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_draws_match_the_other_answers(likelihood, structure):
    model, asked, held = problem(likelihood, structure)
    if likelihood in CLASSES:
        shares = (model.sample(asked, N_DRAWS)[..., None] == model.classes_).mean(0)
        assert np.delete(np.abs(shares - model.predict_proba(asked)), 2, 0).max() < 0.03
        return
    assert_draws_match(model, asked)
    if not likelihood.startswith("censored"):  # whose intervals cannot be guaranteed
        support, query = first_rows(held[held["task"] == held["task"].iloc[-1]], 3)
        calibrated = model.calibrate(held, "y").adapt(support, "y")
        # A conformal law errs on the wide side, which raises the mean of an exponential.
        mean_within = 0.15 if OUTCOMES[likelihood].is_exponential else 0.04
        assert_draws_match(calibrated, query.iloc[[0, 1, 1, 2]], mean_within)
