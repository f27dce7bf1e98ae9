"""Where the true risk is known, no bound fails more often than its delta."""

import numpy as np
import pytest
from scipy import stats

from polytask import bounds as b

DELTA = 0.1


def failure_rate(fails, trials=300):
    return np.mean([fails(np.random.default_rng(seed)) for seed in range(trials)])


def rare_bad_tasks(rng, n_tasks=100):
    """Errors and sizes of tasks whose mean risk is 0.101."""
    sizes = rng.integers(5, 41, n_tasks)
    return rng.binomial(sizes, np.where(rng.random(n_tasks) < 0.06, 0.9, 0.05)), sizes


@pytest.mark.parametrize(
    "upper",
    [
        lambda x: b.betting_upper(x, delta=DELTA),
        lambda x: b.bernstein_upper(x, delta=DELTA),
        lambda x: b.kl_upper(mean=x.mean(), n=len(x), delta=DELTA),
    ],
)
def test_bounds_over_tasks_hold(upper):
    assert failure_rate(lambda rng: upper(np.divide(*rare_bad_tasks(rng))).value < 0.101) <= DELTA


def test_treating_a_tasks_rows_as_independent_fails():
    def fails(rng):
        errors, sizes = map(np.sum, rare_bad_tasks(rng))
        return b.kl_upper(mean=errors / sizes, n=sizes, delta=DELTA).value < 0.101

    assert failure_rate(fails) > 2 * DELTA


def test_the_known_tasks_bound_holds_where_the_small_tasks_are_the_bad_ones():
    sizes, risks = np.repeat([1, 200], 15), np.repeat([0.4, 0.02], 15)

    def fails(rng):
        return (
            b.known_tasks_upper(rng.binomial(sizes, risks) / sizes, sizes, delta=DELTA).value < 0.21
        )

    assert failure_rate(fails) <= DELTA


@pytest.mark.parametrize("transfer", [False, True])
def test_baxters_sizes_hold_for_a_finite_family(transfer):
    """20 trunks with 5 heads each; a task is one of 4 types, which sets every pair's risk."""
    risks = np.random.default_rng(0).uniform(0, 0.5, (4, 20, 5))
    goal = {"alpha": 0.4, "nu": 0.2, "delta": DELTA, "log_capacity_trunk": np.log(20)}
    n = b.tasks_for_transfer(**goal).value if transfer else 6
    m = b.rows_per_task(n_tasks=n, log_capacity_heads=np.log(5), transfer=transfer, **goal).value

    def fails(rng, m=m):
        own = risks[rng.integers(4, size=n)]
        seen = rng.binomial(m, own) / m
        chosen = np.take_along_axis(own, seen.argmin(2, keepdims=True), 2)[..., 0]
        true, empirical = (risks.min(2) if transfer else chosen).mean(0), seen.min(2).mean(0)
        return (np.abs(true - empirical) / (0.2 + true + empirical)).max() > 0.4

    assert failure_rate(fails, 4 if transfer else 100) <= DELTA
    assert transfer or failure_rate(lambda rng: fails(rng, m=2), 100) > DELTA


def test_enough_tasks_make_the_distance_accurate():
    x = np.linspace(0, 1, 8)
    gaps = np.abs(x[:, None] - x)
    n = b.tasks_for_distance(n_inputs=8, accuracy=0.05, delta=DELTA).value
    assert (
        failure_rate(
            lambda rng: np.abs((rng.random(n) < 0.5).mean() * gaps - gaps / 2).max() > 0.05
        )
        <= DELTA
    )


def test_mcdiarmid_is_above_the_binomial_tail():
    tail = b.mcdiarmid_log_tail(deviation=0.1, differences=[0.01] * 100)
    assert stats.binom.logsf(59, 100, 0.5) < tail


def test_simulated_complexity_is_above_the_true_one():
    true = np.abs(2 * np.arange(21) - 20) @ stats.binom.pmf(np.arange(21), 20, 0.5) / 20

    def fails(rng):
        options = {"draws": 30, "delta": DELTA, "random_state": rng}
        return b.sample_complexity(np.ones((20, 1)), **options).value < true

    assert failure_rate(fails) <= DELTA


def linear_task(rng, n):
    """Features, labels, a fitted head, and the true error of a Gaussian around any head."""
    y = rng.choice([-1, 1], n)
    z = rng.normal(size=(n, 4)) + np.outer(y, [2, 0, 0, 0])
    head = y @ z / np.linalg.norm(y @ z)
    return z, y, head, stats.norm.cdf(-2 * head[0])


@pytest.mark.parametrize("which", ["margin", "head"])
def test_margin_bounds_hold_and_are_not_vacuous(which):
    def fails(rng):
        z, y, head, error = linear_task(rng, 1000)
        if which == "head":
            bound = b.head_margin_bound(z, y, head, typical_margin=1, typical_radius=1, delta=DELTA)
        else:
            complexity = b.sample_complexity(z, "l2_ball", draws=50, random_state=rng)
            bound = b.margin_bound(y * (z @ head), complexity, delta=DELTA)
        assert not bound.is_vacuous
        return bound.value < error

    assert failure_rate(fails, 50) <= DELTA


def test_pac_bayes_holds_for_a_head_fitted_to_the_same_rows():
    def fails(rng):
        z, y, head, _ = linear_task(rng, 60)
        risk = b.gibbs_error(y * (z @ (3 * head)), np.linalg.norm(z, axis=1)).mean()
        kl = b.gaussian_kl(3 * head, np.eye(4), np.zeros(4), np.eye(4))
        drawn = 3 * head + rng.normal(size=(500, 4))
        true = stats.norm.cdf(-2 * drawn[:, 0] / np.linalg.norm(drawn, axis=1)).mean()
        return b.pac_bayes_upper(gibbs_risk=risk, kl=kl, n=60, delta=DELTA).value < true

    assert failure_rate(fails, 100) <= DELTA


def test_conformal_quantiles_cover_where_small_tasks_are_noisier():
    def misses(rng):
        sizes = rng.choice([2, 30], 30)
        scores = [rng.exponential(10 / size, size) for size in sizes]
        one = b.conformal_one_task(rng.exponential(size=12), level=0.8).value
        known = b.conformal_known_tasks(scores, level=0.8).value
        new = b.conformal_new_task(scores, level=0.8).value
        pooled = b.conformal_one_task(np.concatenate(scores), level=0.8).value
        beyond = [np.exp(-q * np.array([2, 30]) / 10).mean() for q in (new, pooled)]
        return np.exp(-one), np.exp(-known * sizes / 10).mean(), *beyond

    *valid, pooled = np.mean([misses(np.random.default_rng(seed)) for seed in range(300)], axis=0)
    assert all(0.12 < rate <= 0.2 for rate in valid)
    assert pooled > 0.3
