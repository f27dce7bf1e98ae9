"""A fit: train the members, hold rows out, stack, calibrate, and report the error."""

from __future__ import annotations

import math
from dataclasses import replace

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.model.blend import Blend
from polytask.model.calibration import Calibrator
from polytask.model.fitted import Fitted
from polytask.model.terms import Grouped, SharedMean
from polytask.training import terms, tuning
from polytask.training.absorbing import with_heads
from polytask.training.balance import balanced
from polytask.training.blending import blended
from polytask.training.calibration import calibrated
from polytask.training.clips import with_clips
from polytask.training.figures import with_figures
from polytask.training.holdout import HeldOut, as_answered
from polytask.training.learners.kernel import learn_lines
from polytask.training.members.backtest import stacked, with_members
from polytask.training.options import Options
from polytask.training.pilot import gap_effect, gap_noise
from polytask.training.preparing import Prepared, prepared
from polytask.training.terms.dynamic.learn import with_dynamic
from polytask.training.terms.embedding import with_embeddings
from polytask.training.terms.extrapolation import leading_directions, survey
from polytask.training.terms.shared import with_posterior


def fit_rows(schema: Schema, data: Labelled, options: Options, n_tasks: int = 0) -> Fitted:
    """Fit a model. `schema` comes from `Roles.read`, and `data` may be any part of its rows.

    If they are a sample, `n_tasks` says how many heads the model must have room for.
    """
    with prepared(schema, data, options, n_tasks) as table:
        model, held_out = _evaluated(table)
        model = calibrated(model, held_out)
        model, held_out = stacked(model, held_out)
        return with_figures(balanced(model, table.data), held_out, table.encoded)


def _evaluated(table: Prepared) -> tuple[Fitted, HeldOut]:
    """Train the whole model. A step that changes its predictions replaces the held-out ones."""
    context, job = table.context, table.context.job
    blend, on_folds = blended(job, table.learner)
    model = _without_heads(table, context.crossed.cleaned(blend, job.rows), on_folds)
    model, held_out = with_dynamic(model, on_folds, context)
    for with_term in terms.LEARNERS:
        model = with_term(model, context)
    model, held_out = with_embeddings(model, held_out, context)
    model, held_out = with_members(model, held_out, context)

    job.progress("Fitting the heads", 0.0)
    model = with_heads(model, table.whole)
    if blend.layout.outputs <= tuning.MANY_OUTPUTS:  # beyond that, `explain` finds it if asked
        inflation, is_linear = math.sqrt(1 + on_folds.optimism), table.learner is learn_lines
        model = with_posterior(model, table.encoded, inflation, job.rng, is_linear=is_linear)
    return model, as_answered(held_out, model, context.in_hand)


def _without_heads(table: Prepared, blend: Blend, held: HeldOut) -> Fitted:
    """Build the model of a blend that has no tasks yet."""
    in_hand, rng = table.context.in_hand, table.context.job.rng
    directions = leading_directions(blend, in_hand.rows, rng)
    domain, profiles = survey(table.schema, blend, in_hand, rng)
    domain = replace(domain, gap_effect=gap_effect(domain.effect, in_hand, held, blend))
    schema = gap_noise(table.schema, blend, domain.effect, in_hand.features.unknown.sum(0) == 0)
    schema = replace(schema, targets=with_clips(schema.targets, held, in_hand))
    parts = SharedMean(), Grouped(), domain
    model = Fitted(schema, blend, parts, Calibrator(()), directions, profiles, table.ledger)
    return replace(model, monotone=table.monotone)
