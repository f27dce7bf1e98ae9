"""What the user says that a table's columns are for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from polytask.arguments import ColumnRef, ColumnRefs, listed
from polytask.encoding.crossed import FEW_LEVELS, CrossedColumn, many_levelled
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.schema import Labelled, Schema
from polytask.encoding.targets import Targets
from polytask.errors import PolytaskError
from polytask.tables.ids import read_ids
from polytask.tables.table import Table, listing


@dataclass(frozen=True)
class Roles:
    task: ColumnRefs
    order_by: ColumnRef | None
    categorical: ColumnRefs
    are_classes: bool  # whether the targets are; if so, the rest does not apply
    likelihood: str | Mapping[Any, str] = "auto"
    exposure: ColumnRef | None = None
    crossed: ColumnRefs = None
    distributed: bool = False  # ranks cannot share crossed ids
    trunk: object = "auto"

    @property
    def named(self) -> list[str]:
        """The columns by which a file's header is found."""
        roles = [*listed(self.task), *listed(self.crossed), self.order_by, self.exposure]
        return [role for role in roles if isinstance(role, str)]

    def read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Schema, Labelled]:
        """The usable rows, and a schema that has yet to be fitted to them."""
        table, targets, wide, y = split_target(X, y, self.named)
        weight, schema = (
            read_weights(sample_weight, table.n_rows),
            self.schema(table, targets, wide, y),
        )
        return schema, schema.usable(Labelled(table, schema.targets.read(targets), weight))

    def schema(self, table: Table, targets: Table, wide: bool, y: Any) -> Schema:
        task, roles = tuple(map(table.resolve, listed(self.task))), (self.order_by, self.exposure)
        order_by, exposure = (None if role is None else table.resolve(role) for role in roles)
        if len({*task, order_by or 0, exposure or 1}) < len(task) + 2:
            raise PolytaskError("task, order_by and exposure must all name different columns.")
        crossed = dict.fromkeys(map(table.resolve, listed(self.crossed)))
        if clash := crossed.keys() & {*task, order_by, exposure}:
            raise PolytaskError(
                f"The crossed column {listing(clash)} cannot have another role too."
            )
        if crossed and self.distributed:
            raise PolytaskError(
                "Crossed ids tie all tasks together, so ranks cannot share them out."
            )
        return Schema(
            table.names,
            table.named,
            task,
            self._targets(targets, wide, y),
            exposure,
            is_nested=len(task) > 1,
            crossed=tuple(map(CrossedColumn, crossed)),
        )

    def fit(self, schema: Schema, data: Labelled) -> Schema:
        table = data.table
        order_by = None if self.order_by is None else table.resolve(self.order_by)
        categorical = [table.resolve(column) for column in listed(self.categorical)]
        if not self.distributed:
            features = table.without([*schema.ids, *filter(None, [order_by, schema.exposure])])
            found = many_levelled(features, categorical, read_ids(table, schema.task)[1])
            schema = replace(schema, crossed=(*schema.crossed, *found))
        # A flexible trunk can give each of a few crossed ids a shape, and not only an intercept.
        few = [c.name for c in schema.crossed if len(c.read(table)[0]) <= FEW_LEVELS]
        return schema.fit(data, order_by, categorical, few if self.trunk != "linear" else ())

    def _targets(self, table: Table, wide: bool, y: Any) -> Targets:
        if self.are_classes:
            return Targets.of_classes(table, wide, y)
        default = "gaussian" if self.exposure is None else "negative_binomial"
        targets = Targets.of_numbers(table, wide, self.likelihood, default)
        if self.exposure is not None and not any(t.outcome.is_count for t in targets.columns):
            raise PolytaskError(
                "An exposure applies to counts: choose the poisson or negative_binomial likelihood."
            )
        return targets
