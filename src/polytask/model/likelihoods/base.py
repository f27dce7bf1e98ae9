"""The seam behind which a likelihood sits.

The heads know only Gaussian rows. A likelihood stands in for each row with a Gaussian *site*,
which has the slope and curvature of the row's expected log density under the current belief about
its score. Once sites and beliefs agree, the head is the Gaussian that maximises the variational
bound on the evidence. For Gaussian noise the site is the row itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Annotated, ClassVar, Self, TypeAlias

import numpy as np

from polytask.model.arrays import Array, Floats, Mask
from polytask.model.beliefs import Belief, Forecast, Noise, PerRow, Sites
from polytask.model.rows import Rows
from polytask.model.scale import Scale

Values: TypeAlias = Annotated[Floats, "rows"]
Limits: TypeAlias = Annotated[Floats, "2 rows"]

Draws: TypeAlias = Annotated[Floats, "draws outputs rows"]

LOGISTIC_VARIANCE = np.pi**2 / 3
OUTCOMES: dict[str, type[Outcome]] = {}

MAX_LOG_VARIANCE = 9.0  # a factor of 140 to either side, in a 90% interval
_MIN_CURVATURE = 1e-6  # any positive floor leaves the head's mean where it was


class Likelihood(ABC):
    """What heads and training ask. `noise` is a variance or a dispersion."""

    exact = False  # whether sites are the same for every belief
    has_noise = True
    is_continuous = False  # whether a target is its score plus noise, whose size may differ by task
    loss_is_in_nats = True  # otherwise it is like a squared error, and has a unit of its own
    slope_cost = 0.0  # in nats, for each unit by which tasks differ in a slope
    n_parts = 1
    n_outputs = 1  # scores for each row

    @abstractmethod
    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        """Compute E log p(y | score), or a lower bound on it."""

    @abstractmethod
    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        """Compute Gaussian rows with the derivatives of `expected_log_density` at this belief."""

    @abstractmethod
    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        """Compute a positive loss for held-out rows, which decides stopping and stacking."""

    def noise_penalty(self, noise: Noise) -> Array:
        """Give the negative log prior of the noise, where it could hide something else."""
        return 0 * noise

    def first_guess(self, rows: Rows) -> Annotated[Array, "outputs rows"]:
        """Scores from which to start the search for the heads."""
        return rows.offset

    def continuous(self, rows: Rows) -> Annotated[Array, "outputs rows"]:
        return np.full_like(rows.y, self.is_continuous, dtype=bool)


class Outcome(Likelihood):
    """A likelihood that users choose by name: it also reads their values, and answers in them.

    A subclass is a frozen dataclass. Its `name` registers it, and is its tag in model files.
    """

    name: ClassVar[str]
    description: ClassVar[str]  # of the values that it takes
    is_offered = True  # under its name; otherwise another option brings it in
    takes_exposure = False
    is_count = False  # of events, with no upper limit
    shape: tuple[float, ...] = ()  # parameters beyond the noise, which all its targets share
    is_exponential = False  # whether the score is the logarithm of a size or a rate
    # Where the score is a logarithm or a logit: the most variance that ignorance may add to it.
    max_unknown_var: ClassVar[float] = np.inf

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OUTCOMES[cls.name] = cls

    @classmethod
    def of(cls, n_classes: int, shape: tuple[float, ...] = ()) -> Self:
        return cls(shape) if shape else cls()  # type: ignore[call-arg]

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        return ()

    def shape_limits(self) -> list[tuple[float, float]]:
        """List the limits within which a fit looks for a better shape, if it should."""
        return []

    def misfit(self, values: Values, exposure: Values) -> tuple[Mask, str]:
        """Mark the rows whose exposure does not suit their value, and the rule that they break."""
        return np.zeros(len(values), dtype=bool), ""

    def given(self, scale: Scale, exposure: Values) -> Values | None:
        """Give what its density needs to know of a row, beyond `y` and the offset."""
        return None

    def at(self, given: Values) -> Self:
        """Bind these `given` values, in order to answer about their rows."""
        return self

    @abstractmethod
    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        """Compute the expected target at known scores, or the chances of classes on a last axis."""

    def log_unit(self, scale: Scale) -> float:
        """Give the factor that turns scores into the logarithm of the expected target, or 0."""
        return scale.spread * self.is_exponential

    def latent_noise(self, forecast: Forecast) -> Floats:
        """Give the noise's variance on the scores' scale, as a variance decomposition counts it."""
        return self.score_noise(forecast)

    def score_noise(self, forecast: Forecast) -> Floats:
        """Approximate the variance with which one row measures its score."""
        return forecast.noise if self.has_noise else np.full_like(forecast.mean, 4.0)

    def accepts(self, values: Values) -> Mask:
        return np.isfinite(values)

    @abstractmethod
    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        """Fit the scores' centre and unit."""

    @abstractmethod
    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        """Give the rows' `y` and `offset`, with an axis for outputs first if there are several."""

    def decode(self, y: Floats, scale: Scale) -> Floats:
        return y


class Quantity(Outcome):
    """An outcome with an expected value and an interval. Its forecasts have the one axis, rows."""

    @abstractmethod
    def expect(self, forecast: Forecast, scale: Scale) -> Values: ...

    @abstractmethod
    def variance(self, forecast: Forecast) -> Values:
        """Compute the variance of the encoded target."""


class Mixture(Quantity):
    """A number whose distribution is its likelihood, averaged over the belief about its score."""

    @property
    def support(self) -> tuple[float, Floats | float]:
        return 0.0, np.inf

    @abstractmethod
    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        """Compute the chances of a value below each of these, and of one that is not above it."""

    @abstractmethod
    def quantiles(
        self, levels: Annotated[Floats, "levels"], forecast: Forecast, scale: Scale
    ) -> Annotated[Floats, "levels rows"]: ...

    @abstractmethod
    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        """Draw targets at known scores: (draws, rows)."""


class Choice(Outcome):
    """An outcome among classes. Its forecasts have the axes targets, outputs and rows."""

    has_noise = False
    max_unknown_var = 36.0
    is_ordered = False

    @abstractmethod
    def chances(self, forecast: Forecast) -> Annotated[Floats, "targets classes rows"]:
        """Compute class probabilities, averaged over the belief. None is exactly 0."""

    @abstractmethod
    def chance_limits(
        self, forecast: Forecast, level: float
    ) -> Annotated[Floats, "targets classes 2 rows"]: ...

    def latent_noise(self, forecast: Forecast) -> Floats:
        return forecast.noise if self.has_noise else np.full_like(forecast.mean, LOGISTIC_VARIANCE)

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        below = self.mean_at(scores, noise, scale).cumsum(-1)[..., :-1]
        return (below < rng.random((*below.shape[:-1], 1))).sum(-1).astype(float)

    @abstractmethod
    def likeliest(
        self, scores: Annotated[Floats, "rows outputs heads"], scale: Scale
    ) -> Annotated[Floats, "rows heads"]:
        """Find the position of the likeliest class, from scores that lack their offset."""


def log_mean(median: Array, var: Array) -> Array:
    """Compute log E exp(score), but no higher than the score's 90th percentile.

    The mean of a very uncertain exponential lies in a tail that no data have shown.
    """
    return median + np.minimum(var / 2, 1.28 * (var + 1e-12) ** 0.5)


def tails_of(level: float) -> Annotated[Floats, "2"]:
    return np.array([1 - level, 1 + level]) / 2


def newton_sites(rows: Rows, belief: Belief, slope: PerRow, curvature: PerRow) -> Sites:
    """Make Newton's sites from a log density's derivatives.

    A row's weight is a power of that density.
    """
    curvature = curvature.clip(_MIN_CURVATURE, None)
    return Sites(belief.mean + slope / curvature, rows.weight * curvature)
