"""What a model expects of a table, and the way from a table to encoded rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from polytask.encoding.censoring import refuse_unknown_events
from polytask.encoding.clock import Clock
from polytask.encoding.crossed import CrossedColumn
from polytask.encoding.features.clues import Clues
from polytask.encoding.features.columns import DateColumn
from polytask.encoding.features.encoder import Encoder
from polytask.encoding.inputs import copies_of, read_weights, split_target
from polytask.encoding.labelled import Labelled, with_targets
from polytask.encoding.periods import Timetable
from polytask.encoding.targets import CATEGORICAL, Targets
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats, Index
from polytask.model.encoded import Encoded
from polytask.model.rows import Rows
from polytask.tables import limits
from polytask.tables.frames import as_table
from polytask.tables.ids import (
    groups_of,
    id_of,
    key_of,
    parts_of,
    read_ids,
    renumbered,
    widest_units,
)
from polytask.tables.keys import distinct_rows
from polytask.tables.numbers import read_numbers
from polytask.tables.reading import matching
from polytask.tables.table import Habits, Table, listing
from polytask.text.column import TextColumn

_MAX_OUTPUTS = limits.CLASSES


@dataclass(frozen=True)
class Schema:
    names: tuple[str, ...]  # all of X's columns at fit
    named: bool
    task: tuple[str, ...]
    targets: Targets
    exposure: str | None
    clock: Clock | None = None
    encoder: Encoder = Encoder((), ())  # noqa: RUF009 (it is frozen)
    unit_weight: float = 1.0
    gap_noise: tuple[float, ...] = ()  # that a gap in each column adds, over a whole row's
    habits: Habits = Habits()  # noqa: RUF009 (it is frozen)
    is_nested: bool = False  # whether a key's outer columns have heads; if not, they are features
    crossed: tuple[CrossedColumn, ...] = ()
    weights_are_counts: bool = False  # of copies of their rows
    timetable: Timetable = Timetable()  # noqa: RUF009 (it is frozen)
    key: tuple[str, ...] = ()  # the columns that name a row
    weight: str | None = None  # the column of weights, if the fit named one
    id_types: tuple[tuple[str, str], ...] = ()  # polars' name for the type of each column of ids
    is_swapped: bool = False  # whether `task` is the reverse of the order that the user gave

    @property
    def stated_task(self) -> tuple[str, ...]:
        return self.task[::-1] if self.is_swapped else self.task

    @property
    def are_crossed(self) -> bool:
        """Whether a task is a pair of two ids that cross, as a store and a product do."""
        recurs = any(column.name in self.task for column in self.crossed)
        return len(self.task) == 2 and (recurs or self.is_swapped)

    @property
    def innermost(self) -> str:
        """The name of the tasks' own level. That of ids which cross is "store:product"."""
        recurs = self.are_crossed or any(column.name in self.task for column in self.crossed)
        return ":".join(self.stated_task) if recurs else (self.task or ["task"])[-1]

    def stated(self, task_id: str) -> str:
        """Put an id's parts in the user's order or, from that, in the model's."""
        return id_of(parts_of(task_id)[::-1]) if self.is_swapped else task_id

    def units(self, ids: Sequence[str], least: int) -> Index:
        """Number the independent draws: outermost groups, if there are `least`, or else tasks."""
        names, place = renumbered(list(map(self.stated, ids)), np.arange(len(ids)))
        return widest_units(names, least)[place] if self.is_nested else np.arange(len(ids))

    def key_of(self, task_id: str) -> str | tuple[str, ...]:
        """Give a task's id as users see it."""
        return key_of(self.stated(task_id))

    @property
    def targets_are_tasks(self) -> bool:
        """Whether each target column is a task. Otherwise each task has a head for each target."""
        return self.targets.wide and not self.task

    @property
    def targets_are_ids(self) -> bool:
        """Whether the target columns are crossed ids, as the items in a matrix of ratings are."""
        return any(column.of_targets for column in self.crossed)

    @property
    def is_stacked(self) -> bool:
        """Whether each target's cell is a row of its own."""
        return self.targets_are_tasks or self.targets_are_ids

    @property
    def ids(self) -> list[str]:
        """The columns that have heads."""
        return [*(self.task if self.is_nested else self.task[-1:]), *(c.name for c in self.crossed)]

    @property
    def named_ids(self) -> list[str]:
        """Those columns, less any whose ids are hashes of sentences."""
        hashed = {column.name for column in self.crossed if column.is_hashed}
        return [name for name in self.ids if name not in hashed]

    @property
    def texts(self) -> list[TextColumn]:
        """The columns of free text and of vectors."""
        return [column for column in self.encoder.columns if isinstance(column, TextColumn)]

    @property
    def measures(self) -> list[str]:
        """The columns that say how the targets were measured."""
        return [*filter(None, [self.exposure]), *self.targets.statuses]

    @property
    def unread(self) -> set[str]:
        """The key and the weights, which are no features unless they order the rows too."""
        return {*self.key, *filter(None, [self.weight])} - {*self.timetable.columns}

    @cached_property
    def needed(self) -> list[str]:
        """The columns that a prediction reads."""
        names = {
            *self.task,
            *self.ids,
            *(column.name for column in self.encoder.columns),
            self.exposure,
            *self.timetable.columns,
        }
        names.add(self.clock.name if self.clock else None)
        return [name for name in self.names if name in names]

    def fit(
        self,
        data: Labelled,
        order_by: str | None,
        categorical: Sequence[str],
        read_too: Sequence[str] = (),
        texts: Collection[str] = (),
    ) -> Schema:
        """Learn the encoding from rows that have passed `usable`.

        `read_too` names ids that are features as well as having heads. `texts` are added later.
        """
        table, observed = data.table, ~np.isnan(data.values)
        stacked = self.is_stacked
        if not stacked:
            outputs = sum(target.outcome.n_outputs for target in self.targets.columns)
            way_out = "Use a long table, with the target's name as a further task column."
            limits.refuse_beyond(_MAX_OUTPUTS, outputs, "Targets and classes per task", way_out)
        if table.index:
            warn(
                f"The frame's index holds {listing(table.index)}, which the model does not read. "
                "Call reset_index() to use it, or reset_index(drop=True) if it is no feature."
            )
        uses = np.nonzero(observed)[1] if stacked else np.arange(table.n_rows)
        outer = [*read_too, *(name for name in self.task if name not in self.ids)]
        features = table.without(
            {
                *self.ids,
                *self.measures,
                *self.timetable.columns[1:],
                *self.timetable.unread,
                *self.unread,
                *texts,
            }.intersection(table.names).difference(outer)
        )
        task = read_ids(table, self.task)[1]
        may_log = all(outcome.is_exponential for outcome in self.targets.outcomes)
        exposure, first_target = self.read_exposure(table), self.targets.columns[0]
        clues = Clues(
            features, task, data.values / exposure, first_target.likelihood == CATEGORICAL
        )
        named, keep = {*outer, *categorical}, [*outer, *filter(None, [order_by])]
        encoder = Encoder.fit(
            features, task, uses, categorical=named, keep=keep, may_log=may_log, clues=clues
        )
        targets = self.targets.centred(data.values, exposure, pool=stacked)
        return replace(
            self,
            targets=targets.with_times(data.values, table),
            crossed=tuple(column.fit(table, clues) for column in self.crossed),
            clock=Clock.fit(table, order_by) if order_by else None,
            encoder=encoder,
            habits=encoder.habits(table),
            unit_weight=1.0 if data.weight is None else float(np.sort(data.weight[uses]).mean()),
        )

    def with_logs(self, data: Labelled) -> Schema:
        """Log-transform skewed sizes if the targets are logarithms, so that they act as powers."""
        if not all(t.outcome.log_unit(t.scale) for t in self.targets.columns):
            return self
        return replace(
            self, encoder=self.encoder.with_logs(data.table, read_ids(data.table, self.task)[1])
        )

    @property
    def estimator(self) -> str:
        return "MultiTaskClassifier" if self.targets.are_classes else "MultiTaskRegressor"

    @cached_property
    def categories(self) -> set[str]:
        """The crossed columns that came as features."""
        return {column.name for column in self.crossed if column.is_category}

    def read(self, X: Any, *, features_only: bool = False) -> Table:
        table = as_table(X, wanted=self.needed if self.named else self.names)
        table = self.conform(table, self.estimator, features_only=features_only)
        return self.timetable.dated(table)

    def read_labelled(
        self, X: Any, y: Any, sample_weight: Any, read: Callable[[Table], Table]
    ) -> tuple[Schema, Labelled]:
        """Read labelled rows.

        Where each target is a task, a new target column extends the schema.
        """
        times, schema = self.timetable, self
        table, targets, *_ = split_target(
            X,
            y,
            self.needed if self.named else self.names,
            sample_weight,
            times.columns,
            counts_rows=times.counts_rows,
        )
        table, raw, targets = read(table), table, targets.with_habits(self.habits)
        if times.every:  # rows are told apart by where in their periods they lie
            raw = times.as_dates(self.conform(raw, self.estimator))
            table = table.with_column(times.columns[0], raw[times.columns[0]])
        if self.is_stacked:
            schema = replace(
                self, targets=self.targets.extended(targets, self.read_exposure(table))
            )
        weight = read_weights(sample_weight, table)
        return schema, self.weighed(Labelled(table, schema.targets.read(targets), weight))

    def conform(self, table: Table, owner: str, *, features_only: bool = False) -> Table:
        """Name the columns by position, unless both the model and the table have names."""
        table = table.with_habits(self.habits)
        if self.named and table.named:
            return table
        unread = (self.targets.statuses, self.unread, [*self.targets.statuses, *self.unread])
        options = [self.names, *(tuple(n for n in self.names if n not in own) for own in unread)]
        if features_only:
            for ids in (self.task[-1:], self.ids):
                options.append(tuple(n for n in self.names if n not in (*ids, *self.measures)))
        for names in options:
            if len(names) == len(table.names):
                return replace(table, names=names, named=True)
        raise PolytaskError(
            f"X has {len(table.names)} features, but {owner} is expecting {len(self.names)} "
            "features as input."
        )

    def weighed(self, data: Labelled) -> Labelled:
        if data.weight is None or not self.weights_are_counts:
            return data
        return data._replace(weight=None).take(copies_of(data.weight))

    def usable(self, data: Labelled) -> Labelled:
        return self.in_periods(self.with_targets(data))

    def in_periods(self, data: Labelled) -> Labelled:
        if not self.timetable.every:
            return data._replace(table=self.timetable.dated(data.table))
        return Labelled(*self.timetable.summed(data.table, data.values, self.task))

    def each_key_once(self, data: Labelled) -> Labelled:
        if not (self.key and matching(self.key[0], data.table.names)):
            return data
        return data.take(distinct_rows(data.table, self.task, self.key, data.values))

    def with_targets(self, data: Labelled) -> Labelled:
        """Keep the rows that have a target and a weight, and one row for each key."""
        if self.timetable.every and data.weight is not None:
            raise PolytaskError("Rows that are summed into periods can have no weights.")
        return self.each_key_once(with_targets(data, self.task, self.targets.names))

    def read_exposure(self, table: Table) -> Floats:
        if self.exposure is None:
            return np.ones(table.n_rows)
        exposure = read_numbers(table, self.exposure)
        table.refuse(
            self.exposure,
            ~(exposure > 0),
            "an exposure must be above 0. Correct it or remove the row.",
        )
        return exposure

    def dates_of(self, encoded: Encoded) -> Annotated[Floats, "rows"]:
        """Give each row's time, or its first date, in any unit. All are 0 if there is neither."""
        dated = [
            i for i, column in enumerate(self.encoder.columns) if isinstance(column, DateColumn)
        ]
        if self.clock or not dated:
            return encoded.rows.time
        return encoded.features.inputs[encoded.row, encoded.features.starts[dated[0]]]

    def with_gaps(self, encoded: Encoded) -> Encoded:
        """Down-weight the rows that have missing inputs, which are noisier."""
        rows, unknown = encoded.rows, encoded.features.unknown
        if not (self.gap_noise and unknown.any()):
            return encoded
        added = (unknown @ self.gap_noise)[encoded.row]
        return encoded._replace(rows=replace(rows, weight=rows.weight / (1 + rows.weight * added)))

    def encode(self, table: Table, data: Labelled | None = None) -> Encoded:
        """Encode labelled rows to learn from or, with no `data`, rows to predict."""
        n_targets = len(self.targets.columns)
        values = np.full((n_targets, table.n_rows), np.nan) if data is None else data.values
        exposure = self.read_exposure(table)
        for target_column, cells in zip(self.targets.columns, values, strict=True):
            if self.exposure:
                refused, rule = target_column.outcome.misfit(cells, exposure)
                table.refuse(self.exposure, refused, f"{rule}. Correct the row.")
            if data and target_column.is_event:
                refuse_unknown_events(table, str(target_column.status), ~np.isnan(cells))
        encoded = [*self.targets.encode(values, exposure)]
        sides = self.targets.read_sides(table) if data and self.targets.statuses else None
        if (given := self.targets.given(exposure, sides)) is not None:
            encoded.append(given[:, None])
        if self.is_stacked:
            target, row = np.nonzero(np.isnan(values) == (data is None))
            ids, task = np.unique(np.array(self.targets.names, dtype=object), return_inverse=True)
            of_targets, parts = (
                (ids.tolist(), task[target]),
                [part[target, :, row].T for part in encoded],
            )
            if self.task:
                names, task = read_ids(table, self.task)
                ids = np.array(names, dtype=object)
            used, task = np.unique(task[row if self.task else target], return_inverse=True)
            names = ids[used].tolist()
        else:
            row, target = np.arange(table.n_rows), np.zeros(table.n_rows, dtype=np.intp)
            names, task = read_ids(table, self.task)
            parts = [part.reshape(-1, table.n_rows) for part in encoded]
        features = self.encoder.encode(table)
        weight = np.ones(table.n_rows)
        if data is not None and data.weight is not None:
            weight = data.weight / self.unit_weight
        read = (column.read(table) for column in self.crossed if not column.of_targets)
        crossed, group, outer = [(ids, code[row]) for ids, code in read], task, []
        if self.targets_are_ids:
            crossed.insert(0, of_targets)
        for _, parent in groups_of(names) if self.is_nested else ():
            outer.append(group := parent[group])
        y, observed, offset, part, *extra = map(np.ascontiguousarray, parts)
        rows = Rows(
            inputs=features.inputs,
            input=row,
            task=task,
            y=y,
            observed=observed,
            offset=offset,
            part=part,
            weight=weight[row],
            time=self.clock.read(table)[row] if self.clock else np.zeros(len(row)),
            origin=np.arange(len(row)),
            given=extra[0] if extra else None,
            outer=tuple(outer),
            crossed=tuple(code for _, code in crossed),
        )
        found = Encoded(rows, names, row, target, features, tuple(ids for ids, _ in crossed))
        return found if data is None else self.with_gaps(found)


def in_canonical_order(encoded: Encoded) -> Encoded:
    """Sort the rows, and merge equal inputs, so that the table's own order cannot affect a fit."""
    rows = encoded.rows
    # Rounding joins inputs that differ only as a float does from its printed form.
    inputs, position = np.unique(rows.inputs.round(10) + 0.0, axis=0, return_inverse=True)
    rows = replace(rows, inputs=inputs, input=position.ravel()[rows.input])
    keys = (rows.weight, *rows.offset, *rows.observed, *rows.y, rows.time, rows.input, rows.task)
    return encoded._replace(rows=rows).take(
        np.lexsort((*(() if rows.given is None else rows.given), *rows.crossed, *keys))
    )
