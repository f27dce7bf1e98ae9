"""How likely an honest new row is to equal a given earlier row of its task.

The chances are rough, and err upwards. A number counts only by the digits that it is written with:
5.0 says next to nothing, and 4.9172 a good deal.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np

from polytask.encoding.features.columns import DateColumn, NumberColumn
from polytask.encoding.schema import Labelled, Schema
from polytask.model import hashes
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Choice
from polytask.model.predictive import Predictive, chance_of

_DIGITS = 12  # that are looked at
_ROWS = 5000  # that show whether a column repeats
_REPEATS = 0.01  # of the rows, up to which a column counts as never repeating
_SAME_ID, _SAME_TIME = 1e-3, 1e-6  # the chances, in a column that has never repeated within a task


def unrepeated_columns(schema: Schema, encoded: Encoded) -> tuple[str, ...]:
    """Those in which a task does not have a value twice. A grid of numbers that all tasks share may
    honestly be measured again, so it does not count.
    """
    rows = encoded.rows.take(np.arange(min(len(encoded.rows), _ROWS)))
    columns = schema.encoder.columns

    def are_unrepeated(values: Annotated[Floats, "rows columns"]) -> Annotated[Mask, "columns"]:
        apart = values + rows.task[:, None] * (2 * np.abs(np.nan_to_num(values)).max(initial=0) + 1)
        return _count_repeats(apart) < _REPEATS * (len(rows) - rows.n_tasks)

    x = rows.inputs[:, schema.encoder.starts][rows.input]
    x[x == 0] = np.nan  # a gap
    is_grid = len(rows) - _count_repeats(x) < 2 * np.median(rows.sizes) * bool(schema.task)
    names = [
        column.name
        for column, holds, on_grid in zip(columns, are_unrepeated(x), is_grid, strict=True)
        if holds and isinstance(column, DateColumn if on_grid else NumberColumn | DateColumn)
    ]
    others = {c.name: x.astype(float) for c, x in zip(schema.crossed, rows.crossed, strict=True)}
    others |= {schema.clock.name: rows.time} if schema.clock else {}
    names += [name for name, values in others.items() if are_unrepeated(values[:, None])]
    return tuple(dict.fromkeys(names))


def tie_chance(encoded: Encoded) -> float:
    rows = encoded.rows
    keys = hashes.of_numbers(np.column_stack([rows.task, *rows.y]))
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts @ (counts - 1) / np.maximum(rows.sizes @ (rows.sizes - 1), 1))


def _count_repeats(values: Annotated[Floats, "rows columns"]) -> Annotated[Index, "columns"]:
    return (np.diff(np.sort(values, 0), axis=0) == 0).sum(0)


def last_digit(values: Floats) -> Floats:
    """Its place value: 100 for 1200, 0.01 for 0.25, and infinite for 0 or a gap."""
    size = np.abs(np.nan_to_num(values))
    place = 10.0 ** np.floor(np.log10(np.maximum(size, 1e-280)))
    for _ in range(_DIGITS - 1):
        units = size / place
        place = np.where(np.abs(units - units.round()) > 1e-13 * units, place / 10, place)
    return np.where(size > 0, place, np.inf)


def of_inputs(
    schema: Schema, unrepeated: tuple[str, ...], data: Labelled, encoded: Encoded
) -> Annotated[Floats, "rows"]:
    chance = np.ones(data.table.n_rows)
    for column, is_gap in zip(schema.encoder.columns, encoded.features.unknown.T, strict=True):
        if column.name in unrepeated and isinstance(column, NumberColumn):
            values = column.read(data.table)
            share = last_digit(values) / np.fmax(np.abs(values), 1e-280)
            chance = np.minimum(chance, share)
        elif column.name in unrepeated and isinstance(column, DateColumn):
            chance = np.minimum(chance, np.where(is_gap, 1, _SAME_TIME))
    chance = chance[encoded.row]
    for crossed, ids, code in zip(
        schema.crossed, encoded.crossed, encoded.rows.crossed, strict=True
    ):
        if crossed.name in unrepeated:
            chance = np.minimum(chance, np.where(code < ("" in ids[:1]), 1, _SAME_ID))
    is_timed = schema.clock and schema.clock.name in unrepeated
    return np.minimum(chance, _SAME_TIME) if is_timed else chance


def of_targets(
    schema: Schema, ties: float, data: Labelled, encoded: Encoded, predictive: Predictive
) -> Annotated[Floats, "rows"]:
    """A class or a count has its own chance. Two draws of a Gaussian tie with the chance
    step / (2 √π deviation), or as often as the `ties` at the fit show.
    """
    values = data.values
    if schema.targets.are_classes:
        chance = chance_of(predictive.chances(), values)
    else:
        chance = last_digit(values) / (2 * np.sqrt(np.pi) * predictive.deviation() + 1e-300)
        chance = np.maximum(chance, ties)
        for row, marginal, cells in zip(chance, predictive.marginals, values, strict=True):
            if marginal.outcome.is_count or isinstance(marginal.outcome, Choice):
                row[:] = np.diff(marginal.cdf(np.nan_to_num(cells)), axis=0)[0] + 1e-3
    for row, cells in zip(chance, values, strict=True):
        # The batch may know better than the model, as when every shop has closed.
        _, value, counts = np.unique(cells, return_inverse=True, return_counts=True)
        row[:] = np.maximum(row, (counts[value] - 1) / max(len(cells) - 1, 1))
    is_open = np.isnan(values) | (schema.targets.read_sides(data.table) != 0)
    chance = np.where(is_open, 1, np.minimum(chance, 1))
    return chance[encoded.target, encoded.row] if schema.is_stacked else chance.min(0)
