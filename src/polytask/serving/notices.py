"""What is worth saying about rows that a model is asked to predict. Each cause is said once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from polytask.encoding.features.columns import CategoryColumn
from polytask.encoding.schema import Schema
from polytask.model.encoded import Encoded
from polytask.model.predictive import Predictive
from polytask.model.terms.extrapolation import Extrapolation
from polytask.tables.numbers import tidy
from polytask.tables.table import Table, cell_text, listing

_FORECAST_WARNING = 1.0  # of the past's length, from which a forecast is too far ahead
_COMPARED_LEVELS = 5


def novelties(predictive: Predictive, table: Table) -> dict[str, str]:
    """Give a message for each way in which these inputs are new."""
    model, encoded = predictive.query.model, predictive.query.encoded
    return dict(_novelties(model.schema, model.domain, table, encoded))


def _novelties(
    schema: Schema, domain: Extrapolation, table: Table, encoded: Encoded
) -> Iterator[tuple[str, str]]:
    excess = domain.excess(encoded.features)
    columns, is_beyond = schema.encoder.columns, domain.is_beyond(excess, _FORECAST_WARNING)
    if is_beyond.any():
        far = np.flatnonzero(is_beyond.any(0))
        row, worst = np.unravel_index(np.abs(excess * is_beyond).argmax(), excess.shape)
        name = columns[worst].name
        advice = "Check the units."
        if excess[row, worst] > 0 and not schema.clock:
            advice = "Check the units; if later rows are being forecast, fit with order_by."
        yield (
            "far",
            f"Column(s) {listing(columns[i].name for i in far)} go far beyond what the fit saw: "
            f"{name!r} is {cell_text(table[name][int(row)])} in row {table.row_number(int(row))}. "
            f"Such predictions are guesses, with wide intervals. {advice}",
        )
    empty, new = [], []
    for i in np.flatnonzero(encoded.features.unknown.any(0)):
        column, rows = columns[i], np.flatnonzero(encoded.features.unknown[:, i])
        cells = [""]
        if isinstance(column, CategoryColumn):
            cells = distinct_cells(table, column.name, rows)
            if (strangers := [c for c in cells if c]) and is_closed(schema, column):
                new.append(describe_levels(column, strangers))
        if "" in cells and not column.gap_share and column.name not in schema.ids:
            empty.append(column.name)
    if empty:
        yield (
            "gaps",
            f"Column(s) {listing(empty)} have gaps, but had none in the fit. A gap counts as the "
            "average value, with a wider interval. Fill them in if you can.",
        )
    if new:
        yield (
            "levels",
            f"The fit never saw {'; '.join(new[:3])}. A new level counts as the average one, with "
            "a wider interval. Correct the spelling, or fit again.",
        )


def distinct_cells(table: Table, name: str, rows: np.typing.NDArray[np.intp]) -> list[str]:
    """List the distinct cells of some rows as they are spelt, with "" for a gap."""
    cells = dict.fromkeys(map(cell_text, table[name].gather(rows).to_list()))
    return list(dict.fromkeys(cell if cell and tidy(cell) else "" for cell in cells))


def is_closed(schema: Schema, column: CategoryColumn) -> bool:
    """Test whether the model knows all the levels that the fit saw, and expects no others."""
    return not column.n_rare and column.name not in (*schema.task, *schema.ids)


def describe_levels(column: CategoryColumn, cells: list[str]) -> str:
    for cell in cells[:_COMPARED_LEVELS]:
        if close := column.nearest(cell):
            hint = f" (is {cell[:60]!r} {close!r}?)"
            break
    else:
        hint = ""
    return f"{listing(cells, most=3)} in column {column.name!r}{hint}"
