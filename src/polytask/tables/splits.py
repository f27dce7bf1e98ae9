"""Cross-validation that knows about tasks."""

from __future__ import annotations

import numbers
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator

from polytask.arguments import ColumnRef, generator, listed
from polytask.errors import PolytaskError
from polytask.tables.frames import as_table, as_target_table
from polytask.tables.ids import read_ids, widest_units
from polytask.tables.repeats import find_copies
from polytask.tables.table import Table, as_text

Index = NDArray[np.intp]


def _keys(table: Table) -> NDArray[np.uint64]:
    cells = map(table.fetch, range(len(table.names)))
    columns = (as_text(cell) if cell.dtype == pl.Object else cell for cell in cells)
    return pl.DataFrame({str(i): column for i, column in enumerate(columns)}).hash_rows().to_numpy()


def _originals(table: Table, y: Any, task: Index) -> Index:
    """Where the target is not given, any column of the table may be it."""
    if isinstance(y, str) and y in table.names:
        return find_copies(task, _keys(table.without([y])), _keys(table.select([y]))).original
    if y is not None and (targets := as_target_table(y)[0]).n_rows == table.n_rows:
        return find_copies(task, _keys(table), _keys(targets)).original
    return find_copies(task, np.zeros_like(task), _keys(table)).original


class _TaskSplit(BaseCrossValidator):  # type: ignore[misc]
    def __init__(
        self,
        task: ColumnRef | Sequence[ColumnRef],
        n_splits: int = 5,
        *,
        random_state: int | None = 0,
    ) -> None:
        self.task, self.n_splits, self.random_state = task, n_splits, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Count the folds.

        Args:
            X: Ignored.
            y: Ignored.
            groups: Ignored.

        Returns:
            `n_splits`.

        Examples:
            >>> folds.get_n_splits()
            2
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Index, Index]]:
        """Split the rows into folds.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            y: The targets, if you have them.
            groups: Ignored.

        Returns:
            For each fold, the positions of its training rows and of its test rows.

        Examples:
            >>> len(list(folds.split(table)))
            2
        """
        if not isinstance(self.n_splits, numbers.Integral) or self.n_splits < 2:
            raise PolytaskError(f"n_splits must be a whole number from 2, not {self.n_splits!r}.")
        table = as_table(X, wanted=[name for name in listed(self.task) if isinstance(name, str)])
        ids, task = read_ids(table, [table.resolve(column) for column in listed(self.task)])
        distinct, copied = np.unique(_originals(table, y, task), return_inverse=True)
        task = self._units(ids)[task]
        fold = self._folds(task[distinct], generator(self.random_state))[copied]
        if len(np.unique(fold)) < self.n_splits:
            raise PolytaskError(
                f"{len(task)} rows in {task.max() + 1} tasks cannot fill {self.n_splits} folds. "
                "Lower n_splits."
            )
        for held in range(self.n_splits):
            yield np.flatnonzero(fold != held), np.flatnonzero(fold == held)

    def _units(self, ids: list[str]) -> Index:
        return np.arange(len(ids))

    @abstractmethod
    def _folds(self, task: Index, rng: np.random.Generator) -> Index: ...


class WithinTaskSplit(_TaskSplit):
    """Make folds that each hold out a share of every task's rows, for the error on known tasks.

    Every row is tested once, together with its exact copies. So a task with a single row is unseen
    when it is tested.

    Args:
        task: The column that names each row's task.
        n_splits: The number of folds.
        random_state: The same value gives the same result.

    Examples:
        >>> import polytask
        >>> table = {"shop": ["a", "a", "b", "b"], "day": [1, 2, 1, 2]}
        >>> [len(test) for _, test in polytask.WithinTaskSplit("shop", 2).split(table)]
        [2, 2]
    """

    def _folds(self, task: Index, rng: np.random.Generator) -> Index:
        dealing_order = np.lexsort((rng.random(len(task)), task))
        return np.argsort(dealing_order) % self.n_splits


class NewTaskSplit(_TaskSplit):
    """Make folds that each hold out whole tasks, for the error on a task with no rows.

    With nested columns, they hold out the outermost groups of which there are at least `n_splits`.

    Args:
        task: The column that names each row's task.
        n_splits: The number of folds.
        random_state: The same value gives the same result.

    Examples:
        >>> import polytask
        >>> table = {"shop": ["a", "a", "b", "b"]}
        >>> folds = polytask.NewTaskSplit("shop", n_splits=2)
        >>> sorted(test.tolist() for _, test in folds.split(table))
        [[0, 1], [2, 3]]
    """

    def _units(self, ids: list[str]) -> Index:
        return widest_units(ids, self.n_splits)

    def _folds(self, task: Index, rng: np.random.Generator) -> Index:
        return rng.permutation(int(task.max()) + 1)[task] % self.n_splits
