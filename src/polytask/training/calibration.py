"""Fit the calibrator on the table of held-out predictions.

The model's own variance says which rows are harder than others. Held-out errors then set its size
for tasks with no, few and many rows, how it varies, its skew and the weight of its tails.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special, stats

from polytask.model.arrays import Floats
from polytask.model.calibration import Calibrator, Spread
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.censored import imputed
from polytask.model.rows import Rows
from polytask.model.terms.base import Moments
from polytask.training import tuning
from polytask.training.holdout import CASES, FEW_ROWS, MANY_ROWS, NO_ROWS, HeldOut
from polytask.training.noise import Errors, fit_curves, fit_student


def calibrated(fitted: Fitted, held: HeldOut) -> Fitted:
    """Fit the size and the shape of the errors of continuous targets."""
    outcomes, rows = fitted.schema.targets.outcomes, held.source
    calibrator, curves = Calibrator((Spread(),) * len(outcomes)), []
    fitted, held = replace(fitted, calibrator=calibrator), held.sample(tuning.MAX_ERRORS)
    if not (len(held.row) and any(outcome.is_continuous for outcome in outcomes)):
        return fitted
    errors = _errors(fitted, held)
    if held.ahead.any():  # each series learns its own noise, so only the horizon is left
        calibrator = _by_horizon(calibrator, errors, rows)
    elif len(outcomes) == 1 or not fitted.schema.is_stacked:  # or other likelihoods get them too
        is_continuous = fitted.blend.likelihood.continuous(rows)[errors.output, errors.row]
        may_vary = is_continuous & (errors.case > NO_ROWS)
        for output in np.unique(errors.output[may_vary])[: tuning.MANY_OUTPUTS]:
            if (at := may_vary & (errors.output == output)).sum() >= tuning.MIN_ERRORS:
                curves += fit_curves(errors.take(at), rows)
    calibrator = replace(calibrator, curves=tuple(curves))
    errors = _errors(replace(fitted, calibrator=calibrator), held)
    errors = errors._replace(noise=errors.noise / rows.weight[errors.row])
    part = rows.part[errors.output, errors.row]
    spreads = (
        _fit_spread(errors.take(part == i), held, len(curves) / len(rows.y))
        if outcome.is_continuous
        else Spread()
        for i, outcome in enumerate(outcomes)
    )
    return replace(fitted, calibrator=replace(calibrator, spreads=tuple(spreads)))


def calibrated_moments(fitted: Fitted, held: HeldOut) -> Moments:
    """Give the held-out predictions the variances that the model's calibrator would."""
    calibrator, rows, moments = fitted.calibrator, held.rows, held.moments
    stretch = calibrator.stretch(held.ahead, moments.n_rows)
    stretch = np.where(fitted.blend.likelihood.continuous(rows), stretch, 1)
    moments = moments._replace(var=stretch * moments.var, noise=stretch * moments.noise)
    return calibrator.adjusted(moments, rows)


def _errors(fitted: Fitted, held: HeldOut) -> Errors:
    """List the observed cells' errors, but for those that gaps in the inputs would dominate."""
    rows, moments = held.rows, calibrated_moments(fitted, held)
    is_complete = (rows.observed > 0) & (moments.domain_var <= (moments.var + moments.noise) / 4)
    is_enough = is_complete.sum() >= min(rows.observed.sum() / 2, 150)
    output, at = np.nonzero(is_complete if is_enough else rows.observed)
    mean, var, noise, shared, *_, n_rows = (part[output, at] for part in moments)
    y = rows.y[output, at]
    if fitted.schema.targets.statuses:  # a censored error is as the model expects, given its side
        is_censored = [each.name.startswith("censored") for each in fitted.schema.targets.outcomes]
        side = rows.given[output, at] * np.take(is_censored, rows.part[output, at])
        y = imputed(y, side, mean, var + shared + noise / rows.weight[at], np.random.default_rng(0))
    where = held.case[at], output, held.row[at], held.ahead[at]
    return Errors(y - mean, mean, var, noise, shared, n_rows, *where)


def _by_horizon(calibrator: Calibrator, errors: Errors, rows: Rows) -> Calibrator:
    """Fit how much faster than the model's own variance the errors grow with the horizon."""
    far, n_series = np.log1p(errors.ahead), len(np.unique(rows.task[errors.row]))
    terms = np.column_stack([np.eye(len(CASES))[errors.case], far])
    pull = 1 / (tuning.ORIGINS * n_series * tuning.HORIZON_DEVIATION**2)
    slope = max(fit_student(errors.standard, terms, [0, 0, 0, pull])[1][-1], -0.3)
    by_horizon = (float(-slope * far.mean()), float(slope), 0.0)
    return replace(calibrator, by_horizon=by_horizon, tested=float(errors.ahead.max()))


def _fit_spread(errors: Errors, held: HeldOut, n_curves: float) -> Spread:
    """Fit Student's t, and scale it to cover the default level in each case."""
    normal = special.ndtri((1 + tuning.ANCHOR) / 2)
    if len(errors.error) < tuning.MIN_ERRORS:
        return Spread()
    standard = errors.standard
    freedom, _ = fit_student(standard, np.eye(len(CASES))[errors.case], [0, 0, 0])
    quantile, scales = special.stdtrit(freedom, (1 + tuning.ANCHOR) / 2), {}
    head = held.source.task[errors.row] * len(held.source.y) + errors.output
    evidence = np.zeros(len(CASES))
    for case in np.unique(errors.case):
        among = errors.case == case
        # A new task's errors share its unknown head, so they count as far fewer.
        evidence[case] = min(among.sum(), len(np.unique(head[among])) * (1, 3, 10)[case])
        # Each parameter that saw these errors lowers the coverage of fresh ones.
        level = min(tuning.ANCHOR + (1.5 + 1.2 * n_curves) / among.sum(), 1)
        measured = max(np.quantile(np.abs(standard[among]), level), 1e-3 * normal)
        ratio = max(measured / normal, held.is_partial) * np.sqrt(1 + held.optimism)
        ratio = min(ratio, tuning.MOST_STRETCH) if held.ahead.any() else ratio
        trust = evidence[case] / (evidence[case] + tuning.PRIOR_ERRORS)
        scales[float(np.median(errors.n_rows[among]))] = float(normal * ratio**trust / quantile)
        standard[among] *= quantile / measured
    counts, sizes = zip(*sorted(scales.items()), strict=True)
    spread = Spread(freedom, counts, sizes)

    # The noise's skew shows best in tasks with many rows. A backtest's may be one period's trend.
    first = MANY_ROWS if evidence[MANY_ROWS] > 2 * evidence[FEW_ROWS] else FEW_ROWS
    has_rows, n_errors = errors.case >= first, int(evidence[first:].sum())
    if n_errors < 3 * tuning.MIN_ERRORS or held.ahead.any():
        return spread
    share = np.median((errors.noise / errors.variance)[has_rows])
    return _with_skew(replace(spread, noise_share=float(share)), standard[has_rows], n_errors)


def _with_skew(spread: Spread, errors: Floats, n_errors: int) -> Spread:
    """Move the t's quantiles towards the errors' own, with James-Stein shrinkage."""
    normals = np.linspace(-2.8, 2.8, 17)
    normals = normals[special.ndtr(-np.abs(normals)) * n_errors >= 3]
    levels = special.ndtr(normals)
    knots = special.stdtrit(spread.freedom, levels)
    shifts = np.quantile(errors, levels) - knots
    variance = levels * (1 - levels) / n_errors / stats.t.pdf(knots, spread.freedom) ** 2
    kept = np.clip(1 - 1 / np.mean(shifts**2 / variance + 1e-300), 0, 0.98)
    if not kept:
        return spread
    return replace(spread, knots=tuple(knots.tolist()), shifts=tuple((kept * shifts).tolist()))
