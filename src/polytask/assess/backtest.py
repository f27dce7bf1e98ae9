"""Forecasts from several origins, beside two that need no model."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
import polars as pl

from polytask.assess.baselines import adapted
from polytask.assess.folds import Fold
from polytask.assess.problem import Problem
from polytask.model.arrays import Floats, Mask
from polytask.model.fitted import Fitted
from polytask.model.terms import Dynamic

ORIGINS, _LEVEL = 3, 0.9
_FURTHEST, _HORIZONS = 48, 6  # steps, and the bands into which they are gathered


def backtest(problem: Problem, fitted: Fitted, fold: Fold) -> pl.DataFrame | None:
    """One row for each forecast of a known task. At later origins the fold's model is adapted."""
    cells, clock, moving = problem.cells, fitted.schema.clock, fitted.terms_of(Dynamic)
    if not (clock and moving) or problem.of_labels or problem.schema.targets.statuses:
        return None
    table, late = cells.data.table, fold.cases[None][1]
    time = moving[0].calendar.time(clock.moments(clock.read(table))) + np.zeros(late.shape)
    start = np.full(len(cells.ids), -np.inf)
    np.maximum.at(start, cells.task[fold.train], time[fold.train])
    since, exposure = time - start[cells.task], problem.schema.read_exposure(table)
    span = np.quantile(since[late], 0.95)
    stride = max(min(span // (ORIGINS + 1), _FURTHEST / 2), 1)
    short = [
        season.period for season in moving[0].calendar.seasons if season.period <= np.ptp(time) / 2
    ]
    period, found = round(min(short, default=1)), []
    for origin in np.arange(ORIGINS) * stride:
        shown = late & (since <= origin)
        asked = late & ~shown & (since <= origin + max(2 * stride, min(span, 3)))
        if not asked.any():
            break
        predictive = adapted(problem, fitted, shown).predict(problem.rows(asked).table)
        mean, (lower, upper) = predictive.mean(), predictive.interval(_LEVEL).swapaxes(0, 1)
        values, at, ahead = cells.data.values, asked[:, asked.any(0)], (since - origin)[asked]
        y, scale = values[asked], (exposure + 0 * time)[asked]
        past = pl.DataFrame(
            _columns(fold.train | shown, task=cells.task, time=time, rate=values / exposure)
        )
        task, now = cells.task[asked], time[asked]
        columns = {
            "ahead": np.ceil(ahead),
            "error": np.abs(y - mean[at]),
            "naive": np.abs(y - scale * _latest(past, task, now)),
            "seasonal_naive": np.abs(
                y - scale * _latest(past, task, now - period * np.ceil(ahead / period))
            ),
            "coverage": (lower[at] <= y) & (y <= upper[at]),
        }
        frame = pl.DataFrame(columns)
        found.append(frame if period > 1 else frame.with_columns(seasonal_naive=None))
    return pl.concat(found) if found else None


def _columns(cells: Mask, **columns: Any) -> dict[str, Any]:
    return {name: each[cells] for name, each in columns.items()}


def _latest(past: pl.DataFrame, task: Any, time: Floats) -> Annotated[Floats, "rows"]:
    """Each task's mean at its last time up to this one or, failing that, at its first."""
    past = past.group_by("task", "time").mean().sort("time")
    asked = pl.DataFrame({"task": task, "time": time + 1e-6}).with_row_index().sort("time")
    before, after = (
        asked.join_asof(past, on="time", by="task", strategy=way, check_sortedness=False).sort(
            "index"
        )["rate"]
        for way in ("backward", "forward")
    )
    return before.fill_null(after).to_numpy()


def by_horizon(forecasts: list[pl.DataFrame | None]) -> list[dict[str, Any]]:
    """Mean absolute errors, and the coverage of 90% intervals. The last row is for all steps."""
    if not (found := [forecast for forecast in forecasts if forecast is not None]):
        return []
    rows, ahead = pl.concat(found, how="vertical_relaxed"), pl.col("ahead").cast(pl.Int64)
    figures = [
        ahead.min().alias("from"),
        ahead.max().alias("to"),
        pl.len().alias("count"),
        pl.col("error", "naive", "seasonal_naive", "coverage").cast(pl.Float64).mean(),
    ]
    band = ((ahead - 1) // ((ahead.max() - 1) // _HORIZONS + 1)).alias("band")
    return [
        *rows.group_by(band).agg(figures).sort("band").drop("band").to_dicts(),
        *rows.select(figures).to_dicts(),
    ]
