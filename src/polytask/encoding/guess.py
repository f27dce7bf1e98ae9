"""Whether a column holds labels, for a command that has to choose an estimator."""

from __future__ import annotations

import numpy as np
import polars as pl

from polytask.encoding.labels import find_classes
from polytask.encoding.targets import CATEGORICAL
from polytask.tables.contents import contents_of
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table


def guess_likelihood(table: Table, name: str, *, is_measured: bool) -> str:
    """Guess a column's likelihood: classes for text, Bernoulli for 0 and 1, or else "auto"."""
    if contents_of(table[name]) in ("text", "hours") and table[name].dtype != pl.Duration:
        return "bernoulli" if len(find_classes(table.select([name]))) == 2 else CATEGORICAL
    values = read_numbers(table, name, "; if the target is a class, say --likelihood categorical")
    are_two = np.unique(values[~np.isnan(values)]).tolist() in ([0, 1], [-1, 1], [1, 2])
    return "bernoulli" if are_two and not is_measured else "auto"
