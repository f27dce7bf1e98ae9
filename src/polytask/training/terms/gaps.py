"""A row with a gap is noisier than a whole one, by as much as the empty column explains.

Given equal weight, a flexible trunk would fit that noise.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.schema import Encoded, Schema
from polytask.model.arrays import Floats, Mask
from polytask.model.blend import Blend
from polytask.serving.domain import measure_effects
from polytask.training import tuning
from polytask.training.learners.base import Learner
from polytask.training.selection.blending import Validation
from polytask.training.selection.pilot import quick_fit


def gap_effect(effect: Floats, in_hand: Encoded, validation: Validation, blend: Blend) -> Floats:
    """What a column explains, but no more than its gaps add to the held-out errors.

    A gap that means "does not apply" hides nothing.
    """
    trial, rows = validation.trial, validation.trial.rows
    held = trial.known * rows.observed * blend.likelihood.continuous(rows)
    squares, counts = ((rows.y - validation.forecast.mean) ** 2 * held).sum(0), held.sum(0)
    unknown = in_hand.features.unknown[in_hand.row[rows.origin]]
    n_gaps, n_others = counts @ unknown, counts @ ~unknown
    in_gaps = squares @ unknown / np.maximum(n_gaps, 1)
    in_others = squares @ ~unknown / np.maximum(n_others, 1)
    added = np.where(in_gaps > tuning.NOISIER_GAPS * in_others, tuning.NOISIER_GAPS * in_gaps, 0)
    is_measured = np.minimum(n_gaps, n_others) >= tuning.MIN_ERRORS
    return np.where(is_measured, np.minimum(effect, added), effect)


def gap_noise(schema: Schema, blend: Blend, effect: Floats, columns: Mask) -> Schema:
    """With the noise that a gap in each of these columns adds, over that of a whole row."""
    if not all(outcome.is_continuous for outcome in schema.targets.outcomes):
        return schema
    noise = sum(family.weight * family.noise.mean((0, 2)) for family in blend.families)
    ratios = np.where(columns, (effect.T / noise).mean(1), schema.gap_noise or 0.0)
    return replace(schema, gap_noise=tuple(ratios.tolist()))


def weigh_gaps(
    schema: Schema, in_hand: Encoded, pilot: Learner, rng: np.random.Generator
) -> Schema:
    """By a quick first fit. The schema itself comes back if there is nothing to weigh."""
    # A category's gap is a level too, which spares a wide table the time of a pilot.
    has_gaps = np.array([column.gap_share > 0 for column in schema.encoder.columns], dtype=bool)
    if schema.encoder.width > tuning.PILOT_COLUMNS:
        has_gaps &= [not isinstance(column, CategoryColumn) for column in schema.encoder.columns]
    if not has_gaps.any() or not all(own.is_continuous for own in schema.targets.outcomes):
        return schema
    blend, validation = quick_fit(schema, in_hand, pilot, rng)
    effect, _ = measure_effects(
        schema, blend, in_hand.rows.inputs[rng.permutation(in_hand.rows.input)[:256]]
    )
    return gap_noise(schema, blend, gap_effect(effect, in_hand, validation, blend), has_gaps)
