"""Targets that are codes for a gap, such as -9999, or lone typing errors. No amount is either."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.encoding.targets import Extent
from polytask.errors import warn
from polytask.model.arrays import Floats, Mask
from polytask.model.likelihoods.student_t import StudentT
from polytask.tables.table import Table

_FAR = 8.0  # times as far from the median as the next value on its side
_FEWEST_ROWS, _MOST_CODES = 20, 4


def outliers(
    schema: Schema, data: Labelled, *, may_be_typos: Mask | bool = True
) -> Annotated[Mask, "targets rows"]:
    """Mark the outliers to leave out.

    Outside `may_be_typos`, only codes that are made of nines count.
    """
    found, exposure = np.zeros(data.values.shape, dtype=bool), schema.read_exposure(data.table)
    may_be_typos = may_be_typos | found
    for i, (target, values) in enumerate(zip(schema.targets.columns, data.values, strict=True)):
        outcome, sizes = target.outcome, values / exposure
        is_open = outcome.is_exponential or outcome.is_continuous
        if not is_open or isinstance(outcome, StudentT) or np.isnan(values).all():
            continue
        for _ in range(_MOST_CODES):
            rest = np.where(found[i], np.nan, sizes)
            for cells in _codes(values, rest, target.extent, may_be_typos[i]):
                # No sensor reads -999, but a product may well cost 999.
                if values[cells][0] < 0 or not _is_explained(data.table, cells):
                    found[i] |= cells
            if np.array_equal(np.isnan(rest), found[i] | np.isnan(sizes)):
                break
    return found


def _codes(values: Floats, sizes: Floats, usual: Extent | None, is_typo: Mask) -> Iterator[Mask]:
    """Mark the cells of the least or the greatest value, if that is a code or a typing error."""
    known = sizes[~np.isnan(sizes)]
    if len(known) < (1 if usual else _FEWEST_ROWS):
        return
    for side in (-1, 1):
        value = values[np.nanargmax(side * sizes)]
        cells = values == value
        rest = sizes[~cells & ~np.isnan(sizes)]
        extent = usual or Extent.of(rest)
        reach = max(
            np.max(side * (rest - extent.median), initial=0),
            usual.reaches[side > 0] if usual else 0,
        )
        reach = reach or max(extent.reaches)
        distance = np.min(side * (sizes[cells] - extent.median))
        if not (value and 0 < _FAR * reach < distance):
            continue
        # An amount may be large, and even be paid twice, but it has no such gap below it.
        is_repeated = cells.sum() > 1 and (side < 0 or distance > _FAR**2 * reach)
        if re.fullmatch(r"-?99+(\.9+)?", f"{value:.15g}") or (
            is_typo[cells].all() and (is_repeated or not extent.is_skewed)
        ):
            yield cells


def _is_explained(table: Table, cells: Mask) -> bool:
    """Test whether most of these rows share a value, such as a task, that few other rows have."""
    for name in table.names if cells.sum() > 1 else ():
        value = np.unique(table[name].hash().to_numpy(), return_inverse=True)[1]
        is_telling = 2 * np.bincount(value, cells) > np.maximum(np.bincount(value), 2)
        if is_telling[value[cells]].mean() > 0.5:
            return True
    return False


def without_outliers(schema: Schema, data: Labelled, found: Mask) -> Labelled:
    """Leave out these cells, with a note that names the first."""
    if not found.any():
        return data
    target, row = np.argwhere(found)[0]
    more = f" (and {found.sum() - 1:,} more like it)" if found.sum() > 1 else ""
    warn(
        f"The target {schema.targets.names[target]!r} is {data.values[target, row]:g} in row "
        f"{data.table.row_number(row)}{more}, far from all its other values, and was left out as "
        "a code or a mistake. If it is right, pass force=True (--force) to adapt, or fit with the "
        "student_t likelihood."
    )
    return data.only(~np.isnan(data.values) & ~found)
