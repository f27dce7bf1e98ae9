"""Record where the training data lie."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import numpy as np

from polytask.encoding.features.columns import CategoryColumn, DateColumn
from polytask.encoding.schema import Schema
from polytask.model.arrays import Floats
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded, Features
from polytask.model.fitted import Fitted
from polytask.model.profile import Profile, profile_of
from polytask.model.rows import Rows
from polytask.model.terms.extrapolation import Extrapolation, Sides, measure_effects
from polytask.text.column import TextColumn
from polytask.training import tuning
from polytask.training.holdout import by_origin
from polytask.training.terms.base import Context

_TAIL = 0.05  # fresh rows may pass a limit by twice the length of this share of the rows
_LEAST_MARGIN = 0.1  # of the range
_WALK_ROWS, _DIRECTION_SCORES = 6000, 1500
_TIMELIKE = 0.9  # correlation with `order_by`
_SAMPLE_ROWS, _PROBES = 20_000, 3000  # the second counts rows times columns


def limits_of(schema: Schema, features: Features) -> Sides:
    x, known = features.inputs[:, features.starts], ~features.unknown
    limits = np.stack([x.min(0, where=known, initial=0), x.max(0, where=known, initial=0)])
    has_no_range = [isinstance(c, CategoryColumn | TextColumn) for c in schema.encoder.columns]
    return np.where(has_no_range, [[-np.inf], [np.inf]], limits)


def survey(
    schema: Schema, blend: Blend, in_hand: Encoded, rng: np.random.Generator
) -> tuple[Extrapolation, tuple[Profile, ...]]:
    features, sample = in_hand.features, rng.permutation(len(in_hand.rows))[:_SAMPLE_ROWS]
    rows, time = in_hand.row[sample], in_hand.rows.time[sample]
    x, unknown = features.inputs[rows[:, None], features.starts], features.unknown[rows]
    limits = limits_of(schema, features)
    tails = np.abs(limits - np.quantile(x, [_TAIL, 1 - _TAIL], axis=0))
    margins = 2 * tails + _LEAST_MARGIN * (limits[1] - limits[0])
    centred, time = x - x.mean(0), time - time.mean()
    is_time = time @ centred > _TIMELIKE * np.linalg.norm(centred, axis=0) * np.linalg.norm(time)
    effect, between = measure_effects(
        schema.encoder, blend, features.inputs[rows[: max(_PROBES // max(x.shape[1], 1), 64)]]
    )
    task, dates = in_hand.rows.task[sample], schema.dates_of(in_hand)[sample]
    profiles = tuple(
        profile_of(
            values[~gaps], task[~gaps], is_number=not isinstance(column, CategoryColumn)
        ).with_dates(values[~gaps], dates[~gaps])
        for column, values, gaps in zip(schema.encoder.columns, x.T, unknown.T, strict=True)
    )
    unit = schema.targets.link_unit
    return Extrapolation(limits, margins, is_time, effect, effect, between, between, unit), profiles


def with_walk(fitted: Fitted, context: Context) -> Fitted:
    """Measure how fast tasks wander with a date, where there is no `order_by`.

    Heads that learn only the early rows show how fast their error grows beyond those.
    """
    columns, encoded = fitted.schema.encoder.columns, context.in_hand
    dates = [i for i, column in enumerate(columns) if isinstance(column, DateColumn)]
    if fitted.schema.clock or not dates or not fitted.blend.likelihood.is_continuous:
        return fitted
    encoded = encoded.take(
        encoded.rows.sample(context.job.rng, max_rows=_WALK_ROWS, max_tasks=_WALK_ROWS).origin
    )
    rows, walk = encoded.rows, np.zeros_like(fitted.domain.effect)
    for i in dates[:2]:
        time = rows.inputs[rows.input, encoded.features.starts[i]]
        ahead = time - np.quantile(time, tuning.EARLY_SHARE)
        if np.isin(rows.task[ahead > 0], rows.task[ahead <= 0]).any():
            early = fitted.absorb(encoded.take(ahead <= 0))
            held = by_origin(early, encoded, time, ahead <= 0, ahead > 0)
            late, (mean, _, noise) = held.rows, held.forecast
            excess = ((late.y - mean) ** 2 - noise) * late.observed
            walk[:, i] = excess.sum(1).clip(0) / (late.observed @ ahead[held.row] + 1e-9)
    return fitted.with_term(replace(fitted.domain, walk=walk))


def leading_directions(
    blend: Blend, rows: Rows, rng: np.random.Generator
) -> Annotated[Floats, "outputs features kept"]:
    """Find the rotation that puts first the features along which tasks differ most."""
    sample = rng.permutation(rows.input)[: max(_DIRECTION_SCORES // len(rows.y), 256)]
    features = blend.represent(rows.inputs[sample])[..., 1:]
    variance, directions = (part[..., ::-1] for part in np.linalg.eigh(features.mT @ features))
    short = variance.cumsum(-1) < tuning.KEPT_VARIANCE * variance.sum(-1, keepdims=True)
    directions = directions[..., : short.sum(-1).max() + 1]
    return np.where((features @ directions).sum(-2, keepdims=True) < 0, -directions, directions)
