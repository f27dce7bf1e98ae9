"""What a table's targets say about its columns, before any is merged or left out."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from polytask.encoding.features.evidence import Groups, p_values
from polytask.encoding.features.spellings import Spellings
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.scale import Scale
from polytask.tables.contents import contents_of
from polytask.tables.dates import read_days
from polytask.tables.hours import read_hours
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table

_FALSE_ALARMS = 0.01  # for each column
_MOST_COLUMNS, _MOST_TARGETS, _MOST_LEVELS = 32, 32, 12
_READERS = {"number": read_numbers, "date": read_days, "hours": read_hours}


@dataclass(frozen=True)
class Clues:
    table: Table  # of the features
    task: Index
    targets: Annotated[Floats, "targets rows"]  # NaN for gaps
    are_classes: bool = False  # if so, the targets are their positions

    def cased(self, spellings: Spellings, name: str) -> set[str]:
        """Find the keys whose spellings differ in their targets."""
        if not (varied := spellings.varied):
            return set()
        each = dict(zip(spellings.rivals, self._p_values(spellings.groups, [name]), strict=True))
        # Strict for each key, then by Fisher's method for the rest, as each may have few rows.
        rest = {key for key in varied if each[key] * len(varied) >= _FALSE_ALARMS}
        statistic = -2 * sum(np.log(each[key]) for key in rest)
        is_common = len(rest) > 1 and special.chdtrc(2 * len(rest), statistic) < _FALSE_ALARMS
        return set(varied) if is_common else set(varied) - rest

    def follow(self, values: Floats, ignored: Collection[str]) -> bool:
        """Test whether the targets change with these numbers, beyond what other columns explain."""
        distinct, rank = np.unique(values, return_inverse=True)
        splits = [Groups(rank * n // len(distinct), np.zeros(n, np.intp)) for n in (2, 5)]
        return any(
            self._p_values(split, ignored)[0] * len(splits) < _FALSE_ALARMS for split in splits
        )

    def are_sorted_by(self, values: Floats) -> bool:
        """Test if a target never turns back along these numbers, in the table or in each task."""
        groupings = [0 * self.task]
        if len(values) >= 3 * (self.task.max() + 1):  # shorter tasks are in order by chance
            groupings.append(self.task)
        for target in self.targets[:_MOST_TARGETS]:
            for group in groupings:
                order = np.lexsort((values, group))
                order = order[~np.isnan(target[order])]
                y, code = target[order], group[order]
                steps = np.diff(y)[np.diff(code) == 0]
                n_runs = np.count_nonzero(steps) + len(np.unique(code))
                in_runs = self.are_classes and n_runs == pl.DataFrame([y, code]).n_unique()
                if steps.any() and (in_runs or steps.min() >= 0 or steps.max() <= 0):
                    return True
        return False

    def _p_values(self, groups: Groups, ignored: Collection[str]) -> Floats:
        fullest = np.argsort(np.isnan(self.targets).sum(1), kind="stable")[:_MOST_TARGETS]
        responses = self.targets[fullest]
        if self.are_classes:
            responses = np.concatenate([_indicators(response) for response in responses])
        x = covariates(self.table, ignored)
        squares = x[:, (x != x.round()).any(0)] ** 2
        return p_values(responses, groups, self.task, np.hstack([x, squares]))


def covariates(table: Table, ignored: Collection[str] = ()) -> Annotated[Floats, "rows covariates"]:
    """Encode the first columns roughly, with numbers ahead of indicators."""
    blocks = sorted(islice(_blocks(table, ignored), _MOST_COLUMNS), key=len)
    return np.vstack([np.empty((0, table.n_rows)), *blocks])[: 2 * _MOST_COLUMNS].T


def _blocks(table: Table, ignored: Collection[str]) -> Iterator[Floats]:
    for name in table.names:
        if name in ignored or table[name].dtype.is_nested():
            continue
        if (contents := contents_of(table[name])) == "text":
            row, family = Spellings.of(table[name]).groups
            if family.max() < _MOST_LEVELS:
                yield _indicators(family[row])
            continue
        try:
            values = _READERS[contents](table, name)
        except PolytaskError:  # encoding the column will say what is wrong with it
            continue
        yield np.nan_to_num(Scale.fit_bulk(values)(values)).clip(-5, 5)[None]


def _indicators(codes: NDArray[np.float64 | np.intp]) -> Floats:
    """One-hot encode the codes. Very many levels share columns, and two levels need only one."""
    shared = codes % _MOST_LEVELS
    levels = np.unique(shared[~np.isnan(shared)])
    levels = levels[1:] if len(levels) == 2 else levels
    return np.where(np.isnan(shared), np.nan, shared == levels[:, None])
