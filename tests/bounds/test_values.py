"""Each formula against a value computed separately, in arbitrary precision."""

import math
from functools import partial

import numpy as np
import pytest

from polytask import bounds as b
from polytask.bounds.margins import margin_terms
from polytask.bounds.monte_carlo import simulated_upper

GOAL = {"alpha": 0.1, "nu": 0.1, "delta": 0.05}
SHARED = {"log_capacity_heads": 10, "log_capacity_trunk": 500}
NET = b.LayeredNetwork((10, 3, 2), (2, 2, 1), weight_limit=20)
NET_PARTS = {
    "log_capacity_heads": NET.log_capacity_heads,
    "log_capacity_trunk": NET.log_capacity_trunk,
}
R, G = (b.Complexity(0.01, 10_000, kind) for kind in ("rademacher", "gaussian"))
PATTERN = [0, 0.1, 0.3, 0.05, 0.05]
SCORES = [[1, 2], [3, 4, 5, 6], [7], [8, 9, 10]]
betting = partial(b.betting_upper, delta=0.05, shuffle=False)
known = partial(b.known_tasks_upper, [0.1, 0.2, 0.05, 0], delta=0.05)
tail = partial(b.log_failure_probability, alpha=0.1, nu=0.1)


def threshold(bound):
    assert bound.value == math.floor(bound.terms["threshold"]) + 1
    return bound.terms["threshold"]


def margin(complexity):
    """With a ramp loss of 0.05 at the third margin, 1/4, which is then the best."""
    bound = b.margin_bound(np.repeat([-1, 0.25], [500, 9500]), complexity, delta=0.05)
    assert bound.terms["margin"] == 0.25
    return bound


def head_margin(feature_limit):
    features, labels = np.tile([[1, 3**0.5]], (1000, 1)), np.repeat([-1, 1], [50, 950])
    sizes = {"typical_margin": 1, "typical_radius": 1, "feature_limit": feature_limit}
    return b.head_margin_bound(features, labels, [1, 0], delta=0.05, **sizes)


def network(activation, bias=0, **options):
    return b.network_complexity(G, [b.Layer(2, bias, activation)] * 2, **options)


VALUES = {
    "d_nu": (lambda: b.d_nu(0.1, 0.3, 0.1), 0.4),
    "d_nu, lower": (lambda: b.risk_interval(empirical_risk=0.1, alpha=0.2, nu=0.1)[0], 0.05),
    "d_nu, upper": (lambda: b.risk_interval(empirical_risk=0.1, alpha=0.2, nu=0.1)[1], 0.175),
    "Theorem 2.1": (lambda: tail(n_rows=500_000, log_capacity=50), -11.113706),
    "Theorem B.6": (lambda: tail(n_rows=125_000, n_tasks=100, log_capacity=1500), -61.113706),
    "(2.4)": (lambda: threshold(b.rows_for_one_task(log_capacity=50, **GOAL)), 435056.21),
    "(3.10), 1 task": (lambda: threshold(b.rows_per_task(n_tasks=1, **SHARED, **GOAL)), 4115056.2),
    "(3.10)": (lambda: threshold(b.rows_per_task(n_tasks=100, **SHARED, **GOAL)), 120350.56),
    "Lemma 3.3": (
        lambda: threshold(b.rows_per_task(n_tasks=100, transfer=True, **SHARED, **GOAL)),
        481624.06,
    ),
    "Lemma 3.7": (
        lambda: threshold(b.tasks_for_transfer(log_capacity_trunk=500, **GOAL)),
        16162406,
    ),
    "Theorem 3.9": (
        lambda: threshold(b.family_rows_per_task(n_tasks=100, log_capacity=2000, **GOAL)),
        160350.56,
    ),
    "Theorem 3.10": (
        lambda: threshold(
            b.family_rows_per_task(n_tasks=100, log_capacity=2000, transfer=True, **GOAL)
        ),
        641624.06,
    ),
    "impedance": (lambda: b.learning_impedance(n_tasks=100, **SHARED), 0.029411765),
    "Theorem C.10": (lambda: b.log_capacity_shared(n_tasks=100, **SHARED), 1500),
    "Theorem C.3": (lambda: b.log_capacity(0.01, pseudo_dimension=11), 72.766398),
    "Theorem C.3, coarse": (lambda: b.log_capacity(0.9, pseudo_dimension=1), 3.0786121),
    "network": (lambda: NET.log_capacity(0.01), 713.93333),
    "network's trunk": (lambda: NET.log_capacity_trunk(0.01), 600.73745),
    "network's heads": (lambda: NET.log_capacity_heads(0.01), 89.626202),
    "network, closed form": (lambda: NET.log_capacity_closed_form(0.01), 1569.0979),
    "network's rows": (
        lambda: threshold(b.rows_per_task(n_tasks=21, heads_share=0.5, **NET_PARTS, **GOAL)),
        1190462.9,
    ),
    "McDiarmid": (lambda: b.mcdiarmid_log_tail(deviation=0.05, differences=[1e-3] * 1000), -5),
    "Rademacher from Gaussian": (lambda: G.to("rademacher"), 0.012533141),
    "Gaussian from Rademacher": (lambda: R.to("gaussian"), 0.044505028),
    "symmetrisation": (lambda: b.symmetrisation(G), 2 * 0.012533141),
    "contraction": (lambda: b.contraction(R, lipschitz=4), 0.08),
    "margin": (lambda: margin(R), 0.14655391),
    "margin, sample": (lambda: margin(b.Complexity(0.01, 10_000, of_sample=True)), 0.17966173),
    "margin, Gaussian": (lambda: margin(G), 0.16681904),
    "tanh network": (lambda: network("tanh"), 0.04),
    "ReLU network": (lambda: network("relu"), 0.16),
    "logistic network": (lambda: network("logistic", bias=1), 0.011476201),
    "skip connections": (lambda: network("tanh", skip_connections=True), 0.25),
    "Sauer": (lambda: b.log_growth(n=100, vc_dimension=3), 12.024257),
    "Sauer, few points": (lambda: b.log_growth(n=2, vc_dimension=5), 1.3862944),
    "Cover": (lambda: b.log_halfspace_count(n=100, dimension=2), 9.2004920),
    "half-spaces": (
        lambda: b.halfspace_complexity(n=1000, dimension=2, kind="gaussian"),
        0.16621981,
    ),
    "coordinates": (
        lambda: b.coordinate_complexity(n=1000, dimension=10, input_limit=1),
        0.07740455,
    ),
    "kl": (lambda: b.kl_upper(mean=0.1, n=100, delta=0.05), 0.18882934),
    "kl, no errors": (lambda: b.kl_upper(mean=0, n=30, delta=0.05), 0.095033853),
    "known tasks, unequal": (lambda: known([10, 50, 200, 40]), 0.20600103),
    "known tasks, equal": (lambda: known([100] * 4), 0.12617082),
    "betting, 30": (lambda: betting(PATTERN * 6), 0.19406798),
    "betting, 100": (lambda: betting(PATTERN * 20), 0.13371229),
    "betting, zeros": (lambda: betting([0] * 30), 0.096441854),
    "Bernstein": (lambda: b.bernstein_upper(PATTERN * 20, delta=0.05), 0.21557458),
    "head margin, declared": (lambda: head_margin(2), 0.24443983),
    "head margin, sample": (lambda: head_margin(None), 0.38033726),
    "Gaussian KL": (
        lambda: b.gaussian_kl(
            [1, -0.5], [[0.2, 0.05], [0.05, 0.1]], [0.5, 0], [[1, 0.3], [0.3, 0.5]]
        ),
        1.4245391,
    ),
    "PAC-Bayes": (lambda: b.pac_bayes_upper(gibbs_risk=0.1, kl=3, n=100, delta=0.05), 0.27095445),
    "clipped square": (lambda: b.gibbs_clipped_square([0.3], [0.5], clip=1)[0], 0.29429889),
    "conformal, one task": (lambda: b.conformal_one_task(range(1, 20), level=0.9), 18),
    "conformal, known": (lambda: b.conformal_known_tasks(SCORES, level=0.6), 9),
    "conformal, new": (lambda: b.conformal_new_task(SCORES, level=0.65), 8),
    "simulated signs": (lambda: simulated_upper(0.05, 400**-0.5, 1000, 0.01), 0.054798526),
    "simulated normals": (lambda: simulated_upper(0.05, 0.04, 1000, 0.01), 0.053838821),
}


@pytest.mark.parametrize(("compute", "expected"), VALUES.values(), ids=VALUES)
def test_reference_value(compute, expected):
    assert float(compute()) == pytest.approx(expected, rel=1e-7)


def test_an_l2_ball_has_its_exact_complexity_and_the_heads_bound_on_it():
    from polytask.bounds.monte_carlo import _l2_ball

    z = np.array([[1.0, 0], [0, 2], [1, 1]])
    signs = np.array(np.meshgrid(*[[-1.0, 1]] * 3)).reshape(3, -1).T
    assert _l2_ball(z).supremum(signs).mean() / 3 == pytest.approx(0.82013494, rel=1e-7)
    sizes = {"typical_margin": 1, "typical_radius": 1}
    terms = b.head_margin_bound(z, [1, 1, 1], [1, 0], delta=0.05, **sizes).terms
    assert terms["complexity"] * terms["margin"] / 2 == pytest.approx(0.88191710, rel=1e-7)


def test_the_shipped_margin_bound_is_below_the_printed_ones():
    shipped = sum(margin_terms(0.05, R, 0.25, math.log(12 / 0.05)).values())
    assert shipped < min(0.25198507, 0.41198507)  # Fan & Wang's Theorems 1 and 2
