"""Make each target's means add up to its total.

A scale that keeps large values from bending the fit also hides their mass. So the excess of the
fit's rows over a high quantile is loaded back onto the tail, and a small shift does the rest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.model.arrays import Floats
from polytask.model.calibration import Balance
from polytask.model.fitted import Fitted
from polytask.model.marginal import Marginal
from polytask.model.scale import Scale
from polytask.model.terms import Dynamic

_CELLS = 50_000  # that are enough for a total
_SLIGHT = 0.02  # of the total: so small an error is no reason to change the tail
_LEAST_TAIL, _MOST_SHIFT, _NUDGE = 0.1, 0.4, 0.05


def balanced(fitted: Fitted, data: Labelled) -> Fitted:
    """Fit a balance for each group of targets that share a scale."""
    targets = fitted.schema.targets
    amounts = [
        i
        for i, t in enumerate(targets.columns)
        if (t.outcome.is_continuous or t.outcome.is_exponential) and not t.status
    ]
    targets = targets.changed(amounts, balance=Balance())
    # A series' rows are smoothed, and so say little about the errors of its forecasts.
    if amounts and not fitted.terms_of(Dynamic):
        if data.values.size > _CELLS:
            order = np.random.default_rng(0).permutation(data.table.n_rows)
            data = data.take(order[: 1 + _CELLS // len(data.values)])
        marginals = fitted.predict(data.table, needs_spread=False).marginals
        weight = ~np.isnan(data.values) * (1.0 if data.weight is None else data.weight)
        for group in (g for g in targets.alike() if g[0] in amounts and weight[g].any()):
            given = [marginals[i] for i in group], np.nan_to_num(data.values[group]), weight[group]
            targets = targets.changed(group, balance=_balance(*given))
    return replace(fitted, schema=replace(fitted.schema, targets=targets))


def _balance(marginals: list[Marginal], y: Floats, weight: Floats) -> Balance:
    outcome, scale, unit = marginals[0].outcome, marginals[0].scale, np.abs(y).max() + 1e-300

    def total(values: Floats | list[Floats]) -> float:
        # Sorted, or the rows' order would move the last bits.
        return float(np.sort(weight * np.divide(values, unit), None).sum())

    def expected(balance: Balance) -> float:
        each = (replace(marginal, balance=balance) for marginal in marginals)
        return total([m.average() if outcome.is_continuous else m.mean() for m in each])

    if not outcome.is_continuous:
        return Balance(float(np.log(total(y) / expected(Balance()))) if y.any() else 0.0)
    # On a straight scale, the fit has found the means already.
    is_straight = type(scale) is Scale and not outcome.is_exponential
    goal = total([scale.inverse(m.moments.mean[0]) for m in marginals] if is_straight else y)
    whole, slight = expected(Balance()), _SLIGHT * total(np.abs(y))
    if not is_straight and abs(goal - whole) < slight / 2:
        return Balance()
    excess = whole - expected(Balance(tail=0.0))
    seen = total(np.maximum(y - [marginal.cap for marginal in marginals], 0))
    # The tail moves only as far as both the total and the rows in the tail ask for.
    load = float(np.median([0, goal - whole, seen - excess]))
    tail = max(1 + load / excess, _LEAST_TAIL) if abs(load) > slight and excess > 0 else 1.0
    whole += (tail - 1) * excess
    slope = (expected(Balance(_NUDGE, tail)) - whole) / _NUDGE  # for one step of Newton's method
    shift = float(np.clip((goal - whole) / slope, -_MOST_SHIFT, _MOST_SHIFT)) if slope > 0 else 0.0
    return Balance(round(shift, 6), round(tail, 6))
