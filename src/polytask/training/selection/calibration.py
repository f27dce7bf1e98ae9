"""Interval widths, tuned on the rows and tasks that each member was kept from.

The model's own variance says which rows are harder than others. Held-out errors then set its
overall size for tasks with no, few and many rows, and the weight of its tails.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy import optimize, special

from polytask.model.arrays import Floats, Index
from polytask.model.calibration import Spread
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.censored import imputed
from polytask.model.terms.base import Query
from polytask.training import tuning
from polytask.training.selection.blending import Validation


class _Errors(NamedTuple):
    """Held-out errors. Their cases are 0, 1 and 2, for tasks with no, few and many rows."""

    error: Floats
    variance: Floats
    n_rows: Floats
    case: Index
    task: Index


def with_spreads(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Fitted:
    """Unless backtests have set them."""
    if fitted.calibrator.spreads:
        return fitted
    origin, outcomes = validation.split.rows.origin, fitted.schema.targets.outcomes
    of_gaps = fitted.domain.gap_effect @ in_hand.features.unknown[in_hand.row[origin]].T
    shared = np.zeros((3, len(of_gaps)))
    if any(outcome.is_continuous for outcome in outcomes):
        some = in_hand.take(origin[:: 1 + len(origin) // 256])
        new, known = (
            model.moments(Query(model, some)).shared_var.mean(1)
            for model in (fitted.for_new_tasks(), fitted)
        )
        shared = np.array([new, (new + known) / 2, known])
    spreads = (
        _fit_spread(_held_out(validation, part, of_gaps, shared))
        if each.is_continuous
        else Spread()
        for part, each in enumerate(outcomes)
    )
    return replace(fitted, calibrator=replace(fitted.calibrator, spreads=tuple(spreads)))


def _fit_spread(held: _Errors) -> Spread:
    if len(held.error) < tuning.MIN_ERRORS:
        return Spread()
    freedom = _fit_freedom(held)
    standard = np.abs(held.error) / np.sqrt(held.variance)
    quantile = special.stdtrit(freedom, (1 + tuning.ANCHOR) / 2)
    normal = special.ndtri((1 + tuning.ANCHOR) / 2)
    scales = {}
    for case in np.unique(held.case):
        among = held.case == case
        # A new task's errors share its unknown head, so they count as far fewer.
        tasks = len(np.unique(held.task[among]))
        evidence = min(among.sum(), tasks * (1, 3, 10)[case])
        level = min(tuning.ANCHOR * (1 + 1 / max(among.sum(), evidence)), 1)
        measured = max(np.quantile(standard[among], level), 1e-3 * normal)
        trust = evidence / (evidence + tuning.PRIOR_ERRORS)
        reach = normal * (measured / normal) ** trust
        scales[float(np.median(held.n_rows[among]))] = float(reach / quantile)
    counts, values = zip(*sorted(scales.items()), strict=True)
    return Spread(freedom, counts, values)


def _held_out(
    validation: Validation, part: int, of_gaps: Floats, shared: Annotated[Floats, "cases outputs"]
) -> _Errors:
    """Predictions add the variances `of_gaps` and `shared` themselves. So rows with much of the
    first are left out, and the second is counted here too.
    """
    split, rows, memory = validation.split, validation.split.rows, validation.memory
    cases = []
    for case, mask in enumerate((split.unseen, split.new, split.known)):
        forecast = validation.forecast if case else validation.prior
        held = mask * rows.observed * (rows.part == part) > 0
        is_complete = held & (of_gaps <= (forecast.var + forecast.noise) / 4)
        held = is_complete if is_complete.sum() >= min(held.sum() / 2, 50) else held
        fold, output, row = (
            index[:: 1 + held.sum() // tuning.MAX_ERRORS] for index in np.nonzero(held)
        )
        at, task = (fold, output, row), rows.task[row]
        variance = forecast.var + forecast.noise / rows.weight + shared[case, :, None]
        y = rows.y[output, row]
        if rows.given is not None:  # a censored error is as the model expects, given its side
            y = imputed(
                y,
                rows.given[output, row],
                forecast.mean[at],
                variance[at],
                np.random.default_rng(0),
            )
        cases.append(
            (
                y - forecast.mean[at],
                variance[at],
                np.minimum(memory.n_rows[fold, output, task], (0, tuning.SHOTS, np.inf)[case]),
                np.full(len(row), case),
                task * len(rows.y) + output,
            )
        )
    return _Errors(*(np.concatenate(parts) for parts in zip(*cases, strict=True)))


def _fit_freedom(held: _Errors) -> float:
    """By maximum likelihood, with a free scale for each case."""

    def log_loss(logs: Floats) -> float:
        freedom, variance = np.exp(logs[0]), np.exp(2 * logs[1:])[held.case] * held.variance
        tail = (freedom + 1) * np.log1p(held.error**2 / variance / freedom)
        normaliser = 2 * special.betaln(freedom / 2, 0.5) + np.log(freedom)
        pull = (logs[0] - np.log(8)) ** 2 / len(variance)
        return float(np.mean(np.log(variance) + tail) + normaliser + pull)

    bounds = [(np.log(2.5), np.log(100)), *[(-8, 5)] * 3]
    return float(np.exp(optimize.minimize(log_loss, [np.log(8), 0, 0, 0], bounds=bounds).x[0]))
