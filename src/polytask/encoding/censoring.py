"""The column that says which values are censored."""

from __future__ import annotations

import numpy as np

from polytask.model.arrays import Floats
from polytask.tables.numbers import by_value, tidy
from polytask.tables.table import Table, distinct_text, first

_SIDES = {"left": -1} | dict.fromkeys(["right", "true", "yes", "1"], 1)
_SIDES |= dict.fromkeys(["none", "false", "no", "0", ""], 0)


def read_status(table: Table, name: str) -> Floats:
    cells, codes = distinct_text(table[name])
    sides = np.array([_SIDES.get(by_value(tidy(cell)), np.nan) for cell in cells])[codes]
    if (unknown := np.isnan(sides)).any():
        raise table.error(
            name,
            first(unknown),
            f"{cells[codes[first(unknown)]][:60]!r} is no status. Use left, right or none; true "
            "or 1 means right, which is censored, and not that the event happened.",
        )
    return sides
