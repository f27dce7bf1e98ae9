"""Columns that are constant in each series, so that a forecast need not be told them again."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from polytask.model.arrays import Index
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.store import HeadStore
from polytask.model.terms.base import Part, Query


@dataclass(frozen=True)
class Carried(Part):
    """Each series' inputs from its constant columns."""

    name = "carried"
    names: tuple[str, ...]
    column: Index  # of the encoder, for each input that is carried
    inputs: Index
    store: HeadStore = field(default_factory=HeadStore)

    def absorb(self, query: Query) -> Carried:
        rows = query.rows
        records = rows.inputs[:, self.inputs][rows.input[rows.some_row]]
        return replace(self, store=self.store.keeping(query.encoded.ids, records))

    def forget(self, ids: Collection[str], blend: Blend) -> Carried:
        return replace(self, store=self.store.without(ids))

    def filled(self, encoded: Encoded) -> Encoded:
        """Fill each gap in these columns, if its series is known."""
        rows, features = encoded.rows, encoded.features
        known = self.store.recall(encoded.ids, np.full(len(self.inputs), np.nan))[rows.task]
        row, at = np.nonzero(features.unknown[:, self.column][encoded.row] & ~np.isnan(known))
        inputs, unknown = features.inputs.copy(), features.unknown.copy()
        inputs[encoded.row[row], self.inputs[at]] = known[row, at]
        unknown[encoded.row[row], self.column[at]] = False
        features = features._replace(inputs=inputs, unknown=unknown)
        return (
            encoded._replace(rows=replace(rows, inputs=inputs), features=features)
            if len(row)
            else encoded
        )
