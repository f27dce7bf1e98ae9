"""Everything that a fit produces, as one frozen record, and what can be done with it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from polytask.encoding import hashes
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.schema import Encoded, Labelled, Schema
from polytask.errors import warn, warn_if_mostly_unseen
from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast
from polytask.model.blend import Blend
from polytask.model.calibration import Calibration, applicable
from polytask.model.heads.base import Memory
from polytask.model.heads.crossed import Crossing
from polytask.model.heads.store import HeadStore
from polytask.model.predictive import Link, Predictive
from polytask.model.shared import SharedDoubt
from polytask.model.spread import Spread, drift_terms
from polytask.model.terms.dynamic.drift import Drift, Timed
from polytask.serving import ancestry, crossing
from polytask.serving.crossing import remembering
from polytask.serving.domain import Domain, Excess
from polytask.serving.known_ids import with_known_ids
from polytask.serving.ledger import Ledger
from polytask.serving.notices import novelties
from polytask.serving.profile import Profile
from polytask.tables import streams
from polytask.tables.frames import as_table, row_chunks
from polytask.tables.ids import outermost
from polytask.tables.streams import Stream
from polytask.tables.table import Table

CHUNK_ROWS, _CHUNK_TASKS = 4096, 512
_USUAL_LOG_VARIANCE, _UNRECORDED_LOG_VARIANCE = 0.5, 3.0  # the second for a version 1 file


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
    # A version 1 file has none of these.
    domain: Domain | None = None
    profiles: tuple[Profile, ...] = ()  # of the encoder's columns
    ledger: Ledger = field(default_factory=Ledger)
    isolated: frozenset[str] = frozenset()  # tasks that surprised it, and so teach no other
    groups: HeadStore = field(default_factory=HeadStore)  # around the tasks, at every level
    crossings: tuple[Crossing, ...] = ()  # for the schema's crossed columns
    shared: SharedDoubt | None = None  # None too with very many outputs
    drift: Drift | None = None  # with `order_by`: heads that move, beside the still ones in `store`
    # A guarantee needs its units to learn apart, and so to leave the crossed ids as they are.
    apart: Literal["tasks", "groups"] | None = None

    @property
    def estimator(self) -> str:
        return "MultiTaskClassifier" if self.schema.targets.are_classes else "MultiTaskRegressor"

    @cached_property
    def trained_tasks(self) -> frozenset[str]:
        return frozenset(self.trained)

    @cached_property
    def known(self) -> Domain:
        return self.domain or Domain.assumed(self.schema, self.blend)

    def read(self, X: Any, *, features_only: bool = False) -> Table:
        table = as_table(X, wanted=self.schema.needed)
        table = self.schema.conform(table, self.estimator, features_only=features_only)
        if features_only:
            return table
        crossed = [own.store for own in self.crossings]
        return with_known_ids(self.schema, table, self.has_task_or_group, crossed)

    def has_task_or_group(self, key: str) -> bool:
        return key in self.store or key in self.groups

    def read_chunks(self, X: Any, *, features_only: bool = False) -> Iterator[Table]:
        if stream := Stream.open(X):
            return (self.read(chunk, features_only=features_only) for chunk in stream.chunks())
        return row_chunks(self.read(X, features_only=features_only), streams.SHARD_ROWS)

    def read_labelled(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Fitted, Labelled]:
        """Where each target is a task, a new target column gives a model with one more."""
        fitted, schema = self, self.schema
        table, target_table, _, _ = split_target(X, y, schema.needed, sample_weight)
        table, target_table = self.read(table), target_table.with_habits(schema.habits)
        if schema.targets_are_tasks:
            targets = schema.targets.extended(target_table, schema.read_exposure(table))
            fitted = replace(self, schema=replace(schema, targets=targets))
        weight = read_weights(sample_weight, table.n_rows)
        data = Labelled(table, fitted.schema.targets.read(target_table), weight)
        return fitted, schema.weighed(data)

    @property
    def ties_tasks(self) -> bool:
        """Whether one task's rows can move another's answers."""
        return bool(self.schema.is_nested or self.crossings or self.drift)

    def adapt(self, data: Labelled, *, discard: bool) -> Fitted:
        """On rows that need no checks. With `discard`, they replace what their tasks had."""
        return self.learn(self.schema.encode(data.table, data), discard=discard)

    def learn(self, encoded: Encoded, *, discard: bool, alone: bool = False) -> Fitted:
        """Tasks that learn `alone` leave their groups, crossed ids and common path as they are."""
        kept = self._calibrations_despite(encoded.ids, encoded.crossed)
        if len(kept) < len(self.calibrations):
            warn(
                "Adapting changes the known tasks, and so voids their calibration. Calibrate again."
            )
        fitted = replace(self, apart="tasks") if alone else self
        fitted = fitted.absorb(self.levelled(encoded), discard=discard)
        return replace(fitted, calibrations=kept, apart=self.apart)

    def isolating(self, ids: Collection[str], rejoining: Collection[str]) -> Fitted:
        """Tasks may rejoin only as their rows are replaced."""
        if returning := self.isolated.intersection(rejoining):
            store, isolated = self.store.without(returning), self.isolated - returning
            groups = ancestry.rebuilt(self.blend, store, isolated)
            return replace(self, store=store, groups=groups, isolated=isolated.union(ids))
        return replace(self, isolated=self.isolated.union(ids)) if ids else self

    def emptied(self, encoded: Encoded) -> Fitted:
        """With none of these tasks' rows. Unlike `forget`, this copies no other task's record."""
        fitted, ids = self, encoded.ids
        if self.crossings and not self.apart:
            is_known = np.array([task in self.store for task in ids])
            fitted = replace(
                self, crossings=crossing.without_earlier(self.crossings, encoded, is_known)
            )
        for some in _in_chunks(ids):
            blank = self._unpacked(HeadStore(), some)
            fitted = fitted._keeping(some, blank._replace(outer=fitted.recall(some).outer))
        return replace(fitted, drift=self.drift and self.drift.without(set(ids)))

    def absorb(
        self, encoded: Encoded, guess: Floats | None = None, *, discard: bool = False
    ) -> Fitted:
        """`guess` is where the search for the crossed ids' effects starts."""
        fitted = self.emptied(encoded) if discard else self
        fitted = replace(fitted, blend=remembering(self.blend)) if self.crossings else fitted

        def chunks(encoded: Encoded) -> crossing.Chunks:
            after = fitted._absorbed(encoded)
            for positions, rows, ids in encoded.chunks(self.chunk_rows):
                yield positions, rows, after.recall(ids)

        crossings, drift = fitted.crossings, self.drift
        if crossings:
            if not self.apart:
                crossings = crossing.settled(fitted.blend, crossings, encoded, chunks, guess)
            encoded = crossing.shifted(encoded, crossing.belief_of(crossings, encoded).mean)
        drift = drift and drift.absorbed(self.timed(encoded), tells=not self.apart, discard=discard)
        return replace(
            fitted._absorbed(encoded), blend=self.blend, crossings=crossings, drift=drift
        )

    def timed(self, encoded: Encoded) -> Timed:
        assert self.drift is not None
        assert self.schema.clock is not None
        moments = self.schema.clock.moments(encoded.rows.time)
        return self.drift.timed(self.blend, encoded.rows, encoded.ids, moments)

    def _absorbed(self, encoded: Encoded) -> Fitted:
        fitted = self
        for _, rows, ids in encoded.chunks(self.chunk_rows):
            fitted = fitted._keeping(ids, self.blend.absorb(rows, fitted.recall(ids)))
        return fitted

    def _keeping(self, ids: Sequence[str], memory: Memory) -> Fitted:
        groups = self.groups
        if self.apart != "tasks":
            groups = ancestry.told(self.blend, groups, ids, memory)
        store = self.store.keeping(ids, self.blend.heads.pack(memory))
        return replace(self, store=store, groups=groups)

    def recall(self, ids: Sequence[str]) -> Memory:
        """An unknown task has an empty memory, which gives it its group's head or the prior."""
        memory = self._unpacked(self.store, ids)
        return ancestry.with_outer(
            self.blend, self.groups, ids, memory, self.isolated, apart=self.apart == "tasks"
        )

    def _unpacked(self, store: HeadStore, ids: Sequence[str]) -> Memory:
        heads, layout = self.blend.heads, self.blend.layout
        return heads.unpack(store.recall(ids, heads.empty(layout)), layout)

    def forget(self, ids: Collection[str]) -> Fitted:
        """Crossed ids that no other task had go too."""
        store, isolated = self.store.without(ids), self.isolated.difference(ids)
        crossings = tuple(own.without_tasks(hashes.of_ids([*ids])) for own in self.crossings)
        return replace(
            self._with_crossings(crossings),
            store=store,
            groups=ancestry.rebuilt(self.blend, store, isolated),
            drift=self.drift and self.drift.only(store.ids),
            ledger=self.ledger.without(ids),
            isolated=isolated,
            trained=tuple(task for task in self.trained if task not in ids),
            calibrations=self._calibrations_despite(ids),
        )

    def of_no_task(self) -> Fitted:
        """To which every task is new. It takes no time, but hides no id: see `without_ids`."""
        drift = self.drift and self.drift.with_stores(lambda _, i, own: own if i else HeadStore())
        return replace(self, store=HeadStore(), drift=drift, ledger=Ledger())

    def without_ids(self) -> Fitted:
        """A category with a head for each level keeps them, as any other keeps its levels."""
        fitted = self.forget(set(self.store.ids))
        crossings = tuple(
            replace(own, owners=HeadStore()) if column.is_category else own.cleared()
            for column, own in zip(self.schema.crossed, fitted.crossings, strict=True)
        )
        return fitted._with_crossings(crossings)

    def _with_crossings(self, crossings: tuple[Crossing, ...]) -> Fitted:
        """An id that goes may be a level of a feature too."""
        encoder = self.schema.encoder
        for column, old, new in zip(self.schema.crossed, self.crossings, crossings, strict=True):
            encoder = encoder.without_levels(column.name, old.store.ids, but=new.store.ids)
        return replace(self, schema=replace(self.schema, encoder=encoder), crossings=crossings)

    def uncalibrated(self) -> Fitted:
        return replace(self, calibrations=())

    def compacted(self) -> Fitted:
        crossings = tuple(own.compacted() for own in self.crossings)
        ledger = self.ledger.compacted()
        store, groups = self.store.compacted(), self.groups.compacted()
        drift = self.drift and self.drift.with_stores(lambda *own: own[-1].compacted())
        return replace(
            self, store=store, groups=groups, crossings=crossings, ledger=ledger, drift=drift
        )

    def predict(self, table: Table) -> Predictive:
        encoded, targets = self.schema.encode(table), self.schema.targets
        excess, unknown = self.known.excess(encoded.features), encoded.features.unknown
        doubt, notices = np.zeros((self.blend.layout.outputs, table.n_rows)), {}
        if excess.any() or unknown.any():
            drifts = bool(self.drift) or all(any(spread.drift) for spread in self.spreads)
            doubt = self.known.doubt(excess, unknown, drifts=drifts)
            notices = dict(novelties(self.schema, self.known, table, encoded, excess))
            encoded = self.levelled(encoded, excess)
        if self.schema.targets_are_tasks:
            doubt = np.tile(doubt, (len(targets.columns), 1))
        mean, var, noise, count, latest = self.by_target(self.forecast(encoded))
        count, doubt = count[:, 0], doubt.reshape(var.shape)
        if any(outcome.is_exponential for outcome in targets.outcomes):
            unusual = np.maximum(var - self._usual_variance, 0)
            var, doubt = var - unusual, doubt + unusual
        which = np.full(count.shape, -1)
        if self.calibrations:
            task = encoded.rows.task.reshape(-1, table.n_rows)
            which = applicable(self.calibrations, encoded.ids, task, count, self.trained_tasks)
        given = encoded.rows.given
        given = np.zeros((len(count), 0)) if given is None else given.reshape(count.shape)
        links = [
            Link(target.outcome.at(own), target.scale, self.spreads[part])
            for target, part, own in zip(targets.columns, targets.parts, given, strict=True)
        ]
        drift = drift_terms(encoded.rows.time[: table.n_rows], latest[:, 0], self.horizon)
        forecast = Forecast(mean, var, noise)
        return Predictive(links, forecast, doubt, count, drift, self.calibrations, which, notices)

    def forecast(self, encoded: Encoded) -> Annotated[Floats, "5 outputs rows"]:
        """The forecast's three parts, then the count and the latest time of the task's rows."""
        results = np.empty((5, *encoded.rows.y.shape))
        for positions, rows, ids in encoded.chunks(self.chunk_rows):
            memory = self.recall(ids)
            results[:3, :, positions] = self.blend.predict(rows, memory)
            results[3][:, positions] = memory.n_rows[0][:, rows.task]
            results[4][:, positions] = memory.latest[0][:, rows.task]
        if self.drift:
            results[:3] = self.drift.forecast(self.timed(encoded), results[0], results[3])
        if self.crossings:
            learnt = crossing.learnt(results[1], self.known.between) * (results[3] > 0)
            results[:2] += crossing.belief_of(self.crossings, encoded, learnt)
        return results

    def by_target(
        self, values: Annotated[Floats, "n outputs rows"]
    ) -> Annotated[Floats, "n targets outputs rows"]:
        """From the rows that `Schema.encode` gives to those of the table."""
        n_targets = len(self.schema.targets.columns)
        if self.schema.targets_are_tasks:
            return values.reshape(*values.shape[:2], n_targets, -1).swapaxes(1, 2)
        return values.reshape(len(values), n_targets, -1, values.shape[-1])

    @cached_property
    def _usual_variance(self) -> Annotated[Floats, "targets 1 1"]:
        """Up to this, a log rate's variance is how tasks differ, and so raises the expected rate.

        Any more is ignorance of unusual rows, which should only widen the interval.
        """
        columns = self.schema.targets.columns
        least = _USUAL_LOG_VARIANCE if self.domain else _UNRECORDED_LOG_VARIANCE
        floors = [
            least / t.scale.spread**2 if t.outcome.is_exponential else np.inf for t in columns
        ]
        between = self.known.between + sum(own.variance for own in self.crossings)
        return np.maximum(2 * between, floors)[:, None, None]

    def answer(
        self, X: Any, question: Callable[[Predictive], NDArray[Any]], *, warns: bool = True
    ) -> Annotated[NDArray[Any], "rows targets? ..."]:
        """Chunk by chunk, so that only the answers take memory. There is an axis for targets only
        if y had one.
        """
        parts, n_unseen = [], 0
        notices: dict[str, str] = {}
        for table in self.read_chunks(X):
            predictive = self.predict(table)
            n_unseen, notices = n_unseen + predictive.n_unseen, {**predictive.notices, **notices}
            found = question(predictive)
            found = found.transpose(-1, *range(found.ndim - 1))
            parts.append(found if self.schema.targets.wide else found[:, 0])
        answers = np.ascontiguousarray(np.concatenate(parts))
        for notice in notices.values() if warns else ():
            warn(notice)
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
        inputs = self.schema.encoder.encode(table).inputs
        chunks = np.split(inputs, range(self.chunk_rows, len(inputs), self.chunk_rows))
        return np.concatenate([(self.blend.represent(x) @ weights).swapaxes(0, 1) for x in chunks])

    def head_means(self, ids: Sequence[str]) -> Annotated[Floats, "outputs 1+features tasks"]:
        """As `project` takes them."""
        outcomes, parts = {t.name: t.outcome for t in self.schema.targets.columns}, []
        for chunk in _in_chunks(ids):
            flags = [[own.is_continuous] for own in outcomes.values() for _ in range(own.n_outputs)]
            if self.schema.targets_are_tasks:
                flags = [[outcomes[name].is_continuous for name in chunk]]
            parts.append(self.blend.joined_heads(self.recall(chunk), np.array(flags)))
        return np.concatenate(parts, -1)

    def levelled(self, encoded: Encoded, excess: Excess | None = None) -> Encoded:
        units = [t.scale.spread for t in self.schema.targets.columns if t.outcome.max_doubt]
        if units and excess is None:
            excess = self.known.excess(encoded.features)
        if not units or excess is None or not excess.any():
            return encoded
        inputs = self.known.levelled(self.blend, encoded.features, excess, max(units))
        return encoded._replace(rows=replace(encoded.rows, inputs=inputs))

    def _calibrations_despite(
        self, changed: Collection[str], crossed: Sequence[object] = ()
    ) -> tuple[Calibration, ...]:
        """A known task changes with its relatives, and with any crossed id."""
        name = outermost if self.schema.is_nested else str
        return tuple(
            c
            for c in self.calibrations
            if not (c.known and crossed) and set(map(name, changed)).isdisjoint(map(name, c.known))
        )

    @property
    def chunk_rows(self) -> int:
        return max(CHUNK_ROWS // self.blend.layout.outputs, 32)


def _in_chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _CHUNK_TASKS] for start in range(0, len(ids), _CHUNK_TASKS))
