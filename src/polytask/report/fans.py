"""Fan charts of forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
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
    columns = min(len(fans), 2 if len(fans) < 5 else 3)
    figure, axes = panels(
        -(-len(fans) // columns), columns, (4.2, 2.4) if columns > 1 else (7.6, 3.2)
    )
    for panel, (name, fan) in zip(axes, fans.items(), strict=False):
        marker = "o" if len(fan.time) == 1 else ""
        panel.plot(fan.past_time, fan.past, color="black", lw=1, label=past_name)
        panel.plot(fan.time, fan.mean, color=BLUE, marker=marker, label="forecast")
        for i, (level, limits) in enumerate(sorted(fan.bands.items())):
            style = {"color": BLUE, "alpha": 0.3 / (i + 1), "lw": 4 * bool(marker)}
            panel.fill_between(fan.time, *limits, label=f"{100 * level:g}% interval", **style)
        panel.set_title(name[:40], loc="left", fontsize=10)
        if np.issubdtype(fan.time.dtype, np.datetime64):
            ticks = AutoDateLocator(minticks=3, maxticks=7)
            panel.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
    for panel in axes[len(fans) :]:
        panel.set_visible(False)
    figure.supylabel(target[:60], fontsize=10)
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return literal(figure)
