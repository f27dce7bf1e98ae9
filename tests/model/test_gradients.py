"""The scales' and the levels' gradients, against differences of dense Gaussian densities."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from polytask.model.beliefs import Scores
from polytask.model.heads import linear
from polytask.model.heads.memory import Outer
from polytask.model.likelihoods import Gaussian
from polytask.training import tuning
from polytask.training.learners.design import fit_design
from polytask.training.learners.levels import level_gradients
from polytask.training.learners.rprop import Rprop
from polytask.training.learners.scales import Scales
from samples import core_rows


def together(group):
    return group[:, None] == group


@pytest.mark.parametrize(("outputs", "landmarks"), [(1, 0), (1, 5), (3, 5)])
def test_the_scales_climb_the_dense_posterior(outputs, landmarks):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 3)) ** [1, 1, 3]
    rows = core_rows([1, 4, 9, 16], rng.normal(size=(outputs, 30)), inputs=x)
    rows = replace(rows, input=np.arange(30) % 20)
    scales = Scales(rows, Gaussian(), fit_design(rows, 9), np.array([0, 0, 1]))
    terms, processes = scales.design(x), (scales.shared, scales.varying)
    parameters = [scales.shared.logs, scales.varying.logs, scales.log_noise, scales.coupling]
    for own in parameters:
        own += 0.3 * rng.normal(size=own.shape)
    scales.coupling *= scales.may_couple
    for process in processes:
        process.place_landmarks(terms.coordinates, landmarks, 0.0, rng)

    def dense_covariances():
        trunk = scales.trunk()
        [basis] = trunk.mean(terms.shared, terms.coordinates)[:, :, rows.input]
        [features] = trunk.features(terms.varying, terms.coordinates)[:, :, rows.input]
        return basis @ basis.mT + features @ features.mT * together(rows.task)

    # The noise's prior has a few rows, with the variance that rows left out have at the start.
    signal, noise = dense_covariances(), scales.noise[0, ..., None]
    hat = np.linalg.solve(signal + noise * np.eye(30), signal)
    left_out = noise.ravel() / (1 - np.einsum("oii->o", hat) / 31)

    def log_posterior(values, parameter):
        parameter.flat = values
        covariances, noise = dense_covariances(), scales.noise.ravel()
        covariances += scales.noise[0, ..., None] * np.eye(30)
        total = sum(map(multivariate_normal.logpdf, rows.y, 0 * rows.y, covariances))
        total -= sum(own.logs**2 @ (0.5 / own.prior_variance) for own in processes)
        total -= tuning.NOISE_ROWS * rows.n_tasks / 2 * (np.log(noise) + left_out / noise).sum()
        total -= 2 * np.log1p(scales.coupling**2 / (3 * 0.25**2)).sum()
        return total - ((scales.log_noise + 2) ** 2).sum() / 50

    masks = [1, 1, 1, scales.may_couple]
    for parameter, found, mask in zip(parameters, scales.gradients(terms), masks, strict=True):
        start = parameter.flatten()
        expected = approx_fprime(start, log_posterior, 1e-7, parameter).reshape(found.shape)
        parameter.flat = start
        assert_allclose(found, expected * mask, atol=1e-3, rtol=1e-4)


def test_the_levels_climb_the_dense_evidence():
    rng = np.random.default_rng(0)
    rows = core_rows([3, 1, 4, 2, 5, 3, 2], rng.normal(size=20))
    features, parents = rng.normal(size=(20, 2)), ([0, 0, 1, 2, 2, 2, 3], [0, 0, 1, 1])
    outer = [Outer(np.array(parent), ()) for parent in parents]
    groups = [rows.task, middle := outer[0].parent[rows.task], outer[1].parent[middle]]

    def log_evidence(logs):
        covariance = np.eye(20) + 100 * np.outer(features[:, 0], features[:, 0])
        for group, variance in zip(groups, np.exp(2 * logs).reshape(3, 2), strict=True):
            covariance += features * variance @ features.T * together(group)
        return multivariate_normal.logpdf(rows.y[0], cov=covariance)

    scores = Scores.of(np.c_[np.zeros(20), features][None, None], rows)
    sums, logs = linear.absorb(rows, scores, Gaussian(), np.ones((1, 1, 1))), rng.normal(size=6)
    found = level_gradients(sums, np.exp(logs).reshape(3, 1, 1, 1, 2), outer)
    assert_allclose(found.ravel(), approx_fprime(logs, log_evidence, 1e-6), atol=1e-4)


def test_rprop_finds_a_top_whatever_its_steepness():
    place, top = np.zeros(3), np.array([2.0, -0.7, 0.1])
    climber = Rprop(place, first=0.3, least=1e-6, most=0.7)
    gains = [climber.climb((top - place) * [1e6, 1, 1e-6]) for _ in range(60)]
    assert_allclose(place, top, atol=1e-3)
    assert 0 <= gains[-1] < 1e-4 * gains[0]
