"""The seam behind which an engine sits."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from polytask.encoding.inputs import COUNT, read_weights
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.engines.dealing import Deal
from polytask.errors import PolytaskError, collecting_warnings, warn
from polytask.model.arrays import Floats, Index, Mask
from polytask.tables.frames import as_table
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Habits, Table

T = TypeVar("T")


class Raw(NamedTuple):
    """Rows whose targets have not been read yet."""

    table: Table
    targets: Table
    weight: Floats | None

    @classmethod
    def of(cls, whole: Table, names: Sequence[str], weight: str | Floats | None) -> Raw:
        """Split off the targets of these names. With none, each row counts 1."""
        targets = whole.select(names) if names else as_table({COUNT: np.ones(whole.n_rows)})
        if isinstance(weight, np.ndarray):  # for all of a file's rows, which count from 1
            return cls(whole.without(names), targets, weight[whole.numbers - 1])
        return cls(whole.without(names), targets, read_weights(weight, whole))

    def take(self, rows: Index) -> Raw:
        weight = None if self.weight is None else self.weight[rows]
        return Raw(self.table.take(rows), self.targets.take(rows), weight)

    def usable(self) -> Raw:
        """Drop the rows that have no target or no weight, which may be all of them."""
        kept = filled_cells(self.targets).any(0) & (self.weight is None or self.weight > 0)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def labelled(self, schema: Schema, habits: Habits | None = None) -> Labelled:
        """Read the targets. A partition is spelt as the sample's `habits` say."""
        table, targets = (each.with_habits(habits or each.habits) for each in self[:2])
        return schema.each_key_once(Labelled(table, schema.targets.read(targets), self.weight))


def filled_cells(targets: Table) -> Annotated[Mask, "targets rows"]:
    columns = (targets[name] for name in targets.names)
    cells = (
        c.cast(pl.Float64).fill_nan(None) if c.dtype.is_numeric() else tidy_text(c) for c in columns
    )
    return np.array([column.is_not_null().to_numpy() for column in cells])


def stacked(parts: Sequence[Raw]) -> Raw:
    """Stack rows into a copy, which keeps no partition alive."""
    tables, targets, weights = zip(*parts, strict=True)
    each = [np.ones(part.table.n_rows) if part.weight is None else part.weight for part in parts]
    weight = None if all(weight is None for weight in weights) else np.concatenate(each)
    return Raw(joined(tables), joined(targets), weight)


def joined(tables: Sequence[Table]) -> Table:
    first = tables[0]
    if any(table.names != first.names for table in tables):
        raise PolytaskError(
            "Every part of the table must have the same columns, in the same order."
        )
    frames = [pl.DataFrame({name: table[name] for name in first.names}) for table in tables]
    frame = pl.concat(frames, how="vertical_relaxed")
    numbers = np.concatenate([table.numbers for table in tables])
    whole = replace(first, n_rows=len(numbers), fetch=frame.to_series, row_numbers=numbers)
    return whole.spelt_like(first) if first.is_part else whole


class Engine(ABC):
    """A table in partitions, and a way to run a function on each.

    A function is pure, and only its result counts. So an engine may retry it, and every row still
    counts once.
    """

    @abstractmethod
    def run(
        self, work: Callable[[Raw, Any], T], deal: Deal | None, parcels: Sequence[Any]
    ) -> Iterator[T]:
        """Call `work` on each partition that has rows or, with a `deal`, on each of its shards.

        A shard's call also gets its entry of `parcels`, if there are any, and otherwise None.
        """

    def once(self, work: Callable[[], T]) -> T:
        """Run a step that needs no partition."""
        return work()

    def map(
        self, work: Callable[..., T], deal: Deal | None = None, parcels: Sequence[Any] = ()
    ) -> Iterator[T]:
        """Run the work, and bring its refusals and one warning of each kind back to the caller."""
        said = set()
        for found, notes in self.run(partial(_reporting, work), deal, parcels):
            if isinstance(found, PolytaskError):
                raise found
            for note in notes:
                if (kind := re.sub(r"[\d,]+|'.*?'", "", note)) not in said:
                    said.add(kind)
                    warn(f"In a part of the table: {note}")
            yield found


def _reporting(
    work: Callable[..., T], raw: Raw, parcel: Any
) -> tuple[T | PolytaskError, list[str]]:
    with collecting_warnings() as notes:
        try:
            return work(raw) if parcel is None else work(raw, parcel), notes
        except PolytaskError as error:  # which no retry would mend
            return error, notes


@dataclass(frozen=True)
class Shipped:
    """A function that travels as bytes, so that a worker unpacks the model in it only once."""

    blob: bytes

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Shipped:
        import cloudpickle

        return cls(cloudpickle.dumps(function))

    def __call__(self, *arguments: Any) -> Any:
        return _unpacked(self.blob)(*arguments)


@lru_cache(maxsize=2)
def _unpacked(blob: bytes) -> Any:
    import cloudpickle

    return cloudpickle.loads(blob)
