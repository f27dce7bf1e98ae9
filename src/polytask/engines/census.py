"""Find the rows that show what a sample has too little of."""

from __future__ import annotations

import copy
from collections.abc import Collection

import numpy as np
import polars as pl

from polytask.encoding.features.useless import is_mostly_distinct
from polytask.engines.base import filled_cells
from polytask.model.arrays import Index
from polytask.tables import limits
from polytask.tables.contents import contents_of
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, as_text

_ENOUGH_ROWS, _ENOUGH_TASKS = 200, 20  # to learn a level's effect from
_TASK_ROWS = 32  # with the level, and as many again to tell its effect from the task's
_FEW_VALUES, _MOST_VALUES = 256, 1024  # in the sample, and in all
_SKETCHED = 4096


class Census:
    """A count of the marks in hand. A mark is a level, a gap, or a stretch of a column's range."""

    def __init__(self, table: Table, targets: Table, task: Index, skipped: Collection[str]) -> None:
        names = [n for n in table.names if n not in skipped and not table[n].dtype.is_nested()]
        self._enough = min(_ENOUGH_ROWS, table.n_rows // 20), min(_ENOUGH_TASKS, task.max() // 4)
        self._room = table.n_rows // 2
        self._tallies = {name: _Tally(table[name], task) for name in names}
        self._labels = {name: _first_values(targets[name]) for name in targets.names}
        self._lacking = np.where(filled_cells(targets).any(1), 0, _ENOUGH_ROWS)  # of each target
        self._sketches = {name: _sketch(table[name]) for name in names if _seems_id(table[name])}

    def wanted(self, table: Table, targets: Table, task: Index) -> Index:
        """Find the rows of a partition that should be in hand too."""
        is_wanted = np.zeros(table.n_rows, dtype=bool)
        is_early = pl.DataFrame({"task": task}).select(_place("task") < _TASK_ROWS).to_series()
        for name, tally in self._tallies.items():
            has_room = is_wanted.sum() < self._room
            rows = tally.wanted(table[name], task, *(self._enough if has_room else (0, 0)))
            is_wanted[rows] = True
            if has_room and len(rows):
                is_wanted |= np.isin(task, task[rows]) & is_early.to_numpy()
        self._room -= int(is_wanted.sum())
        # One row shows a class, and more would overstate how common it is.
        for name, seen in self._labels.items():
            for mark, row in _first_values(targets[name]).items():
                if mark not in seen and len(seen) < limits.CLASSES + 2:
                    seen[mark], is_wanted[row] = row, True
        for i, is_filled in enumerate(filled_cells(targets)):
            rows = np.flatnonzero(is_filled)[: self._lacking[i]]
            is_wanted[rows], self._lacking[i] = True, self._lacking[i] - len(rows)
        return np.flatnonzero(is_wanted)

    def for_one_of(self, count: int) -> Census:
        """Copy it for one of so many partitions, which share its room."""
        found = copy.deepcopy(self)
        found._room //= count
        return found

    def sketches_of(self, table: Table) -> dict[str, pl.DataFrame]:
        return {name: _sketch(table[name]) for name in self._sketches}

    def add(self, sketches: dict[str, pl.DataFrame]) -> None:
        for name, sketch in sketches.items():
            self._sketches[name] = _least_hashes(pl.concat([self._sketches[name], sketch]))

    @property
    def recurring(self) -> tuple[str, ...]:
        """The columns that pass for ids in one shard, but whose levels come back in others."""
        return tuple(
            name
            for name, sketch in self._sketches.items()
            if not is_mostly_distinct(len(sketch), int(sketch["rows"].sum()))
        )


class _Tally:
    """How many rows and tasks in hand have each of a column's marks."""

    def __init__(self, column: pl.Series, task: Index) -> None:
        self._range: tuple[float, float] | None = None
        if _hashes(column).n_unique() > min(_FEW_VALUES, len(column) // 4):
            numbers = _numbers(column)
            known = numbers[np.isfinite(numbers)]
            self._range = (known.min(), known.max()) if len(known) else (0.0, 0.0)
        self._counts = _counted(pl.DataFrame({"mark": self._marks(column), "task": task}))

    def wanted(self, column: pl.Series, task: Index, n_rows: int, n_tasks: int) -> Index:
        """Find rows that bring each mark up to so many rows and tasks, and to one at least."""
        marks, known = self._marks(column), self._counts["mark"]
        listed = pl.concat([known, marks]).unique(maintain_order=True).head(_MOST_VALUES)
        marks = marks.set(~marks.is_in(listed.implode()), 0)
        n_rows, mark = max(n_rows, 1), pl.col("mark")
        most = max(n_rows // max(n_tasks, 1), min(_TASK_ROWS, n_rows))
        rows_before = pl.col("rows") + pl.col("row").list.len().cum_sum().shift(fill_value=0)
        taken = (
            pl.DataFrame({"mark": marks, "task": task})
            .with_row_index("row")
            .join(self._counts, "mark", how="left", maintain_order="left")
            .fill_null(0)
            .filter((pl.col("rows") < n_rows) | (pl.col("tasks") < n_tasks))
            .group_by("mark", "task", maintain_order=True)
            .agg(pl.col("row").head(most), pl.first("rows", "tasks"))
            .filter(
                (rows_before.over(mark) < n_rows) | (pl.col("tasks") + _place("mark") < n_tasks)
            )
        )
        if taken.is_empty():
            return np.empty(0, np.intp)
        rows = np.concatenate(taken["row"].to_numpy()).astype(np.intp)
        added = _counted(pl.DataFrame({"mark": marks.gather(rows), "task": task[rows]}))
        self._counts = pl.concat([self._counts, added]).group_by("mark", maintain_order=True).sum()
        return rows

    def _marks(self, column: pl.Series) -> pl.Series:
        if self._range is None:
            return _hashes(column)
        (low, high), numbers = self._range, _numbers(column)
        with np.errstate(all="ignore"):
            excess = (numbers - numbers.clip(low, high)) / (high - low or 1)
            stretch = np.trunc(4 * np.sign(excess) * np.log2(1 + np.abs(excess))) + 0.0
        # One value of 0 or less rules out a logarithm.
        marks = {"stretch": stretch, "positive": numbers > 0, "gap": _is_gap(column)}
        return pl.DataFrame(marks).hash_rows()


def _place(name: str) -> pl.Expr:
    return pl.int_range(pl.len()).over(name)


def _counted(rows: pl.DataFrame) -> pl.DataFrame:
    counts = {"rows": pl.len().cast(pl.Int64), "tasks": pl.n_unique("task").cast(pl.Int64)}
    return rows.group_by("mark", maintain_order=True).agg(**counts)


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Object, pl.Binary)


def _hashes(column: pl.Series) -> pl.Series:
    return (as_text(column) if _is_text(column) or column.dtype == pl.Null else column).hash()


def _numbers(column: pl.Series) -> np.typing.NDArray[np.float64]:
    column = as_text(column) if _is_text(column) else column
    column = column.to_physical() if column.dtype.is_temporal() else column
    return column.cast(pl.Float64, strict=False).to_numpy()


def _is_gap(column: pl.Series) -> pl.Series:
    return (
        tidy_text(column).is_null() if _is_text(column) else pl.Series(np.isnan(_numbers(column)))
    )


def _first_values(column: pl.Series) -> dict[int, int]:
    """Find each value's first row, for one more value than there may be classes, and a gap."""
    hashes = _hashes(column)
    rows = hashes.arg_unique().head(limits.CLASSES + 2)
    return dict(zip(hashes.gather(rows), rows, strict=True))


def _seems_id(column: pl.Series) -> bool:
    if not _is_text(column):
        return False
    sketch = _sketch(column)
    return is_mostly_distinct(len(sketch), int(sketch["rows"].sum())) and (
        contents_of(column) == "text"
    )


def _sketch(column: pl.Series) -> pl.DataFrame:
    hashes = tidy_text(column).drop_nulls().hash()
    return _least_hashes(hashes.to_frame("hash").with_columns(rows=1))


def _least_hashes(counts: pl.DataFrame) -> pl.DataFrame:
    """Keep a random sample of the levels, which is the same in every shard, with their rows."""
    return counts.group_by("hash").sum().bottom_k(_SKETCHED, by="hash")
