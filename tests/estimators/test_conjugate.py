import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from polytask.joint.conjugate import conjugate_gradients, free_weights, line_search


def test_each_line_search_finds_its_own_minimum_from_near_or_far():
    least = torch.tensor([1e-3, 0.7, 40.0, 5.0]).double()

    def along(step):
        return (step / least - 1).cosh()

    found = line_search(along, along(0 * least), torch.tensor([0.01, 1, 0.1, 0]).double())
    assert_allclose(found, [*least[:3], 0], rtol=0.05)


def test_a_clipped_weight_is_released_when_the_gradient_points_back():
    weights, gradient = torch.tensor([[20.0, 20, -20, -20, 3], [-1, 1, -1, 1, -1]])
    assert free_weights(weights, gradient, torch.tensor(20)).tolist() == [0, 1, 1, 0, 1]


def test_clipped_descent_agrees_with_bounded_least_squares():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, 12, 5)), 4 * rng.normal(size=(3, 12))

    def objective(weights):
        error = ((torch.tensor(a) @ weights[..., None])[..., 0] - torch.tensor(b)).square().sum(-1)
        return error, error < 0

    start = torch.tensor(rng.uniform(-1, 1, (2, 3, 5)))
    found = conjugate_gradients(objective, start, torch.ones(5).double())
    expected = np.array([lsq_linear(*own, bounds=(-1, 1)).x for own in zip(a, b, strict=True)])
    assert (np.abs(expected) > 0.999).any()
    assert_allclose(found, [expected, expected], atol=0.02)
