"""What the user says that a table's columns are for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polytask import checks
from polytask.arguments import ColumnRef, ColumnRefs, listed
from polytask.encoding.censoring import Status
from polytask.encoding.crossed import (
    FEW_LEVELS,
    CrossedColumn,
    inner_matters_more,
    many_levelled,
    recurs,
)
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.labelled import Labelled
from polytask.encoding.periods import Timetable
from polytask.encoding.schema import Schema
from polytask.encoding.targets import Target, Targets
from polytask.encoding.texts import find_texts, with_levels, with_texts
from polytask.errors import PolytaskError, warn
from polytask.tables import limits
from polytask.tables.ids import read_ids, type_of_ids
from polytask.tables.table import Table, listing


@dataclass(frozen=True)
class Roles:
    task: ColumnRefs
    order_by: ColumnRefs
    categorical: ColumnRefs
    are_classes: bool  # whether the targets are; if so, the rest does not apply
    likelihood: str | Mapping[Any, str] = "auto"
    exposure: ColumnRef | None = None
    crossed: ColumnRefs = None
    trunk: object = "auto"
    censored: ColumnRef | Mapping[Any, ColumnRef] | None = None
    event: ColumnRef | Mapping[Any, ColumnRef] | None = None
    ordinal: Any = None
    weighting: str = "precision"
    every: str | None = None
    holidays: str | None = None
    key: ColumnRefs = None
    monotonic_cst: Any = None
    text: ColumnRefs = None
    text_model: str | os.PathLike[str] | None = None

    @property
    def named(self) -> list[str]:
        """The columns by which a file's header is found."""
        roles = [
            *listed(self.task),
            *listed(self.crossed),
            *listed(self.order_by),
            *listed(self.key),
            self.exposure,
        ]
        return [role for role in roles if isinstance(role, str)]

    def split(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table, Table, bool, Any]:
        """Split X and y into inputs and targets, as `split_target` does."""
        times, wanted = listed(self.order_by), self.named
        if hasattr(X, "tocsr"):  # its other columns are one vector
            measures: Any = [self.exposure, self.censored, self.event]
            roles = (self.task, self.crossed, self.order_by, self.key, self.categorical, measures)
            wanted = [str(role) for each in roles for role in listed(each)]
        return split_target(X, y, wanted, sample_weight, times, counts_rows=bool(self.every))

    def read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, Labelled]:
        """Read the usable rows, and a schema that has yet to be fitted to them."""
        return self.read_split(*self.split(X, y, sample_weight), sample_weight)

    def read_split(
        self, table: Table, targets: Table, wide: bool, y: Any, sample_weight: Any
    ) -> tuple[Schema, Labelled]:
        schema = self.schema(table, targets, wide, y, sample_weight)
        data = Labelled(table, schema.targets.read(targets), read_weights(sample_weight, table))
        return schema, schema.usable(schema.weighed(data))

    def schema(
        self, table: Table, targets: Table, wide: bool, y: Any, sample_weight: Any
    ) -> Schema:
        task, times, key = (
            tuple(map(table.resolve, listed(each))) for each in (self.task, self.order_by, self.key)
        )
        exposure = None if self.exposure is None else table.resolve(self.exposure)
        if len({*task, *times, exposure}) <= len(task) + len(times):
            raise PolytaskError("task, order_by and exposure must all name different columns.")
        crossed = dict.fromkeys(map(table.resolve, listed(self.crossed)))
        if clash := crossed.keys() & {*task, *times, exposure}:
            raise PolytaskError(
                f"The crossed column {listing(clash)} cannot have another role too."
            )
        read = self._censored(self._targets(targets, wide, y, table.without(task)), table, targets)
        if clash := {*read.statuses} & {*task, *crossed, *times, exposure}:
            raise PolytaskError(f"The status column {listing(clash)} cannot have another role too.")
        if self.every and (self.are_classes or exposure or crossed or read.statuses):
            raise PolytaskError(
                "every sums plain numbers: no classes, exposure, censoring or crossed ids."
            )
        weighting = checks.one_of("weighting", self.weighting, ("precision", "frequency"))
        # Of two ids that cross, the one that matters more gets the groups' heads, which are richer.
        is_swapped = len(task) == 2 and inner_matters_more(table, task, read.read(targets)[0])
        return Schema(
            table.names,
            table.named,
            task[::-1] if is_swapped else task,
            read,
            exposure,
            is_nested=len(task) > 1,
            is_swapped=is_swapped,
            crossed=(*_of_targets(table, task, read), *map(CrossedColumn, crossed)),
            weights_are_counts=weighting == "frequency",
            timetable=Timetable.of(
                table.without({*key} - {*task, *times}), times, task, self.every, self.holidays
            ),
            key=key,
            weight=table.resolve(sample_weight) if isinstance(sample_weight, str) else None,
            id_types=tuple((name, type_of_ids(table, name)) for name in (*task, *crossed)),
        )

    def fit(self, schema: Schema, data: Labelled) -> Schema:
        table = data.table
        times = schema.timetable.columns if self.order_by is not None else ()
        order_by = times[0] if times else None
        categorical = [table.resolve(column) for column in listed(self.categorical)]
        others = [
            *schema.ids[: len(schema.task)],
            *(c.name for c in schema.crossed if not c.of_targets),
        ]
        features = table.without(
            [
                *others,
                *schema.measures,
                *schema.timetable.columns,
                *schema.timetable.unread,
                *schema.unread,
            ]
        )
        insisted = [table.resolve(column) for column in listed(self.text)]
        free = [name for name in features.names if name not in categorical]
        texts = find_texts(schema, table, free, insisted)
        features = features.without(texts.keys() & features.names)
        schema = with_levels(schema, table, texts, insisted)
        # A period without rows has no crossed id, so summed rows keep their categories as such.
        found = (
            []
            if self.every
            else [*many_levelled(features, categorical, read_ids(table, schema.task)[1])]
        )
        if (
            schema.is_nested
            and self.trunk != "alone"
            and recurs(table, schema.task, data.values[0])
        ):
            found.append(CrossedColumn(schema.task[-1]))
        schema = replace(schema, crossed=(*schema.crossed, *found))
        # A flexible trunk can give each of a few crossed ids a shape, and not only an intercept.
        few = [
            c.name
            for c in schema.crossed
            if not c.of_targets
            and c.name not in (*schema.task, *texts)
            and len(c.read(table)[0]) <= FEW_LEVELS
        ]
        schema = schema.fit(data, order_by, categorical, few * (self.trunk != "linear"), texts)
        text_model = os.fspath(self.text_model) if self.text_model else None
        if text_model and not any(cells.are_texts for cells in texts.values()):
            warn("No column holds free text, so text_model is not used. Name one with text=.")
        return with_texts(schema, data, texts, insisted, text_model) if texts else schema

    def _targets(self, table: Table, wide: bool, y: Any, features: Table) -> Targets:
        if self.are_classes:
            return Targets.of_classes(table, wide, y, self.ordinal, features)
        targets = Targets.of_numbers(table, wide, self.likelihood, "gaussian")
        if self.exposure is not None:
            targets = replace(targets, columns=tuple(_as_rate(t, table) for t in targets.columns))
        if self.exposure is not None and not any(t.outcome.takes_exposure for t in targets.columns):
            raise PolytaskError(
                "An exposure applies to counts, trials and amounts: choose the poisson, "
                "negative_binomial, binomial or tweedie likelihood."
            )
        if self.exposure is None and any(t.likelihood == "binomial" for t in targets.columns):
            raise PolytaskError(
                "The binomial likelihood needs the column of trials as its exposure."
            )
        return targets

    def _censored(self, targets: Targets, table: Table, target_table: Table) -> Targets:
        def by_target(given: Any, *, is_event: bool) -> dict[str, Status]:
            """Map each target to its status. A lone column serves all that can be censored."""
            if given is None:
                return {}
            if not isinstance(given, Mapping):
                names = [
                    t.name for t in targets.columns if t.likelihood in ("gaussian", "lognormal")
                ]
                given = dict.fromkeys(names or targets.names, given)
            return {
                name if name in targets.names else target_table.resolve(name): Status.of(
                    table, column, is_event=is_event
                )
                for name, column in given.items()
            }

        statuses = by_target(self.censored, is_event=False)
        events = by_target(self.event, is_event=True)
        if clash := sorted(statuses.keys() & events.keys()):
            raise PolytaskError(
                f"The target {listing(clash)} has both censored= (--censored) and event= "
                "(--event). Give one: event says where the event was seen, and censored on which "
                "side the true value lies."
            )
        # A constraint holds for each score, and so for the times only if there is one.
        return targets.censored(statuses | events, are_proportional=self.monotonic_cst is not None)


def _as_rate(target: Target, table: Table) -> Target:
    """Make an automatic target with an exposure a count or an amount, unless it has negatives."""
    if not target.is_auto or ((values := target.read(table, target.name)) < 0).any():
        return target
    is_count = not np.nan_to_num(values % 1).any()
    return replace(target, likelihood="negative_binomial" if is_count else "tweedie")


def _of_targets(table: Table, task: tuple[str, ...], targets: Targets) -> list[CrossedColumn]:
    """Treat target columns as ids of items, in a matrix with one row for each person."""
    count, n_features = len(targets.columns), len(table.names) - len(task)
    if not (task and targets.wide) or "target" in table.names:
        return []
    is_matrix = (
        count > 2 * (n_features + 2)
        and len(read_ids(table, task, may_be_empty=True)[0]) == table.n_rows
    )
    is_item = is_matrix or count > limits.CLASSES
    return [CrossedColumn("target", is_category=True, of_targets=True)] * is_item
