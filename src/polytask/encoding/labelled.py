"""A table's rows with their targets, and which of those rows can be learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats, Index
from polytask.tables.ids import key_of, read_ids
from polytask.tables.table import Table, as_text, first, listing
from polytask.tables.totals import without_totals


class Labelled(NamedTuple):
    """A table's rows with their targets and weights."""

    table: Table
    values: Annotated[Floats, "targets rows"]  # NaN for gaps
    weight: Floats | None = None

    def take(self, rows: Index) -> Labelled:
        weight = None if self.weight is None else self.weight[rows]
        return Labelled(self.table.take(rows), self.values[:, rows], weight)

    def only(self, cells: np.typing.NDArray[np.bool_]) -> Labelled:
        """Keep only these (target, row) cells, and drop the rows that then hold none."""
        masked = self._replace(values=np.where(cells, self.values, np.nan))
        return masked.take(np.flatnonzero(cells.any(0)))


def with_targets(data: Labelled, task: Sequence[str], names: Sequence[str]) -> Labelled:
    """Leave out the rows that have no target or no weight, or are totals, and say so."""
    if not data.table.is_from_file:  # the reader has left out a file's
        rows = without_totals(data.table, list(data.values))
        data = data if len(rows) == data.table.n_rows else data.take(rows)
    empty = np.asarray(np.isnan(data.values).all(0))
    gone = empty if data.weight is None else empty | (data.weight == 0)
    if gone.all():
        cause = "is empty" if empty.all() else "is empty or has a sample weight of zero"
        raise PolytaskError(f"The target {listing(names)} {cause} in every row.")
    if not gone.any():
        return data
    kept = data.take(np.flatnonzero(~gone))
    notes = []
    if empty.any():
        example = data.table.row_number(first(empty))
        notes.append(f"Left out {empty.sum():,} row(s) with an empty target, first row {example}.")
    lost = _named_tasks(data.table, task, gone) - set(read_ids(kept.table, task)[0])
    if lost:
        notes.append(f"No rows are left of the task(s) {listing(map(key_of, sorted(lost)))}.")
    if notes:
        warn(" ".join(notes))
    return kept


def _named_tasks(table: Table, task: Sequence[str], among: np.typing.NDArray[np.bool_]) -> set[str]:
    """List the tasks of these rows.

    An empty id is no error in a row that is left out anyway.
    """
    for name in task:
        text = as_text(table[name]).str.strip_chars().fill_null("")
        among = among & ~text.is_in(["", "NaN"]).to_numpy()
    return set(read_ids(table.take(np.flatnonzero(among)), task)[0])
