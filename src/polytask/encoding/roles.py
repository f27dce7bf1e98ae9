"""What the user says that a table's columns are for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polytask.arguments import ColumnRef, ColumnRefs, listed
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.schema import Labelled, Schema
from polytask.encoding.targets import Targets
from polytask.errors import PolytaskError
from polytask.tables.table import Table


@dataclass(frozen=True)
class Roles:
    task: ColumnRefs
    order_by: ColumnRef | None
    categorical: ColumnRefs
    are_classes: bool  # whether the targets are; if so, the rest does not apply
    likelihood: str | Mapping[Any, str] = "auto"
    exposure: ColumnRef | None = None

    @property
    def named(self) -> list[str]:
        """The columns by which a file's header is found."""
        roles = [*listed(self.task), self.order_by, self.exposure]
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
        return Schema(table.names, table.named, task, self._targets(targets, wide, y), exposure)

    def fit(self, schema: Schema, data: Labelled) -> Schema:
        table = data.table
        order_by = None if self.order_by is None else table.resolve(self.order_by)
        return schema.fit(data, order_by, [table.resolve(c) for c in listed(self.categorical)])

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
