"""Interval widths, tuned on the rows and tasks that each member was kept from.

The model's own variance says which rows are harder than others. Held-out errors then set its
size for tasks with no, few and many rows, how it varies, its skew and the weight of its tails.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special, stats

from polytask.model.arrays import Floats
from polytask.model.calibration import Calibrator, Spread
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.censored import imputed
from polytask.model.rows import Rows
from polytask.model.terms.base import Moments, Query
from polytask.training import tuning
from polytask.training.selection.blending import Validation
from polytask.training.selection.noise import Errors, fit_curves, fit_student


def with_calibrator(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Fitted:
    """Fit the calibrator on the held-out errors, unless backtests have done so."""
    if fitted.calibrator.spreads:
        return fitted
    outcomes, rows = fitted.schema.targets.outcomes, validation.split.rows
    plain, curves = Calibrator((Spread(),) * len(outcomes)), []
    if not any(outcome.is_continuous for outcome in outcomes):
        return replace(fitted, calibrator=plain)
    held = _held_out(replace(fitted, calibrator=plain), in_hand, validation)
    # Where targets are tasks, curves would reach those of other likelihoods too.
    if len(outcomes) == 1 or not fitted.schema.is_stacked:
        may_vary = fitted.blend.likelihood.continuous(rows)[held.output, held.row] & (held.case > 0)
        for output in np.unique(held.output[may_vary])[: tuning.MANY_OUTPUTS]:
            if (at := may_vary & (held.output == output)).sum() >= tuning.MIN_ERRORS:
                curves += fit_curves(held.take(at), rows)
    curved = replace(plain, curves=tuple(curves))
    held = _held_out(replace(fitted, calibrator=curved), in_hand, validation) if curves else held
    held, part = (
        held._replace(noise=held.noise / rows.weight[held.row]),
        rows.part[held.output, held.row],
    )
    spreads = (
        _fit_spread(held.take(part == i), rows, len(curves) / len(rows.y), validation.optimism)
        if outcome.is_continuous
        else Spread()
        for i, outcome in enumerate(outcomes)
    )
    return replace(fitted, calibrator=replace(curved, spreads=tuple(spreads)))


def _fit_spread(held: Errors, rows: Rows, n_curves: float, optimism: float) -> Spread:
    if len(held.error) < tuning.MIN_ERRORS:
        return Spread()
    standard, bounds = held.error / np.sqrt(held.variance), [np.log([2.5, 100]), *[(-16, 10)] * 3]
    freedom, _ = fit_student(standard, np.eye(3)[held.case], [1 / len(standard), 0, 0, 0], bounds)
    quantile = special.stdtrit(freedom, (1 + tuning.ANCHOR) / 2)
    normal, scales, task = special.ndtri((1 + tuning.ANCHOR) / 2), {}, rows.task[held.row]
    evidences = np.zeros(3)
    for case in np.unique(held.case):
        among = held.case == case
        # A new task's errors share its unknown head, so they count as far fewer.
        tasks = len(np.unique(task[among] * len(rows.y) + held.output[among]))
        evidence = min(among.sum(), tasks * (1, 3, 10)[case])
        # Each parameter that saw these errors lowers the coverage of fresh ones.
        level = min(tuning.ANCHOR + (1.5 + 1.2 * n_curves) / among.sum(), 1)
        measured = max(np.quantile(np.abs(standard[among]), level), 1e-3 * normal)
        trust = evidence / (evidence + tuning.PRIOR_ERRORS)
        scale = normal * (measured * np.sqrt(1 + optimism) / normal) ** trust / quantile
        scales[float(np.median(held.n_rows[among]))] = float(scale)
        standard[among] *= quantile / measured
        evidences[case] = evidence
    counts, values = zip(*sorted(scales.items()), strict=True)
    # The noise's skew shows best in tasks with many rows.
    first = 2 if evidences[2] > 2 * evidences[1] else 1
    spread, has_rows, n_errors = (
        Spread(freedom, counts, values),
        held.case >= first,
        int(evidences[first:].sum()),
    )
    if n_errors < 3 * tuning.MIN_ERRORS:
        return spread
    share = np.median((held.noise / held.variance)[has_rows])
    return _with_skew(replace(spread, noise_share=float(share)), standard[has_rows], n_errors)


def _with_skew(spread: Spread, errors: Floats, n_errors: int) -> Spread:
    """The errors' own quantiles, shrunk to the t's as James and Stein would."""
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


def _held_out(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Errors:
    """Predictions add the variance of gaps and of the shared mean themselves. So rows with much of
    the first are left out, and the second is counted here too.
    """
    split, rows = validation.split, validation.split.rows
    of_gaps = fitted.domain.gap_effect @ in_hand.features.unknown[in_hand.row[rows.origin]].T
    some = in_hand.take(rows.origin[:: 1 + len(rows) // 256])
    new, known = (
        m.moments(Query(m, some)).shared_var.mean(1) for m in (fitted.for_new_tasks(), fitted)
    )
    is_censored = np.array([o.name.startswith("censored") for o in fitted.schema.targets.outcomes])
    cases = []
    for case, mask in enumerate((split.unseen, split.new, split.known)):
        forecast = validation.forecast if case else validation.prior
        held = mask * rows.observed > 0
        is_complete = held & (of_gaps <= (forecast.var + forecast.noise) / 4)
        held = is_complete if is_complete.sum() >= min(held.sum() / 2, 50) else held
        fold, output, row = (
            index[:: 1 + held.sum() // tuning.MAX_ERRORS] for index in np.nonzero(held)
        )
        moments = fitted.calibrator.adjusted(Moments(*np.swapaxes(forecast, 1, 2)), rows)
        mean, var, noise = (part[output, fold, row] for part in moments[:3])
        y, shared = rows.y[output, row], (new + (known - new) * case / 2)[output]
        if is_censored.any():  # a censored error is as the model expects, given its side
            side = rows.given[output, row] * is_censored[rows.part[output, row]]
            y = imputed(
                y, side, mean, var + shared + noise / rows.weight[row], np.random.default_rng(0)
            )
        n_rows = np.minimum(
            validation.n_rows[fold, output, rows.task[row]], (0, tuning.SHOTS, np.inf)[case]
        )
        cases.append(
            (y - mean, mean, var, noise, shared, n_rows, np.full(len(row), case), output, row)
        )
    return Errors._make(map(np.concatenate, zip(*cases, strict=True)))
