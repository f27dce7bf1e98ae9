"""Times to an event, by a hazard in each interval of time.

    log hazard in an interval = its baseline − scores · its basis

The baseline is that of all rows together, so ties, events on day 0 and a plateau need no special
case. The first score is Cox's, with the opposite sign. Two more let a row's hazard ratio change
with time, so that curves can cross.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats, Mask
from polytask.model.beliefs import Belief, Forecast, PerRow, Sites
from polytask.model.likelihoods import base, quadrature
from polytask.model.likelihoods.base import Draws, Limits, Mixture, Values
from polytask.model.likelihoods.survival import Curves, Intervals, interval_loss, place_of
from polytask.model.rows import Rows
from polytask.model.scale import Scale
from polytask.model.store import in_chunks

_BASIS_SIZES = (1.0, 0.45, 0.25)  # A hazard ratio is expected to be steadier than it is large.
_NODES = (7, 3, 3)  # of the quadrature over each score
_MOST_LOG, _ROWS = 12.0, 512


@dataclass(frozen=True)
class Hazards(Mixture):
    """A row's `y` is its position among the intervals, and its `given` is 1 if it is censored."""

    name = "hazards"
    description = "times of 0 or more"
    is_offered = has_noise = False
    max_unknown_var = 9.0
    shape: tuple[float, ...] = (3.0,)  # the number of scores, that of events, and the intervals

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return int(self.shape[0])

    @property
    def n_events(self) -> float:
        return self.shape[1]

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(*np.reshape(self.shape[2:], (4, -1)))

    @cached_property
    def _basis(self) -> Annotated[Floats, "intervals outputs"]:
        """Legendre's polynomials, which are orthogonal over the events."""
        degree = np.arange(self.n_outputs)
        found = np.polynomial.legendre.legvander(2 * self.intervals.rank - 1, degree[-1])
        found[-1] = 0  # after the last event nothing tells rows apart, and a mean must stay finite
        return np.asarray(found * np.sqrt(2 * degree + 1) * _BASIS_SIZES[: self.n_outputs])

    def shape_of(self, times: Floats, is_event: Mask) -> tuple[float, ...]:
        intervals = np.concatenate(Intervals.of(times, is_event))
        return self.shape[0], float(is_event.sum()), *intervals.tolist()

    def first_shape(self, values: Values, n_classes: int) -> tuple[float, ...]:
        return self.shape

    def fit_scale(self, values: Values, exposure: Values) -> Scale:
        return Scale(0.0, 1.0)

    def encode(self, values: Values, scale: Scale, exposure: Values) -> tuple[Floats, Floats]:
        return self.intervals.positions(values), np.zeros_like(values)

    def score_noise(self, forecast: Forecast) -> Floats:
        return np.full_like(forecast.mean, np.pi**2 / 6)  # of the logarithm of an exponential

    def _terms(self, rows: Rows, belief: Belief) -> tuple[Floats, Floats, Floats]:
        """Compute the expected log likelihood, and its slope and curvature in each log hazard."""
        basis, (start, end, baseline, _) = self._basis, self.intervals
        mean, var = np.broadcast_arrays(*belief)
        logs = Belief(np.log(baseline)[:, None] - basis @ mean, basis**2 @ var)
        interval, share = place_of(rows.y[0], len(basis))
        is_event, row = rows.given[0] == 0, np.arange(len(rows))
        is_tied = is_event & (start == end)[interval]
        exposure = 1.0 * (np.arange(len(basis))[:, None] < interval)
        exposure[interval, row] = share * ~is_tied
        curvature = exposure * np.exp(np.minimum(logs.mean + logs.var / 2, _MOST_LOG))
        # An event adds its log hazard or, among ties, the log of its chance, 1 − exp(−hazard).
        own = Belief(*(part[..., interval, row] for part in logs))
        added = np.stack([is_event * own.mean, is_event + 0 * own.mean, 0 * own.mean])
        if is_tied.any():
            nodes, weights = quadrature.at_nodes(Belief(*(part[..., is_tied] for part in own)))
            hazard = np.exp(nodes.clip(-30, 6))
            pull = hazard / np.expm1(hazard)
            each = np.log(-np.expm1(-hazard)), pull, pull * (hazard + pull - 1)
            added[..., is_tied] = np.stack(each) @ weights
        density, slope = added[0] - curvature.sum(-2), -curvature
        slope[..., interval, row] += added[1]
        curvature[..., interval, row] += added[2]
        return density, slope, curvature

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return self._shared_out(rows.weight * self._terms(rows, belief)[0])

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        _, slope, curvature = self._terms(rows, belief)
        return base.newton_sites(rows, belief, -self._basis.T @ slope, self._basis.T**2 @ curvature)

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        """Give the negative log chance of the event's interval, or of lasting until censored."""
        found = []
        for mean, var in zip(*np.broadcast_arrays(*belief), strict=True):
            hazards = self._averaged(mean, var, (3, 1, 1))
            found.append(interval_loss(hazards, rows.y[0], rows.given[0] == 0))
        return self._shared_out(rows.weight * np.array(found))

    def _shared_out(self, values: Annotated[Floats, "members rows"]) -> PerRow:
        return np.repeat(values[..., None, :] / self.n_outputs, self.n_outputs, -2)

    def _averaged(
        self, mean: Floats, var: Floats | float, counts: tuple[int, ...] = _NODES
    ) -> Annotated[Floats, "intervals rows"]:
        """Find the hazards of the survival curve that is averaged over the scores."""
        mean, var = (np.reshape(x, (self.n_outputs, -1)) for x in np.broadcast_arrays(mean, var))
        rules = [quadrature.hermite(count if var.any() else 1) for count in counts[: len(mean)]]
        nodes, weights = (np.array([*product(*part)]) for part in zip(*rules, strict=True))
        found = np.empty((len(self._basis), mean.shape[1]))
        for rows in in_chunks(np.arange(mean.shape[1]), _ROWS):
            scores = mean[:, rows] + nodes[..., None] * np.sqrt(var[:, rows])
            ratios = np.exp((-self._basis @ scores).clip(-_MOST_LOG, _MOST_LOG))
            total = (ratios * self.intervals.hazard[:, None]).cumsum(1)
            least = total.min(0)
            total = least - np.log(np.tensordot(weights.prod(1), np.exp(least - total), 1))
            found[:, rows] = np.diff(total, axis=0, prepend=0).clip(1e-12)
        return found

    def curves(self, mean: Floats, var: Floats | float) -> Curves:
        """Give the survival curves at scores of any shape, with the outputs on the first axis."""
        return Curves(self.intervals, self._averaged(mean, var))

    def expect(self, forecast: Forecast, scale: Scale) -> Values:
        shape = np.shape(forecast.mean)[self.n_outputs > 1 :]
        return self.curves(*forecast.belief).mean().reshape(shape)

    def variance(self, forecast: Forecast) -> Values:
        low, high = self.quantiles(np.array([0.16, 0.84]), forecast, Scale(0.0, 1.0))
        return ((high - low) / 2) ** 2

    def cdf(self, values: Values, forecast: Forecast, scale: Scale) -> Limits:
        curves = self.curves(*forecast.belief)
        return 1 - np.stack([curves.beyond(np.nextafter(values, -np.inf)), curves.beyond(values)])

    def quantiles(self, levels: Floats, forecast: Forecast, scale: Scale) -> Limits:
        curves = self.curves(*forecast.belief)
        return np.array([curves.reaching(-np.log1p(-level)) for level in levels])

    def _each_draw(self, scores: Draws) -> Iterator[Curves]:
        size = 1 + 16 * _ROWS // scores.shape[-1]
        return (self.curves(some.swapaxes(0, 1), 0.0) for some in in_chunks(scores, size))

    def mean_at(self, scores: Draws, noise: Values, scale: Scale) -> Floats:
        return np.hstack([each.mean() for each in self._each_draw(scores)]).reshape(len(scores), -1)

    def draw(self, scores: Draws, noise: Values, scale: Scale, rng: np.random.Generator) -> Floats:
        found = [
            c.reaching(rng.exponential(size=c.hazards.shape[1])) for c in self._each_draw(scores)
        ]
        return np.hstack(found).reshape(len(scores), -1)
