"""Where a model has seen data, and what it cannot know elsewhere."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Mask
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded, Features
from polytask.model.store import HeadStore, in_chunks
from polytask.model.terms.base import CHUNK_SCORES, Errors, Moments, Query, Term

if TYPE_CHECKING:
    from polytask.encoding.features.encoder import Encoder

PerColumn: TypeAlias = Annotated[Floats, "columns"]
Sides: TypeAlias = Annotated[Floats, "2 columns"]  # below and above, in standard deviations
Excess: TypeAlias = Annotated[Floats, "rows columns"]  # beyond the range, with a sign

SLOPE_ERROR = 0.3  # beyond the data, a column's slope may be off by this share of its size
_LEAST_EFFECT = 0.01  # of the score's variance: a column that seemed idle may matter further out
_HALF_FORGOTTEN = 2.0  # deviations out, at which half of what sets a task apart is unknown again
_MAX_MOVE = 2.0  # of a log rate or a logit beyond the data, where a trend levels off
_FORECAST_REACH = 0.3  # of the past's length: as far ahead as a fit tests itself
_PROBED_COLUMNS, _PROBED_SCORES = 100, 256


@dataclass(frozen=True)
class Extrapolation(Term):
    """The variance of a score away from the data.

    Columns are the encoder's; a category has no range.
    """

    name = "extrapolation"
    limits: Sides
    margins: Sides  # by which fresh rows of the same population may pass the limits
    is_time: Annotated[Mask, "columns"]  # whether it moves with `order_by`
    effect: Annotated[Floats, "outputs columns"]  # the variance of the score that it explains
    gap_effect: Annotated[Floats, "outputs columns"]  # what a gap or a new level leaves unknown
    between: Annotated[Floats, "outputs"]  # the score's variance between tasks, at a typical row
    between_ids: Annotated[Floats, "outputs"]  # the same with that between crossed ids
    unit: float  # that turns scores into log rates or logits; 0 if no target has such a link
    is_forecast: bool = False  # whether another term covers the near future
    least_usual_var: float = 0.5  # of a log rate
    walk: Annotated[Floats, "outputs columns"] | float = 0.0  # variance for each unit past a date
    unbounded: HeadStore = field(default_factory=HeadStore)  # tasks that passed a target's bounds

    @property
    def span(self) -> PerColumn:
        return self.limits[1] - self.limits[0]

    def usual_var(self, target: int, log_unit: float) -> float:
        """Give the variance of a log rate up to which it is how tasks differ.

        That part raises the mean.
        """
        between = self.between_ids[target % len(self.between_ids)]
        return max(2 * float(between), self.least_usual_var / log_unit**2) if log_unit else np.inf

    def excess(self, features: Features) -> Excess:
        x = features.inputs[:, features.starts]
        return (x - np.minimum(np.maximum(x, self.limits[0]), self.limits[1])) * ~features.unknown

    def is_beyond(self, excess: Excess, forecast_reach: float = _FORECAST_REACH) -> Mask:
        """Mark the values further out than chance explains, or than a forecast is meant to go."""
        above = np.where(self.is_time, forecast_reach * self.span, self.margins[1])
        return (excess < -self.margins[0]) | (excess > above)

    def moments(self, query: Query, before: Moments) -> Moments:
        features = query.encoded.features.take(query.encoded.row)
        if not ((excess := self.excess(features)).any() or features.unknown.any()):
            return Moments()
        if self.is_forecast:
            excess = excess - excess.clip(0, np.where(self.is_time, self.span, 0))
        squares = excess**2
        slopes = SLOPE_ERROR**2 * np.maximum(self.effect, _LEAST_EFFECT) @ squares.T
        distance = squares.sum(1)
        forgotten = self.between[:, None] * distance / (distance + _HALF_FORGOTTEN**2)
        walked = (self.walk + 0 * self.effect) @ np.abs(excess).T
        return Moments(
            domain_var=slopes + forgotten + walked + self.gap_effect @ features.unknown.T
        )

    def absorb(self, query: Query) -> Extrapolation:
        encoded, rows, targets = query.encoded, query.rows, query.model.schema.targets
        unbounded = self.unbounded.without(set(encoded.ids)) if query.discard else self.unbounded
        if targets.are_bounded:
            ends = targets.encoded_bounds[:, encoded.target + np.arange(len(rows.y))[:, None]]
            is_outside = (((rows.y < ends[0]) | (rows.y > ends[1])) * rows.observed).any(0)
            if ids := [encoded.ids[task] for task in np.unique(rows.task[is_outside])]:
                unbounded = unbounded.keeping(ids, np.ones((len(ids), 1)))
        limits = self.limits
        if self.is_forecast and not query.model.grouped.weight:  # the present has moved on
            latest = encoded.features.inputs[:, encoded.features.starts].max(0)
            limits = np.stack(
                [limits[0], np.where(self.is_time, np.maximum(limits[1], latest), limits[1])]
            )
        is_same = unbounded is self.unbounded and limits is self.limits
        return self if is_same else replace(self, unbounded=unbounded, limits=limits)

    def forget(self, ids: Collection[str], blend: Blend) -> Extrapolation:
        return replace(self, unbounded=self.unbounded.without(ids))

    def for_new_tasks(self) -> Extrapolation:
        return replace(self, unbounded=HeadStore())

    def draw(self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator) -> Errors:
        """Draw one error for all rows, since a trend that is wrong is wrong for them all."""
        deviation = np.sqrt(self.moments(query, before).domain_var)[..., None]
        return deviation * rng.standard_normal((len(query.rows.y), 1, n_draws))

    def levelled(self, blend: Blend, encoded: Encoded) -> Encoded:
        """Draw inputs back towards the data, for scores that go through an exponential.

        A trend goes on only as far as it moved over the same distance inside the data, and then
        levels off.
        """
        features = encoded.features
        if not self.unit or not (excess := self.excess(features)).any():
            return encoded
        inputs = features.inputs.copy()
        for rows in in_chunks(np.flatnonzero(excess.any(1)), CHUNK_SCORES // len(self.between)):
            edge, step = inputs[rows], np.zeros_like(inputs[rows])
            edge[:, features.starts] -= excess[rows]
            step[:, features.starts] = excess[rows].clip(-self.span, self.span)
            here = blend.represent(edge)
            outward, inward = (
                self.unit * np.linalg.norm(blend.represent(x) - here, axis=-1).max(0) + 1e-12
                for x in (edge + step, edge - step)
            )
            allowed = _MAX_MOVE * np.tanh(np.minimum(outward, inward) / _MAX_MOVE)
            inputs[rows] = edge + step * (allowed / outward)[:, None]
        return encoded._replace(rows=replace(encoded.rows, inputs=inputs))


def measure_effects(
    encoder: Encoder, blend: Blend, inputs: Annotated[Floats, "rows inputs"]
) -> tuple[Annotated[Floats, "outputs columns"], Annotated[Floats, "outputs"]]:
    """Measure the expected squared change in a task's score when each column is blanked.

    Of very many columns, only those that move most with the score are tried, and the rest get the
    least of their effects. Also gives the typical variance between tasks.
    """
    inputs = inputs[: max(_PROBED_SCORES // blend.layout.outputs, 32)]
    whole = blend.represent(inputs)
    effect = np.zeros((len(whole), len(encoder.columns)))
    tried = np.arange(len(encoder.columns))
    if len(tried) > _PROBED_COLUMNS:
        covariance = (whole - whole.mean(1, keepdims=True)).mT @ inputs
        association = np.add.reduceat((covariance**2).sum((0, 1)), encoder.starts)
        tried = np.argsort(-association, kind="stable")[:_PROBED_COLUMNS]
    for i in tried.tolist():
        blanked = inputs.copy()
        blanked[:, encoder.values_of(i)] = 0
        change = ((blend.represent(blanked) - whole) ** 2).sum(-1).mean(-1)
        effect[:, i] = change / max(1 - encoder.columns[i].gap_share, 1 / len(inputs))
    if len(tried) < effect.shape[1]:
        effect = np.maximum(effect, effect[:, tried].min(1, keepdims=True))
    return effect, np.median((whole[..., 1:] ** 2).sum(-1), -1)
