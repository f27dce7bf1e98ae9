"""What the regressor and the classifier share."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from polytask.bounds import checks
from polytask.encoding.inputs import (
    RandomState,
    check_device,
    private_torch_state,
    read_weights,
    split_target,
)
from polytask.encoding.schema import Batch, Labelled, Schema, in_canonical_order
from polytask.encoding.targets import Targets
from polytask.errors import MOSTLY_UNSEEN, PolytaskError, warn
from polytask.report.progress import progress_bar
from polytask.serving.fitted import Fitted, Prediction
from polytask.serving.held_out import HeldOut
from polytask.tables import streams
from polytask.tables.columns import Floats
from polytask.tables.frames import as_table, row_chunks
from polytask.tables.ids import id_of, key_of, read_ids
from polytask.tables.splits import ColumnRef, generator, listed
from polytask.tables.streams import Stream
from polytask.tables.table import Table, listing
from polytask.training.checkpoints import CheckpointFile
from polytask.training.learn import TRUNKS
from polytask.training.ranks import Ranks
from polytask.training.shards import Raw, Shards, open_shards
from polytask.training.workload import Workload


class MultiTaskModel(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    task: ColumnRef | Sequence[ColumnRef] | None
    trunk: str | nn.Module
    order_by: ColumnRef | None
    categorical: ColumnRef | Sequence[ColumnRef] | None
    device: str | torch.device
    random_state: RandomState
    verbose: bool
    checkpoint: str | os.PathLike[str] | None
    distributed: bool
    _fitted: Fitted

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the trunk from all tasks, and a head for each.

        `X` is a dataframe, an array or a file's path. `y` holds the targets, or names their
        column(s) in `X`; rows where it is empty are left out. Weights are relative precisions.
        """
        self._check_options()
        ranks = Ranks.join() if self.distributed else Ranks()
        source: Stream | Raw | None = Stream.open(X)
        if source is None:
            table, targets, wide, y = split_target(X, y, self._named_roles())
            source = Raw(table, targets, read_weights(sample_weight, table.n_rows))
            if table.n_rows <= streams.SHARD_ROWS and ranks.size == 1:
                schema, data = self._labelled(source, wide, y)
                _warn_if_constant_within_tasks(schema, data)
                self._fitted = self._learn(schema, data)
                return self
        else:
            wide = not isinstance(y, str)
        rng = generator(self.random_state)
        with open_shards(source, y, sample_weight, listed(self.task), ranks, rng) as shards:
            schema = self._schema(shards.in_hand.table, shards.labels, wide, shards.originals)
            self._fitted = self._learn(schema, shards.in_hand.labelled(schema), shards)
        return self

    def adapt(self, X: Any, y: Any, sample_weight: Any = None, replace: bool = False) -> Self:
        """A new model whose heads have also learnt from these rows. This one is unchanged.

        The tasks may be new or known. `replace=True` first discards what they had.
        """
        check_is_fitted(self)
        if isinstance(X, Sized) and not isinstance(X, str) and not len(X):
            return self._with(self._fitted)
        fitted, data = self._read_labelled(X, y, sample_weight)
        return self._with(fitted.adapt(fitted.schema.usable(data), discard=replace))

    def forget(self, tasks: Any) -> Self:
        """A new model without these tasks' ids and heads. The trunk keeps what they taught it.

        A task with a key of several columns is named by a tuple.
        """
        check_is_fitted(self)
        is_key = isinstance(tasks, tuple) and len(self._fitted.schema.task) > 1
        is_key = is_key and not any(isinstance(part, tuple) for part in tasks)
        if is_key or isinstance(tasks, str) or not isinstance(tasks, Iterable):
            tasks = [tasks]
        ids = set(map(id_of, tasks))
        if unknown := ids.difference(self._fitted.store.ids):
            names = listing(map(key_of, sorted(unknown)))
            raise PolytaskError(f"The model has no task {names}. `tasks_` lists those it has.")
        return self._with(self._fitted.forget(ids))

    def calibrate(
        self,
        X: Any,
        y: Any,
        shots: int = 3,
        *,
        scope: Literal["new", "known"] = "new",
        random_state: RandomState = 0,
    ) -> Self:
        """A new model whose intervals, or sets of classes, are conformal.

        With scope "new", give tasks that did not train the trunk: the result holds for such
        tasks once they are adapted on exactly `shots` rows. With "known", give held-out rows of
        the model's tasks. Every other row keeps the model's own interval.
        """
        fitted, data = self._read_labelled(X, y)
        held = HeldOut.of(fitted, data, checks.one_of("scope", scope, ("new", "known")))
        found = held.calibration(shots, self._misses, generator(random_state))
        others = tuple(c for c in self._fitted.calibrations if c.shots != found.shots)
        return self._with(dataclasses.replace(self._fitted, calibrations=(*others, found)))

    def transform(self, X: Any) -> Floats:
        """The representation: the shared mean, then the features along which tasks differ.

        The squared distance between two rows of it is the expected squared difference of their
        scores in a new task. `X` needs no task column.
        """
        represent = self._fitted_or_fail().represent
        coordinates = np.concatenate(list(map(represent, self._chunks(X, features_only=True))))
        return coordinates.reshape(len(coordinates), -1)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        outputs, _, width = self._fitted_or_fail().directions.shape
        names = ["mean", *(f"feature_{i}" for i in range(1, width + 1))]
        if outputs > 1:
            names = [f"output_{output}_{name}" for output in range(outputs) for name in names]
        return np.array(names, dtype=object)

    def task_rows(self, X: Any) -> NDArray[np.int64]:
        """For each row, how many labelled rows its task's head has learnt from; 0 if unseen."""
        counts = [self._fitted.predict(table).task_rows for table in self._chunks(X)]
        return self._by_row(np.concatenate(counts, -1)).astype(np.int64)

    def save(self, path: str | os.PathLike[str], heads: bool = True) -> None:
        """Write the model to one file. `heads=False` leaves out every task's id and sums.

        The sums of a very small task reveal its rows.
        """
        from polytask.persistence.files import save  # which imports the classes that it rebuilds

        fitted = self._fitted_or_fail()
        fitted = fitted if heads else fitted.forget(set(fitted.store.ids))
        save(self._with(dataclasses.replace(fitted, store=fitted.store.compacted())), path)

    @property
    def tasks_(self) -> list[str | tuple[str, ...]]:
        """The ids of the tasks that have a head, as text."""
        return [key_of(task) for task in self._fitted_or_fail().store.ids]

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted_or_fail().schema.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        schema = self._fitted_or_fail().schema
        if not schema.named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(schema.names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _targets(self, table: Table, wide: bool, y: Any) -> Targets:
        raise NotImplementedError

    def _misses(self, fitted: Fitted, prediction: Prediction, values: Floats) -> Floats:
        """The scores that a calibration ranks: (targets, rows)."""
        raise NotImplementedError

    def _check_options(self) -> None:
        if not isinstance(self.trunk, nn.Module) and self.trunk not in TRUNKS:
            options = f"{listing(TRUNKS)} or a torch.nn.Module"
            raise PolytaskError(f"trunk must be one of {options}, not {self.trunk!r}.")
        check_device(self.device)
        if self.checkpoint is not None and not isinstance(self.random_state, int | np.integer):
            raise PolytaskError(
                "A checkpoint needs a whole number as random_state, to resume with."
            )
        if self.distributed and self.task is None:
            raise PolytaskError("A distributed fit shares out tasks, so it needs a task column.")

    def _fit_schema(self, schema: Schema, data: Labelled) -> Schema:
        table = data.table
        order_by = None if self.order_by is None else table.resolve(self.order_by)
        return schema.fit(data, order_by, [table.resolve(c) for c in listed(self.categorical)])

    def _learn(self, schema: Schema, data: Labelled, shards: Shards | None = None) -> Fitted:
        """`schema` comes from `_read_training`, and `data` may be any part of its rows."""
        schema, device = self._fit_schema(schema, data), torch.device(self.device)
        batch, ranks = (
            in_canonical_order(schema.batch(data.table, data)),
            shards.ranks if shards else Ranks(),
        )
        checkpoint, rng = None, ranks.first(generator(self.random_state))
        workload = Workload(len(batch.rows), batch.rows.n_tasks)
        batches: Iterable[Batch] = [batch]
        if shards:
            workload = shards.workload(schema, batch)
            batches = (schema.batch(part.table, part) for part in shards.each(schema))
        if self.checkpoint is not None:
            options = self.get_params(deep=False) | {"verbose": None, "checkpoint": None}
            checkpoint = CheckpointFile(self.checkpoint, options, batch.rows, workload)
            workload = dataclasses.replace(workload, checkpoint=checkpoint)
        with (
            progress_bar(self.verbose and not ranks.rank) as progress,
            private_torch_state(device, rng),
        ):
            fitted = ranks.first(
                Fitted.learn(schema, batch, self.trunk, device, rng, progress, workload)
            )
            progress("Fitting the heads", 0.0)
            fitted = fitted.with_heads(batches, ranks)
        if checkpoint:
            checkpoint.remove()
        return fitted

    def _exposure(self) -> ColumnRef | None:
        return None

    def _fitted_or_fail(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    def _with(self, fitted: Fitted) -> Self:
        model = copy.copy(self)
        model._fitted = fitted
        return model

    def _named_roles(self) -> list[str]:
        roles = [*listed(self.task), self.order_by, self._exposure()]
        return [role for role in roles if isinstance(role, str)]

    def _read_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, Labelled]:
        table, targets, wide, y = split_target(X, y, self._named_roles())
        return self._labelled(
            Raw(table, targets, read_weights(sample_weight, table.n_rows)), wide, y
        )

    def _labelled(self, raw: Raw, wide: bool, y: Any) -> tuple[Schema, Labelled]:
        schema = self._schema(raw.table, raw.targets, wide, y)
        return schema, schema.usable(
            Labelled(raw.table, schema.targets.read(raw.targets), raw.weight)
        )

    def _schema(self, table: Table, targets: Table, wide: bool, y: Any) -> Schema:
        task, roles = (
            tuple(map(table.resolve, listed(self.task))),
            (self.order_by, self._exposure()),
        )
        order_by, exposure = (None if role is None else table.resolve(role) for role in roles)
        if len({*task, order_by or 0, exposure or 1}) < len(task) + 2:
            raise PolytaskError("task, order_by and exposure must all name different columns.")
        return Schema(table.names, table.named, task, self._targets(targets, wide, y), exposure)

    def _read_labelled(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Fitted, Labelled]:
        """Where each target is a task, a new target column gives a model with one more."""
        fitted = self._fitted_or_fail()
        schema = fitted.schema
        table, target_table, _, _ = split_target(X, y, schema.needed)
        table = schema.conform(table, type(self).__name__)
        if schema.targets_are_tasks:
            targets = schema.targets.extended(target_table, schema.read_exposure(table))
            schema = dataclasses.replace(schema, targets=targets)
        weight = read_weights(sample_weight, table.n_rows)
        data = Labelled(table, schema.targets.read(target_table), weight)
        return dataclasses.replace(fitted, schema=schema), data

    def _read(self, X: Any, *, features_only: bool = False) -> Table:
        schema = self._fitted_or_fail().schema
        table = as_table(X, wanted=schema.needed)
        return schema.conform(table, type(self).__name__, features_only=features_only)

    def _predict(self, X: Any) -> Prediction:
        fitted = self._fitted_or_fail()
        prediction = fitted.predict(self._read(X))
        if fitted.store.shelves:
            warn_if_mostly_unseen((prediction.task_rows.sum(0) == 0).mean())
        return prediction

    def _answer(self, X: Any, read: Callable[[Prediction], NDArray[Any]]) -> NDArray[Any]:
        """`read` of every row's prediction, in chunks, so that only the answers take memory."""
        fitted, parts, n_unseen = self._fitted_or_fail(), [], 0
        for table in self._chunks(X):
            prediction = fitted.predict(table)
            n_unseen += (prediction.task_rows.sum(0) == 0).sum()
            parts.append(self._by_row(read(prediction)))
        answers = np.concatenate(parts)
        if fitted.store.shelves:
            warn_if_mostly_unseen(n_unseen / len(answers))
        return answers

    def _chunks(self, X: Any, *, features_only: bool = False) -> Iterator[Table]:
        whole = Stream.open(X) or self._read(X, features_only=features_only)
        chunks = (
            whole.chunks() if isinstance(whole, Stream) else row_chunks(whole, streams.SHARD_ROWS)
        )
        return (self._read(chunk, features_only=features_only) for chunk in chunks)

    def _by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """(targets, …, rows) → (rows, targets, …), with a targets axis only if y had one."""
        values = np.moveaxis(values, -1, 0)
        return np.ascontiguousarray(values if self._fitted.schema.targets.wide else values[:, 0])


def warn_if_mostly_unseen(share: float) -> None:
    if share > 0.5:
        warn(
            f"{MOSTLY_UNSEEN}, so they get the prediction for an average task. If that is a "
            "surprise, check the ids, and that no pipeline step or split has changed them."
        )


def _warn_if_constant_within_tasks(schema: Schema, data: Labelled) -> None:
    ids, task = read_ids(data.table, schema.task)
    if 1 < len(ids) < len(task):
        some_row = np.unique(task, return_index=True)[1][task]
        if np.array_equal(data.values, data.values[:, some_row], equal_nan=True):
            warn(
                "The target is constant within every task, so a known task's rows give its answer "
                "away. Only the error on new tasks with no rows says anything about the features."
            )
