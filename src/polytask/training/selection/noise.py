"""How held-out errors vary with the predicted level, the inputs and the task.

Each factor on a variance is a curve in one driver. A driver enters only if a score test finds it
beyond chance, and its curve is shrunk by the evidence, so that even noise stays even.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index
from polytask.model.calibration import LEVEL, TASK_NOISE, Curve, driver_of
from polytask.model.rows import Rows

_KNOTS = (0.02, 0.15, 0.35, 0.65, 0.85, 0.98)  # as quantiles of a driver
_FREEDOM = 6.0  # of the errors' tails, so that a few wild ones make no curve
_FALSE_ALARMS, _MOST_CURVES = 0.1, 8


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

    @property
    def variance(self) -> Floats:
        return self.var + self.noise + self.rest

    def take(self, cells: np.ndarray) -> Errors:
        return Errors._make(part[cells] for part in self)


class _Driver(NamedTuple):
    part: str
    driver: int
    knots: Floats
    ramps: Annotated[Floats, "cells knots-1"]  # centred
    centre: Floats
    weight: Floats  # of each cell, as evidence


def fit_curves(held: Errors, rows: Rows) -> list[Curve]:
    """Choose and fit the curves of one output's variance, from its held-out errors."""
    task, task_noise = rows.task[held.row], held.noise
    held = held._replace(noise=held.noise / rows.weight[held.row])
    # A task's errors are tied by its head, and the same row is held out in several cases.
    tied = np.bincount(3 * task + held.case)[3 * task + held.case] - 1
    weight = (
        1 / (1 + tied * (held.var / held.variance) ** 2) / np.bincount(held.row)[held.row] ** 0.5
    )
    wanted = [("noise", LEVEL), ("var", LEVEL), ("noise", TASK_NOISE)]
    wanted += [("noise", i) for i in _telling_inputs(held, rows)]
    options = []
    for part, driver in wanted:
        x = driver_of(driver, held.mean, task_noise, rows, held.row)
        if len(knots := np.unique(np.quantile(x, _KNOTS, method="nearest").round(6))) > 1:
            ramps = ((x[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
            is_trait = (
                driver >= 0
                and (
                    x
                    == x[np.unique(task, return_index=True)[1]][
                        np.unique(task, return_inverse=True)[1]
                    ]
                ).all()
            )
            share = 1 / (1 + 0.1 * is_trait * (np.bincount(task)[task] - 1))
            options.append(
                _Driver(part, driver, knots, ramps - ramps.mean(0), ramps.mean(0), share * weight)
            )

    chosen: list[_Driver] = []
    fitted, steps = _fit(held, chosen, weight)
    least = np.log(len(wanted) + rows.inputs.shape[1]) / 2 - np.log(_FALSE_ALARMS) / 2
    while options and len(chosen) < _MOST_CURVES:
        evidence = [_evidence(fitted, option)[0] for option in options]
        if max(evidence) < least:
            break
        chosen.append(options.pop(int(np.argmax(evidence))))
        fitted, steps = _fit(held, chosen, weight)
    return [
        Curve(
            int(held.output[0]),
            each.part,
            each.driver,
            each.knots,
            np.append(0, step.cumsum()) - each.centre @ step,
        )
        for each, step in zip(chosen, steps, strict=True)
    ]


def _telling_inputs(held: Errors, rows: Rows) -> list[int]:
    """Those whose value or size moves most with the errors' size."""
    x, slope = rows.inputs[rows.input[held.row]].clip(-3, 3), _slope(held)
    both = np.stack([x, np.abs(x)])
    both -= both.mean(1, keepdims=True)
    association = (((slope - slope.mean()) @ both) ** 2 / ((both**2).sum(1) + 1e-9)).max(0)
    return np.argsort(-association, kind="stable")[: 2 * _MOST_CURVES].tolist()


def _slope(held: Errors) -> Floats:
    """Of Student's log density in the log of the variance. Its own variance is `_INFORMATION`."""
    squares = held.error**2 / held.variance
    return ((_FREEDOM + 1) * squares / (_FREEDOM + squares) - 1) / 2


_INFORMATION = _FREEDOM / (_FREEDOM + 3) / 2


def _priors(count: int) -> Annotated[Floats, "options ramps ramps"]:
    """Steps of any size, which mostly go one way."""
    return np.geomspace(1e-3, 3, 8)[:, None, None] * (np.eye(count) + 1) * 2.5 / count


def _evidence(held: Errors, driver: _Driver) -> tuple[float, Floats]:
    """The log of the Bayes factor for a curve, by one Newton step, and its likeliest prior."""
    design = driver.ramps * (getattr(held, driver.part) / held.variance)[:, None]
    design = design - np.average(design, 0, driver.weight)
    gram, slope = (
        _INFORMATION * (design.T * driver.weight) @ design,
        (driver.weight * _slope(held)) @ design,
    )
    priors = _priors(len(slope))
    inner = np.eye(len(slope)) + priors @ gram
    logs = (
        np.linalg.solve(inner, priors @ slope[:, None])[..., 0] @ slope
        - np.linalg.slogdet(inner)[1]
    ) / 2
    return float(special.logsumexp(logs) - np.log(len(logs))), priors[logs.argmax()]


def _fit(held: Errors, drivers: list[_Driver], weight: Floats) -> tuple[Errors, list[Floats]]:
    """By Fisher scoring, beside a free size for each case."""
    from scipy import linalg

    cases = np.eye(3)[held.case]
    start = held._replace(
        error=held.error / (1.4 * np.median(np.abs(held.error) / held.variance**0.5) + 1e-9)
    )
    precision = linalg.block_diag(
        0.1 * np.eye(3), *(np.linalg.inv(_evidence(start, each)[1]) for each in drivers)
    )
    ends, free = np.cumsum([3, *(len(each.centre) for each in drivers)]), np.zeros(len(precision))
    for _ in range(12):
        sizes, *steps = np.split(free, ends[:-1])
        now = start._replace(error=start.error * np.exp(-cases @ sizes / 2))
        for driver, step in zip(drivers, steps, strict=True):
            now = now._replace(
                **{driver.part: getattr(now, driver.part) * np.exp(driver.ramps @ step)}
            )
        shares = (d.ramps * (getattr(now, d.part) / now.variance)[:, None] for d in drivers)
        design = np.hstack([cases, *shares])
        gram = _INFORMATION * (design.T * weight) @ design + precision
        move = np.linalg.solve(gram, (weight * _slope(now)) @ design - precision @ free)
        if np.abs(move).max() < 0.02:
            break
        free = free + move / max(np.abs(move).max(), 1)
    return now, steps


def student_loss(errors: Floats, log_variance: Floats, freedom: float) -> float:
    """Twice the mean negative log density of Student's t, with these logs of its squared scale."""
    tail = (freedom + 1) * np.log1p(errors**2 * np.exp(-log_variance) / freedom)
    normaliser = 2 * special.betaln(freedom / 2, 0.5) + np.log(freedom)
    return float(np.mean(log_variance + tail) + normaliser)
