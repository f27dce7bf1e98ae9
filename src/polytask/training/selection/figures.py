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
from polytask.model.terms.base import Moments, Query
from polytask.training.selection.blending import Validation

_ROWS = 2000


def with_figures(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Fitted:
    """Score the held-out rows, unless a backtest has done so or the targets have no one unit."""
    targets = fitted.schema.targets
    is_mixed = len(targets.outcomes) > 1 or (fitted.schema.is_stacked and not targets.share_units)
    if fitted.figures or targets.statuses or is_mixed:
        return fitted
    return replace(fitted, figures=_validated(fitted, in_hand, validation))


def constrained(validation: Validation, fitted: Fitted, in_hand: Encoded) -> Validation:
    """Move the held-out scores as far as the constraints move the model's own, at those rows."""
    if not fitted.monotone:
        return validation
    query = Query(fitted, in_hand.take(validation.split.rows.origin), needs_spread=False)
    change = fitted.monotone.moments(query, fitted.moments).mean - fitted.moments(query).mean
    forecast, prior = (
        x._replace(mean=x.mean + change) for x in (validation.forecast, validation.prior)
    )
    return validation._replace(forecast=forecast, prior=prior)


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
    return figures_of([judged(marginal, y[row], naive, dates)], "each task's mean")


def judged(marginal: Marginal, y: Floats, naive: Floats, dates: Floats) -> Floats:
    """A table of held-out rows, with a column for each."""
    return np.vstack([y, marginal.mean(), *marginal.cdf(y), naive, dates])


def figures_of(tables: list[Floats], baseline: str) -> Figures:
    """The error, the coverage and the errors' tie by date, from tables that `judged` gave."""
    y, mean, low, high, naive, dates = np.hstack(tables)
    place = (low + np.random.default_rng(0).random(len(y)) * (high - low)).clip(1e-3, 1 - 1e-3)
    scores, date = special.ndtri(place), np.unique(dates, return_inverse=True)[1]
    sizes = np.bincount(date)
    common = (np.bincount(date, scores) @ np.bincount(date, scores) - scores @ scores) / max(
        sizes @ (sizes - 1), 1
    )
    error, naive_error = (
        float(np.hypot.reduce(each - y, initial=0) / len(y) ** 0.5) for each in (mean, naive)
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
