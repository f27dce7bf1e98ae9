"""A fit from end to end: read, encode, train, record."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch

from polytask.arguments import generator, listed
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.schema import Encoded, Labelled, Schema, in_canonical_order
from polytask.errors import warn
from polytask.model.arrays import Floats
from polytask.model.blend import Blend
from polytask.model.heads.store import HeadStore
from polytask.model.rows import Rows
from polytask.report.progress import progress_bar
from polytask.serving.fitted import CHUNK_ROWS, Fitted
from polytask.tables import streams
from polytask.tables.ids import read_ids
from polytask.tables.streams import Stream
from polytask.training import tuning
from polytask.training.checkpoints import CheckpointFile
from polytask.training.clips import with_clips
from polytask.training.devices import private_torch_state, rows_on, to_numpy
from polytask.training.learn import learn
from polytask.training.learners import learners_of
from polytask.training.learners.base import Job
from polytask.training.options import Options
from polytask.training.ranks import Ranks
from polytask.training.selection import Validation
from polytask.training.shards import Raw, Shards, open_shards
from polytask.training.spreads import fit_spreads
from polytask.training.workload import Workload


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Fitted:
    roles, ranks = options.roles, Ranks.join() if options.distributed else Ranks()
    source: Stream | Raw | None = Stream.open(X)
    wide = not isinstance(y, str)
    if source is None:
        table, targets, wide, y = split_target(X, y, roles.named)
        source = Raw(table, targets, read_weights(sample_weight, table.n_rows))
        if table.n_rows <= streams.SHARD_ROWS and ranks.size == 1:
            schema = roles.schema(table, targets, wide, y)
            data = schema.usable(source.labelled(schema))
            _warn_if_constant_within_tasks(schema, data)
            return fit_rows(schema, data, options)
    rng = generator(options.random_state)
    with open_shards(source, y, sample_weight, listed(roles.task), ranks, rng) as shards:
        schema = roles.schema(shards.in_hand.table, shards.labels, wide, shards.originals)
        return fit_rows(schema, shards.in_hand.labelled(schema), options, shards)


def fit_rows(
    schema: Schema, data: Labelled, options: Options, shards: Shards | None = None
) -> Fitted:
    """`schema` comes from `Roles.read`, and `data` may be any part of its rows."""
    schema, device = options.roles.fit(schema, data), torch.device(options.device)
    in_hand = in_canonical_order(schema.encode(data.table, data))
    workload = Workload(len(in_hand.rows), in_hand.rows.n_tasks)
    everything: Iterable[Encoded] = [in_hand]
    if shards:
        workload = shards.workload(schema, in_hand)
        everything = (schema.encode(part.table, part) for part in shards.each(schema))
    ranks, checkpoint = workload.ranks, None
    rng = ranks.first(generator(options.random_state))
    if options.checkpoint is not None:
        checkpoint = CheckpointFile(options, in_hand.rows, workload)
        workload = replace(workload, checkpoint=checkpoint)

    with progress_bar(options.verbose and not ranks.rank) as progress:
        with private_torch_state(device, rng):
            rows, groups = rows_on(device, in_hand.rows), torch.as_tensor(in_hand.groups).to(device)
            job = Job.of(rows, groups, schema.targets.likelihood, rng, progress, workload)
            blend, validation = to_numpy(learn(job, learners_of(options.trunk)))
        fitted = ranks.first(_record(schema, in_hand, blend, validation, rng))
        progress("Fitting the heads", 0.0)
        fitted = _with_heads(fitted, everything, ranks)
    if checkpoint:
        checkpoint.remove()
    return fitted


def _record(
    schema: Schema, in_hand: Encoded, blend: Blend, validation: Validation, rng: np.random.Generator
) -> Fitted:
    """A model that has no heads yet."""
    return Fitted(
        replace(schema, targets=with_clips(schema.targets, in_hand, validation)),
        blend,
        HeadStore(),
        fit_spreads(schema.targets.outcomes, validation),
        horizon=-math.inf,
        directions=_leading_directions(blend, in_hand.rows, rng),
        n_trained=0,
        trained=(),
    )


def _with_heads(fitted: Fitted, everything: Iterable[Encoded], ranks: Ranks) -> Fitted:
    """For the tasks that trained the trunk. Each rank brings its own, and gets them all."""
    store, horizon = fitted.store, fitted.horizon
    for encoded in everything:
        store, horizon = fitted.absorb(encoded, store), max(horizon, float(encoded.rows.time.max()))
    segments, horizons = zip(*ranks.gather((store.segments, horizon)), strict=True)
    store = HeadStore(sum(segments, ())).compacted()
    ids = tuple(store.ids)
    return replace(fitted, store=store, horizon=max(horizons), n_trained=len(ids), trained=ids)


def _leading_directions(
    blend: Blend, rows: Rows, rng: np.random.Generator
) -> Annotated[Floats, "outputs features kept"]:
    """A rotation keeps distances, and puts first the features along which tasks differ most."""
    sample = rng.permutation(rows.input)[: max(CHUNK_ROWS // len(rows.y), 256)]
    features = blend.represent(rows.inputs[sample])[..., 1:]
    variance, directions = (part[..., ::-1] for part in np.linalg.eigh(features.mT @ features))
    short = variance.cumsum(-1) < tuning.KEPT_VARIANCE * variance.sum(-1, keepdims=True)
    directions = directions[..., : short.sum(-1).max() + 1]
    return np.where((features @ directions).sum(-2, keepdims=True) < 0, -directions, directions)


def _warn_if_constant_within_tasks(schema: Schema, data: Labelled) -> None:
    ids, task = read_ids(data.table, schema.task)
    if 1 < len(ids) < len(task):
        some_row = np.unique(task, return_index=True)[1][task]
        if np.array_equal(data.values, data.values[:, some_row], equal_nan=True):
            warn(
                "The target is constant within every task, so a known task's rows give its answer "
                "away. Only the error on new tasks with no rows says anything about the features."
            )
