"""The network's hand-written gradient and optimiser, against differences and against PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from torch import nn
from torch.nn.functional import silu

from polytask.model.likelihoods import Gaussian
from polytask.training.learners.adam import AdamW
from polytask.training.learners.base import Job
from polytask.training.learners.network import Network
from polytask.training.learners.torch_trunks import Module, NetworkOnDevice
from samples import core_rows

CPU = torch.device("cpu")


@pytest.fixture(params=[1, 3])
def job(request, monkeypatch):
    monkeypatch.setattr("polytask.training.tuning.NARROW", 5)
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(request.param, 12)), rng.integers(4, size=(12, 2)) - 1.5
    rows = core_rows([2] * 6, y, inputs=x)
    return Job.of(rows, np.arange(2), Gaussian(), rng, print, 6)


def shaken(network):
    """Move the weights off their start, at which the skip is 0."""
    rng = np.random.default_rng(1)
    for weight in network.weights:
        torch.as_tensor(weight).add_(torch.as_tensor(rng.normal(0, 0.3, weight.shape)))
    return network


def test_the_gradient_is_that_of_finite_differences(job):
    network = shaken(Network(job))
    network.weights = [weight.astype(float) for weight in network.weights]
    x = network.prepare(job.rows.inputs)
    outputs, pull_back = network.run(x)
    direction = np.random.default_rng(2).normal(size=outputs.shape)

    def loss(values, weight):
        weight.flat = values
        return np.sum(network.run(x)[0] * direction)

    for weight, found in zip(network.weights, pull_back(direction), strict=True):
        start = weight.flatten()
        assert_allclose(found.ravel(), approx_fprime(start, loss, 1e-7, weight), atol=1e-4)
        weight.flat = start


@pytest.mark.parametrize("start", [Network, lambda job: NetworkOnDevice(job, CPU)])
def test_the_outputs_and_the_gradient_are_those_of_autograd(job, start):
    network = shaken(start(job))
    outputs, pull_back = network.run(x := network.prepare(job.rows.inputs))
    weights = [torch.as_tensor(weight).double().requires_grad_() for weight in network.weights]
    entry, second, bias, readout = weights
    first, skip = (entry @ torch.as_tensor(x).double().T).tensor_split([5], 1)
    flat = readout @ silu(second @ silu(first) + bias) + skip
    expected = flat.unflatten(1, (len(job.rows.y), -1)).mT
    assert_allclose(outputs, expected.detach(), atol=1e-5)
    direction = np.random.default_rng(2).normal(size=outputs.shape).astype(np.float32)
    expected.backward(torch.as_tensor(direction).double())
    for weight, found in zip(weights, pull_back(direction), strict=True):
        assert_allclose(found, weight.grad, atol=1e-4)


def test_a_modules_gradient_is_that_of_autograd_through_its_readout(job):
    network = shaken(Module(job, nn.Sequential(nn.LazyLinear(4), nn.Tanh()).double(), CPU))
    outputs, pull_back = network.run(x := network.prepare(job.rows.inputs), training=True)
    direction = np.random.default_rng(2).normal(size=outputs.shape)
    weights = [
        torch.as_tensor(weight).double().clone().requires_grad_() for weight in network.weights
    ]
    readout, bias, *layers = weights
    hidden = torch.tanh(torch.stack(layers[::2]) @ x.T + torch.stack(layers[1::2])[..., None])
    expected = (readout @ hidden + bias).unflatten(1, (len(job.rows.y), -1)).mT
    expected.backward(torch.as_tensor(direction))
    for weight, found in zip(weights, pull_back(direction), strict=True):
        assert_allclose(found, weight.grad, atol=1e-8)


@pytest.mark.parametrize("start", [Network, lambda job: Module(job, nn.LazyLinear(3), CPU)])
def test_the_frozen_trunk_gives_the_outputs_times_the_change(job, start):
    network = shaken(start(job))
    outputs, _ = network.run(network.prepare(job.rows.inputs))
    side = outputs.shape[-1]
    change = np.random.default_rng(2).normal(size=(*outputs.shape[:2], side, side))
    assert_allclose(network.trunk(change)(job.rows.inputs), outputs @ change, atol=1e-4)


def test_adamw_takes_the_steps_of_pytorchs():
    weight = np.random.default_rng(0).normal(size=7)
    theirs = torch.tensor(weight, requires_grad=True)
    ours = AdamW([weight], 0.05, 0.1)
    reference = torch.optim.AdamW([theirs], 0.05, (0.9, 0.99), weight_decay=0.1)
    for _ in range(30):
        ours.step([np.cos(weight)])
        theirs.grad = theirs.detach().cos()
        reference.step()
    assert_allclose(weight, theirs.detach(), atol=1e-10)
