"""One view of a user's table, whichever library or file it came from."""

from __future__ import annotations

import datetime as dt
import decimal
import difflib
import numbers
import unicodedata
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from operator import getitem
from typing import Any, Literal, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.errors import PolytaskError
from polytask.tables import limits

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


@dataclass(frozen=True)
class Spelling:
    """How a table writes numbers and dates. None leaves it to the table's own evidence."""

    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    separator: str | None = None


@dataclass(frozen=True)
class Habits:
    """How a model's training table was spelt. It settles what a later table leaves open."""

    decimal: Literal[".", ","] | None = None
    orders: tuple[tuple[str, Literal["dmy", "mdy"]], ...] = ()  # of each column of dates
    # For each, the first of the hundred years that two digits stand for. None is for a table that
    # no model has read, whose own years decide.
    first_years: tuple[tuple[str, int], ...] | None = ()


@dataclass(frozen=True)
class Table:
    """Columns are converted when first used, so unused ones cost nothing and cannot fail."""

    names: tuple[str, ...]
    n_rows: int
    fetch: Callable[[int], pl.Series]
    named: bool = True  # False for an array, whose columns are known by position
    source: str = "X"
    row_numbers: NDArray[np.intp] | None = None  # as a spreadsheet shows them
    spelling: Spelling = field(default_factory=Spelling)
    habits: Habits = Habits(first_years=None)
    index: tuple[str, ...] = ()  # the names of a pandas index, which is not among the columns
    flaws: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be used

    def __post_init__(self) -> None:
        limits.refuse_beyond(
            limits.COLUMNS, len(self.names), f"Columns in {self.source}", "Leave some out."
        )
        if (longest := max(map(len, self.names), default=0)) > limits.NAME_CHARACTERS:
            raise PolytaskError(too_long(f"A column's name in {self.source}", longest))
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise PolytaskError(
                f"{self.source} has more than one column named {repeated[0]!r}. Rename one."
            )
        object.__setattr__(self, "fetch", cache(self.fetch))

    def __reduce__(self) -> tuple[Any, ...]:
        """As plain columns with no ties to the user's frame, so that it can go to a worker."""
        columns = [
            as_text(c) if c.dtype == pl.Object else c
            for c in map(self.fetch, range(len(self.names)))
        ]
        rest = (self.named, self.source, self.row_numbers, self.spelling, self.habits)
        return Table, (self.names, self.n_rows, partial(getitem, columns), *rest, (), self.flaws)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            positions.setdefault(fold_name(name), []).append(i)
        return positions

    @cached_property
    def _memo(self) -> dict[object, Any]:
        return {}

    @property
    def is_from_file(self) -> bool:
        return self.source not in ("X", "y")

    def once(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """Ask a slow question of this table, and remember the answer."""
        if (key := (question, *arguments)) not in self._memo:
            self._memo[key] = question(self, *arguments)
        return cast(T, self._memo[key])

    def of_whole(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """Ask once, of the table this one was cut from, so that every part gets one answer."""
        whole: Table = self._memo.get("whole", self)
        return whole.once(question, *arguments)

    def spelt_like(self, other: Table) -> Table:
        """From now on, `of_whole` asks what it would ask for `other`."""
        self._memo["whole"] = other._memo.get("whole", other)
        return self

    @property
    def is_part(self) -> bool:
        return "whole" in self._memo

    def with_habits(self, habits: Habits) -> Table:
        return self if habits == self.habits else self._part(habits=habits)

    def setting(self, name: str, cell: pl.Series) -> Table:
        """With one cell in every row of a column."""
        at, column = self.position(name), cell.gather(np.zeros(self.n_rows, dtype=np.intp))
        return self._part(fetch=lambda i: column if i == at else self.fetch(i))

    def _part(self, **changes: Any) -> Table:
        return replace(self, **changes).spelt_like(self)

    def __getitem__(self, name: str) -> pl.Series:
        at = self.position(name)
        if flaw := self.flaws.get(self.names[at]):
            raise PolytaskError(f"{self.source}, column {self.names[at]!r}, {flaw}")
        return self.fetch(at)

    def position(self, name: str) -> int:
        """Spaces and letter case do not matter, unless they tell two columns apart."""
        if name in self._exact:
            return self._exact[name]
        matches = self._folded.get(fold_name(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise PolytaskError(
                f"{name!r} could mean any of {listing(self.names[i] for i in matches)} in "
                f"{self.source}. Spell it exactly."
            )
        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        if fold_name(name) in map(fold_name, self.index):
            hint = "It is in the frame's index: call reset_index() first. "
        elif self.is_from_file and len(self.names) == 1:
            hint = "It has only one; name what parts them with --separator, such as 'space'. "
        raise PolytaskError(
            f"{self.source} has no column {name!r}. {hint}"
            f"Its columns are {listing(self.names, most=20)}."
        )

    def resolve(self, column: str | int) -> str:
        """The table's own name for a column given by name or position."""
        if isinstance(column, str):
            if not self.named and column not in self.names:
                raise PolytaskError(
                    f"{self.source} has no column names, so {column!r} cannot be found. Give the "
                    "column's position, or pass a dataframe."
                )
            return self.names[self.position(column)]
        if not self.named and str(column) in self.names:  # a sparse matrix has few of its columns
            return str(column)
        if not isinstance(column, numbers.Integral) or not -len(self.names) <= column < len(
            self.names
        ):
            raise PolytaskError(
                f"{column!r} is not the name or position of one of the {len(self.names)} columns "
                f"of {self.source}."
            )
        return self.names[column]

    def select(self, names: Sequence[str]) -> Table:
        positions = [self.position(name) for name in names]
        own = tuple(self.names[i] for i in positions)
        return self._part(names=own, fetch=lambda i: self.fetch(positions[i]))

    def with_column(self, name: str, column: pl.Series) -> Table:
        at = self.position(name)
        return self._part(fetch=lambda i: column if i == at else self.fetch(i))

    def adding(self, name: str, column: pl.Series) -> Table:
        at = len(self.names)
        return self._part(
            names=(*self.names, name), fetch=lambda i: column if i == at else self.fetch(i)
        )

    def without(self, names: Iterable[str]) -> Table:
        gone = {self.resolve(name) for name in names}
        return self.select([name for name in self.names if name not in gone])

    def take(self, rows: NDArray[np.intp]) -> Table:
        """Some of the rows. Messages still give their first numbers."""
        return self._part(
            n_rows=len(rows),
            fetch=lambda i: self.fetch(i).gather(rows),
            row_numbers=self.numbers[rows],
        )

    @property
    def numbers(self) -> NDArray[np.intp]:
        """Each row's number, as messages give it."""
        return np.arange(self.n_rows) if self.row_numbers is None else self.row_numbers

    def row_number(self, row: int) -> int:
        return row if self.row_numbers is None else int(self.row_numbers[row])

    def error(self, name: str, row: int, problem: str) -> PolytaskError:
        return PolytaskError(
            f"{self.source}, column {name!r}, row {self.row_number(row)}: {problem}"
        )

    def refuse(self, name: str, rows: Any, problem: str) -> None:
        """Raise an error for the first of these rows, if the mask marks any."""
        if rows.any():
            raise self.error(name, first(rows), problem)


def fold_name(name: str) -> str:
    return fold_text(name.replace("_", " ")).casefold()


def fold_text(text: str) -> str:
    """Lower case with single spaces, and one way to write each accent."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u200b", " ").replace("\ufeff", " ")
    return " ".join(text.split()).lower()


def refuse_long_cells(table: Table, name: str, what: str) -> None:
    """Such cells would be copied into a model."""
    column = table[name]
    if column.dtype in (pl.String, pl.Binary, pl.Categorical):
        lengths = (
            column.bin.size() if column.dtype == pl.Binary else as_text(column).str.len_chars()
        )
        if (long := (lengths > limits.NAME_CHARACTERS).fill_null(False)).any():
            raise table.error(name, first(long), too_long(what, lengths[first(long)]))


def too_long(what: str, length: int) -> str:
    return f"{what} has {length:,} characters, but the limit is {limits.NAME_CHARACTERS:,}."


def listing(items: Iterable[object], most: int = 5) -> str:
    shown = [repr(item if len(str(item)) <= 60 else f"{str(item)[:57]}...") for item in items]
    return ", ".join(shown[:most]) + (
        f" and {len(shown) - most:,} more" if len(shown) > most else ""
    )


def first(mask: pl.Series | NDArray[np.bool_]) -> int:
    """The position of the first true value."""
    return int(np.argmax(np.asarray(mask)))


def cell_text(value: Any) -> str | None:
    """A value as text, with 7, 7.0 and "7" alike. None for every library's gap."""
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray):
        return str(value.tolist())
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, dt.datetime):
        value = in_utc(value)
        return str(value.date() if value.time() == dt.time() else value)
    if isinstance(value, decimal.Decimal):
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return _bytes_text(value) if isinstance(value, bytes) else str(value)


def _bytes_text(value: bytes) -> str:
    """Distinct values stay distinct. Parquet stores a UUID as its 16 bytes."""
    text = value.decode(errors="replace")
    if text.isprintable() and "\ufffd" not in text:
        return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else f"0x{value.hex()}"


def in_utc(moment: dt.datetime) -> dt.datetime:
    """Without a time zone. A time that had none is taken to be in UTC already."""
    return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment


def series_of(values: Sequence[Any]) -> pl.Series:
    """Python objects as a column: of numbers or lists of them if all are, and of text otherwise."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pl.Series(values, dtype=pl.String)
    if types & {list, np.ndarray} and (lists := _lists_of_numbers(values)) is not None:
        return lists
    numeric = all(issubclass(each, int | float | np.number) and each is not bool for each in types)
    if numeric and any(issubclass(each, float | np.floating) for each in types):
        return pl.Series([None if value is None else float(value) for value in values])
    return pl.Series(list(map(_with_offset, values)), dtype=pl.String)


def _lists_of_numbers(values: Sequence[Any]) -> pl.Series | None:
    """None unless every cell is a list of numbers or a gap, and one is a list."""
    try:
        cells = [
            None if np.ndim(v) == 0 and cell_text(v) is None else np.asarray(v) for v in values
        ]
    except ValueError:  # lists of lists of several lengths
        return None
    filled = [cell for cell in cells if cell is not None]
    if not filled or any(cell.ndim == 0 or cell.dtype.kind not in "biuf" for cell in filled):
        return None
    kind = np.result_type(*{cell.dtype for cell in filled if cell.size} or [float])
    return pl.Series([None if c is None else pl.Series(c.ravel().astype(kind)) for c in cells])


def _with_offset(value: Any) -> str | None:
    """`cell_text`, but a time keeps its own clock and offset."""
    is_zoned = isinstance(value, dt.datetime) and value == value and value.tzinfo
    return value.isoformat() if is_zoned else cell_text(value)


def as_text(column: pl.Series) -> pl.Series:
    """A column of any type as text, by the rules of `cell_text`."""
    if column.dtype == pl.String:
        return column
    if column.dtype.is_integer() or column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    is_sortable = column.dtype.is_temporal() or column.dtype.is_float()
    if len(column) > 10_000 and is_sortable and 2 * column.n_unique() < len(column):
        distinct = column.unique().sort()
        return as_text(distinct).gather(distinct.search_sorted(column))
    return pl.Series([_with_offset(value) for value in column.to_list()], dtype=pl.String)


def factorise(cells: Sequence[H]) -> tuple[list[H], NDArray[np.intp]]:
    """The distinct cells in order of appearance, and each cell's position among them."""
    position = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
    return list(position), np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))


def distinct_text(column: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """The column's distinct values as text, with "" for a gap, and each row's position in them.

    In plain Python, because on a few rows each polars operation costs more than all of this.
    """
    dtype = column.dtype
    values, codes = factorise(
        (as_text(column) if dtype.is_nested() or dtype == pl.Object else column).to_list()
    )
    return [cell_text(value) or "" for value in values], codes
