"""Give a column other values, and with it the columns that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polytask.encoding.features.columns import CategoryColumn, NumberColumn
from polytask.errors import PolytaskError, warn
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats, Index
from polytask.serving.embedding import known_ids
from polytask.serving.notices import novelties
from polytask.tables.ids import as_known, id_of
from polytask.tables.table import Table, listing

_PARTNERS = 30  # columns that are tried as the other factor of a product


def _determines(key: Index, value: Index) -> bool:
    return len(np.unique(key * (value.max() + 1) + value)) == len(np.unique(key))


@dataclass(frozen=True)
class Change:
    """Of one of the encoder's columns, as the subject's rows show its ties to the others."""

    subject: Subject
    column: int

    @property
    def feature(self) -> Any:
        return self.subject.fitted.schema.encoder.columns[self.column]

    @property
    def name(self) -> str:
        return str(self.feature.name)

    def _codes(self, column: int) -> Index:
        encoder, x = self.subject.fitted.schema.encoder, self.subject.encoded.features.inputs
        return np.unique(x[:, encoder.values_of(column)], axis=0, return_inverse=True)[1].ravel()

    def _numbers(self, column: int) -> Floats | None:
        feature = self.subject.fitted.schema.encoder.columns[column]
        return feature.read(self.subject.table) if isinstance(feature, NumberColumn) else None

    @cached_property
    def followers(self) -> dict[int, int | None]:
        """Each column that follows from this one: alone, or as a product with the one that it maps
        to.
        """
        subject, own = self.subject, self._codes(self.column)
        found: dict[int, int | None] = {}
        columns, task = subject.fitted.schema.encoder.columns, subject.encoded.rows.task
        codes = {i: self._codes(i) for i in range(len(columns)) if i != self.column and own.any()}
        n_units = task.max() + 1 if _determines(task, own) else len(own)
        for i, code in codes.items():
            if not code.any() or columns[i].name in subject.fitted.schema.ids:
                continue
            if (2 * (own.max() + 1) <= n_units and _determines(own, code)) or self._moves_with(i):
                found[i] = None
            elif (
                isinstance(columns[i], CategoryColumn)
                and 2 * (code.max() + 1) <= n_units
                and _determines(code, own)
            ):
                raise PolytaskError(
                    f"{self.name!r} follows from {columns[i].name!r}, and cannot change while "
                    f"that stays. Ask about {columns[i].name!r}, or fit without it."
                )
            elif (
                partner := next(
                    (
                        j
                        for j in [*codes][:_PARTNERS]
                        if j != i and self._factors(i, j, own) is not None
                    ),
                    None,
                )
            ) is not None:
                found[i] = partner
        # Where no factor is 0, each of two columns is a multiple of the other. The first is the
        # plain one.
        return {i: j for i, j in found.items() if j is None or found.get(j) != i or i > j}

    @property
    def columns(self) -> list[int]:
        """This one and its followers."""
        return [self.column, *self.followers]

    def _moves_with(self, column: int) -> bool:
        """As a price and its logarithm do."""
        x, y = self._numbers(self.column), self._numbers(column)
        if x is None or y is None or np.isnan(x + y).any() or len(np.unique(x)) < 10:
            return False
        steps = np.sign(np.diff(y[np.argsort(x)])) * np.sign(np.diff(np.sort(x)) + 1e-300)
        return bool(abs(steps.sum()) == len(np.unique(x)) - 1 == np.abs(steps).sum())

    def _factors(self, column: int, partner: int, own: Index) -> Floats | None:
        """For each value of this column, by what the partner is multiplied."""
        y, x = self._numbers(column), self._numbers(partner)
        if x is None or y is None or np.isnan(x + y).any() or 3 * (own.max() + 1) > len(own):
            return None
        factors = np.bincount(own, x * y) / (np.bincount(own, x * x) + 1e-300)
        varies = np.ptp(factors) > 1e-9 and not _determines(own, self._codes(partner))
        return factors if varies and np.allclose(y, factors[own] * x, atol=1e-4 * y.std()) else None

    def cell(self, value: Any) -> pl.Series:
        """It is checked against what the fit saw."""
        subject, feature = self.subject, self.feature
        cell = pl.Series([value.item() if isinstance(value, np.generic) else value])
        table = subject.table.take(np.zeros(1, dtype=np.intp)).setting(self.name, cell)
        if feature.encode(table).unknown.any():
            levels = (
                f" Its levels are {listing(feature.levels, most=20)}."
                if isinstance(feature, CategoryColumn)
                else ""
            )
            raise PolytaskError(f"The fit never saw {value!r} in column {self.name!r}.{levels}")
        for notice in novelties(subject.fitted.predict(table), table).values():
            if repr(self.name) in notice:
                warn(notice)
        return cell

    def __call__(self, table: Table, cells: pl.Series) -> Table:
        """`cells` has one value for all rows, or one for each."""
        subject, encoder = self.subject, self.subject.fitted.schema.encoder
        table = table.with_column(self.name, cells.gather(np.arange(table.n_rows) % len(cells)))
        if not self.followers:
            return table
        x, own = (
            subject.encoded.features.inputs[:, encoder.values_of(self.column)],
            self._codes(self.column),
        )
        wanted = replace(encoder, columns=(self.feature,))
        wanted_x = wanted.encode(table).inputs[:, wanted.values_of(0)]
        first = np.unique(own, return_index=True)[1]
        distinct, place = np.unique(wanted_x, axis=0, return_inverse=True)
        gaps = np.abs(distinct[:, None] - x[first]).sum(-1)
        like, is_seen = first[gaps.argmin(1)][place.ravel()], gaps.min(1).max() < 1e-9
        for i, partner in self.followers.items():
            name, numbers = encoder.columns[i].name, self._numbers(i)
            if partner is not None:
                numbers = np.asarray(self._factors(i, partner, own))[own]
            if numbers is not None and isinstance(self.feature, NumberColumn):
                values = pl.Series(
                    np.interp(
                        self.feature.read(table),
                        self.feature.read(subject.table)[first],
                        numbers[first],
                    )
                )
            elif is_seen or isinstance(self.feature, NumberColumn):
                values = (
                    subject.table[name].gather(like)
                    if numbers is None
                    else pl.Series(numbers[like])
                )
            else:
                raise PolytaskError(
                    f"{name!r} follows from {self.name!r}, but X does not show its value there. "
                    f"Give rows with every value of {self.name!r}."
                )
            if partner is not None:
                values = values * pl.Series(Change(subject, partner).feature.read(table))
            table = table.with_column(name, values)
        return table


def crossed_cell(subject: Subject, column: int, value: Any) -> pl.Series:
    own, crossing = subject.fitted.schema.crossed[column], subject.fitted.crossings[column]
    cell = pl.Series([as_known(id_of(value), crossing.store.__contains__)])
    if (
        own.read(subject.table.take(np.zeros(1, dtype=np.intp)).setting(own.name, cell))[0][0]
        not in crossing.store
    ):
        raise PolytaskError(f"The model has no rows with {value!r} in column {own.name!r}.")
    return cell


def task_cell(subject: Subject, name: str, value: Any) -> pl.Series:
    known = set(known_ids(subject.fitted, name))
    if (found := as_known(id_of(value), known.__contains__)) not in known:
        raise PolytaskError(f"The model has no rows with {value!r} in column {name!r}.")
    return pl.Series([found])
