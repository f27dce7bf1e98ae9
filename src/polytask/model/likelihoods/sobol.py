"""Fixed quasi-random draws. Saved models' probabilities depend on every one of them."""

from __future__ import annotations

from functools import cache
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats

_BITS = 30


def scrambled_sobol(dimensions: int, count: int) -> Annotated[Floats, "dimensions count"]:
    """The points of torch's `SobolEngine(dimensions, scramble=True, seed=0)`, without torch.

    Each coordinate's bits pass through a random unit triangular matrix and a shift, modulo 2.
    """
    from scipy.stats import qmc  # slow to import, and only several classes need it

    plain = (qmc.Sobol(dimensions, scramble=False, bits=_BITS).random(count).T * 2**_BITS).astype(
        int
    )
    coins = np.random.RandomState(0).randint(2, size=dimensions * _BITS * (1 + _BITS))
    shift = coins[: dimensions * _BITS].reshape(dimensions, _BITS, 1)[:, ::-1]
    mixing = np.tril(coins[shift.size :].reshape(-1, _BITS, _BITS), -1) + np.eye(_BITS, dtype=int)
    place = np.arange(_BITS)[::-1]
    bits = (mixing @ (plain[:, None] >> place[:, None] & 1) + shift) % 2
    return (2.0 ** (place - _BITS) @ bits).astype(np.float32).astype(np.float64)


@cache
def normal_draws(dimensions: int, count: int) -> Annotated[Floats, "dimensions count"]:
    """Mirrored, and with unit variance."""
    half = special.ndtri(scrambled_sobol(dimensions, count // 2).clip(1e-6, 1 - 1e-6))
    if 2 * dimensions <= count // 2:  # there is room to make the dimensions uncorrelated too
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right
    draws = np.hstack([half, -half])
    return draws / draws.std(1, keepdims=True)
