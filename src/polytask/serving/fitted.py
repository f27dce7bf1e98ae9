"""Everything that a fit produces, as one frozen record, and what can be done with it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.schema import Encoded, Labelled, Schema
from polytask.errors import warn, warn_if_mostly_unseen
from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast
from polytask.model.blend import Blend
from polytask.model.calibration import Calibration, applicable
from polytask.model.heads.base import Memory
from polytask.model.heads.store import HeadStore
from polytask.model.predictive import Link, Predictive
from polytask.model.spread import Spread, drift_terms
from polytask.tables import streams
from polytask.tables.frames import as_table, row_chunks
from polytask.tables.streams import Stream
from polytask.tables.table import Table

CHUNK_ROWS, _CHUNK_TASKS = 4096, 512


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    blend: Blend
    store: HeadStore
    spreads: tuple[Spread, ...]  # for each part of the likelihood
    horizon: float  # the latest time that the trunk has seen
    directions: Annotated[Floats, "outputs features kept"]  # in which tasks differ most
    n_trained: int  # tasks that trained the trunk
    trained: tuple[str, ...]  # those of them that have not been forgotten
    calibrations: tuple[Calibration, ...] = ()

    @property
    def estimator(self) -> str:
        return "MultiTaskClassifier" if self.schema.targets.are_classes else "MultiTaskRegressor"

    @cached_property
    def trained_tasks(self) -> frozenset[str]:
        return frozenset(self.trained)

    def read(self, X: Any, *, features_only: bool = False) -> Table:
        table = as_table(X, wanted=self.schema.needed)
        return self.schema.conform(table, self.estimator, features_only=features_only)

    def read_chunks(self, X: Any, *, features_only: bool = False) -> Iterator[Table]:
        if stream := Stream.open(X):
            return (self.read(chunk, features_only=features_only) for chunk in stream.chunks())
        return row_chunks(self.read(X, features_only=features_only), streams.SHARD_ROWS)

    def read_labelled(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Fitted, Labelled]:
        """Where each target is a task, a new target column gives a model with one more."""
        fitted, schema = self, self.schema
        table, target_table, _, _ = split_target(X, y, schema.needed)
        table = self.read(table)
        if schema.targets_are_tasks:
            targets = schema.targets.extended(target_table, schema.read_exposure(table))
            fitted = replace(self, schema=replace(schema, targets=targets))
        weight = read_weights(sample_weight, table.n_rows)
        return fitted, Labelled(table, fitted.schema.targets.read(target_table), weight)

    def adapt(self, data: Labelled, *, discard: bool) -> Fitted:
        """With `discard`, the rows replace what their tasks had."""
        encoded = self.schema.encode(data.table, data)
        store = self.store
        if discard:  # unlike `without`, this copies no other task's record
            store = store.keeping(encoded.ids, HeadStore().recall(encoded.ids, self._no_rows))
        kept = self._calibrations_despite(encoded.ids)
        if len(kept) < len(self.calibrations):
            warn("Adapting a known task voids the known tasks' calibration. Calibrate again.")
        return replace(self, store=self.absorb(encoded, store), calibrations=kept)

    def absorb(self, encoded: Encoded, store: HeadStore) -> HeadStore:
        for _, rows, ids in encoded.chunks(self._chunk_rows):
            memory = self.blend.absorb(rows, self.recall(ids, store))
            store = store.keeping(ids, self.blend.heads.pack(memory))
        return store

    def recall(self, ids: Sequence[str], store: HeadStore | None = None) -> Memory:
        """An unknown task has an empty memory, which gives it the prior."""
        records = (store or self.store).recall(ids, self._no_rows)
        return self.blend.heads.unpack(records, self.blend.layout)

    def forget(self, ids: Collection[str]) -> Fitted:
        trained = tuple(task for task in self.trained if task not in ids)
        kept = self._calibrations_despite(ids)
        return replace(self, store=self.store.without(ids), trained=trained, calibrations=kept)

    def compacted(self) -> Fitted:
        return replace(self, store=self.store.compacted())

    def predict(self, table: Table) -> Predictive:
        encoded, targets = self.schema.encode(table), self.schema.targets
        results = np.empty((5, *encoded.rows.y.shape))
        for positions, rows, ids in encoded.chunks(self._chunk_rows):
            memory = self.recall(ids)
            results[:3, :, positions] = self.blend.predict(rows, memory)
            results[3][:, positions] = memory.n_rows[0][:, rows.task]
            results[4][:, positions] = memory.latest[0][:, rows.task]
        n_targets = len(targets.columns)
        if self.schema.targets_are_tasks:
            results = results.reshape(5, -1, n_targets, table.n_rows).swapaxes(1, 2)
        results = results.reshape(5, n_targets, -1, table.n_rows)
        count, latest = results[3:, :, 0]
        drift = drift_terms(encoded.rows.time[: table.n_rows], latest, self.horizon)
        which = np.full(count.shape, -1)
        if self.calibrations:
            task = encoded.rows.task.reshape(-1, table.n_rows)
            which = applicable(self.calibrations, encoded.ids, task, count, self.trained_tasks)
        links = [
            Link(target.outcome, target.scale, self.spreads[part])
            for target, part in zip(targets.columns, targets.parts, strict=True)
        ]
        return Predictive(links, Forecast(*results[:3]), count, drift, self.calibrations, which)

    def answer(
        self, X: Any, question: Callable[[Predictive], NDArray[Any]], *, warns: bool = True
    ) -> Annotated[NDArray[Any], "rows targets? ..."]:
        """Chunk by chunk, so that only the answers take memory. There is an axis for targets only
        if y had one.
        """
        parts, n_unseen = [], 0
        for table in self.read_chunks(X):
            predictive = self.predict(table)
            n_unseen += predictive.n_unseen
            found = question(predictive)
            found = found.transpose(-1, *range(found.ndim - 1))
            parts.append(found if self.schema.targets.wide else found[:, 0])
        answers = np.ascontiguousarray(np.concatenate(parts))
        if warns and self.store.segments:
            warn_if_mostly_unseen(n_unseen / len(answers))
        return answers

    def represent(self, table: Table) -> Annotated[Floats, "rows outputs 1+kept"]:
        """The shared mean, then the features, strongest first."""
        weights = np.pad(self.directions, ((0, 0), (1, 0), (1, 0)))
        weights[:, 0, 0] = 1
        return self.project(table, weights)

    def project(
        self, table: Table, weights: Annotated[Floats, "outputs 1+features k"]
    ) -> Annotated[Floats, "rows outputs k"]:
        """The mean and all features times `weights`, in the targets' unit if they share one."""
        units = {target.scale.spread for target in self.schema.targets.columns}
        weights = weights * (units.pop() if len(units) == 1 else 1.0)
        inputs = self.schema.encoder.encode(table)[0]
        chunks = np.split(inputs, range(self._chunk_rows, len(inputs), self._chunk_rows))
        return np.concatenate([(self.blend.represent(x) @ weights).swapaxes(0, 1) for x in chunks])

    def head_means(self, ids: Sequence[str]) -> Annotated[Floats, "outputs 1+features tasks"]:
        """As `project` takes them."""
        outcomes, parts = {t.name: t.outcome for t in self.schema.targets.columns}, []
        for start in range(0, len(ids), _CHUNK_TASKS):
            chunk = ids[start : start + _CHUNK_TASKS]
            flags = [[own.is_continuous] for own in outcomes.values() for _ in range(own.n_outputs)]
            if self.schema.targets_are_tasks:
                flags = [[outcomes[name].is_continuous for name in chunk]]
            parts.append(self.blend.joined_heads(self.recall(chunk), np.array(flags)))
        return np.concatenate(parts, -1)

    def _calibrations_despite(self, changed: Collection[str]) -> tuple[Calibration, ...]:
        return tuple(c for c in self.calibrations if c.tasks.isdisjoint(changed))

    @property
    def _no_rows(self) -> Floats:
        return self.blend.heads.empty(self.blend.layout)

    @property
    def _chunk_rows(self) -> int:
        return max(CHUNK_ROWS // self.blend.layout.outputs, 32)
