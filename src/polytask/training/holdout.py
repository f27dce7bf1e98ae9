"""The evaluator: one table of held-out predictions, filled by folds or by rolling origins.

The stacker, the calibrator and the reported errors read this table and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief, Forecast
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Likelihood
from polytask.model.members.base import Opinion
from polytask.model.ragged import rank_within
from polytask.model.rows import Rows
from polytask.model.terms.base import Moments, Query
from polytask.training import tuning
from polytask.training.learners.folds import ValidationSet

NO_ROWS, FEW_ROWS, MANY_ROWS = CASES = range(3)  # how much a task had shown of itself


class HeldOut(NamedTuple):
    """Predictions of rows that the model had not seen. Every array has them on its last axis."""

    source: Rows  # all rows of the fit
    row: Index  # in `source`
    case: Index
    moments: Moments
    ahead: Floats  # steps since the task's last row, or 0 outside a backtest
    last: Index  # that row, or -1
    origin: Index  # of the backtest, counted back from 0 for the latest
    opinions: tuple[Opinion, ...] = ()  # of each member
    optimism: float = 0.0  # by how much the log of these errors' variance understates fresh ones'
    is_partial: bool = False  # whether they span too little time to show that the model is timid

    @property
    def rows(self) -> Rows:
        return self.source.take(self.row)

    @property
    def forecast(self) -> Forecast:
        return Forecast(*self.moments[:3])

    def take(self, which: Index | Mask) -> HeldOut:
        return _mapped(lambda values: values[..., which], self)

    def sample(self, size: int) -> HeldOut:
        """Take at most this many predictions, always the same ones."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.row))[:size]))

    def unit(self) -> Index:
        """Number the predictions so that those whose errors are tied share a number."""
        is_alone = (self.case == MANY_ROWS) & (self.last < 0)
        return np.where(is_alone, self.row, self.source.task[self.row])


def _mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the matching arrays of nested tuples."""
    if isinstance(first, tuple):
        items = (_mapped(function, *parts) for parts in zip(first, *others, strict=True))
        return first._make(items) if hasattr(first, "_make") else tuple(items)
    return function(first, *others) if isinstance(first, np.ndarray) else first


def row_losses(likelihood: Likelihood, rows: Rows, forecast: Forecast) -> Floats:
    """Compute each row's loss, added up over its outputs."""
    mean, var, noise = (part[None] for part in forecast)
    return np.asarray((likelihood.loss(rows, Belief(mean, var), noise)[0] * rows.observed).sum(0))


def by_folds(
    source: Rows,
    split: ValidationSet,
    forecast: Annotated[Forecast, "... folds outputs rows"],
    prior: Annotated[Forecast, "... folds outputs rows"],
    n_rows: Annotated[Floats, "folds outputs rows"],
) -> HeldOut:
    """Collect each fold's held-out rows. `prior` is its forecast for tasks that have no rows."""
    case, fold, row = np.nonzero(np.stack([split.unseen, split.new, split.known])[:, :, 0])

    def gathered(values: Floats) -> Floats:
        return np.moveaxis(values, -3, -2)[..., fold, row]

    has_rows, zero = case > NO_ROWS, np.zeros((len(source.y), len(row)))
    mean, var, noise = (
        np.where(has_rows, gathered(own), gathered(new))
        for own, new in zip(forecast, prior, strict=True)
    )
    moments = Moments(mean, var, noise, zero, zero, zero, has_rows * gathered(n_rows))
    return HeldOut(source, split.rows.origin[row], case, moments, zero[0], 0 * row - 1, 0 * row)


def by_origin(model: Fitted, encoded: Encoded, time: Floats, shown: Mask, asked: Mask) -> HeldOut:
    """Forecast the `asked` rows of tasks that have a past. The model has absorbed the `shown`."""
    task, last = encoded.rows.task, np.full(encoded.rows.n_tasks, -1)
    past = np.flatnonzero(shown)[np.argsort(time[shown], kind="stable")]
    last[task[past]] = past
    row = np.flatnonzero(asked & (last[task] >= 0))
    query, last = Query(model, encoded.take(row)), last[task[row]]
    opinions = tuple(member.forecast(query) for member in model.members)
    case, ahead = np.full(len(row), MANY_ROWS), time[row] - time[last]
    return HeldOut(encoded.rows, row, case, model.moments(query), ahead, last, 0 * row, opinions)


def rolling_origins(rows: Rows, time: Floats) -> Annotated[Floats, "origins rows"]:
    """Place origins in the later half of each series, and give each row's steps past each."""
    last, first = rows.blocks.largest(time)[rows.task], -rows.blocks.largest(-time)[rows.task]
    stride = min(np.median(last - first) / 2 / tuning.ORIGINS, tuning.FURTHEST_TEST)
    return np.asarray(time - last + np.ceil(stride * np.arange(tuning.ORIGINS, 0, -1))[:, None])


def by_rolling_origins(
    model: Fitted, encoded: Encoded, time: Floats, judged: Mask, rng: np.random.Generator
) -> HeldOut | None:
    """Backtest a model that has no rows yet. It absorbs them from each origin to the next.

    At each origin, a fifth of the series start again from their last few rows, as new ones would.
    """
    rows, origins = encoded.rows, rolling_origins(encoded.rows, time)
    tables: list[HeldOut] = []
    learnt = np.zeros(len(rows), dtype=bool)
    for back, ahead in zip(range(len(origins))[::-1], origins, strict=True):
        past, asked = judged & (ahead <= 0), judged & (ahead > 0) & (ahead <= origins[-2].max())
        if (past & ~learnt).any():
            model, learnt = model.absorb(encoded.take(past & ~learnt)), past
        is_new = (rng.permutation(rows.n_tasks) % tuning.N_FOLDS == tuning.N_FOLDS - 1)[rows.task]
        kept = past & is_new & (rank_within(2 * rows.task + past, -time) < 2 * tuning.SHOTS)
        tried = model.absorb(encoded.take(kept), discard=True, alone=True) if kept.any() else model
        if np.isin(rows.task[asked], rows.task[past]).any():
            table = by_origin(tried, encoded, time, past, asked)
            case = np.where(is_new[table.row], FEW_ROWS, MANY_ROWS)
            tables.append(table._replace(case=case, origin=table.origin + back))
    return _mapped(lambda *parts: np.concatenate(parts, -1), *tables) if tables else None


def as_answered(held: HeldOut, model: Fitted, encoded: Encoded) -> HeldOut:
    """Add what the finished model adds to folds' scores: its constraints and its own error."""
    moments = held.moments
    if model.monotone:
        rows, place = np.unique(held.row, return_inverse=True)
        query = Query(model, encoded.take(rows), needs_spread=False)
        change = model.monotone.moments(query, model.moments).mean - model.moments(query).mean
        moments = moments._replace(mean=moments.mean + change[:, place])
    some = encoded.take(np.arange(0, len(encoded.rows), 1 + len(encoded.rows) // 256))
    new, known = (
        each.moments(Query(each, some)).shared_var.mean(1, keepdims=True)
        for each in (model.for_new_tasks(), model)
    )
    of_gaps = model.domain.gap_effect @ encoded.features.unknown[encoded.row[held.row]].T
    shared = new + (known - new) * held.case / MANY_ROWS
    return held._replace(moments=moments._replace(shared_var=shared, domain_var=of_gaps))
