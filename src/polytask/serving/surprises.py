"""New rows that are far from anything that the model expected."""

from __future__ import annotations

import numpy as np

from polytask.encoding.cells import Cells
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError, warn
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.predictive import Predictive
from polytask.tables.table import Table, cell_text, first

_FEW = 3  # rows, below which only a wild value surprises
_FAR, _WILD = 3.7, 5.0  # normal deviates
_OTHER_UNIT = 50.0  # times too large or too small
_OTHER_RANGE = 20.0  # times a column's range, beyond it
_LATER = 1.5  # times the follow-up
_WAY_OUT = "Nothing was learnt. Correct them or, if they are right, pass force=True (--force)."


def surprising_tasks(fitted: Fitted, data: Labelled, predictive: Predictive) -> frozenset[str]:
    """Find the tasks most of whose rows lie far out in their predictive distribution."""
    sides = fitted.schema.targets.read_sides(data.table)
    z = np.abs(predictive.normal_scores(data.values, np.random.default_rng(0), sides))
    if not (z > _FAR).any():  # which spares most batches the rest
        return frozenset()
    cells = Cells.of(fitted.schema, data, None)
    far, wild = (cells.means(np.where(cells.observed, z > k, np.nan)) for k in (_FAR, _WILD))
    is_surprising = ((far > 0.5) & (cells.sizes >= _FEW)) | (wild > 0.5)
    return frozenset(np.array(cells.ids, dtype=object)[is_surprising])


def refuse_targets_in_other_units(data: Labelled, predictive: Predictive) -> None:
    """Refuse a batch that is mostly 50 times off in known tasks. A new task may lie anywhere."""
    lower, upper = predictive.interval(0.9).swapaxes(0, 1)
    reach = np.abs(predictive.mean()) + predictive.deviation()  # a rare event's interval is 0 to 0
    least, most = np.maximum(lower, -upper), np.maximum(np.maximum(upper, -lower), reach)
    size, is_known = np.abs(data.values), (predictive.task_rows > 0) & ~np.isnan(data.values)
    is_off = is_known & (size > 0) & ((size > _OTHER_UNIT * most) | (_OTHER_UNIT * size < least))
    for target in np.flatnonzero(is_off.sum(1) > np.maximum(is_known.sum(1) / 2, _FEW - 1)):
        row = first(is_off[target])
        raise PolytaskError(
            "Most of these targets seem to be in another unit: "
            f"{predictive.query.model.schema.targets.names[target]!r} is "
            f"{data.values[target, row]:g} in row {data.table.row_number(row)}, for an expected "
            f"{predictive.mean()[target, row]:.3g}. {_WAY_OUT}"
        )


def refuse_inputs_in_other_units(fitted: Fitted, table: Table, encoded: Encoded) -> None:
    """Refuse a batch in which most values of a feature lie far beyond the fit's range."""
    domain = fitted.domain
    if not (excess := domain.excess(encoded.features)).any():
        return
    is_known = np.array([task in fitted.store for task in encoded.ids])[encoded.rows.task]
    is_off = (abs(excess) > _OTHER_RANGE * domain.span) & ~domain.is_time & (domain.span > 0)
    rows = encoded.row[is_known]
    for column in np.flatnonzero(is_off[rows].sum(0) > len(rows) / 2):
        name, row = fitted.schema.encoder.columns[column].name, first(is_off[:, column])
        problem = (
            f"{cell_text(table[name][row])} seems to be in another unit than at the fit, as do "
            f"most of the column's values. {_WAY_OUT}"
        )
        raise table.error(name, row, problem)


def check_refunds(schema: Schema, data: Labelled) -> None:
    """Warn of a few negative counts or amounts, which are refunds, and refuse a batch of them."""
    for target, values in zip(schema.targets.columns, data.values, strict=True):
        if target.is_auto and target.outcome.is_exponential and (is_below := values < 0).any():
            where = f"{target.name!r} is below 0 in {is_below.sum():,} row(s), first row"
            where = f"{where} {data.table.row_number(first(is_below))}"
            if is_below.sum() > max(np.sum(~np.isnan(values)) / 2, _FEW - 1):
                raise PolytaskError(
                    f"{where}, but the fit took it for a count or an amount. Nothing was learnt. "
                    "Fit again with these rows, or pass force=True (--force) to count them as 0."
                )
            warn(f"{where}. The fit took it for a count or an amount, so each counts as 0.")


def refuse_later_times(schema: Schema, data: Labelled) -> None:
    """Refuse a much longer follow-up than the fit's, of whose hazard the model knows nothing."""
    target, times = schema.targets.columns[0], data.values[0]
    is_later = times > _LATER * (target.follow_up or np.inf)
    if target.likelihood == "hazards" and is_later.sum() >= max(_FEW, len(times) / 10):
        problem = (
            f"{times[first(is_later)]:g} is far beyond the fit's longest time, {target.follow_up:g}"
            f", as are {is_later.sum() - 1:,} more. Nothing was learnt. Refit with these rows, or "
            "pass force=True (--force) to take the hazard for constant there."
        )
        raise data.table.error(target.name, first(is_later), problem)
