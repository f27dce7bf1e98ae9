"""Trials, amounts, shares, grades and censoring, against SciPy, statsmodels and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.genmod.families import Tweedie as TheirTweedie

from polytask.model.beliefs import Belief, Forecast
from polytask.model.likelihoods import Beta, Binomial, Censored, Ordinal, Tweedie
from polytask.model.likelihoods.base import tails_of
from polytask.model.likelihoods.tweedie import AmountScale
from samples import core_rows

NOISE, SCALE, CUTS = 0.2, AmountScale(0, 1, 1, 1), np.array([-np.inf, -1, 0, 0.4, np.inf])


def their_binomial(y, trials, score):
    return stats.betabinom.logpmf(y, trials, 5 / special.expit(-score), 5 / special.expit(score))


def their_tweedie(y, log_exposure, score):
    exposure, family = np.exp(log_exposure), TheirTweedie(var_power=1.4)
    rate = family.loglike_obs(
        np.array([y / exposure]), np.exp([score]) / exposure, scale=2 / exposure
    )
    return rate[0] - log_exposure * (y > 0)


def their_beta(y, _, score):
    zero, one, mean = special.expit(-2 - score), special.expit(score - 3), special.expit(score)
    between = (1 - zero - one) * stats.beta.pdf(y, 5 * mean, 5 - 5 * mean)
    return np.log({0: zero, 1: one}.get(y, between))


def their_ordinal(y, _, score):
    return np.log(np.diff(stats.norm(score, NOISE**0.5).cdf(CUTS))[y])


def their_censored(y, side, score):
    normal = stats.norm(score, NOISE**0.5)
    return (normal.logcdf, normal.logpdf, normal.logsf)[side + 1](y)


CASES = [
    *((Binomial(), their_binomial, *row) for row in ((0, 1), (3, 10), (700, 2000))),
    *((Tweedie((1.4,)), their_tweedie, *row) for row in ((0, 0), (0.1, 0), (7, 1), (300, 5))),
    *((Beta((-2, 5)), their_beta, y, 0) for y in (0, 0.3, 1)),
    *((Ordinal((-1, 1, 0.4)), their_ordinal, y, 0) for y in (0, 2, 3)),
    *((Censored(), their_censored, 0.8, side) for side in (-1, 0, 1)),
]


@pytest.mark.parametrize(("ours", "theirs", "y", "given"), CASES)
def test_the_density_and_its_sites(ours, theirs, y, given):
    rows = replace(core_rows([1], [y]), given=np.array([[given]], float))
    mean, noise = 0.2 + (given if isinstance(ours, Tweedie) else 0), np.full((1, 1, 1), NOISE)
    found = ours.log_density(rows, np.full((1, 1, 1, 1), mean), noise)
    assert found.item() == pytest.approx(theirs(y, given, mean), abs=1e-5)

    def expected(centre):
        nodes, weights = np.polynomial.hermite_e.hermegauss(30)
        return np.average(
            [theirs(y, given, centre + 0.3 * z) for z in nodes.clip(-8, 8)], weights=weights
        )

    below, at, above = (expected(mean + step) for step in (-1e-2, 0, 1e-2))
    belief = Belief(np.full((1, 1, 1), mean), np.full((1, 1, 1), 0.09))
    assert ours.expected_log_density(rows, belief, noise).item() == pytest.approx(at, abs=1e-4)
    target, precision = (part.item() for part in ours.sites(rows, belief, noise))
    assert precision * (target - mean) == pytest.approx((above - below) / 2e-2, rel=1e-3, abs=1e-4)
    assert precision == pytest.approx((2 * at - above - below) / 1e-4, rel=2e-3)


def draw_successes(score, rng, trials):
    return rng.binomial(trials, rng.beta(5 / special.expit(-score), 5 / special.expit(score)))


def draw_amounts(score, rng):
    return rng.gamma(1.5 * rng.poisson(np.exp(0.6 * score) / 1.2), 0.8 * np.exp(0.4 * score))


def draw_shares(score, rng):
    end, mean = np.digitize(score + rng.logistic(size=len(score)), [-2, 3]), special.expit(score)
    return np.where(end == 1, rng.beta(5 * mean, 5 - 5 * mean), end / 2)


@pytest.mark.parametrize(("mean", "var"), [(-1.5, 1e-6), (0.5, 0.3), (2.0, 1.0)])
@pytest.mark.parametrize(
    ("ours", "draw", "step"),
    [
        (Binomial(np.array([12.0])), lambda *own: draw_successes(*own, 12), 1),
        (Binomial(np.array([5000.0])), lambda *own: draw_successes(*own, 5000), 1),
        (Tweedie((1.4,)), draw_amounts, 0.03),
        (Beta((-2, 5)), draw_shares, 0.005),
    ],
)
def test_the_mean_and_quantiles_are_the_simulated_ones(ours, draw, step, mean, var):
    rng, forecast = np.random.default_rng(0), Forecast(*np.array([[mean], [var], [NOISE]]))
    y = draw(rng.normal(mean, var**0.5, 300_000), rng)
    assert ours.expect(forecast, SCALE) == pytest.approx(y.mean(), rel=0.015)
    assert ours.variance(forecast) == pytest.approx(y.var(), rel=0.05)
    for level in (0.5, 0.9):
        limits = ours.quantiles(tails_of(level), forecast, SCALE)[:, 0]
        assert_allclose(limits, np.quantile(y, tails_of(level)), rtol=0.08, atol=step)
    below, at_most = ours.cdf(middle := np.median(y)[None], forecast, SCALE)[:, 0]
    assert (below, at_most) == pytest.approx([np.mean(y < middle), np.mean(y <= middle)], abs=0.035)


def test_the_chances_of_grades_are_averaged_over_the_belief():
    exact = [
        stats.norm(0.3, 0.7).expect(lambda s, y=y: np.diff(stats.norm(s, NOISE**0.5).cdf(CUTS))[y])
        for y in range(4)
    ]
    forecast = Forecast(*np.array([0.3, 0.49, NOISE]).reshape(3, 1, 1, 1))
    assert_allclose(Ordinal((-1, 1, 0.4)).chances(forecast).ravel(), exact, atol=1e-7)
