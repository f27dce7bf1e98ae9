"""Guess what kind of target a column holds, for users who have not said."""

from __future__ import annotations

import numpy as np
import polars as pl

from polytask.encoding.features.columns import skew
from polytask.encoding.labels import find_classes
from polytask.encoding.targets import CATEGORICAL
from polytask.tables.contents import contents_of
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table

_MIN_ROWS = 30  # to judge a skew by


def guess_likelihood(table: Table, name: str, *, has_exposure: bool) -> str:
    """Gaussian, unless the values speak clearly for another kind."""
    if contents_of(table[name]) in ("text", "hours") and table[name].dtype != pl.Duration:
        return "bernoulli" if len(find_classes(table.select([name]))) == 2 else CATEGORICAL
    values = read_numbers(table, name, "; if the target is a class, say --likelihood categorical")
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    are_counts = bool(((distinct % 1 == 0) & (distinct >= 0)).all())
    if are_counts and has_exposure:
        return "negative_binomial"
    if distinct.tolist() in ([0, 1], [-1, 1], [1, 2]):
        return "bernoulli"
    if len(values) >= _MIN_ROWS and len(distinct) > 2 and skew(values) > 1:
        if are_counts and distinct[0] == 0:
            return "negative_binomial"
        if distinct[0] > 0 and skew(values) > 2 and abs(skew(np.log(values))) < 1:
            return "lognormal"
    return "gaussian"
