"""A fit from end to end: read, encode, train, record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, repeat, takewhile
from typing import Any, TypeVar

import numpy as np

from polytask.arguments import generator, listed
from polytask.encoding.copies import merged_copies
from polytask.encoding.hints import hint
from polytask.encoding.identities import batch_of, new_ledger
from polytask.encoding.inputs import copies_of, is_list_of_text, read_weights
from polytask.encoding.launches import without_prelaunch
from polytask.encoding.outliers import outliers, without_outliers
from polytask.encoding.periods import refuse_stray_date
from polytask.encoding.schema import Labelled, Schema, in_canonical_order
from polytask.errors import PolytaskError
from polytask.model.arrays import Index
from polytask.model.blend import Blend
from polytask.model.calibration import Calibrator
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.ledger import Batch, Ledger
from polytask.model.store import merged
from polytask.model.sums import Sums
from polytask.model.terms import Crossed, Grouped, SharedMean
from polytask.model.terms.base import Query
from polytask.report.progress import progress_bar
from polytask.serving.periods import with_constants
from polytask.tables import streams
from polytask.tables.streams import Stream
from polytask.tables.table import Table
from polytask.training import terms, tuning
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
from polytask.training.scale.ranks import Ranks
from polytask.training.scale.shards import Raw, Shards, open_shards
from polytask.training.scale.threads import one_thread_each
from polytask.training.scale.workload import Workload
from polytask.training.selection.balance import balanced
from polytask.training.selection.blending import Validation
from polytask.training.selection.calibration import with_calibrator
from polytask.training.selection.clips import with_clips
from polytask.training.selection.figures import constrained, with_figures
from polytask.training.selection.pilot import after_pilot, gap_effect, gap_noise
from polytask.training.selection.race import learn
from polytask.training.selection.scales import with_scales, with_times
from polytask.training.series import are_series
from polytask.training.stacking import with_members
from polytask.training.terms.base import Context
from polytask.training.terms.crossed import CrossedEstimate
from polytask.training.terms.extrapolation import leading_directions, limits_of, survey
from polytask.training.terms.shared import with_posterior

T = TypeVar("T")


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Fitted:
    roles, ranks = options.roles, Ranks.join() if options.distributed else Ranks()
    source: Stream | Raw | None = Stream.open(X)
    wide, counts_rows = is_list_of_text(y), y is None

    def schema_of(raw: Raw, y: Any) -> Schema:
        schema = roles.schema(raw.table, raw.targets, wide, y, sample_weight)
        return replace(schema, timetable=replace(schema.timetable, counts_rows=counts_rows))

    if source is None or (counts_rows and not roles.every):
        table, targets, wide, y = roles.split(X, y, sample_weight)
        source = Raw(table, targets, read_weights(sample_weight, table))
        if roles.weighting == "frequency" and source.weight is not None:
            copies = copies_of(source.weight)
            source, y = source._replace(weight=None).take(copies), _taken(y, copies)
        if source.table.n_rows <= streams.SHARD_ROWS and ranks.size == 1:
            schema = schema_of(source, y)
            return _fit_table(schema, schema.with_targets(source.labelled(schema)), options)
    elif roles.weighting == "frequency" and sample_weight is not None:
        raise PolytaskError("Frequency weights need X in memory. Read it into a dataframe first.")
    rng = generator(options.random_state)
    with open_shards(source, y, sample_weight, listed(roles.task), ranks, rng) as shards:
        schema = shards.with_recurring(schema_of(shards.in_hand, shards.originals))
        return _fit_table(
            schema, schema.each_key_once(shards.in_hand.labelled(schema)), options, shards
        )


def _fit_table(
    schema: Schema, data: Labelled, options: Options, shards: Shards | None = None
) -> Fitted:
    """Fit on the rows as they are, or on their sums in the periods that are over."""
    times, ranks = schema.timetable, shards.ranks if shards else Ranks()
    if times.columns:
        refuse_stray_date(times.as_dates(data.table), times.columns[0])
    if not times.every:
        return fit_rows(schema, schema.in_periods(data), options, shards)

    def parts() -> Iterator[Labelled]:
        for part in shards.each(schema) if shards else [data]:
            yield part._replace(table=times.as_dates(part.table))

    sums = None
    for part in map(partial(screened, schema), parts()):
        sums = times.added(sums, part.table, part.values, schema.task)
    assert sums is not None
    sums = reduce(Sums.merged, ranks.gather(sums)).from_period(times.covered(data.table)[0])
    schema = replace(schema, timetable=replace(times, span=(sums.start, sums.open)))
    fitted = fit_rows(schema, schema.in_periods(screened(schema, data)), options, shards)
    fitted = replace(fitted, schema=replace(fitted.schema, timetable=times), sums=sums)
    ledger = ranks.first(new_ledger(fitted.schema, part, fitted.schema.encode(part.table, part)))
    for part in parts():  # the ledger is of the rows themselves, and not of their sums
        encoded = fitted.schema.encode(part.table, part)
        ledger = ledger.recording(batch_of(fitted.schema, ledger.identity, part, encoded))
        fitted = with_constants(fitted, part)
    terms, ledger = merged(*ranks.gather((fitted.terms, ledger)))
    return replace(fitted, terms=terms, ledger=ledger)


def screened(schema: Schema, data: Labelled) -> Labelled:
    """Without the targets that are codes or typing errors."""
    return without_outliers(
        schema, data, outliers(schema, data, may_be_typos=not schema.timetable.every)
    )


def _taken(y: Any, rows: Index) -> Any:
    """Labels keep the types that the user gave them."""
    return None if y is None or isinstance(y, Table) else np.asarray(y, dtype=object)[rows]


def fit_rows(
    schema: Schema, data: Labelled, options: Options, shards: Shards | None = None
) -> Fitted:
    """`schema` comes from `Roles.read`, and `data` may be any part of its rows."""
    with nullcontext() if shards or data.table.n_rows >= tuning.LARGE_ROWS else one_thread_each():
        return _fit_rows(schema, data, options, shards)


def _fit_rows(schema: Schema, data: Labelled, options: Options, shards: Shards | None) -> Fitted:
    ranks = shards.ranks if shards else Ranks()
    rng = ranks.first(generator(options.random_state))
    given = data
    schema, data, whole = _prepare(schema, screened(schema, data), options, ranks, rng)
    encoded = merged_copies(schema, data, whole)
    monotone = monotone_of(options.monotonic_cst, schema, data.table, encoded.features)
    crossed = CrossedEstimate.of(schema, encoded, rng)
    in_hand = encoded.shifted(crossed.from_others.mean)
    workload = Workload(len(in_hand.rows), in_hand.rows.n_tasks)
    if shards:
        workload = shards.workload(schema, in_hand)
        if schema.crossed:  # the effects in further shards are not known yet
            workload = replace(workload, n_rows=len(in_hand.rows), shards=())
    ledger = new_ledger(schema, data, whole)
    parts = map(schema.in_periods, shards.each(schema)) if shards else [given]
    identity = "" if schema.timetable.every else ledger.identity  # sums get no ledger
    batches = _encoded(schema, identity, parts, None if shards else whole)
    checkpoint = None
    if options.checkpoint is not None:
        from polytask.training.scale.checkpoints import CheckpointFile

        checkpoint = CheckpointFile(options, in_hand.rows, workload)
        workload = replace(workload, checkpoint=checkpoint)

    with progress_bar(options.verbose and not ranks.rank) as progress:
        groups, likelihood = schema.encoder.groups, schema.targets.likelihood
        seed = int(rng.integers(2**62))
        job = Job.of(in_hand.rows, groups, likelihood, rng, progress, workload)
        job = replace(job, device=str(options.device), seed=seed)
        blend, validation = learn(job, _learner(schema, in_hand, options))
        fitted = _without_heads(
            schema, in_hand, crossed.cleaned(blend, in_hand.rows), validation, rng
        )
        fitted = replace(fitted, monotone=monotone, ledger=ledger)
        quick, shares = _quick_learner(schema, options), options.trunk != ALONE
        context = Context(
            in_hand, crossed, validation, workload.n_tasks, quick, shares, rng, progress
        )
        for learner in terms.LEARNERS:
            fitted = learner(fitted, context)
        fitted = with_members(fitted, context)
        progress("Fitting the heads", 0.0)
        if ranks.size > 1:
            fitted = _with_common_ids(fitted, encoded)
        fitted = _with_heads(ranks.first(fitted), batches, ranks)
        fitted = with_posterior(fitted, encoded, math.sqrt(1 + validation.optimism), rng)
        validation = constrained(validation, fitted, in_hand)
        fitted = balanced(with_calibrator(fitted, in_hand, validation), data)
        fitted = ranks.first(with_figures(fitted, in_hand, validation))
    if checkpoint:
        checkpoint.remove()
    return fitted


def _learner(schema: Schema, in_hand: Encoded, options: Options) -> Learner:
    """Long series are forecast by their heads and their lags, so one trunk will do. Their rows
    share shocks, which ramps would take for steps in whichever column changed that week.
    """
    if options.trunk == "auto" and are_series(schema, in_hand.rows):
        return partial(learn_kernel, has_ramps=False)
    return learner_of(options.trunk)


def _quick_learner(schema: Schema, options: Options) -> Learner:
    is_wide = schema.encoder.width > tuning.PILOT_COLUMNS
    return learn_lines if options.trunk == "linear" or is_wide else learn_roughly


def _prepare(
    schema: Schema, data: Labelled, options: Options, ranks: Ranks, rng: np.random.Generator
) -> tuple[Schema, Labelled, Encoded]:
    """Fit the encoding, and give the rows to learn from."""
    hint(options.roles, schema, data)
    schema = options.roles.fit(schema, data)
    data = without_prelaunch(schema, data)
    whole, plain = in_canonical_order(schema.encode(data.table, data)), schema.targets.columns
    rough = learn_lines_roughly if options.trunk == "linear" else learn_roughly
    schema = with_scales(schema, data, merged_copies(schema, data, whole), rough, rng)
    schema = with_times(schema, data, learns_shape=options.learns_shape)
    is_changed = any(
        type(t.scale) is not type(old.scale) or t.scale != old.scale
        for t, old in zip(schema.targets.columns, plain, strict=True)
    )
    schema, is_changed = ranks.first((schema.with_logs(data) if is_changed else schema, is_changed))
    if is_changed:
        whole = in_canonical_order(schema.encode(data.table, data))
    quick = _quick_learner(schema, options)
    schema = ranks.first(after_pilot(schema, merged_copies(schema, data, whole), quick, rng))
    return schema, data, schema.with_gaps(whole)


def _encoded(
    schema: Schema, identity: str, parts: Iterable[Labelled], ready: Encoded | None
) -> Iterator[tuple[Batch, Encoded]]:
    """All of each part's rows for the ledger, and those to learn from, unless they are `ready`."""
    for part in parts:
        batch = batch_of(schema, identity, part, encoded := schema.encode(part.table, part))
        if not ready and (kept := without_prelaunch(schema, screened(schema, part))) is not part:
            encoded = schema.encode(kept.table, kept)
        yield batch, ready or encoded


def _without_heads(
    schema: Schema, in_hand: Encoded, blend: Blend, validation: Validation, rng: np.random.Generator
) -> Fitted:
    directions = leading_directions(blend, in_hand.rows, rng)
    domain, profiles = survey(schema, blend, in_hand, rng)
    domain = replace(domain, gap_effect=gap_effect(domain.effect, in_hand, validation, blend))
    schema = gap_noise(schema, blend, domain.effect, in_hand.features.unknown.sum(0) == 0)
    return Fitted(
        replace(schema, targets=with_clips(schema.targets, in_hand, validation)),
        blend,
        (SharedMean(), Grouped(), domain),
        Calibrator(()),
        directions,
        profiles,
        Ledger(),
    )


def _with_common_ids(fitted: Fitted, in_hand: Encoded) -> Fitted:
    """Every rank's first shard is in hand, so their crossed ids are learnt once, for all ranks."""
    for term in fitted.terms_of(Crossed):
        fitted = fitted.with_term(replace(term.absorb(Query(fitted, in_hand)), has_next_rows=True))
    return fitted


def _after_each_rank(fitted: Fitted, encoded: Encoded | None, ranks: Ranks) -> Fitted:
    """Crossed ids tie all tasks together, so ranks take turns to teach them a further shard."""
    for rank in range(ranks.size):
        term, is_own = replace(fitted.terms_of(Crossed)[0], has_next_rows=False), rank == ranks.rank
        term = term.absorb(Query(fitted, encoded)) if is_own and encoded else term
        fitted = fitted.with_term(
            replace(ranks.gather(term if is_own else None)[rank] or term, has_next_rows=True)
        )
    return fitted


def _in_step(items: Iterable[T], ranks: Ranks) -> Iterator[T | None]:
    """Then None, for as long as another rank has more."""
    each = chain(items, repeat(None))
    return takewhile(lambda item: any(ranks.gather(item is not None)), each)


def _with_heads(fitted: Fitted, batches: Iterable[tuple[Batch, Encoded]], ranks: Ranks) -> Fitted:
    """For the tasks that trained the trunk. Each rank brings its own, and gets them all."""
    ledger, latest, limits = fitted.ledger, -math.inf, [fitted.domain.limits]
    for place, own in enumerate(_in_step(batches, ranks)):
        if place and ranks.size > 1 and fitted.crossings:
            fitted = _after_each_rank(fitted, own and own[1], ranks)
        if own is None:
            continue
        batch, encoded = own
        fitted, ledger = fitted.absorb(encoded), ledger.recording(batch)
        latest = max(latest, float(encoded.rows.time.max()))
        limits.append(limits_of(fitted.schema, encoded.features))
    learnt, times, limits_by_rank = zip(
        *ranks.gather(((fitted.terms, ledger), latest, limits)), strict=True
    )
    all_terms, ledger = merged(*learnt)
    low, high = np.concatenate(limits_by_rank).swapaxes(0, 1)
    fitted = replace(fitted, terms=all_terms, ledger=ledger)
    for term in fitted.terms_of(Crossed):
        fitted = fitted.with_term(replace(term, has_next_rows=False))
    fitted = fitted.with_term(replace(fitted.domain, limits=np.stack([low.min(0), high.max(0)])))
    if ranks.size > 1:
        fitted = fitted.with_term(fitted.grouped.regrouped(fitted.blend))
    trained = tuple(fitted.store.ids)
    return replace(fitted, trained=trained, n_trained=len(trained), horizon=max(times))
