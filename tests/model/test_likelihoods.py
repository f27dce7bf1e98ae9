"""Each likelihood's evidence and posterior, against quadrature over one task's head."""

import numpy as np
import pytest
from scipy import special, stats

from polytask.model import likelihoods
from polytask.model.beliefs import Forecast, Scores
from polytask.model.heads import linear as heads
from samples import core_rows

FEATURE = np.array([1.0, 0.6, -0.8, 0.3, 1.2, -0.4])
MEAN = np.array([0.2, -0.1, 0.4, 0.0, 0.3, -0.2])
NOISE = 0.5
NUMBERS, COUNTS = [1.1, 0.2, -0.5, 0.6, 1.6, 4.0], [3, 1, 0, 2, 6, 0]

CASES = {
    "gaussian": (likelihoods.Gaussian(), NUMBERS, lambda y, s: stats.norm.logpdf(y, s, NOISE**0.5)),
    "student": (likelihoods.StudentT(), NUMBERS, lambda y, s: stats.t.logpdf(y, 4, s, NOISE**0.5)),
    "bernoulli": (
        likelihoods.Bernoulli(),
        [1, 1, 0, 0, 1, 1],
        lambda y, s: stats.bernoulli.logpmf(y, special.expit(s)),
    ),
    "poisson": (likelihoods.Poisson(), COUNTS, lambda y, s: stats.poisson.logpmf(y, np.exp(s))),
    "negative binomial": (
        likelihoods.NegativeBinomial(),
        COUNTS,
        lambda y, s: stats.nbinom.logpmf(y, 1 / NOISE, 1 / (1 + NOISE * np.exp(s))),
    ),
}
# How far the variational bound may lie below the evidence, and the errors in mean and deviation.
SLACK = {"gaussian": (1e-6, 1e-6, 1e-6), "student": (0.2, 0.03, 0.08)}


def categorical(classes):
    return likelihoods.Categorical(
        classes, likelihoods.Categorical(classes).first_shape([], classes)
    )


def solve(likelihood, y):
    """The variational bound, and each output's head: its mean and its deviation."""
    rows = core_rows([len(FEATURE)], y)
    outputs = np.tile(np.c_[MEAN, FEATURE], (1, len(rows.y), 1, 1))
    scores, noise = Scores.of(outputs, rows), np.full((1, len(rows.y), 1), NOISE)
    head = heads.condition(heads.absorb(rows, scores, likelihood, noise))
    density = likelihood.expected_log_density(rows, heads.believe(rows, scores, head), noise)
    mean, deviation = head.mean.ravel(), head.root.ravel()
    divergence = np.sum((deviation**2 + mean**2 - 1) / 2 - np.log(deviation))
    return float(density.sum()) - divergence, mean, deviation


def integrate(points, log_likelihood, cell):
    log_joint = log_likelihood + stats.norm.logpdf(points).sum(1)
    weight = special.softmax(log_joint)
    mean = weight @ points
    return special.logsumexp(log_joint) + np.log(cell), mean, (weight @ (points - mean) ** 2) ** 0.5


@pytest.mark.parametrize("name", CASES)
def test_against_quadrature(name):
    likelihood, y, log_density = CASES[name]
    points = np.arange(-7, 7, 0.002)[:, None]
    exact = integrate(points, log_density(y, MEAN + points * FEATURE).sum(1), 0.002)
    bound, mean, deviation = solve(likelihood, y)
    slack = SLACK.get(name, (0.01, 0.005, 0.01))
    assert exact[0] - slack[0] < bound < exact[0] + 1e-6
    assert mean == pytest.approx(exact[1], abs=slack[1])
    assert deviation == pytest.approx(exact[2], abs=slack[2])


def test_softmax_against_quadrature():
    y = np.eye(3)[[0, 0, 2, 1, 0, 2]].T
    points = np.stack(np.meshgrid(*[np.arange(-4.5, 4.5, 0.2)] * 3), -1).reshape(-1, 3)
    log_chances = special.log_softmax(points[..., None] * FEATURE, axis=1)
    exact = integrate(points, (log_chances * y).sum((1, 2)), 0.2**3)
    bound, mean, deviation = solve(categorical(3), y)
    # The classes' heads are taken to be independent, which narrows each of them.
    assert exact[0] - 0.15 < bound < exact[0]
    assert mean == pytest.approx(exact[1], abs=0.02)
    assert deviation == pytest.approx(exact[2], abs=0.07)


def test_probabilities_are_averaged_over_the_belief():
    exact = stats.norm(1, 2).expect(special.expit)
    belief = Forecast(np.ones((1, 1, 1)), np.full((1, 1, 1), 4.0), 0)
    assert likelihoods.Bernoulli().chances(belief)[0, 1, 0] == pytest.approx(exact, abs=1e-6)
    pair = Forecast(np.array([[[0.0], [1.0]]]), np.full((1, 2, 1), 2.0), 0)
    assert categorical(2).chances(pair)[0, 1, 0] == pytest.approx(exact, abs=2e-3)
