"""How held-out errors vary with the predicted level, the inputs and the task.

Each factor on a variance is a curve in one driver. A driver enters only if a score test finds it
beyond chance, and its curve is shrunk by the evidence, so that even noise stays even.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from polytask.model.arrays import Floats, Index
from polytask.model.calibration import LEVEL, TASK_NOISE, Curve, driver_of
from polytask.model.ragged import is_constant
from polytask.model.rows import Rows

_KNOTS = (0.02, 0.15, 0.35, 0.65, 0.85, 0.98)  # as quantiles of a driver
_FREEDOM = 6.0  # of the errors' tails, so that a few wild ones make no curve
_FALSE_ALARMS, _MOST_CURVES, _STEPS = 0.1, 8, 6


class Errors(NamedTuple):
    """Held-out cells. Their cases are 0, 1 and 2, for tasks with no, few and many rows."""

    error: Floats
    mean: Floats
    var: Floats
    noise: Floats
    rest: Floats  # of the error's variance, which no curve moves
    n_rows: Floats
    case: Index
    output: Index
    row: Index
    ahead: Floats

    @property
    def standard(self) -> Floats:
        return np.asarray(self.error / np.sqrt(self.variance + 1e-300))

    @property
    def variance(self) -> Floats:
        return self.var + self.noise + self.rest

    def take(self, cells: np.ndarray) -> Errors:
        return Errors._make(part[cells] for part in self)


class _Driver(NamedTuple):
    driver: int
    knots: Floats
    ramps: Annotated[Floats, "cells knots-1"]
    weight: Floats  # of each cell, as evidence


def fit_curves(held: Errors, rows: Rows) -> list[Curve]:
    """Fit curves to one output's noise, one at a time and the most evident first."""
    task, task_noise = rows.task[held.row], held.noise
    held = held._replace(noise=held.noise / rows.weight[held.row])
    # A task's errors are tied by its head, and the same row is held out in several cases.
    tied = np.bincount(3 * task + held.case)[3 * task + held.case] - 1
    weight = (
        1 / (1 + tied * (held.var / held.variance) ** 2) / np.bincount(held.row)[held.row] ** 0.5
    )
    wanted, options = [LEVEL, TASK_NOISE, *_telling_inputs(held, rows)], []
    for driver in wanted:
        x = driver_of(driver, held.mean, task_noise, rows, held.row)
        if len(knots := np.unique(np.quantile(x, _KNOTS, method="nearest").round(6))) > 1:
            ramps = ((x[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
            is_trait = driver >= 0 and is_constant(x, task)
            share = 1 / (1 + 0.1 * is_trait * (np.bincount(task)[task] - 1))
            options.append(_Driver(driver, knots, ramps, share * weight))

    curves: list[Curve] = []
    least = np.log((len(wanted) + rows.inputs.shape[1]) / _FALSE_ALARMS) / 2
    while options and len(curves) < _MOST_CURVES:
        held = _standardised(held)
        evidence = [_evidence(held, option)[0] for option in options]
        if max(evidence) < least:
            break
        held, curve = _fit(held, options.pop(int(np.argmax(evidence))))
        curves.append(curve)
    return curves


def _standardised(held: Errors) -> Errors:
    """Scale each case's errors to their variances, since the calibrator sets that size later."""
    for _ in range(_STEPS):
        logs = np.bincount(held.case, _slope(held)) / np.bincount(held.case).clip(1) / _INFORMATION
        held = held._replace(error=held.error * np.exp(-logs.clip(-2, 2) / 2)[held.case])
    return held


def _telling_inputs(held: Errors, rows: Rows) -> list[int]:
    """Pick the inputs whose value or size moves most with the errors' size."""
    x, slope = rows.inputs[rows.input[held.row]].clip(-3, 3), _slope(held)
    both = np.stack([x, np.abs(x)])
    both -= both.mean(1, keepdims=True)
    association = (((slope - slope.mean()) @ both) ** 2 / ((both**2).sum(1) + 1e-9)).max(0)
    return np.argsort(-association, kind="stable")[: 2 * _MOST_CURVES].tolist()


def _slope(held: Errors) -> Floats:
    """Differentiate Student's log density in the log variance. That has variance `_INFORMATION`."""
    squares = held.error**2 / held.variance
    return ((_FREEDOM + 1) * squares / (_FREEDOM + squares) - 1) / 2


_INFORMATION = _FREEDOM / (_FREEDOM + 3) / 2


def _newton(held: Errors, driver: _Driver) -> tuple[Floats, Floats]:
    """Compute the Fisher information of a curve's steps, and their score."""
    design = (driver.ramps - driver.ramps.mean(0)) * (held.noise / held.variance)[:, None]
    design -= np.average(design, 0, driver.weight)
    weighted = design.T * driver.weight
    return _INFORMATION * weighted @ design, weighted @ _slope(held)


def _evidence(held: Errors, driver: _Driver) -> tuple[float, Floats]:
    """Estimate a curve's log Bayes factor by one Newton step, and give its likeliest prior."""
    gram, slope = _newton(held, driver)
    # Steps of any size, which mostly go one way.
    priors = np.geomspace(1e-3, 3, 8)[:, None, None] * (np.eye(len(slope)) + 1) * 2.5 / len(slope)
    inner = np.eye(len(slope)) + priors @ gram
    logs = (
        np.linalg.solve(inner, priors @ slope[:, None])[..., 0] @ slope
        - np.linalg.slogdet(inner)[1]
    ) / 2
    return float(special.logsumexp(logs) - np.log(len(logs))), priors[logs.argmax()]


def _fit(held: Errors, driver: _Driver) -> tuple[Errors, Curve]:
    """Fit one curve by Fisher scoring, and give the errors with the variances that it leaves."""
    precision, steps = np.linalg.inv(_evidence(held, driver)[1]), 0 * driver.ramps[0]
    for _ in range(_STEPS):
        gram, slope = _newton(held, driver)
        move = np.linalg.solve(gram + precision, slope - precision @ steps).clip(-1, 1)
        varied = held.noise * np.exp((driver.ramps - driver.ramps.mean(0)) @ move)
        held, steps = _standardised(held._replace(noise=varied)), steps + move
    logs = np.append(0, steps.cumsum()) - driver.ramps.mean(0) @ steps
    return held, Curve(int(held.output[0]), "noise", driver.driver, driver.knots, logs)


def fit_student(
    errors: Floats, terms: Annotated[Floats, "errors k"], pull: Annotated[ArrayLike, "k"]
) -> tuple[float, Floats]:
    """Fit Student's t, with a log variance that is linear in `terms`, by penalised likelihood.

    `pull` draws each coefficient towards 0. It gives the degrees of freedom and the coefficients.
    """
    precision, bounds = np.append(1 / len(errors), pull), [(-16, 10)] * terms.shape[1]
    start = np.append(np.log(8), 0 * terms[0])

    def loss(free: Floats) -> float:
        freedom, logs = np.exp(free[0]), terms @ free[1:]
        tail = (freedom + 1) * np.log1p(errors**2 * np.exp(-logs) / freedom)
        normaliser = 2 * special.betaln(freedom / 2, 0.5) + free[0]
        return float(np.mean(logs + tail) + normaliser + (free - start) ** 2 @ precision)

    free = optimize.minimize(loss, start, bounds=[np.log([2.5, 100]), *bounds]).x
    return float(np.exp(free[0])), free[1:]
