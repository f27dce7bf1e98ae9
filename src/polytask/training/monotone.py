"""Read `monotonic_cst`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from polytask import checks
from polytask.encoding.features.columns import NumberColumn
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError
from polytask.model.encoded import Features
from polytask.model.monotone import MOST_COLUMNS, Monotone
from polytask.tables.table import Table


def monotone_of(
    constraints: Any, schema: Schema, table: Table, features: Features
) -> Monotone | None:
    """Read constraints from a mapping of columns to 1 or -1, or from a list as in scikit-learn."""
    if constraints is None:
        return None
    if not isinstance(constraints, Mapping):
        if isinstance(constraints, str) or len(constraints) != len(table.names):
            checks.refuse("monotonic_cst", "a mapping such as {'price': -1}", constraints)
        constraints = dict(enumerate(constraints))
    numbers = {
        c.name: i for i, c in enumerate(schema.encoder.columns) if isinstance(c, NumberColumn)
    }
    signs: dict[int, int] = {}
    for column, sign in constraints.items():
        if sign not in (-1, 0, 1):
            checks.refuse(f"monotonic_cst for {column!r}", "1, -1 or 0", sign)
        if sign and (name := table.resolve(column)) not in numbers:
            raise PolytaskError(f"monotonic_cst names {name!r}, which is no feature of numbers.")
        signs |= {numbers[name]: int(sign)} if sign else {}
    if len(signs) > MOST_COLUMNS:
        raise PolytaskError(
            f"monotonic_cst takes at most {MOST_COLUMNS} columns, not {len(signs)}."
        )
    if signs and any(outcome.n_outputs > 1 for outcome in schema.targets.outcomes):
        raise PolytaskError("monotonic_cst needs numbers, two classes or ordered grades.")
    return Monotone.of(signs, features.inputs[:, features.starts]) if signs else None
