"""Interval widths, tuned on the rows and tasks that each member was kept from.

The model's own variance says which rows are harder than others. Held-out errors then set its
overall size for tasks with no, few and many rows, the weight of its tails and, in a forecast, how
fast errors grow with time. The result is an estimate, not a guarantee.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special

from polytask.errors import PolytaskError
from polytask.model.ragged import Index
from polytask.tables.columns import Floats
from polytask.training.folds import SHOTS
from polytask.training.selection import Validation

_ANCHOR = 0.9  # the level at which held-out coverage is matched exactly
_MIN_ERRORS = 12
_MAX_ERRORS = 20_000
_PRIOR_ERRORS = 10.0  # the model's own variance counts as this many held-out errors


class Interval(NamedTuple):
    level: float
    reach: Floats  # (rows,) to either side, in the core's units; for continuous targets only

    @property
    def tails(self) -> Floats:
        return np.array([1 - self.level, 1 + self.level]) / 2


def check_level(level: float, name: str = "level") -> float:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise PolytaskError(f"{name} must be between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)


def drift_terms(time: Floats, latest: Floats, horizon: float) -> Floats:
    """(rows, 3): a random walk and a trend since the task's last row, and a trend of all tasks."""
    gap = np.where(np.isfinite(latest), np.maximum(time - latest, 0), 0)
    return np.column_stack([gap, gap**2, np.maximum(time - horizon, 0) ** 2])


class _Errors(NamedTuple):
    """Held-out errors. Their cases are 0, 1 and 2, for tasks with no, few and many rows."""

    error: Floats
    variance: Floats
    terms: Floats
    n_rows: Floats
    case: Index
    task: Index


@dataclass(frozen=True)
class Spread:
    """error ~ scale(task's rows) · sqrt(variance + drift · terms) · Student's t."""

    freedom: float = 8.0
    counts: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    drift: tuple[float, ...] = (0.0, 0.0, 0.0)

    @classmethod
    def fit(cls, validation: Validation, kind: int) -> Spread:
        held = _held_out(validation, kind)
        if len(held.error) < _MIN_ERRORS:
            return cls()
        freedom, drift = _fit_shape(held)
        standard = np.abs(held.error) / np.sqrt(held.variance + held.terms @ drift)
        quantile = special.stdtrit(freedom, (1 + _ANCHOR) / 2)
        own = special.ndtri((1 + _ANCHOR) / 2)
        scales = {}
        for case in np.unique(held.case):
            among = held.case == case
            # A new task's errors share its unknown head, so they count as far fewer.
            tasks = len(np.unique(held.task[among]))
            evidence = min(among.sum(), tasks * (1, 3, 10)[case])
            level = min(_ANCHOR * (1 + 1 / max(among.sum(), evidence)), 1)
            measured = max(np.quantile(standard[among], level), 1e-3 * own)
            trust = evidence / (evidence + _PRIOR_ERRORS)
            reach = own * (measured / own) ** trust
            if held.terms.any():  # one quiet stretch of the past is no reason to be bolder
                reach = max(reach, own)
            scales[float(np.median(held.n_rows[among]))] = float(reach / quantile)
        counts, values = zip(*sorted(scales.items()), strict=True)
        return cls(freedom, counts, values, tuple(drift.tolist()))

    def deviation(self, variance: Floats, count: Floats, terms: Floats) -> Floats:
        scale = np.interp(np.log1p(count), np.log1p(self.counts), self.scales)
        return np.asarray(scale * np.sqrt(variance + terms @ np.array(self.drift)))

    def quantile(self, level: float) -> float:
        return float(special.stdtrit(self.freedom, (1 + level) / 2))


def _held_out(validation: Validation, kind: int) -> _Errors:
    trial, rows, memory = validation.trial, validation.trial.rows, validation.memory
    trained = ((1 - trial.known - trial.unseen) > 0).any(0)[0].numpy()
    horizon = float(rows.time[trained].max(initial=rows.time.min()))
    cases = []
    for case, mask in enumerate((trial.unseen, trial.new, trial.known)):
        forecast = validation.forecast if case else validation.prior
        held = (mask * rows.observed * (rows.kind == kind) > 0).numpy()
        fold, output, row = (index[:: 1 + held.sum() // _MAX_ERRORS] for index in np.nonzero(held))
        at, task = (fold, output, row), rows.task[row]
        latest = memory.latest.numpy()[fold, 0, task] if case else np.full(len(row), -np.inf)
        variance = forecast.var + forecast.noise / rows.weight
        cases.append(
            (
                torch.sub(rows.y, forecast.mean).numpy()[at],
                variance.numpy()[at],
                drift_terms(rows.time[row], latest, horizon),
                np.minimum(memory.n_rows.numpy()[fold, output, task], (0, SHOTS, np.inf)[case]),
                np.full(len(row), case),
                task * len(rows.y) + output,
            )
        )
    return _Errors(*(np.concatenate(parts) for parts in zip(*cases, strict=True)))


def _fit_shape(held: _Errors) -> tuple[float, Floats]:
    """Maximum likelihood of the degrees of freedom and the drift, with a free scale per case."""
    unit = np.median(held.variance) * held.terms.any(0)

    def surprise(logs: Floats) -> float:
        freedom, scales, drift = np.exp(logs[0]), np.exp(logs[1:4]), unit * np.exp(logs[4:])
        variance = scales[held.case] ** 2 * (held.variance + held.terms @ drift)
        tail = (freedom + 1) * np.log1p(held.error**2 / variance / freedom)
        normaliser = 2 * special.betaln(freedom / 2, 0.5) + np.log(freedom)
        pull = (logs[0] - np.log(8)) ** 2 / len(variance) + 0.3 * np.sum(
            logs[1:4] ** 2
        ) * unit.any()
        return float(np.mean(np.log(variance) + tail) + normaliser + pull)

    bounds = [(np.log(2.5), np.log(100)), *[(-8, 5)] * 3, *[(-8, 8)] * 3]
    logs = optimize.minimize(surprise, [np.log(8), 0, 0, 0, -1, -1, -1], bounds=bounds).x
    return float(np.exp(logs[0])), unit * np.exp(logs[4:])
