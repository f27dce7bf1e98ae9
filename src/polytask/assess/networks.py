"""Fan & Wang's Theorem 3 for a network that has already been trained."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_is_fitted
from torch import nn

from polytask import bounds, checks
from polytask.checks import Floats
from polytask.errors import PolytaskError

_MODULES = {nn.Sigmoid: "logistic", nn.Tanh: "tanh", nn.ReLU: "relu"}
_IDLE = (nn.Identity, nn.Dropout, nn.Flatten)  # on a table's rows, at prediction
_FUNCTIONS: dict[str, Any] = {
    "logistic": special.expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
}
# A trained network's scores can be of any size, so the margins spread both ways from 1.
_GRID = np.array([2.0 ** (sign * power) for power in range(40) for sign in (1, -1)][1:])


class _Dense(NamedTuple):
    weight: Floats  # (outputs, inputs)
    bias: Floats | None
    activation: str = "identity"


def network_bound(
    network: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    delta: float = 0.05,
    input_limit: float | None = None,
) -> bounds.Bound:
    """Bound a binary network's error rate from above, from the rows that trained it.

    Args:
        network: A scikit-learn MLPClassifier, or a torch.nn.Sequential of Linear, ReLU, Tanh and
            Sigmoid layers whose score is positive for the larger label.
        X: The training inputs.
        y: Their labels.
        delta: The chance that the bound may fail.
        input_limit: A size that no input can ever exceed. Without it, the confidence term is three
            times as large.

    Returns:
        A `Bound`.

    Examples:
        >>> import polytask
        >>> from torch import nn
        >>> network = nn.Sequential(nn.Linear(1, 1))
        >>> polytask.network_bound(network, [[-1.0], [1.0]], [0, 1]).is_vacuous
        True
    """
    x, delta = checks.array("X", X, axes=2), checks.fraction("delta", delta)
    is_torch = type(network) is nn.Sequential
    layers = _from_torch(network) if is_torch else _from_sklearn(network)
    checks.same_length(network_inputs=layers[0].weight.T, columns_of_X=x.T)
    if is_torch:
        _check_reading(network, layers, x)
    layers[-1] = _as_score(layers[-1])
    signs = _signs(y, None if is_torch else network.classes_)
    checks.same_length(X=x, y=signs)

    limits, log_choices = zip(*map(_limits, layers), strict=True)
    complexity = bounds.network_complexity(_input_complexity(x, input_limit), limits)
    share = math.exp(math.log(delta) - sum(log_choices))
    bound = bounds.margin_bound(signs * _run(layers, x)[:, 0], complexity, delta=share, grid=_GRID)
    norms = {f"layer {i} weight norm": limit.weight_norm for i, limit in enumerate(limits, 1)}
    fixed = "The layers' number and kinds, and any scaling of X, were fixed before seeing the rows."
    assumptions = (bound.assumptions[0], fixed)
    return replace(bound, delta=delta, terms={**bound.terms, **norms}, assumptions=assumptions)


def _from_sklearn(network: Any) -> list[_Dense]:
    if type(network) is not MLPClassifier:
        rule = "a torch.nn.Sequential or a scikit-learn MLPClassifier"
        checks.refuse("network", rule, type(network).__name__)
    check_is_fitted(network)
    if network.n_outputs_ > 1:
        raise PolytaskError("The theorem covers one label with two classes, and no more.")
    activations = [network.activation] * (len(network.coefs_) - 1) + ["identity"]
    parts = zip(network.coefs_, network.intercepts_, activations, strict=True)
    return [_Dense(w.T.astype(float), b.astype(float), activation) for w, b, activation in parts]


def _from_torch(network: nn.Sequential) -> list[_Dense]:
    layers: list[_Dense] = []
    for position, module in enumerate(network):
        if type(module) is nn.Linear:
            weight, bias = (_numbers(part) for part in (module.weight, module.bias))
            layers.append(_Dense(weight, bias))
        elif type(module) in _MODULES and layers and layers[-1].activation == "identity":
            layers[-1] = layers[-1]._replace(activation=_MODULES[type(module)])
        elif type(module) not in _IDLE:
            raise PolytaskError(
                f"Layer {position}, {type(module).__name__}, is not covered. The theorem takes "
                "Linear layers, each followed by at most one of ReLU, Tanh and Sigmoid."
            )
    if not layers:
        raise PolytaskError("The network has no Linear layer.")
    return layers


def _numbers(part: torch.Tensor | None) -> Any:
    return None if part is None else part.detach().cpu().double().numpy()


def _check_reading(network: nn.Sequential, layers: list[_Dense], x: Floats) -> None:
    with torch.no_grad():
        own = copy.deepcopy(network).cpu().double().eval()(torch.tensor(x)).numpy()
    if not np.allclose(own.ravel(), _run(layers, x).ravel()):
        raise PolytaskError("The network does not compute what its layers say. Remove its hooks.")


def _as_score(last: _Dense) -> _Dense:
    """One output whose sign is the decision."""
    if len(last.weight) > 2 or last.activation == "relu":
        raise PolytaskError(
            "The theorem covers two classes: the network must end in one score or two, with no "
            "ReLU after them."
        )
    # Tanh and Sigmoid increase, so they change neither the side of the threshold nor the argmax.
    if len(last.weight) == 1:
        return _Dense(last.weight, last.bias)
    return _Dense(np.diff(last.weight, axis=0), None if last.bias is None else np.diff(last.bias))


def _run(layers: list[_Dense], x: Floats) -> Floats:
    for weight, bias, activation in layers:
        x = _FUNCTIONS[activation](x @ weight.T + (0 if bias is None else bias))
    return x


def _signs(y: ArrayLike, classes: Any) -> Floats:
    labels = np.ravel(y)
    classes = np.unique(labels) if classes is None else classes
    if len(classes) != 2 or not np.isin(labels, classes).all():
        checks.refuse("y", "the network's two labels", np.unique(labels)[:5].tolist())
    return np.where(labels == classes[1], 1.0, -1.0)


def _limits(layer: _Dense) -> tuple[bounds.Layer, float]:
    """Fitted norms, rounded up to 2^(a − 1). The choice of a costs ln a(a + 1) of ln delta."""
    sizes = [np.abs(layer.weight).sum(1).max()]
    sizes += [] if layer.bias is None else [np.abs(layer.bias).max()]
    steps = [math.ceil(math.log2(max(checks.non_negative("A norm", s), 1))) + 1 for s in sizes]
    norm, bias = [*(2.0 ** (a - 1) for a in steps), 0.0][:2]
    return bounds.Layer(norm, bias, layer.activation), sum(math.log(a * (a + 1)) for a in steps)


def _input_complexity(x: Floats, input_limit: float | None) -> bounds.Complexity:
    n, dimension = x.shape
    if input_limit is not None:
        complexity = bounds.coordinate_complexity(n=n, dimension=dimension, input_limit=input_limit)
        checks.at_most("The size of every input", np.abs(x).max(), input_limit)
        return complexity
    # On the rows at hand, Massart's bound needs only the longest column.
    size = float(np.sqrt(np.mean(x**2, axis=0).max()))
    unit = bounds.coordinate_complexity(n=n, dimension=dimension, input_limit=1.0)
    return replace(unit, value=unit.value * size, of_sample=True)
