"""Forecast the past from earlier origins, and tune the intervals on the errors."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief
from polytask.model.calibration import Calibrator, Spread, horizon_terms
from polytask.model.likelihoods.censored import imputed
from polytask.model.ragged import rank_within
from polytask.model.rows import Rows
from polytask.model.terms.dynamic.term import Dynamic, Timed
from polytask.training import tuning
from polytask.training.selection.noise import fit_student


class Errors(NamedTuple):
    """Of continuous targets."""

    standard: Floats  # over the model's own deviation
    ahead: Floats
    n_rows: Floats
    path: Index  # errors of one series from one origin are far from independent


def late_rows(rows: Rows) -> Mask:
    """The last rows of each task. Rows at one time stay on one side."""
    rank = rank_within(rows.task, rows.time)
    last_early = rank == np.maximum((tuning.EARLY_SHARE * rows.sizes).astype(int) - 1, 0)[rows.task]
    cut = np.empty(rows.n_tasks)
    cut[rows.task[last_early]] = rows.time[last_early]
    return rows.time > cut[rows.task]


def _errors(timed: Timed, mean: Floats, variance: Floats, ahead: Floats, n_rows: Index) -> Errors:
    rows, y = timed.rows, timed.rows.y
    output, row = np.nonzero(timed.likelihood.continuous(rows) * rows.observed)
    if rows.given is not None:
        y = imputed(y, rows.given, mean, variance, np.random.default_rng(0))
    standard = (y - mean) / np.sqrt(variance + 1e-300)
    path = rows.task[row] * len(y) + output
    return Errors(standard[output, row], ahead[output, row], n_rows[row].astype(float), path)


def from_several_origins(term: Dynamic, timed: Timed, rng: np.random.Generator) -> list[Errors]:
    """The heads adapt from each origin to the next. At each, some series start again from their
    last few rows, as new ones would.
    """
    rows = timed.rows
    if not timed.likelihood.continuous(rows).any():
        return []
    count = max(tuning.BACKTEST_ROWS * rows.n_tasks // len(rows), tuning.FEWEST_SERIES)
    is_recent = rank_within(rows.task, -rows.time) < tuning.BACKTEST_ROWS // tuning.FEWEST_SERIES
    timed = timed.take(is_recent & (rng.permutation(rows.n_tasks)[rows.task] < count))
    task, last, found = timed.rows.task, timed.rows.blocks.largest(timed.time), []
    span = np.median((last + timed.rows.blocks.largest(-timed.time))[task])
    stride = min(span / 2 / tuning.ORIGINS, tuning.FURTHEST_TEST)
    term, is_learnt = term.blank(), np.zeros(len(task), dtype=bool)
    for origin in range(tuning.ORIGINS, 0, -1):
        ahead = timed.time - last[task] + np.ceil(origin * stride)
        if (is_next := (ahead <= 0) & ~is_learnt).any():
            term, is_learnt = term.filtered(timed.take(is_next)), ahead <= 0
        is_new = ((rng.permutation(len(last)) + 1) % 5 == 0)[task]
        back = rank_within(2 * task + is_learnt, -timed.time)
        shown, tried = is_learnt & ~(is_new & (back >= 2 * tuning.SHOTS)), term
        if (shown & is_new).any():
            tried = term.filtered(timed.take(shown & is_new), moves_paths=False, discard=True)
        n_rows = np.bincount(task, shown)[task]
        if (asked := (ahead > 0) & (ahead <= 2 * stride) & (n_rows > 0)).any():
            (mean, var, noise), ahead = tried.forecast(later := timed.take(asked))
            found.append(
                _errors(later, mean, var + noise / later.rows.weight, ahead, n_rows[asked])
            )
    return found


def beside_static_heads(
    term: Dynamic,
    timed: Timed,
    is_late: Mask,
    static: Annotated[Floats, "outputs rows"],
    settled: Belief | None,
) -> tuple[float, float, list[Errors]]:
    """The least loss on the late rows, the moving heads' share that reaches it, and its errors."""
    early, later, task = timed.take(~is_late), timed.take(is_late), timed.rows.task
    term = term.blank().sweep(early, settled)[0] if settled else term.blank().filtered(early)
    (moving, var, noise), ahead = term.forecast(later)
    n_rows = np.bincount(task, ~is_late)[task[is_late]]
    rows, static, shares = later.rows, static[:, is_late], np.linspace(0, 1, 5)
    means = static + shares[:, None, None] * (moving - static)
    losses = later.likelihood.loss(rows, Belief(means, var + 0 * means), noise + 0 * means)
    losses = np.log((losses * rows.observed).sum((1, 2)) + 1e-300)
    best = int(np.argmin(losses + tuning.HALF_PULL * (shares - 0.5) ** 2))
    errors = _errors(later, means[best], var + noise / rows.weight, ahead, n_rows)
    return float(losses[best]), float(shares[best]), [errors]


def calibrator_of(held: list[Errors], n_parts: int) -> Calibrator:
    """Student's t is fitted to the errors, and then scaled to cover the default level exactly."""
    if sum(len(each.standard) for each in held) < tuning.MIN_ERRORS:
        return Calibrator((_as_wide_as_a_gaussian(Spread().freedom),) * n_parts)
    standard, ahead, n_rows, _ = map(np.concatenate, zip(*held, strict=True))
    terms, n_paths = horizon_terms(ahead, n_rows), sum(len(np.unique(each.path)) for each in held)
    bounds = [(np.log(3), np.log(100)), (-20, 20), (-0.3, 1.5), (-3, 3)]
    freedom, free = fit_student(standard, terms, np.array([1, 0, 0.3**-2, 1]) / n_paths, bounds)
    level = min(tuning.ANCHOR * (1 + 1 / len(standard)), 1)
    reach = np.quantile(np.abs(standard) * np.exp(-terms @ free / 2), level) + 1e-3
    free[0] += 2 * np.log(reach / special.ndtri((1 + tuning.ANCHOR) / 2))
    stretch = free * n_paths / (n_paths + tuning.PRIOR_ERRORS / 2)
    stretch[0] = min(stretch[0], np.log(tuning.MOST_STRETCH))
    if len(held) == 1:  # all its series lived through one period, which may have been quiet
        stretch = np.maximum(stretch, 0) + np.log([tuning.ONE_ORIGIN, 1, 1])
    spread = _as_wide_as_a_gaussian(freedom)
    return Calibrator((spread,) * n_parts, tuple(stretch.tolist()), float(ahead.max()))


def _as_wide_as_a_gaussian(freedom: float) -> Spread:
    tail = (1 + tuning.ANCHOR) / 2
    return Spread(freedom, scales=(float(special.ndtri(tail) / special.stdtrit(freedom, tail)),))
