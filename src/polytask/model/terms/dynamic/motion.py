"""How a series' state moves, in continuous time, so that gaps and odd times need no special case.

    score = level + shock + regressors · coefficients

The level walks, and follows a damped slope and a lasting trend. The shock fades. Each coefficient
walks too, and that is how seasons drift. Variances are relative to the series' own scale.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, TypeAlias

import numpy as np

from polytask.model.arrays import Floats

LEVEL, SLOPE, TREND, SHOCK = range(N_CORE := 4)  # the state's first entries; coefficients follow

PerRegime: TypeAlias = Annotated[Floats, "series|1 regimes"]
Vector: TypeAlias = Annotated[Floats, "state series|1 regimes"]
Matrix: TypeAlias = Annotated[Floats, "state state series|1 regimes"]


@dataclass(frozen=True)
class Regimes:
    """Ways in which a series might behave. Its own rows decide among them."""

    log_prior: PerRegime
    noise: PerRegime
    slope_rate: PerRegime  # at which it fades, for each step
    shock_rate: PerRegime
    moves: Vector  # variance: for each step, but in the long run for the slope and the shock
    mean: Vector  # of a new series' state
    relative: Matrix  # its covariance is this times the series' scale, plus `absolute`
    absolute: Matrix
    jumps: PerRegime = field(
        default_factory=lambda: np.zeros((1, 1))
    )  # 1 if a wild row may be a step

    def __post_init__(self) -> None:
        object.__setattr__(self, "jumps", self.jumps + np.zeros_like(self.noise))

    def __len__(self) -> int:
        return self.noise.shape[-1]

    def __getitem__(self, which: Any) -> Regimes:
        """Index the regimes by series and by regime."""
        return Regimes(*(getattr(self, f.name)[(..., *which)] for f in fields(self)))

    def one_each(self, regime: Annotated[np.ndarray, "series"]) -> Regimes:
        return self[0, regime[:, None]]


class Step:
    """The move over some time, for the first so many series."""

    def __init__(self, regimes: Regimes, gap: Annotated[Floats, "series"]) -> None:
        count = len(gap)
        self._gap = gap = gap[:1, None] if gap[0] == gap.min() == gap.max() else gap[:, None]
        rate, self._moves = regimes.slope_rate[:count], regimes.moves[:, :count]
        lost = -np.expm1(-rate * gap)
        self._slope, self._reach = 1 - lost, lost / rate
        self._shock = np.exp(-regimes.shock_rate[:count] * gap)
        slope = self._moves[SLOPE]
        bend = slope * np.maximum(2 * (rate * gap - lost) - lost**2, 0) / rate**2
        self._of_level = self._moves[LEVEL] * gap + bend
        self._of_slope, self._of_both = slope * lost * (2 - lost), slope * lost * self._reach
        self._of_shock = self._moves[SHOCK] * (1 - self._shock**2)

    def forward(self, state: Floats) -> None:
        """Multiply by the transition matrix, in place, along the first axis."""
        state[LEVEL] += self._reach * state[SLOPE] + self._gap * state[TREND]
        state[SLOPE] *= self._slope
        state[SHOCK] *= self._shock

    def backward(self, loading: Floats) -> None:
        """Multiply by the transition matrix's transpose, in place, along the first axis."""
        loading[SLOPE] *= self._slope
        loading[SLOPE] += self._reach * loading[LEVEL]
        loading[TREND] += self._gap * loading[LEVEL]
        loading[SHOCK] *= self._shock

    def widen(self, covariance: Matrix) -> None:
        self.forward(covariance)
        self.forward(covariance.swapaxes(0, 1))
        covariance[LEVEL, LEVEL] += self._of_level
        covariance[SLOPE, SLOPE] += self._of_slope
        covariance[LEVEL, SLOPE] += self._of_both
        covariance[SLOPE, LEVEL] += self._of_both
        covariance[SHOCK, SHOCK] += self._of_shock
        np.einsum("ii...->i...", covariance)[N_CORE:] += self._moves[N_CORE:] * self._gap

    def variance(self, loading: Annotated[Floats, "state series"]) -> PerRegime:
        """Compute the variance that the move adds to a score."""
        walks = np.einsum("ds,dsk->sk", loading[N_CORE:] ** 2, self._moves[N_CORE:])
        return self._of_level + self._of_shock * loading[SHOCK, :, None] ** 2 + walks * self._gap

    def jolt(self, normals: Annotated[Floats, "state series draws"]) -> Floats:
        """Turn standard normals, in place, into what it adds to a state."""
        slope = np.sqrt(self._of_slope)
        tied = self._of_both / (slope + 1e-300)
        normals[LEVEL] *= np.sqrt(np.maximum(self._of_level - tied**2, 0))
        normals[LEVEL] += tied * normals[SLOPE]
        normals[SLOPE] *= slope
        normals[TREND] = 0
        normals[SHOCK] *= np.sqrt(self._of_shock)
        normals[N_CORE:] *= np.sqrt(self._moves[N_CORE:] * self._gap)
        return normals


def loading_of(
    regressors: Annotated[Floats, "regressors rows"], spread: Floats | float = 1.0
) -> Annotated[Floats, "state rows"]:
    """Build the rows' loadings on the state.

    The shock's entry is also the size of a row's noise.
    """
    core = np.zeros((N_CORE, regressors.shape[1]))
    core[LEVEL], core[SHOCK] = 1, spread
    return np.concatenate([core, regressors])
