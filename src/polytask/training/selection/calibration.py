"""Interval widths, tuned on the rows and tasks that each member was kept from.

The model's own variance says which rows are harder than others. Held-out errors then set its
size for tasks with no, few and many rows, how it varies, its skew and the weight of its tails.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats

from polytask.model.arrays import Floats
from polytask.model.calibration import Calibrator, Spread, driver_of
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.censored import imputed
from polytask.model.rows import Rows
from polytask.model.terms.base import Query
from polytask.training import tuning
from polytask.training.selection.blending import Validation
from polytask.training.selection.noise import Errors, fit_curves, student_loss


def with_calibrator(fitted: Fitted, in_hand: Encoded, validation: Validation) -> Fitted:
    """Unless backtests have set it."""
    if fitted.calibrator.spreads:
        return fitted
    targets, rows, spreads, curves = fitted.schema.targets, validation.split.rows, [], []
    if not any(outcome.has_noise for outcome in targets.outcomes):
        return replace(fitted, calibrator=Calibrator((Spread(),) * len(targets.outcomes)))
    everything = _held_out(fitted, in_hand, validation)
    for part, outcome in enumerate(targets.outcomes):
        held = everything.take(rows.part[everything.output, everything.row] == part)
        # Where targets are tasks, curves would reach those of other likelihoods too.
        may_vary = outcome.is_continuous and (
            len(targets.outcomes) == 1 or not fitted.schema.is_stacked
        )
        for output in np.unique(held.output)[: tuning.MANY_OUTPUTS * may_vary]:
            at = np.flatnonzero((held.output == output) & (held.case > 0))
            if len(at) >= tuning.MIN_ERRORS:
                curves += fit_curves(held.take(at), rows)
        if outcome.is_continuous:
            held = _adjusted(held, Calibrator((), curves=tuple(curves)), rows)
            spreads.append(
                _fit_spread(
                    held._replace(noise=held.noise / rows.weight[held.row]),
                    rows,
                    len(curves) / len(rows.y),
                    validation.optimism,
                )
            )
        else:
            spreads.append(Spread())
    return replace(fitted, calibrator=Calibrator(tuple(spreads), curves=tuple(curves)))


def _adjusted(held: Errors, calibrator: Calibrator, rows: Rows) -> Errors:
    parts = {"var": held.var, "noise": held.noise}
    for curve in calibrator.curves:
        logs = np.interp(
            driver_of(curve.driver, held.mean, held.noise, rows, held.row), curve.knots, curve.logs
        )
        parts[curve.part] = parts[curve.part] * np.exp(logs * (held.output == curve.output))
    return held._replace(var=parts["var"], noise=parts["noise"])


def _fit_spread(held: Errors, rows: Rows, n_curves: float, optimism: float) -> Spread:
    if len(held.error) < tuning.MIN_ERRORS:
        return Spread()
    freedom, standard = _fit_freedom(held), held.error / np.sqrt(held.variance)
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
    split, rows, memory = validation.split, validation.split.rows, validation.memory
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
        mean, var, noise = (part[fold, output, row] for part in forecast)
        y, shared = rows.y[output, row], (new + (known - new) * case / 2)[output]
        if is_censored.any():  # a censored error is as the model expects, given its side
            side = rows.given[output, row] * is_censored[rows.part[output, row]]
            y = imputed(
                y, side, mean, var + shared + noise / rows.weight[row], np.random.default_rng(0)
            )
        n_rows = np.minimum(
            memory.n_rows[fold, output, rows.task[row]], (0, tuning.SHOTS, np.inf)[case]
        )
        cases.append(
            (y - mean, mean, var, noise, shared, n_rows, np.full(len(row), case), output, row)
        )
    return Errors._make(map(np.concatenate, zip(*cases, strict=True)))


def _fit_freedom(held: Errors) -> float:
    """By maximum likelihood, with a free scale for each case."""

    def log_loss(logs: Floats) -> float:
        log_variance = 2 * logs[1:][held.case] + np.log(held.variance)
        pull = float(logs[0] - np.log(8)) ** 2 / len(log_variance)
        return student_loss(held.error, log_variance, np.exp(logs[0])) + pull

    bounds = [(np.log(2.5), np.log(100)), *[(-8, 5)] * 3]
    return float(np.exp(optimize.minimize(log_loss, [np.log(8), 0, 0, 0], bounds=bounds).x[0]))
