"""The Gaussians that trunks, heads and likelihoods hand to each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from polytask.model.arrays import Array
from polytask.model.rows import Rows

PerRow: TypeAlias = Annotated[Array, "members outputs rows"]
TrunkOutputs: TypeAlias = Annotated[Array, "members outputs inputs 1+width"]  # the mean is first
Noise: TypeAlias = Annotated[Array, "members outputs parts"]


class Scores(NamedTuple):
    """What a trunk says of each row: score = mean + features · head."""

    mean: PerRow
    features: Annotated[Array, "members outputs blocks length width"]  # as `Rows.blocks` has them

    @classmethod
    def of(cls, outputs: TrunkOutputs, rows: Rows) -> Scores:
        padded = rows.blocks.from_inputs(np.ascontiguousarray(outputs)).astype(float, copy=False)
        return cls(rows.blocks.unpad(padded[..., 0]) + rows.offset, padded[..., 1:])


class Belief(NamedTuple):
    """A Gaussian over each row's score."""

    mean: PerRow
    var: PerRow

    @property
    def deviation(self) -> PerRow:
        return (self.var + 1e-12) ** 0.5


class Sites(NamedTuple):
    """Gaussian stand-ins for the rows."""

    target: PerRow
    precision: PerRow


class Forecast(NamedTuple):
    """A Gaussian over each row's score, and the noise around it."""

    mean: PerRow
    var: PerRow
    noise: PerRow

    @property
    def belief(self) -> Belief:
        return Belief(self.mean, self.var)

    @classmethod
    def joined(cls, forecasts: Sequence[Forecast]) -> Forecast:
        return cls(*map(np.concatenate, zip(*forecasts, strict=True)))


def mix(forecasts: Forecast, weights: Annotated[Array, "members"]) -> Forecast:
    """Match the moments of a mixture along the first axis. Weights may have further axes."""
    weights = weights.reshape(*weights.shape, *(1,) * (forecasts.mean.ndim - weights.ndim))
    mean = (weights * forecasts.mean).sum(0)
    var = (weights * (forecasts.var + (forecasts.mean - mean) ** 2)).sum(0)
    return Forecast(mean, var, (weights * forecasts.noise).sum(0))


def noise_of(rows: Rows, noise: Noise) -> PerRow:
    if noise.shape[-1] == 1:
        return noise
    shape = (len(noise), *rows.part.shape)
    return np.take_along_axis(noise, np.broadcast_to(rows.part, shape), -1)
