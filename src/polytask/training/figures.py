"""Read a fit's error off its held-out predictions, for its summary and for `monitor`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.encoded import Encoded
from polytask.model.ensemble import Combined
from polytask.model.figures import Figures
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Quantity
from polytask.model.marginal import Marginal
from polytask.model.terms.base import Moments
from polytask.training import tuning
from polytask.training.calibration import calibrated_moments
from polytask.training.holdout import MANY_ROWS, HeldOut, row_losses


def with_figures(fitted: Fitted, held: HeldOut, encoded: Encoded) -> Fitted:
    """Score the first target in known tasks, unless it is censored or the targets share no unit."""
    schema, targets = fitted.schema, fitted.schema.targets
    is_mixed = len(targets.outcomes) > 1 or (schema.is_stacked and not targets.share_units)
    is_scored = (held.case == MANY_ROWS) & (held.source.observed[0, held.row] > 0)
    if targets.statuses or is_mixed or not is_scored.any():
        return fitted
    is_near = held.ahead <= max(tuning.SCORED_STEPS, held.ahead[is_scored].min())
    held = held.take(is_scored & is_near).sample(tuning.SCORED_ROWS)
    if targets.are_classes or not isinstance(targets.outcomes[0], Quantity):
        return replace(fitted, figures=_of_classes(fitted, held))
    return replace(fitted, figures=_of_numbers(fitted, held, schema.dates_of(encoded)[held.row]))


def marginal_of(fitted: Fitted, held: HeldOut) -> Marginal:
    """Build the first target's predictive distribution at the held-out rows."""
    target, given = fitted.schema.targets.columns[0], held.rows.given
    opinions = tuple(m.weighed(each) for m, each in zip(fitted.members, held.opinions, strict=True))
    kind: Callable[..., Marginal] = partial(Combined, opinions=opinions) if opinions else Marginal
    return kind(
        target.outcome if given is None else target.outcome.at(given[0]),
        target.scale,
        np.array(target.bounds)[:, None],
        Moments._make(part[:1] for part in calibrated_moments(fitted, held)),
        fitted.domain.usual_var(0, target.outcome.log_unit(target.scale)),
        fitted.calibrator.spreads[0],
        (),
        np.full(len(held.row), -1),
        target.balance,
    )


def _of_classes(fitted: Fitted, held: HeldOut) -> Figures:
    rows, count = held.rows, fitted.schema.targets.outcomes[0].n_outputs
    of_first = replace(rows, observed=rows.observed * (np.arange(len(rows.y)) < count)[:, None])
    error = row_losses(fitted.blend.likelihood, of_first, held.forecast).mean()
    _, label, sizes = np.unique(
        held.source.y[:count].T, axis=0, return_inverse=True, return_counts=True
    )
    naive = -np.log(sizes / sizes.sum())[label.ravel()[held.row]].mean()
    return Figures(
        "log loss", len(rows), float(error), float(naive), "the classes' shares", None, 0
    )


def _of_numbers(fitted: Fitted, held: HeldOut, dates: Floats) -> Figures:
    target, rows = fitted.schema.targets.columns[0], held.source
    y, marginal = target.outcome.decode(rows.y[0], target.scale), marginal_of(fitted, held)
    # A task's mean leaves out the row itself, and leans on all tasks' if that was its only one.
    total, count = (rows.blocks.total(x)[rows.task] - x for x in rows.observed[0] * [y, 0 * y + 1])
    naive, baseline = (
        np.where(count > 0, total / count.clip(1), y.mean())[held.row],
        "each task's mean",
    )
    if held.ahead.any():
        naive, baseline = y[held.last], "each series' last value"
    error, naive_error = (
        float(np.hypot.reduce(each - y[held.row], initial=0) / len(each) ** 0.5)
        for each in (marginal.mean(), naive)
    )
    low, high = marginal.cdf(y[held.row])
    place = (low + np.random.default_rng(0).random(len(low)) * (high - low)).clip(1e-3, 1 - 1e-3)
    covered = float(np.mean(np.abs(place - 0.5) <= tuning.ANCHOR / 2))
    tied = _share_of_dates(special.ndtri(place), dates)
    return Figures("RMSE", len(place), error, naive_error, baseline, covered, tied)


def _share_of_dates(scores: Floats, dates: Floats) -> float:
    """Estimate the correlation between the errors of two rows of one date."""
    date = np.unique(dates, return_inverse=True)[1]
    sizes, totals = np.bincount(date), np.bincount(date, scores)
    common = (totals @ totals - scores @ scores) / max(sizes @ (sizes - 1), 1)
    return float(np.clip(common, 0, 1)) * (len(sizes) > 1)
