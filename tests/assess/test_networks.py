import math

import numpy as np
import pytest
import torch
from sklearn.neural_network import MLPClassifier
from torch import nn

from polytask import PolytaskError, network_bound


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return np.clip(rng.normal(0, 0.3, (n, 2)) + np.outer(2 * y - 1, [0.7, 0]), -1, 1), y


def linear(weight, bias=None):
    layer = nn.Linear(len(weight[0]), len(weight), bias=bias is not None)
    layer.load_state_dict(
        {"weight": torch.tensor(weight)} | ({"bias": torch.tensor(bias)} if bias else {})
    )
    return layer


def test_the_bound_matches_a_calculation_by_hand():
    x, y = np.tile([[1.0, 0], [-1, 0]], (50_000, 1)), np.tile([1, 0], 50_000)
    network = nn.Sequential(
        linear([[1.5, 0.0]]), nn.Tanh(), nn.Dropout(), linear([[3.0]]), nn.Sigmoid()
    )
    bound = network_bound(network, x, y, input_limit=1)
    complexity = 2 * 4 * math.sqrt(2 * math.log(4) / 1e5)  # the norms round up to 2 and 4
    confidence = math.sqrt(
        math.log(2 * 3 * (2 * 3) * (3 * 4) / 0.05) / 2e5
    )  # at the second margin, 2
    assert bound.value == pytest.approx(2 * complexity / 2 + confidence)
    assert network.training


def test_a_trained_mlp_gets_a_bound_above_its_true_error_and_equal_to_its_torch_twin():
    x, y = rows(20_000)
    mlp = MLPClassifier((2,), "tanh", alpha=0.5, learning_rate_init=0.05, random_state=0).fit(
        x[:2000], y[:2000]
    )
    bound = network_bound(mlp, x, y)
    assert 1 - mlp.score(*rows(20_000, seed=1)) < bound.value < 0.5
    first, last = (
        linear(w.T.tolist(), b.tolist()) for w, b in zip(mlp.coefs_, mlp.intercepts_, strict=True)
    )
    assert network_bound(nn.Sequential(first, nn.Tanh(), last), x, y).value == pytest.approx(
        bound.value, rel=1e-5
    )


def test_two_outputs_count_by_their_difference():
    one, two = nn.Sequential(linear([[2.0, 0]])), nn.Sequential(linear([[-1.0, 1], [1, 1]]))
    assert network_bound(two, *rows(500)).value == network_bound(one, *rows(500)).value


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)], {}, "Layer 1, BatchNorm1d"),
        ([nn.Linear(2, 3), nn.GELU(), nn.Linear(3, 1)], {}, "Layer 1, GELU"),
        ([nn.Linear(2, 3)], {}, "two classes"),
        ([nn.Linear(2, 1)], {"input_limit": 0.5}, "every input must be from 0 to 0.5"),
    ],
)
def test_what_the_theorem_does_not_cover_is_refused(layers, options, message):
    with pytest.raises(PolytaskError, match=message):
        network_bound(nn.Sequential(*layers), *rows(50), **options)
