"""A caller's X, y and weights, as tables and arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from polytask.encoding.alignment import refuse_misaligned
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.tables import limits
from polytask.tables.frames import as_table, as_target_table
from polytask.tables.numbers import read_numbers
from polytask.tables.panels import as_panel
from polytask.tables.streams import Stream
from polytask.tables.table import Table, first, fold_name

COUNT = "count"  # the target's name, where rows are counted


def is_list_of_text(y: Any) -> bool:
    return isinstance(y, list | tuple) and bool(y) and all(isinstance(name, str) for name in y)


def split_target(
    X: Any,
    y: Any,
    wanted: Sequence[str],
    sample_weight: Any = None,
    order_by: Sequence[Any] = (),
    *,
    counts_rows: bool = False,
) -> tuple[Table, Table, bool, Any]:
    """Split X and y into inputs and targets.

    Also give whether y was wide, and y unless it was names.

    The weights are only checked against the order of the rows. With `counts_rows`, no `y` means
    that each row counts 1.
    """
    if y is None and counts_rows:
        table = as_table(X, wanted=wanted)
        return table, as_table({COUNT: np.ones(table.n_rows)}), False, None
    if y is None:
        raise PolytaskError("This requires y to be passed, but the target y is None.")
    refuse_misaligned(X, y, sample_weight)
    is_list = is_list_of_text(y)
    names = [y] if isinstance(y, str) else list(y) if is_list else []
    from_file = isinstance(X, str | os.PathLike) and len(set(names)) == len(names)
    table = as_table(X, wanted=[*wanted, *names * from_file])
    table = as_panel(table, order_by[0], y) if order_by else table
    # A list of text is labels, unless every entry names a column.
    if isinstance(y, str) or (
        names and set(map(fold_name, names)) <= set(map(fold_name, table.names))
    ):
        return table.without(names), table.select(names), is_list, None
    targets, wide = as_target_table(y)
    if targets.n_rows != table.n_rows:
        raise PolytaskError(f"X has {table.n_rows:,} rows, but y has {targets.n_rows:,}.")
    if table.named and targets.named:
        for name in set(targets.names) & set(table.names):
            if table[name].equals(targets[name]):
                raise PolytaskError(
                    f"The target {name!r} is also a column of X, which would give it away. Drop "
                    "it from X, or pass its name as y."
                )
    return table, targets, wide, y


def copies_of(weight: Floats) -> Index:
    """Repeat each row's position as many times as its frequency weight says."""
    if (is_broken := weight % 1 != 0).any():
        raise PolytaskError(
            f"Frequency weights must be whole numbers, but row {first(is_broken)} has "
            f"{weight[first(is_broken)]:g}. Use the weighting 'precision'."
        )
    way_out = "For yes/no counts, use the binomial likelihood; otherwise the weighting 'precision'."
    limits.refuse_beyond(limits.COPIES, int(weight.sum()), "Frequency weights in all", way_out)
    if not weight.any():
        raise PolytaskError("Every row has a sample weight of zero.")
    return np.repeat(np.arange(len(weight)), weight.astype(np.intp))


def read_weights(sample_weight: Any, table: Table | Stream) -> Floats | None:
    """Read sample weights from numbers, or from the table's column of that name."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        assert isinstance(table, Table)
        weight = read_numbers(table, sample_weight)
        table.refuse(sample_weight, ~(weight >= 0), "a weight must be 0 or more.")
        return weight
    n_rows = table.n_rows
    try:
        weight = np.asarray(sample_weight).astype(np.float64)
    except (TypeError, ValueError):
        raise PolytaskError("sample_weight must hold numbers.") from None
    if weight.shape not in ((), (n_rows,)):
        raise PolytaskError(f"X has {n_rows:,} rows, but sample_weight has shape {weight.shape}.")
    weight = weight * np.ones(n_rows)
    if (refused := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise PolytaskError(
            f"sample_weight must be finite and not negative, but row {first(refused)} has "
            f"{weight[first(refused)]}."
        )
    return weight
