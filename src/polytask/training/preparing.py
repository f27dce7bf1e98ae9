"""Everything before the members: fit the encoding, and lay out the rows and the folds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polytask.arguments import generator
from polytask.encoding.copies import merged_copies
from polytask.encoding.hints import hint
from polytask.encoding.identities import new_ledger, recording
from polytask.encoding.labelled import Labelled
from polytask.encoding.launches import without_prelaunch
from polytask.encoding.outliers import outliers, without_outliers
from polytask.encoding.schema import Schema, in_canonical_order
from polytask.model.encoded import Encoded
from polytask.model.ledger import Ledger
from polytask.model.monotone import Monotone
from polytask.report.progress import progress_bar
from polytask.training import tuning
from polytask.training.learners import ALONE, learner_of
from polytask.training.learners.base import Job, Learner
from polytask.training.learners.kernel import (
    learn_kernel,
    learn_lines,
    learn_lines_roughly,
    learn_roughly,
)
from polytask.training.monotone import monotone_of
from polytask.training.options import Options
from polytask.training.pilot import after_pilot
from polytask.training.scale.checkpoints import Checkpoint
from polytask.training.scale.threads import one_thread_each
from polytask.training.scales import with_scales
from polytask.training.series import are_series
from polytask.training.terms.base import Context
from polytask.training.terms.crossed import CrossedEstimate


class Prepared(NamedTuple):
    """A table that is ready to be learnt from."""

    schema: Schema
    data: Labelled  # the rows in hand, less any outliers
    encoded: Encoded
    context: Context
    learner: Learner
    monotone: Monotone | None
    ledger: Ledger
    whole: Encoded  # with every copy of a row, for the heads


@contextmanager
def prepared(schema: Schema, given: Labelled, options: Options, n_tasks: int) -> Iterator[Prepared]:
    """Prepare a fit, and hold its threads, progress bar and checkpoint until it is done."""
    # Once glibc has freed a large block, it reuses smaller ones and does not fetch each afresh.
    np.empty(30_000_000, np.uint8)
    with one_thread_each(), progress_bar(options.verbose) as progress:
        rng = generator(options.random_state)
        schema, data, whole = _encoding(schema, screened(schema, given), options, rng)
        encoded = merged_copies(schema, data, whole)
        monotone = monotone_of(options.roles.monotonic_cst, schema, data.table, encoded.features)
        crossed = CrossedEstimate.of(schema, encoded, rng)
        in_hand = encoded.shifted(crossed.from_others.mean)
        rows, seed = in_hand.rows, int(rng.integers(2**62))
        checkpoint = None if options.checkpoint is None else Checkpoint(options, rows)
        groups, likelihood = schema.encoder.groups, schema.targets.likelihood
        job = Job.of(rows, groups, likelihood, rng, progress, max(n_tasks, rows.n_tasks))
        job = replace(job, checkpoint=checkpoint, device=str(options.device), seed=seed)
        quick, learner = _quick_learner(schema, options), _learner(schema, in_hand, options)
        context = Context(in_hand, crossed, job, quick, shares=options.trunk != ALONE)
        ledger = recording(new_ledger(schema, data, whole), schema, given)
        yield Prepared(schema, data, encoded, context, learner, monotone, ledger, whole)
    if checkpoint:
        checkpoint.remove()


def screened(schema: Schema, data: Labelled) -> Labelled:
    """Leave out the targets that are codes or typing errors."""
    return without_outliers(
        schema, data, outliers(schema, data, may_be_typos=not schema.timetable.every)
    )


def _learner(schema: Schema, in_hand: Encoded, options: Options) -> Learner:
    """Choose the trunks' learner.

    Long series are forecast by their heads and their lags, so one trunk will do. Their rows share
    shocks, which ramps would take for steps in whichever column changed that week.
    """
    if options.trunk == "auto" and are_series(schema, in_hand.rows):
        return partial(learn_kernel, has_ramps=False)
    return learner_of(options.trunk)


def _quick_learner(schema: Schema, options: Options) -> Learner:
    is_wide = schema.encoder.width > tuning.PILOT_COLUMNS
    return learn_lines if options.trunk == "linear" or is_wide else learn_roughly


def _encoding(
    schema: Schema, data: Labelled, options: Options, rng: np.random.Generator
) -> tuple[Schema, Labelled, Encoded]:
    """Fit the encoding, and give the rows to learn from."""
    hint(options.roles, schema, data)
    schema = options.roles.fit(schema, data)
    data = without_prelaunch(schema, data)
    whole, plain = in_canonical_order(schema.encode(data.table, data)), schema.targets.columns
    rough = learn_lines_roughly if options.trunk == "linear" else learn_roughly
    schema = with_scales(schema, data, merged_copies(schema, data, whole), rough, rng)
    is_changed = any(
        type(t.scale) is not type(old.scale) or t.scale != old.scale
        for t, old in zip(schema.targets.columns, plain, strict=True)
    )
    if is_changed:
        schema = schema.with_logs(data)
        whole = in_canonical_order(schema.encode(data.table, data))
    quick = _quick_learner(schema, options)
    schema = after_pilot(schema, merged_copies(schema, data, whole), quick, rng)
    return schema, data, schema.with_gaps(whole)
