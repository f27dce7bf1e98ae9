"""Where a model has seen data, and what it cannot know elsewhere."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.features.encoder import Features
from polytask.encoding.schema import Schema
from polytask.model.arrays import Floats, Mask
from polytask.model.blend import Blend
from polytask.model.trunks.basis import Ramps
from polytask.model.trunks.kernel import KernelTrunk

PerColumn: TypeAlias = Annotated[Floats, "columns"]
Sides: TypeAlias = Annotated[Floats, "2 columns"]  # below and above, in standard deviations
Excess: TypeAlias = Annotated[Floats, "rows columns"]  # beyond the range, with a sign

_SLOPE_DOUBT = 0.3  # beyond the data, a column's slope may be off by this share of its size
_LEAST_EFFECT = 0.01  # of the score's variance: a column that seemed idle may matter further out
_HALF_FORGOTTEN = 2.0  # deviations out, at which half of what sets a task apart is in doubt again
_MAX_MOVE = 2.0  # of a log rate or a logit beyond the data, where a trend levels off
_FORECAST_REACH = 0.3  # of the past's length: as far ahead as a fit tests itself
_PROBED_COLUMNS, _PROBED_SCORES = 100, 256
_UNRECORDED_REACH = 6.0  # standard deviations, where a file says nothing of the range


@dataclass(frozen=True)
class Domain:
    """Columns are the encoder's. A category has no range."""

    limits: Sides
    margins: Sides  # by which fresh rows of the same population may pass the limits
    is_time: Annotated[Mask, "columns"]  # whether it moves with `order_by`
    effect: Annotated[Floats, "outputs columns"]  # the variance of the score that it explains
    gap_effect: Annotated[Floats, "outputs columns"]  # what a gap or a new level leaves in doubt
    between: Annotated[Floats, "outputs"]  # the score's variance between tasks, at a typical row

    @classmethod
    def assumed(cls, schema: Schema, blend: Blend) -> Domain:
        """For a version 1 file, which has only each column's scale and perhaps its ramps.

        The limits are generous, and gaps that the fit saw add no doubt, so that the file keeps
        its ordinary answers.
        """
        encoder, rng = schema.encoder, np.random.default_rng(0)
        limits = np.outer([-1, 1], np.full(encoder.width, _UNRECORDED_REACH))
        for family in blend.families:
            trunk = family.trunk
            own = trunk.design if isinstance(trunk, KernelTrunk) else trunk
            if isinstance(ramps := getattr(own, "ramps", None), Ramps):
                read = getattr(own, "columns", np.arange(encoder.width))[ramps.column]
                for i in np.unique(read):
                    low, high = ramps.low[read == i].min(), ramps.high[read == i].max()
                    limits[:, i] = low - (high - low) / 4, high + (high - low) / 4
        limits = limits[:, encoder.starts]
        limits[:, [isinstance(c, CategoryColumn) for c in encoder.columns]] = [[-np.inf], [np.inf]]
        effect, between = measure_effects(schema, blend, encoder.draw(_PROBED_SCORES, rng))
        saw_gaps = np.array([column.gap_share > 0 for column in encoder.columns], dtype=bool)
        clock = schema.clock.name if schema.clock else None
        is_time = np.array([column.name == clock for column in encoder.columns], dtype=bool)
        return cls(limits, np.zeros_like(limits), is_time, effect, effect * ~saw_gaps, between)

    @property
    def span(self) -> PerColumn:
        return self.limits[1] - self.limits[0]

    def excess(self, features: Features) -> Excess:
        x = features.inputs[:, features.starts]
        return (x - np.minimum(np.maximum(x, self.limits[0]), self.limits[1])) * ~features.unknown

    def is_beyond(self, excess: Excess, forecast_reach: float = _FORECAST_REACH) -> Mask:
        """Further out than chance explains, or than a forecast is meant to go."""
        above = np.where(self.is_time, forecast_reach * self.span, self.margins[1])
        return (excess < -self.margins[0]) | (excess > above)

    def doubt(
        self, excess: Excess, unknown: Mask, *, drifts: bool
    ) -> Annotated[Floats, "outputs rows"]:
        """The variance to add to each score. `drifts` says that a spread covers the near future."""
        if drifts:
            covered = np.where(self.is_time, self.span, 0)
            excess = excess - excess.clip(0, covered)
        squares = excess**2
        slopes = _SLOPE_DOUBT**2 * np.maximum(self.effect, _LEAST_EFFECT) @ squares.T
        distance = squares.sum(1)
        forgotten = self.between[:, None] * distance / (distance + _HALF_FORGOTTEN**2)
        return slopes + forgotten + self.gap_effect @ unknown.T

    def levelled(self, blend: Blend, features: Features, excess: Excess, unit: float) -> Floats:
        """Inputs drawn back towards the data, for scores that go through an exponential.

        A trend goes on only as far as it moved over the same distance inside the data, and then
        levels off. `unit` turns scores into log rates or logits.
        """
        inputs, far = features.inputs.copy(), np.flatnonzero(excess.any(1))
        for rows in np.array_split(far, -(-len(far) * blend.layout.outputs // 4096)):
            edge, step = inputs[rows], np.zeros_like(inputs[rows])
            edge[:, features.starts] -= excess[rows]
            step[:, features.starts] = excess[rows].clip(-self.span, self.span)
            here = blend.represent(edge)
            outward, inward = (
                unit * np.linalg.norm(blend.represent(x) - here, axis=-1).max(0) + 1e-12
                for x in (edge + step, edge - step)
            )
            allowed = _MAX_MOVE * np.tanh(np.minimum(outward, inward) / _MAX_MOVE)
            inputs[rows] = edge + step * (allowed / outward)[:, None]
        return inputs


def measure_effects(
    schema: Schema, blend: Blend, inputs: Annotated[Floats, "rows inputs"]
) -> tuple[Annotated[Floats, "outputs columns"], Annotated[Floats, "outputs"]]:
    """The expected squared change in a task's score when each column is blanked.

    Of very many columns, only those that move most with the score are tried, and the rest get the
    least of their effects. Also gives the typical variance between tasks.
    """
    encoder = schema.encoder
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
