"""Fan charts of forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from polytask.report.style import BLUE, literal, panels

MOST_FANS = 12


class Fan(NamedTuple):
    time: Any
    mean: Any
    bands: Mapping[float, Any]  # the lower and the upper limits, by level
    past_time: Any
    past: Any


def fan_chart(fans: Mapping[str, Fan], target: str, past_name: str) -> Figure:
    figure, axes = _grid(len(fans))
    for panel, fan in zip(axes, fans.values(), strict=True):
        panel.plot(fan.past_time, fan.past, color="black", lw=1, label=past_name)
        _draw(panel, fan.time, fan.mean, fan.bands)
    return _finished(figure, dict(zip(fans, axes, strict=True)), target)


def backtest_chart(
    charts: Mapping[str, tuple[pl.DataFrame, list[pl.DataFrame]]], target: str, level: float
) -> Figure:
    """Draw each series' actual values, and its forecasts from each origin."""
    figure, axes = _grid(len(charts))
    for panel, (past, forecasts) in zip(axes, charts.values(), strict=True):
        panel.plot(past["time"].to_numpy(), past["actual"], color="black", lw=1, label="actual")
        for each in (each.sort("time") for each in forecasts):
            _draw(
                panel, each["time"].to_numpy(), each["prediction"], {level: each["lower", "upper"]}
            )
    return _finished(figure, dict(zip(charts, axes, strict=True)), target)


def _grid(count: int) -> tuple[Figure, list[Any]]:
    columns = min(count, 2 if count < 7 else 3)
    figure, axes = panels(-(-count // columns), columns, (4.2, 2.4) if columns > 1 else (7.6, 3.2))
    for panel in axes[count:]:
        panel.set_visible(False)
    return figure, axes[:count]


def _draw(panel: Any, time: Any, mean: Any, bands: Mapping[float, Any]) -> None:
    marker = "o" if len(time) == 1 else ""
    panel.plot(time, mean, color=BLUE, marker=marker, label="forecast")
    for i, (level, limits) in enumerate(sorted(bands.items())):
        style = {"color": BLUE, "alpha": 0.3 / (i + 1), "lw": 4 * bool(marker)}
        panel.fill_between(time, *limits, label=f"{100 * level:g}% interval", **style)
    if np.issubdtype(time.dtype, np.datetime64):
        ticks = AutoDateLocator(minticks=3, maxticks=7)
        panel.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))


def _finished(figure: Figure, axes: Mapping[str, Any], target: str) -> Figure:
    for name, panel in axes.items():
        panel.set_title(name[:40], loc="left", fontsize=10)
    figure.supylabel(target[:60], fontsize=10)
    handles = dict(zip(*panel.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
    return literal(figure)
