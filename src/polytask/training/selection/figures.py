"""Measure a fit on held-out rows, beside a naive baseline, for its summary and for `monitor`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief
from polytask.model.calibration import Spread
from polytask.model.encoded import Encoded
from polytask.model.figures import Figures
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Quantity
from polytask.model.marginal import Marginal
from polytask.model.predictive import Predictive
from polytask.model.ragged import rank_within
from polytask.model.terms import Dynamic, Lags
from polytask.model.terms.base import Moments, Query
from polytask.training.selection.blending import Validation

_ROWS, _SERIES, _SERIES_ROWS, _STEPS = 2000, 30, 120, 6


def with_figures(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Fitted:
    """Unless it has them. The model has no heads yet."""
    if fitted.figures or fitted.schema.targets.statuses or len(fitted.schema.targets.outcomes) > 1:
        return fitted
    target = fitted.schema.targets.columns[0]
    if fitted.schema.is_stacked and not fitted.schema.targets.share_units:
        return fitted
    is_forecast = (
        fitted.terms_of(Dynamic)
        and isinstance(target.outcome, Quantity)
        and not fitted.schema.targets.wide
    )
    is_forecast = is_forecast and not (fitted.schema.targets.are_classes or fitted.crossings)
    return replace(
        fitted,
        figures=_backtested(fitted, in_hand)
        if is_forecast
        else _validated(fitted, in_hand, validation),
    )


def _validated(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Figures | None:
    split, target = validation.split, fitted.schema.targets.columns[0]
    rows, outcome, held = split.rows, target.outcome, split.known[:, 0] * split.rows.observed[0]
    fold, row = (index[:: 1 + int(held.sum()) // _ROWS] for index in np.nonzero(held))
    if not len(row):
        return None
    shown = split.shown[:, 0] * rows.observed[0]
    if fitted.schema.targets.are_classes or not isinstance(outcome, Quantity):
        losses = fitted.blend.likelihood.loss(
            rows, Belief(*validation.forecast[:2]), validation.forecast.noise
        )
        _, label, counts = np.unique(
            rows.y[: outcome.n_outputs].T, axis=0, return_inverse=True, return_counts=True
        )
        naive = -np.log(counts / counts.sum())[label.ravel()[row]].mean()
        error = losses[fold, : outcome.n_outputs, row].sum(1).mean()
        return Figures(
            "log loss", len(row), float(error), float(naive), "the classes' shares", None, 0.0
        )
    y, some = outcome.decode(rows.y[0], target.scale), rows.take(row)
    totals, counts = (rows.blocks.total(part)[fold, rows.task[row]] for part in (shown * y, shown))
    parts = np.zeros((len(Moments._fields), len(rows.y), len(row)))
    parts[:3], parts[-1] = [part[fold, :, row].T for part in validation.forecast], counts
    moments = Moments._make(
        part[:1] for part in fitted.calibrator.adjusted(Moments._make(parts), some)
    )
    marginal = Marginal(
        outcome if some.given is None else outcome.at(some.given[0]),
        target.scale,
        np.array(target.bounds)[:, None],
        moments,
        fitted.domain.usual_var(0, outcome.log_unit(target.scale)),
        (*fitted.calibrator.spreads, Spread())[0],
        (),
        np.full(len(row), -1),
        target.balance,
    )
    naive = np.where(counts > 0, totals / np.maximum(counts, 1), y.mean())
    dates = fitted.schema.dates_of(in_hand)[rows.origin[row]]
    return _of_numbers(marginal, y[row], naive, "each task's mean", dates)


def _backtested(fitted: Fitted, in_hand: Encoded) -> Figures | None:
    """Some series' last steps, from their earlier ones."""
    rows = in_hand.rows
    back = rank_within(rows.task, -rows.time)
    is_kept = (rows.task % -(-rows.n_tasks // _SERIES) == 0) & (back < _SERIES_ROWS)
    cut = np.minimum(rows.sizes // 4, _STEPS)[rows.task]
    if not (is_late := is_kept & (back < cut)).any():
        return None
    blank = fitted.terms_of(Dynamic)[0].blank()
    terms = tuple(term for term in fitted.with_term(blank).terms if not isinstance(term, Lags))
    model, late = (
        replace(fitted, terms=terms).absorb(in_hand.take(is_kept & ~is_late)),
        in_hand.take(is_late),
    )
    marginal, last = Predictive(Query(model, late)).marginals[0], np.zeros(rows.n_tasks)
    y = marginal.outcome.decode(rows.y[0], marginal.scale)
    last[rows.task[back == cut]] = y[back == cut]
    return _of_numbers(
        marginal, y[is_late], last[rows.task[is_late]], "each series' last value", late.rows.time
    )


def _of_numbers(
    marginal: Marginal, y: Floats, naive: Floats, baseline: str, dates: Floats
) -> Figures:
    low, high = marginal.cdf(y)
    place = (low + np.random.default_rng(0).random(len(y)) * (high - low)).clip(1e-3, 1 - 1e-3)
    scores, date = special.ndtri(place), np.unique(dates, return_inverse=True)[1]
    sizes = np.bincount(date)
    common = (np.bincount(date, scores) @ np.bincount(date, scores) - scores @ scores) / max(
        sizes @ (sizes - 1), 1
    )
    error, naive_error = (
        float(np.hypot.reduce(each - y, initial=0) / len(y) ** 0.5)
        for each in (marginal.mean(), naive)
    )
    covered = float(np.mean(np.abs(place - 0.5) <= 0.45))
    return Figures(
        "RMSE",
        len(y),
        error,
        naive_error,
        baseline,
        covered,
        float(np.clip(common, 0, 1)) * (len(sizes) > 1),
    )
