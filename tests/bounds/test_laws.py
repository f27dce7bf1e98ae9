import itertools
import json
import math
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.tree import DecisionTreeClassifier

from polytask import PolytaskError
from polytask import bounds as b

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
fractions = st.floats(1e-300, 1, exclude_max=True)
counts = st.integers(1, 10**18)
capacities = st.floats(0, 1e200)
GOAL = {"alpha": 0.1, "nu": 0.1, "delta": 0.05}
NET = b.LayeredNetwork((10, 3, 2), (2, 2, 1), weight_limit=20)
PARTS = {"log_capacity_heads": NET.log_capacity_heads, "log_capacity_trunk": NET.log_capacity_trunk}


def test_bounds_import_without_torch():
    script = "import sys, polytask; polytask.bounds.d_nu; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@seeded
@given(counts, capacities, capacities, fractions, fractions, fractions)
def test_more_tasks_or_a_looser_goal_never_need_more_rows(n, heads, trunk, alpha, nu, delta):
    given_ = {"n_tasks": n, "log_capacity_heads": heads, "log_capacity_trunk": trunk}
    given_ |= {"alpha": alpha, "nu": nu, "delta": delta}
    rows = b.rows_per_task(**given_)
    assert rows.value >= 1
    assert rows.is_vacuous == (rows.value == math.inf)
    json.dumps(rows.to_dict(), allow_nan=False)
    for easier in ({"n_tasks": 2 * n}, {"nu": 2 * nu}, {"log_capacity_trunk": trunk / 2}):
        assert b.rows_per_task(**given_ | easier).value <= rows.value
    for harder in ({"alpha": alpha / 2}, {"delta": delta / 2}, {"transfer": True}):
        assert b.rows_per_task(**given_ | harder).value >= rows.value


@seeded
@given(st.floats(0, 1), counts, fractions)
def test_kl_is_between_the_mean_and_hoeffding_and_shrinks_with_n(mean, n, delta):
    upper = b.kl_upper(mean=mean, n=n, delta=delta).value
    assert mean <= upper <= min(mean + math.sqrt(-math.log(delta) / (2 * n)) + 1e-12, 1)
    assert b.kl_upper(mean=mean, n=2 * n, delta=delta).value <= upper + 1e-12


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (3, 10), (10, 10**4), (10**9, 10**10)])
def test_kl_is_no_lower_than_the_exact_binomial_limit(errors, n):
    exact = stats.beta.ppf(0.95, errors + 1, n - errors)
    assert b.kl_upper(mean=errors / n, n=n, delta=0.05).value >= exact - 1e-12


@seeded
@given(st.floats(1e-300, 1e300), st.integers(1, 10**6))
def test_capacity_falls_with_the_scale_and_is_never_negative(scale, dimension):
    capacity = partial(b.log_capacity, pseudo_dimension=dimension)
    assert capacity(scale) >= capacity(2 * scale) >= 0
    assert (
        NET.log_capacity_closed_form(scale)
        >= NET.log_capacity(scale)
        >= NET.log_capacity(2 * scale)
    )


def test_a_very_deep_network_does_not_overflow():
    deep = b.LayeredNetwork([500] * 300, (500, 1), weight_limit=1e6)
    assert 1e9 < deep.log_capacity_trunk(1e-3) < math.inf


@pytest.mark.parametrize("transfer", [False, True])
def test_accuracy_inverts_the_sample_sizes(transfer):
    n = b.tasks_for_transfer(log_capacity_trunk=NET.log_capacity_trunk, **GOAL).value
    m = b.rows_per_task(n_tasks=n, transfer=transfer, **PARTS, **GOAL).value
    accuracy = partial(b.guaranteed_accuracy, nu=0.1, delta=0.05, transfer=transfer, **PARTS)
    assert 0.0999 < accuracy(n_tasks=n, n_rows=m).value <= 0.1
    assert accuracy(n_tasks=21, n_rows=21).is_vacuous
    assert accuracy(n_tasks=100, n_rows=10**12).is_vacuous == transfer


def test_family_accuracy_inverts_theorems_3_9_and_3_10():
    given_ = {"n_tasks": 100, "log_capacity": 2000, "nu": 0.1, "delta": 0.05}
    assert b.family_accuracy(n_rows=160351, **given_).value == pytest.approx(0.1, rel=1e-5)
    assert b.family_accuracy(n_rows=10**9, log_capacity_family=500, **given_).is_vacuous


def test_compositions_add_capacities_at_stretched_scales():
    part = partial(b.log_capacity, pseudo_dimension=3)
    assert b.log_capacity_composition([part, part], [0.1, 0.2], [4, 1]) == part(0.025) + part(0.2)


@seeded
@given(st.integers(0, 400), st.integers(0, 400))
def test_growth_is_the_sum_of_binomials(n, dimension):
    exact = math.log(sum(math.comb(n, i) for i in range(dimension + 1)))
    assert b.log_growth(n=n, vc_dimension=dimension) == pytest.approx(exact, abs=1e-10)


def test_growth_at_extreme_sizes():
    assert b.log_growth(n=10**30, vc_dimension=2) == pytest.approx(math.log(10**60 / 2))
    summed, bounded = (b.log_growth(n=10**9, vc_dimension=10**6 + i) for i in (0, 1))
    assert summed < bounded < 1.00001 * summed


def separable(points, signs):
    rows = -np.array(signs)[:, None] * np.column_stack([points, np.ones(len(points))])
    return optimize.linprog(
        np.zeros(rows.shape[1]), rows, -np.ones(len(rows)), bounds=(None, None)
    ).success


@pytest.mark.parametrize("seed", range(12))
def test_halfspaces_agree_with_linear_programming(seed):
    points = np.random.default_rng(seed).integers(0, 3, (2 + seed % 3, 2))
    ways = sum(separable(points, s) for s in itertools.product([-1, 1], repeat=len(points)))
    assert b.halfspaces_shatter(points * [1e-9, 1e9]) == (ways == 2 ** len(points))
    assert math.log(ways) <= b.log_halfspace_count(n=len(points), dimension=2) + 1e-12


@pytest.mark.parametrize("seed", range(10))
def test_vc_dimension_agrees_with_brute_force(seed):
    labels = np.random.default_rng(seed).random((7, 2 + 5 * seed)) < 0.4
    subsets = (list(s) for k in range(1, 8) for s in itertools.combinations(range(7), k))
    assert b.vc_dimension(labels) == max(
        (len(s) for s in subsets if b.shatters(labels[s])), default=0
    )


def test_intervals_have_vc_dimension_two():
    x = np.arange(12)[:, None]
    low, high = np.triu_indices(13)
    assert b.vc_dimension((low <= x) & (x < high)) == 2


@pytest.mark.parametrize("n", [10, 250])
def test_covering_and_packing_of_constants_on_a_line(n):
    values = np.tile(np.arange(n), (3, 1))
    cover, packing = b.covering_number(values, 1.0), b.packing_number(values, 1.0)
    assert cover.lower <= math.ceil(n / 3) <= cover.upper
    assert packing.lower <= n / 2 <= packing.upper
    assert (cover.lower == cover.upper and packing.lower == packing.upper) == (n == 10)


@pytest.mark.parametrize("kind", ["rademacher", "gaussian"])
def test_stumps_equal_their_enumeration_and_lie_below_the_halfspace_bound(kind):
    x = np.random.default_rng(0).integers(0, 6, (200, 2))
    listed = np.column_stack([np.where(column > t, 1, -1) for column in x.T for t in range(-1, 6)])
    scanned = b.sample_complexity(x, "stumps", kind=kind, random_state=0)
    assert scanned.value == pytest.approx(
        b.sample_complexity(listed, kind=kind, random_state=0).value
    )
    assert scanned.value < b.halfspace_complexity(n=200, dimension=2, kind=kind).value


def test_an_estimate_by_optimisation_is_lower_and_no_bound_takes_it():
    x = np.random.default_rng(0).normal(size=(100, 3))
    found = b.estimate_complexity(DecisionTreeClassifier(max_depth=1), x, random_state=0)
    assert 0.1 < found.estimate < b.sample_complexity(x, "stumps", random_state=0).value
    for bound in (
        partial(b.margin_bound, x[:, 0], delta=0.05),
        partial(b.contraction, lipschitz=1),
        partial(b.network_complexity, layers=[]),
        b.symmetrisation,
    ):
        with pytest.raises(PolytaskError, match="lower estimate"):
            bound(found)


@pytest.mark.parametrize(("a", "sd"), [(-0.3, 0.01), (2, 0.7), (0, 30), (1, 1e-9), (50, 1)])
def test_the_clipped_square_agrees_with_quadrature(a, sd):
    edges = [z for z in ((-1 - a) / sd, (1 - a) / sd) if abs(z) < 9]
    expected = integrate.quad(
        lambda z: min((a + sd * z) ** 2, 1) * stats.norm.pdf(z), -9, 9, points=edges or None
    )[0]
    assert b.gibbs_clipped_square([2 * a], [2 * sd], clip=2)[0] == pytest.approx(expected, abs=1e-7)


@seeded
@given(st.floats(-1e300, 1e300), st.floats(0, 1e300), st.floats(1e-100, 1e100))
def test_expected_losses_stay_in_the_unit_interval(a, sd, clip):
    assert 0 <= b.gibbs_clipped_square([a], [sd], clip=clip)[0] <= 1
    assert 0 <= b.gibbs_error([a], [sd])[0] <= 1


def test_conformal_quantiles_are_infinite_just_below_the_count_they_need():
    assert b.conformal_new_task([[1.0, 2.0, 3.0]] * 19, level=0.95).value == 3
    assert b.conformal_new_task([[1.0]] * 18, level=0.95).is_vacuous
    assert b.conformal_one_task(range(8), level=0.9).value == math.inf


def test_a_task_with_no_rows_counts_in_full():
    tested = b.known_tasks_upper([0.1], [100], delta=0.05).value
    assert b.known_tasks_upper([0.1, 0], [100, 0], delta=0.05).value == pytest.approx(
        (1 + tested) / 2
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: b.kl_upper(mean=math.nan, n=5, delta=0.1), "mean must be from 0 to 1"),
        (lambda: b.kl_upper(mean=0.1, n=2.5, delta=0.1), "n must be a whole number"),
        (lambda: b.kl_upper(mean=0.1, n=5, delta=1), "delta must be above 0 and below 1"),
        (lambda: b.rows_for_one_task(log_capacity=-1, **GOAL), "log_capacity must be"),
        (lambda: b.betting_upper([0.5, 1.2], delta=0.1), "from 0 to 1, not 1.2"),
        (lambda: b.LayeredNetwork((4, 3), (2, 1), weight_limit=1), "the trunk's last, 3"),
        (lambda: b.LayeredNetwork((4, 3), (3, 1), weight_limit=1, activation="relu"), "node_range"),
        (lambda: b.margin_bound([1, 1], b.Complexity(0.1, 500), delta=0.1), "for 500 rows, not 2"),
        (lambda: b.margin_bound([1], b.Complexity(0.1, 1, delta=0.1), delta=0.1), "own, 0.1"),
        (lambda: b.gaussian_kl([0], [[-1]], [0], [[1]]), "positive definite"),
        (
            lambda: b.learning_impedance(n_tasks=2, log_capacity_heads=0, log_capacity_trunk=0),
            "sum",
        ),
    ],
)
def test_invalid_arguments_name_the_condition(call, message):
    with pytest.raises(PolytaskError, match=message):
        call()
