"""A fit from end to end: read, encode, train, record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from polytask.arguments import generator, listed
from polytask.encoding.copies import describe, spare_rows
from polytask.encoding.hints import hint
from polytask.encoding.inputs import copies_of, read_weights, split_target
from polytask.encoding.schema import Encoded, Labelled, Schema, in_canonical_order
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Index, Mask
from polytask.model.blend import Blend
from polytask.model.heads.store import HeadStore
from polytask.report.progress import progress_bar
from polytask.serving.ancestry import rebuilt
from polytask.serving.coincidence import unrepeated_columns
from polytask.serving.crossing import shifted
from polytask.serving.fitted import Fitted
from polytask.serving.ledger import Batch, Ledger
from polytask.tables import streams
from polytask.tables.streams import Stream
from polytask.tables.table import Table
from polytask.training import tuning
from polytask.training.learners import ALONE, learners_of
from polytask.training.learners.base import Job, Learner
from polytask.training.learners.kernel import learn_lines, learn_roughly
from polytask.training.options import Options
from polytask.training.scale.checkpoints import CheckpointFile
from polytask.training.scale.devices import (
    cpu_by_default,
    own_device,
    private_torch_state,
)
from polytask.training.scale.ranks import Ranks
from polytask.training.scale.shards import Raw, Shards, open_shards
from polytask.training.scale.threads import one_thread_each
from polytask.training.scale.workload import Workload
from polytask.training.screening import screen
from polytask.training.selection.blending import Validation
from polytask.training.selection.calibration import fit_spreads
from polytask.training.selection.clips import with_clips
from polytask.training.selection.pilot import with_shapes
from polytask.training.selection.race import learn
from polytask.training.terms.crossed import Pilot, pilot
from polytask.training.terms.dynamic.learn import are_long, with_drift
from polytask.training.terms.extrapolation import leading_directions, limits_of, survey
from polytask.training.terms.gaps import gap_effect, gap_noise, weigh_gaps
from polytask.training.terms.shared import shared_doubt


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Fitted:
    roles, ranks = options.roles, Ranks.join() if options.distributed else Ranks()
    source: Stream | Raw | None = Stream.open(X)
    wide = not isinstance(y, str)
    if source is None:
        table, targets, wide, y = split_target(X, y, roles.named, sample_weight)
        source = Raw(table, targets, read_weights(sample_weight, table.n_rows))
        if roles.weighting == "frequency" and source.weight is not None:
            copies = copies_of(source.weight)
            source, y = source._replace(weight=None).take(copies), _taken(y, copies)
        if source.table.n_rows <= streams.SHARD_ROWS and ranks.size == 1:
            schema = roles.schema(source.table, source.targets, wide, y)
            return fit_rows(schema, schema.usable(source.labelled(schema)), options)
    elif roles.weighting == "frequency" and sample_weight is not None:
        raise PolytaskError("Frequency weights need X in memory. Read it into a dataframe first.")
    rng = generator(options.random_state)
    with open_shards(source, y, sample_weight, listed(roles.task), ranks, rng) as shards:
        schema = shards.schema(roles, wide)
        return fit_rows(schema, shards.in_hand.labelled(schema), options, shards)


def _taken(y: Any, rows: Index) -> Any:
    """Labels keep the types that the user gave them."""
    return None if y is None or isinstance(y, Table) else np.asarray(y, dtype=object)[rows]


@cpu_by_default()
def fit_rows(
    schema: Schema, data: Labelled, options: Options, shards: Shards | None = None
) -> Fitted:
    """`schema` comes from `Roles.read`, and `data` may be any part of its rows."""
    with nullcontext() if shards or data.table.n_rows >= tuning.LARGE_ROWS else one_thread_each():
        return _fit_rows(schema, data, options, shards)


def _fit_rows(schema: Schema, data: Labelled, options: Options, shards: Shards | None) -> Fitted:
    ranks = shards.ranks if shards else Ranks()
    rng = ranks.first(generator(options.random_state))
    device = own_device(options.device, distributed=options.distributed)
    schema, in_hand, is_spare = _prepare(schema, data, options, ranks, rng)
    crossed = pilot(in_hand, schema.targets.likelihood, rng) if schema.crossed else None
    unshifted, in_hand = in_hand, shifted(in_hand, crossed.from_others.mean) if crossed else in_hand
    workload, parts = Workload(len(in_hand.rows), in_hand.rows.n_tasks), iter([data])
    if shards:
        workload, parts = shards.workload(schema, in_hand), shards.each(schema)
        if crossed:  # the effects in further shards are not known yet
            workload = replace(workload, n_rows=len(in_hand.rows), shards=())
    if is_spare.any():
        warn(describe(is_spare))

    def everything() -> Iterator[tuple[Batch, Encoded]]:
        for part in parts:
            batch = Batch.of(encoded := schema.encode(part.table, part))
            if not shards:  # so that the order of the rows moves no bit of their sums
                encoded = in_canonical_order(encoded)
            if is_spare.any():
                encoded = encoded.take(~spare_rows(schema, part, encoded.rows))
            yield batch, encoded

    checkpoint = None
    if options.checkpoint is not None:
        checkpoint = CheckpointFile(options, in_hand.rows, workload)
        workload = replace(workload, checkpoint=checkpoint)

    with progress_bar(options.verbose and not ranks.rank) as progress:
        with private_torch_state(device, rng):
            groups, likelihood = schema.encoder.groups, schema.targets.likelihood
            job = Job.of(in_hand.rows, groups, likelihood, rng, progress, workload)
            learners = _learners(schema, in_hand, options)
            blend, validation = learn(replace(job, device=str(device)), learners)
        fitted = ranks.first(_record(schema, in_hand, blend, validation, rng))
        if crossed:
            blend = crossed.cleaned(fitted.blend, in_hand.rows)
            fitted = replace(fitted, blend=blend, crossings=crossed.crossings)
        if schema.clock:
            progress("Learning how tasks move", 0.0)
            quick = _quick_learner(schema, options)
            fitted = ranks.first(
                with_drift(
                    fitted, in_hand, workload.n_tasks, quick, rng, shares=options.trunk != ALONE
                )
            )
        progress("Fitting the heads", 0.0)
        fitted = _with_heads(fitted, everything(), ranks, crossed)
        shared = shared_doubt(replace(fitted, drift=None), unshifted, rng)
        fitted = replace(fitted, shared=ranks.first(shared))
    if checkpoint:
        checkpoint.remove()
    return fitted


def _learners(schema: Schema, in_hand: Encoded, options: Options) -> tuple[Learner, ...]:
    """Long series with no column but the time are forecast by their heads, so one trunk will do."""
    columns = [column.name for column in schema.encoder.columns]
    is_plain = schema.clock and columns == [schema.clock.name] and are_long(in_hand.rows)
    return learners_of("kernel" if is_plain and options.trunk == "auto" else options.trunk)


def _quick_learner(schema: Schema, options: Options) -> Learner:
    is_wide = schema.encoder.width > tuning.PILOT_COLUMNS
    return learn_lines if options.trunk == "linear" or is_wide else learn_roughly


def _prepare(
    schema: Schema, data: Labelled, options: Options, ranks: Ranks, rng: np.random.Generator
) -> tuple[Schema, Encoded, Mask]:
    """Fit the encoding, and give the rows for the trunk: none wild, and none of the spare ones."""
    data = screen(schema, data)
    hint(options.roles, schema, data)
    schema = options.roles.fit(schema, data)
    encoded = in_canonical_order(schema.encode(data.table, data))
    is_spare = spare_rows(schema, data, encoded.rows)
    encoded = encoded.take(~is_spare)
    quick = _quick_learner(schema, options)
    schema = ranks.first(with_shapes(schema, encoded, quick, rng))
    if (weighed := weigh_gaps(schema, encoded, quick, rng)) is not schema:
        schema = ranks.first(weighed)
        weight = schema.with_gaps(encoded.rows.weight, encoded.features.unknown[encoded.row])
        encoded = encoded._replace(rows=replace(encoded.rows, weight=weight))
    return schema, encoded, is_spare


def _record(
    schema: Schema, in_hand: Encoded, blend: Blend, validation: Validation, rng: np.random.Generator
) -> Fitted:
    """A model that has no heads yet."""
    directions = leading_directions(blend, in_hand.rows, rng)
    domain, profiles = survey(schema, blend, in_hand, rng)
    domain = replace(domain, gap_effect=gap_effect(domain.effect, in_hand, validation, blend))
    schema = gap_noise(schema, blend, domain.effect, in_hand.features.unknown.sum(0) == 0)
    doubt = (
        domain.gap_effect @ in_hand.features.unknown[in_hand.row[validation.trial.rows.origin]].T
    )
    return Fitted(
        replace(schema, targets=with_clips(schema.targets, in_hand, validation)),
        blend,
        HeadStore(),
        fit_spreads(schema.targets.outcomes, validation, doubt),
        horizon=-math.inf,
        directions=directions,
        n_trained=0,
        trained=(),
        domain=domain,
        profiles=profiles,
        ledger=Ledger(unrepeated=unrepeated_columns(schema, in_hand)),
    )


def _with_heads(
    fitted: Fitted, everything: Iterable[tuple[Batch, Encoded]], ranks: Ranks, crossed: Pilot | None
) -> Fitted:
    """For the tasks that trained the trunk. Each rank brings its own, and gets them all."""
    ledger, horizon, limits = fitted.ledger, -math.inf, [fitted.known.limits]
    for i, (batch, encoded) in enumerate(everything):
        guess = crossed.effects if crossed and not i and encoded.crossed == crossed.ids else None
        fitted, horizon = (
            fitted.absorb(encoded, guess),
            max(horizon, float(encoded.rows.time.max())),
        )
        ledger = ledger.recording(batch)
        limits.append(limits_of(fitted.schema, encoded.features))
    *segments, horizons, limits_by_rank = zip(
        *ranks.gather((fitted.store.segments, ledger.store.segments, horizon, limits)), strict=True
    )
    store, entries = (HeadStore(sum(each, ())).compacted() for each in segments)
    low, high = np.concatenate(limits_by_rank).swapaxes(0, 1)
    drifts = ranks.gather(fitted.drift)[::-1]  # where several have a group's path, the first's wins

    def joined(output: int, level: int, _: HeadStore) -> HeadStore:
        stores = (own.ladders[output][level].store for own in drifts if own)
        return HeadStore(sum((own.segments for own in stores), ())).compacted()

    return replace(
        fitted,
        drift=fitted.drift and fitted.drift.with_stores(joined),
        store=store,
        groups=rebuilt(fitted.blend, store) if ranks.size > 1 else fitted.groups.compacted(),
        ledger=replace(ledger, store=entries),
        horizon=max(horizons),
        n_trained=len(store.ids),
        trained=tuple(store.ids),
        domain=replace(fitted.known, limits=np.stack([low.min(0), high.max(0)])),
    )
