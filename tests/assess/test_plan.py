import json

import numpy as np
import pytest

import polytask
from polytask.assess.plan import Plan
from polytask.assess.refits import Measured
from polytask.assess.surface import Surface
from samples import grid


def planned(loss, target=None, task_cost=0.0):
    """A plan for 40 tasks of 10 rows, from losses that follow `loss(n, m)` with a little noise."""
    rng, (n, m) = np.random.default_rng(0), np.array(np.meshgrid([10, 20, 40], [2, 4, 6, 8]))
    n, m = n.ravel().astype(float), m.ravel().astype(float)
    measured = Measured(n, m, loss(n, m)[:, None] * rng.normal(1, 0.02, (12, 40)))
    return Plan(
        "RMSE", 40, 10.0, target, task_cost, 1, measured, Surface.fit(measured, rng), np.sqrt
    )


@pytest.mark.parametrize(
    ("loss", "task_cost", "advice"),
    [
        (lambda n, m: 1 + 8 / m, 0, "rows"),
        (lambda n, m: 1 + 30 / n + 3 / m, 0, "tasks"),
        (lambda n, m: 1 + 30 / n + 3 / m, 500, "rows"),
        (lambda n, m: 1 + 0 * m, 0, "neither"),
    ],
)
def test_a_known_surface_is_extrapolated_and_costs_sway_the_advice(loss, task_cost, advice):
    plan = planned(loss, task_cost=task_cost)
    assert plan.predict(80, 20).value == pytest.approx(loss(80, 20) ** 0.5, rel=0.03)
    assert plan.advice == advice


def test_the_range_allows_for_a_shape_that_the_surface_lacks():
    def loss(n, m):
        return 10 / m**0.5

    near, far = (planned(loss).predict(*size) for size in ((40, 8), (80, 40)))
    assert far.lower < loss(80, 40) ** 0.5 < far.upper < 3 * far.lower
    assert near.upper < 1.05 * near.lower


def test_a_target_is_priced_or_called_out_of_reach():
    plan = planned(lambda n, m: 1 + 8 / m, target=0.9)
    assert "0.9 looks out of reach" in repr(plan)
    assert "not bounds" in " ".join(repr(plan).split())
    cheapest = plan.cheapest(1.2**0.5)
    assert (cheapest["n_tasks"], cheapest["n_rows"]) == (40, pytest.approx(40, rel=0.25))
    assert cheapest["cost"] == 40 * (cheapest["n_rows"] - 10)
    assert plan.cheapest(1.2**0.5, cautious=True) is None  # the range widens with the leap
    assert plan.cheapest(1.5, cautious=True)["upper"] <= 1.5


def test_refits_foresee_the_error_of_a_random_intercept():
    table, task, rng = grid(200, 6)
    table["y"] = table["x"] + 2 * rng.normal(size=200)[task] + rng.normal(size=len(task))
    plan = polytask.plan(polytask.MultiTaskRegressor("task", trunk="linear"), table, "y")
    assert plan.predict(400, 12).value == pytest.approx((1 + 1 / 12.25) ** 0.5, rel=0.06)
    summary = json.loads(json.dumps(plan.to_dict(), allow_nan=False))
    assert plan.to_frame().to_dicts() == summary["estimates"]


def test_too_little_data_is_refused():
    with pytest.raises(polytask.PolytaskError, match="at least 8 tasks"):
        polytask.plan(polytask.MultiTaskRegressor("task"), grid(5, 9)[0], np.arange(45.0))
