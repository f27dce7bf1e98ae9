"""The pilot: one quick fit, which settles what the encoding has to know before the real one.

That is the shape of a likelihood, and the noise that gaps add. A row with a gap is noisier by as
much as the empty column explains, and a flexible trunk would fit that noise if the row had full
weight.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Annotated

import numpy as np
from scipy import optimize, special

from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.schema import Schema
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Likelihood, Outcome
from polytask.model.likelihoods.density import ByDensity
from polytask.model.likelihoods.quadrature import MIXED_NODES, at_nodes
from polytask.model.rows import Rows
from polytask.model.terms.extrapolation import measure_effects
from polytask.training import tuning
from polytask.training.blending import blended
from polytask.training.holdout import MANY_ROWS, NO_ROWS, HeldOut
from polytask.training.learners.base import Job, Learner

_CELLS, _SHAPE_ROWS = 3000, 6000  # suffice for a few parameters


def pilot_job(rows: Rows, groups: Index, likelihood: Likelihood, rng: np.random.Generator) -> Job:
    """Set up a pilot. It copies `rng`, so that a pilot which finds nothing changes nothing."""
    return Job.of(rows, groups, likelihood, copy.deepcopy(rng), lambda *_: None, rows.n_tasks)


def telling_inputs(rows: Rows, x: Annotated[Floats, "rows inputs"]) -> Index:
    """Pick the inputs that move most with the targets, as many as a pilot can afford."""
    y = rows.y - (rows.y * rows.observed).sum(1, keepdims=True) / (
        rows.observed.sum(1)[:, None] + 1
    )
    association = (((y * rows.observed) @ x) ** 2).sum(0) / ((x**2).sum(0) + 1e-12)
    return np.sort(np.argsort(-association, kind="stable")[: tuning.PILOT_COLUMNS])


def after_pilot(
    schema: Schema, in_hand: Encoded, learner: Learner, rng: np.random.Generator
) -> Schema:
    targets, encoder = schema.targets, schema.encoder
    # A category's gap is a level too, which spares a wide table the time of a pilot.
    is_wide = encoder.width > tuning.PILOT_COLUMNS
    has_gaps = np.array(
        [
            c.gap_share > 0 and not (is_wide and isinstance(c, CategoryColumn))
            for c in encoder.columns
        ],
        dtype=bool,
    ) & all(outcome.is_continuous for outcome in targets.outcomes)
    if not (has_gaps.any() or any(outcome.shape_limits() for outcome in targets.outcomes)):
        return schema
    if not has_gaps.any():  # a shape needs only some of the rows
        some = in_hand.rows.sample(copy.deepcopy(rng), max_rows=_SHAPE_ROWS, max_tasks=_SHAPE_ROWS)
        in_hand = in_hand.take(some.origin)
    blend, held = blended(pilot_job(in_hand.rows, encoder.groups, targets.likelihood, rng), learner)
    for part, outcome in enumerate(targets.outcomes):
        if outcome.shape_limits():
            targets = targets.changed(
                targets.having(outcome), shape=_likeliest_shape(outcome, part, held)
            )
    if has_gaps.any():
        inputs = in_hand.rows.inputs[rng.permutation(in_hand.rows.input)[:256]]
        effect = gap_effect(measure_effects(encoder, blend, inputs)[0], in_hand, held, blend)
        schema = gap_noise(schema, blend, effect, has_gaps)
    return replace(schema, targets=targets)


def _likeliest_shape(outcome: Outcome, part: int, held: HeldOut) -> tuple[float, ...]:
    """Find the likelihood's shape under which the held-out rows are likeliest."""
    rows = held.source
    is_used = (rows.observed * (rows.part == part))[:, held.row] * (held.case > NO_ROWS) > 0
    output, at = (index[:: 1 + is_used.sum() // _CELLS] for index in np.nonzero(is_used))
    (mean, var, noise), row = (each[output, at] for each in held.forecast), held.row[at]
    given = None if rows.given is None else rows.given[output, row]
    cells = replace(rows, y=rows.y[output, row], given=given)
    scores, weights = at_nodes(Belief(mean, var), MIXED_NODES)
    start = np.array([0, *outcome.shape])

    def loss(free: Floats) -> float:
        """Give the negative log posterior. The noise is free too, as it trades off with a shape."""
        shaped = outcome.of(0, tuple(free[1:]))
        assert isinstance(shaped, ByDensity)
        each = special.logsumexp(
            shaped.log_density(cells, scores, noise * np.exp(free[0])), -1, weights
        )
        return float((np.sum((free - start) ** 2) / 2 - each @ rows.weight[row]) / (len(row) + 1))

    best = optimize.minimize(loss, start, bounds=[(-3, 3), *outcome.shape_limits()], tol=1e-6)
    return tuple(best.x[1:].tolist())


def gap_effect(effect: Floats, in_hand: Encoded, held: HeldOut, blend: Blend) -> Floats:
    """Cap what each column explains by what its gaps add to the held-out errors.

    A gap that means "does not apply" hides nothing.
    """
    rows = held.source
    counts = (rows.observed * blend.likelihood.continuous(rows))[:, held.row]
    counts = counts * (held.case == MANY_ROWS)
    squares = (rows.y[:, held.row] - held.moments.mean) ** 2 * counts
    unknown = in_hand.features.unknown[in_hand.row[held.row]]
    n_gaps, n_others = counts @ unknown, counts @ ~unknown
    in_gaps = squares @ unknown / np.maximum(n_gaps, 1)
    in_others = squares @ ~unknown / np.maximum(n_others, 1)
    added = np.where(in_gaps > tuning.NOISIER_GAPS * in_others, tuning.NOISIER_GAPS * in_gaps, 0)
    is_measured = np.minimum(n_gaps, n_others) >= tuning.MIN_ERRORS
    return np.where(is_measured, np.minimum(effect, added), effect)


def gap_noise(schema: Schema, blend: Blend, effect: Floats, columns: Mask) -> Schema:
    """Record the noise that a gap in each of these columns adds, relative to a complete row's."""
    if not all(outcome.is_continuous for outcome in schema.targets.outcomes):
        return schema
    ratios = np.where(
        columns, (effect.T / blend.noise.mean((0, 2))).mean(1), schema.gap_noise or 0.0
    )
    return replace(schema, gap_noise=tuple(ratios.tolist()))
