"""`adapt` moves the heads and not the shared mean, so an explanation measures that again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.encoding.cells import Cells
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.terms import SharedMean
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.term import with_motion
from polytask.tables.reading import matching
from polytask.tables.table import Table

_FLAT = 1e4  # times the prior's variance, at which a head is that of least squares


def up_to_date(fitted: Fitted, table: Table) -> Fitted | None:
    """Measure the shared mean's posterior on the table, if the model's is stale or missing.

    None means that the table cannot show it.
    """
    old = fitted.terms_of(SharedMean)[0].posterior
    if fitted.schema.is_stacked or (old and not (fitted.n_adapted or fitted.n_replaced)):
        return fitted
    if (encoded := _labelled(fitted, table) or _from_heads(fitted, table)) is None:
        return None
    from polytask.training.terms.shared import with_posterior

    inflation, is_linear = (old.inflation, old.is_linear) if old else (1.0, False)
    return with_posterior(fitted, encoded, inflation, np.random.default_rng(0), is_linear=is_linear)


def _labelled(fitted: Fitted, table: Table) -> Encoded | None:
    schema, names = fitted.schema, fitted.schema.targets.names
    if not all(matching(name, table.names) for name in (*names, *schema.measures)):
        return None
    data = schema.in_periods(
        fitted.read_labelled(table, list(names) if schema.targets.wide else names[0])[1]
    )
    cells = Cells.of(schema, data, None)
    is_kept = np.array([task in fitted.store for task in cells.ids])[cells.task] & cells.observed
    data = data.only(is_kept if is_kept.any() else cells.observed)  # not forgotten tasks' rows
    return fitted.encode(data.table, data)


def _from_heads(fitted: Fitted, table: Table) -> Encoded | None:
    """Least squares' fitted values have the same sums as the targets had, on the same rows."""
    if not fitted.blend.likelihood.exact:
        return None
    static, encoded = with_motion(fitted, None).widened(_FLAT), fitted.encode(table)
    rows, found = encoded.rows, static.moments(Query(static, encoded, needs_spread=False))
    if (found.n_rows != rows.sizes[rows.task]).any():
        return None
    return encoded._replace(rows=replace(rows, y=found.mean, observed=np.ones_like(rows.y)))
