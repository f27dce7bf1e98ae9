"""Riedmiller and Braun's (1993) ascent by the signs of a gradient."""

from __future__ import annotations

import numpy as np

from polytask.model.arrays import Floats


class Rprop:
    """Resilient propagation. Each step starts at `first`, and stays between `least` and `most`.

    It suits an evidence, which is far steeper in some scales than in others.
    """

    def __init__(self, parameters: Floats, first: float, least: float, most: float) -> None:
        self._parameters, self._least, self._most = parameters, least, most
        self._signs, self._sizes = np.zeros_like(parameters), np.full_like(parameters, first)

    def climb(self, gradient: Floats) -> float:
        """Move the parameters in place, and give the gain that the gradient promises for it."""
        signs = np.sign(gradient)
        agreement = signs * self._signs
        self._sizes *= np.where(agreement < 0, 0.5, 1 + 0.2 * agreement)
        np.clip(self._sizes, self._least, self._most, out=self._sizes)
        self._signs = signs * (agreement >= 0)  # one that has overshot waits for a step
        self._parameters += self._signs * self._sizes
        return float(np.vdot(abs(gradient), self._sizes))
