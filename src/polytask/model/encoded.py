"""A table's rows as the model reads them, and where each came from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.rows import Rows


class Coded(NamedTuple):
    """One column's inputs."""

    blocks: list[Annotated[Floats, "rows width"]]  # the first holds the value
    unknown: Annotated[Mask, "rows"]  # a gap, or a level that has no indicator


class Features(NamedTuple):
    inputs: Annotated[Floats, "rows inputs"]
    unknown: Annotated[Mask, "rows columns"]  # gaps, and levels with no indicator
    starts: Annotated[Index, "columns"]  # among the inputs

    def take(self, rows: Index) -> Features:
        return Features(self.inputs[rows], self.unknown[rows], self.starts)


class Encoded(NamedTuple):
    rows: Rows
    ids: list[str]  # of the tasks
    row: Annotated[Index, "rows"]  # in the table
    target: Annotated[Index, "rows"]  # which target, where each is a task; otherwise 0
    features: Features  # of the table's rows
    crossed: tuple[list[str], ...] = ()  # each crossed column's ids

    def take(self, rows: Index | Mask) -> Encoded:
        taken = self.rows.take(rows)
        return self._replace(
            rows=replace(taken, origin=np.arange(len(taken))),
            ids=[self.ids[task] for task in np.unique(self.rows.task[rows]).tolist()],
            row=self.row[rows],
            target=self.target[rows],
        )

    def chunks(self, size: int) -> Iterator[tuple[Index | slice, Encoded]]:
        """Yield about `size` rows at a time, with their positions."""
        if len(self.rows) <= size:
            yield slice(None), self
        else:
            yield from ((positions, self.take(positions)) for positions in self.rows.chunks(size))

    def shifted(self, by: Annotated[Floats, "outputs rows"]) -> Encoded:
        """Add a further known part of the score to the rows' offsets."""
        return self._replace(rows=replace(self.rows, offset=self.rows.offset + by))
