"""The closed forms and hand-derived gradients, against dense Gaussian densities and autograd."""

import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from polytask.model.beliefs import Scores, Sites
from polytask.model.heads import linear as heads
from polytask.model.likelihoods import Gaussian
from polytask.training.learners.evidence import evidence, learn_prior, standardising
from polytask.training.learners.feed import evidence_gradient
from samples import core_rows
from tensors import to_numpy, to_torch

SIZES = [[6], [2, 1, 2, 2, 2], [4, 4, 4], [1, 2, 3, 90], [1] * 30 + [70]]


def case(sizes, outputs=2, n_inputs=25):
    rng = np.random.default_rng(len(sizes))
    n = sum(sizes)
    rows = core_rows(sizes, rng.normal(size=(outputs, n)), input=rng.integers(n_inputs, size=n))
    basis, features = (
        torch.tensor(rng.normal(size=(outputs, n_inputs, width)), requires_grad=True)
        for width in (5, 3)
    )
    rows, precision = to_torch((rows, rng.uniform(0.5, 4, (1, outputs, n))))
    return rows, basis, features, Sites(rows.y[None], precision)


def within_tasks(rows, features):
    own = features[:, rows.input]
    return own @ own.mT * (rows.task[:, None] == rows.task)


@pytest.mark.parametrize("sizes", SIZES)
def test_evidence_gradients_and_beliefs_match_the_dense_gaussian(sizes):
    rows, basis, features, sites = case(sizes)
    prior = basis[:, rows.input] @ basis[:, rows.input].mT + within_tasks(rows, features)
    covariance = prior + torch.diag_embed(1 / sites.precision[0])
    dense = MultivariateNormal(torch.zeros_like(rows.y), covariance).log_prob(rows.y).sum()
    dense.backward()

    found = to_torch(evidence(*to_numpy((rows, basis, features, sites))))
    assert_close(found.log_evidence + 0.5 * (sites.precision / math.tau).log().sum(), dense)
    assert_close(found.basis_gradient, basis.grad)
    assert_close(found.features_gradient, features.grad)
    gain = prior @ covariance.inverse()
    assert_close(found.belief.mean[0], (gain @ rows.y[..., None])[..., 0])
    assert_close(found.belief.var[0], (prior - gain @ prior).diagonal(dim1=1, dim2=2))


def test_single_precision_gives_nearly_the_same_evidence():
    rows, basis, features, sites = to_numpy(case([1, 2, 3, 90]))
    fine, rough = (
        evidence(rows, basis.astype(dtype), features.astype(dtype), sites) for dtype in ("f8", "f4")
    )
    assert rough.basis_gradient.dtype == rough.features_gradient.dtype == np.float32
    assert_close(rough, fine, atol=2e-3, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("sizes", SIZES)
def test_a_trunks_gradient_is_that_of_the_dense_gaussian(sizes):
    rows, outputs, _, sites = case(sizes)
    covariance = within_tasks(rows, outputs[..., 1:]) + torch.diag_embed(1 / sites.precision[0])
    MultivariateNormal(outputs[:, rows.input, 0], covariance).log_prob(rows.y).sum().backward()
    rows, at, sites = to_numpy((rows, outputs[None], sites))
    assert_close(evidence_gradient(rows, at, sites, lambda _: sites)[0], outputs.grad.numpy())


def sums_of(sizes, features, y, noise):
    rows = core_rows(sizes, y)
    scores = Scores.of(np.c_[0 * y, features][None, None], rows)
    return heads.absorb(rows, scores, Gaussian(), np.full((1, 1, 1), noise))


def test_a_head_is_ridge_regression():
    rng = np.random.default_rng(0)
    features, y = rng.normal(size=(20, 4)), rng.normal(size=20)
    ridge = Ridge(alpha=0.25, fit_intercept=False).fit(features, y)
    head = heads.condition(sums_of([20], features, y, 0.25))
    assert_close(head.mean[0, 0, 0], ridge.coef_)


def test_collinear_noise_free_features_still_factorise():
    x = np.linspace(-100, 100, 5000)
    head = heads.condition(sums_of([5000], np.c_[x, x, x], 3 * x, 1e-10))
    assert head.mean.sum().item() == pytest.approx(3)


def test_the_prior_is_learnt_from_how_tasks_vary():
    rng = np.random.default_rng(0)
    root = np.array([[2.0, 0], [1, 0.3]])
    features, true = rng.normal(size=(4000, 5, 2)), rng.normal(size=(4000, 2)) @ root.T
    y = np.einsum("trw,tw->tr", features, true) + 0.1 * rng.normal(size=(4000, 5))
    learnt = learn_prior(sums_of([5] * 4000, features.reshape(-1, 2), y.ravel(), 0.01))
    assert_close(learnt[0, 0], root @ root.T, atol=0.15, rtol=0)


def test_standardising_moves_the_heads_mean_and_spread_into_the_trunk():
    rng = np.random.default_rng(0)
    centre, root = np.array([1.5, -0.7]), np.array([[2.0, 0], [1, 0.3]])
    features, true = rng.normal(size=(4000, 5, 2)), centre + rng.normal(size=(4000, 2)) @ root.T
    y = np.einsum("trw,tw->tr", features, true) + 0.1 * rng.normal(size=(4000, 5))
    change = standardising(sums_of([5] * 4000, features.reshape(-1, 2), y.ravel(), 0.01), 3)
    assert_close(change[0, 0], np.r_[[[1, 0, 0]], np.c_[centre, root]], atol=0.08, rtol=0)


def test_one_huge_task_costs_the_tiny_ones_little_padding():
    rows = core_rows([2] * 1000 + [20_000], np.zeros(22_000))
    assert rows.blocks.pad(rows.weight).size < 2 * len(rows)


def test_batches_hold_whole_tasks_and_every_row_once():
    rows = core_rows([1, 7, 30, 12, 250, 3, 40], np.zeros(343))
    batches = rows.batches(np.random.default_rng(0), 100)
    assert sorted(np.concatenate([batch.origin for batch in batches])) == list(range(343))
    homes = np.bincount(np.concatenate([np.unique(rows.task[b.origin]) for b in batches]))
    assert (homes[rows.sizes <= 100] == 1).all()
