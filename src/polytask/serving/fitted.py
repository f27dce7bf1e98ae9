"""Everything that a fit produces, as one frozen record, and what can be done with it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytask.encoding.schema import Batch, Labelled, Schema
from polytask.errors import warn
from polytask.model.blend import Blend, Forecast
from polytask.model.calibration import Calibration, applicable, conformal_reach
from polytask.model.heads.store import HeadStore
from polytask.model.intervals import Interval, Spread, drift_terms
from polytask.model.likelihoods.outcomes import OUTCOMES
from polytask.model.nested import on_cpu
from polytask.model.ragged import Index
from polytask.model.rows import Rows
from polytask.tables.columns import Floats
from polytask.tables.table import Table
from polytask.training.clips import with_clips
from polytask.training.learn import Progress, learn
from polytask.training.ranks import Ranks
from polytask.training.workload import Workload

_CHUNK_ROWS, _CHUNK_TASKS = 4096, 512
_KEPT_VARIANCE = 0.9999  # of the features, in the representation


class Prediction(NamedTuple):
    """The forecast of every target for a table's rows."""

    forecast: Forecast  # (targets, outputs of one target, rows), thrice
    task_rows: Floats  # (targets, rows)
    drift: Floats  # (targets, rows, 3)
    calibration: Index  # (targets, rows) which of the model's applies, or -1

    def of(self, target: int) -> Forecast:
        """For a target with one output: (rows,) thrice."""
        return Forecast(*(part[target, 0] for part in self.forecast))


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    blend: Blend
    store: HeadStore
    spreads: tuple[Spread, ...]  # for each kind of target
    horizon: float  # the latest time that the trunk has seen
    directions: Tensor  # (outputs, all members' features, kept) in which tasks differ most
    n_trained: int  # tasks that trained the trunk
    trained: tuple[str, ...]  # those of them that have not been forgotten
    calibrations: tuple[Calibration, ...] = ()

    @classmethod
    def learn(
        cls,
        schema: Schema,
        batch: Batch,
        trunk: str | nn.Module,
        device: torch.device,
        rng: np.random.Generator,
        progress: Progress,
        workload: Workload,
    ) -> Fitted:
        """A model that has no heads yet."""
        rows, groups = batch.rows, torch.as_tensor(batch.groups, device=device)
        likelihood = schema.targets.likelihood
        learnt = learn(rows.to(device), groups, likelihood, trunk, rng, progress, workload)
        blend, validation = on_cpu(learnt)
        spreads = tuple(
            Spread.fit(validation, i)
            if kind in OUTCOMES and OUTCOMES[kind].is_continuous
            else Spread()
            for i, kind in enumerate(schema.targets.kinds)
        )
        shapes = tuple((len(f.noise), f.trunk(rows.inputs[:2]).shape[-1]) for f in blend.families)
        store = HeadStore(shapes, outputs=len(rows.y))
        directions = _leading_directions(blend, rows, rng)
        schema = replace(schema, targets=with_clips(schema, batch, validation))
        return cls(schema, blend, store, spreads, -math.inf, directions, 0, ())

    def with_heads(self, batches: Iterable[Batch], ranks: Ranks) -> Fitted:
        """For the tasks that trained the trunk. Each rank brings its own, and gets them all."""
        store, horizon = self.store, self.horizon
        for batch in batches:
            store, horizon = self._absorb(batch, store), max(horizon, float(batch.rows.time.max()))
        each, horizons = zip(*ranks.gather((store.shelves, horizon)), strict=True)
        store = replace(store, shelves=sum(each, ())).compacted()
        ids = tuple(store.ids)
        return replace(self, store=store, horizon=max(horizons), n_trained=len(ids), trained=ids)

    def adapt(self, data: Labelled, *, discard: bool) -> Fitted:
        batch = self.schema.batch(data.table, data)
        store = self.store.blanking(batch.ids) if discard else self.store
        kept = self._calibrations_despite(batch.ids)
        if len(kept) < len(self.calibrations):
            warn("Adapting a known task voids the known tasks' calibration. Calibrate again.")
        return replace(self, store=self._absorb(batch, store), calibrations=kept)

    def _calibrations_despite(self, changed: Collection[str]) -> tuple[Calibration, ...]:
        return tuple(c for c in self.calibrations if c.tasks.isdisjoint(changed))

    @cached_property
    def trained_tasks(self) -> frozenset[str]:
        return frozenset(self.trained)

    def forget(self, ids: Collection[str]) -> Fitted:
        trained = tuple(task for task in self.trained if task not in ids)
        kept = self._calibrations_despite(ids)
        return replace(self, store=self.store.without(ids), trained=trained, calibrations=kept)

    @torch.inference_mode()
    def _absorb(self, batch: Batch, store: HeadStore) -> HeadStore:
        for positions in batch.rows.chunks(self._chunk_rows):
            rows, ids = _part(batch, positions)
            memory = self.blend.remember(rows, self.blend.scores(rows), store.recall(ids))
            store = store.keeping(ids, memory)
        return store

    @torch.inference_mode()
    def predict(self, table: Table) -> Prediction:
        batch = self.schema.batch(table)
        results = np.empty((5, *batch.rows.y.shape))
        for positions in batch.rows.chunks(self._chunk_rows):
            rows, ids = _part(batch, positions)
            memory = self.store.recall(ids)
            results[:3, :, positions] = torch.stack(self.blend.predict(rows, memory)).numpy()
            results[3][:, positions] = memory.n_rows[0].numpy()[:, rows.task]
            results[4][:, positions] = memory.latest[0].numpy()[:, rows.task]
        n_targets = len(self.schema.targets.columns)
        if self.schema.targets_are_tasks:
            results = results.reshape(5, -1, n_targets, table.n_rows).swapaxes(1, 2)
        *forecast, count, latest = results.reshape(5, n_targets, -1, table.n_rows)
        time = np.tile(batch.rows.time[: table.n_rows], n_targets)
        drift = drift_terms(time, latest[:, 0].ravel(), self.horizon).reshape(n_targets, -1, 3)
        calibration = np.full(count[:, 0].shape, -1)
        if self.calibrations:
            task = batch.rows.task.reshape(-1, table.n_rows)
            calibration = applicable(
                self.calibrations, batch.ids, task, count[:, 0], self.trained_tasks
            )
        return Prediction(
            Forecast(*map(torch.from_numpy, forecast)), count[:, 0], drift, calibration
        )

    def expect(self, prediction: Prediction) -> Floats:
        """Each target's expected value: (targets, rows)."""
        columns = enumerate(self.schema.targets.columns)
        return np.stack([t.outcome.expect(prediction.of(i), t.scale) for i, t in columns])

    def limits(self, prediction: Prediction, level: float) -> Floats:
        """(targets, 2, rows)."""
        limits, conformal = [], conformal_reach(self.calibrations, prediction.calibration, level)
        for i, target in enumerate(self.schema.targets.columns):
            outcome, forecast = target.outcome, prediction.of(i)
            deviation = self._deviation(prediction, i)
            interval = Interval(level, self._spread(i).quantile(level) * deviation)
            own = outcome.limits(forecast, target.scale, interval)
            if (calibrated := ~np.isnan(conformal[i])).any() and not target.classes:
                reach = np.where(calibrated, conformal[i], 0) * deviation
                own = np.where(calibrated, outcome.within(forecast, target.scale, reach), own)
            limits.append(own)
        return np.stack(limits)

    def misses(self, prediction: Prediction, values: Floats) -> Floats:
        """How far each value is from its forecast, in deviations: (targets, rows)."""
        return np.stack(
            [
                t.outcome.miss(values[i], prediction.of(i), t.scale)
                / self._deviation(prediction, i)
                for i, t in enumerate(self.schema.targets.columns)
            ]
        )

    def _spread(self, target: int) -> Spread:
        targets = self.schema.targets
        return self.spreads[targets.kinds.index(targets.columns[target].likelihood)]

    def _deviation(self, prediction: Prediction, target: int) -> Floats:
        variance = self.schema.targets.columns[target].outcome.variance(prediction.of(target))
        count, drift = prediction.task_rows[target], prediction.drift[target]
        return self._spread(target).deviation(variance, count, drift)

    def represent(self, table: Table) -> Floats:
        """(rows, outputs, 1 + features): the shared mean, then the features, strongest first."""
        keep_mean = self.directions.new_ones(1, 1)
        return self.project(
            table, torch.stack([torch.block_diag(keep_mean, d) for d in self.directions])
        )

    def project(self, table: Table, weights: Tensor) -> Floats:
        """The mean and all features, times (outputs, 1 + features, k): (rows, outputs, k)."""
        inputs = torch.from_numpy(self.schema.encoder.encode(table)[0])
        scaled = weights * self._unit
        parts = [self.blend.represent(chunk) @ scaled for chunk in inputs.split(self._chunk_rows)]
        return torch.cat([part.movedim(0, 1) for part in parts]).numpy()

    def head_means(self, ids: Sequence[str]) -> Tensor:
        """(outputs, 1 + features, tasks), as `project` takes them."""
        columns, parts = self.schema.targets.columns, []
        is_continuous = {t.name: not t.classes and t.outcome.is_continuous for t in columns}
        for start in range(0, len(ids), _CHUNK_TASKS):
            chunk = ids[start : start + _CHUNK_TASKS]
            flags = [[is_continuous[t.name]] for t in columns for _ in range(t.n_outputs)]
            if self.schema.targets_are_tasks:
                flags = [[is_continuous[name] for name in chunk]]
            parts.append(self.blend.joined_heads(self.store.recall(chunk), torch.tensor(flags)))
        return torch.cat(parts, -1)

    @cached_property
    def _unit(self) -> float:
        """The targets' own unit, if they have one in common."""
        units = {target.scale.spread for target in self.schema.targets.columns}
        return units.pop() if len(units) == 1 else 1.0

    @property
    def _chunk_rows(self) -> int:
        return max(_CHUNK_ROWS // self.store.outputs, 32)


def _part(batch: Batch, positions: np.typing.NDArray[np.intp]) -> tuple[Rows, list[str]]:
    """Chunks hold consecutive tasks, so their ids are a slice."""
    task = batch.rows.task
    return batch.rows.take(positions), batch.ids[task[positions[0]] : task[positions[-1]] + 1]


def _leading_directions(blend: Blend, rows: Rows, rng: np.random.Generator) -> Tensor:
    """A rotation keeps distances, and puts first the features along which tasks differ most."""
    sample = rng.permutation(rows.input)[: max(_CHUNK_ROWS // len(rows.y), 256)]
    features = blend.represent(rows.inputs[sample])[..., 1:]
    variance, directions = (part.flip(-1) for part in torch.linalg.eigh(features.mT @ features))
    short = variance.cumsum(-1) < _KEPT_VARIANCE * variance.sum(-1, keepdim=True)
    directions = directions[..., : int(short.sum(-1).max()) + 1]
    is_flipped = (features @ directions).sum(-2, keepdim=True) < 0
    return torch.where(is_flipped, -directions, directions)
