"""Find the columns that a forecast can carry forward."""

from __future__ import annotations

import numpy as np

from polytask.model.fitted import Fitted
from polytask.model.ragged import is_constant
from polytask.model.terms import Carried, Dynamic
from polytask.training.terms.base import Context


def with_carried(fitted: Fitted, context: Context) -> Fitted:
    rows, schema, encoder = context.in_hand.rows, fitted.schema, fitted.schema.encoder
    if not (schema.timetable.every or (schema.task and fitted.terms_of(Dynamic))):
        return fitted
    x = rows.inputs[rows.input]
    varies = np.logical_or.reduceat(~is_constant(x, rows.task), encoder.starts)
    others = (*schema.task, *schema.ids, *schema.timetable.columns)
    is_carried = ~varies & [c.name not in others for c in encoder.columns]
    column = np.searchsorted(encoder.starts, np.arange(encoder.width), side="right") - 1
    names = tuple(encoder.columns[i].name for i in np.flatnonzero(is_carried))
    inputs = np.flatnonzero(is_carried[column])
    return fitted.with_term(Carried(names, column[inputs], inputs)) if names else fitted
