"""The monotone activations that the network bounds cover, and their constants."""

from __future__ import annotations

import math
from typing import NamedTuple


class Activation(NamedTuple):
    lipschitz: float
    range: float
    at_zero: float
    is_odd: bool  # once its value at zero is subtracted


ACTIVATIONS = {
    "logistic": Activation(0.25, 1.0, 0.5, is_odd=True),
    "tanh": Activation(1.0, 2.0, 0.0, is_odd=True),
    "relu": Activation(1.0, math.inf, 0.0, is_odd=False),
    "identity": Activation(1.0, math.inf, 0.0, is_odd=True),
}
