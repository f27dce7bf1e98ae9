"""The plots of an evaluation's report."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from polytask.report.style import BLUE, COLOURS, GREY, RED, panels, shown
from polytask.report.text import Summary, case_name, task_name

_LABELLED_TASKS = 8


def errors_against_shots(summary: Summary) -> Figure:
    figure, [panel] = panels(size=(7.6, 3.4))
    cases = sorted({row["shots"] for row in summary["scores"]}, key=lambda k: (k is None, k))
    methods = list(dict.fromkeys(row["method"] for row in summary["scores"]))
    for i, (method, colour) in enumerate(zip(methods, COLOURS, strict=False)):
        own = {row["shots"]: row for row in summary["scores"] if row["method"] == method}
        error, lower, upper = (
            np.array([own[k][name] for k in cases], float) for name in ("error", "lower", "upper")
        )
        x = np.arange(len(cases)) + 0.05 * (i - 2)
        panel.plot(x[:-1], error[:-1], color=colour, lw=1.2 if i else 2.5)
        panel.plot(x, error, "os^Dv"[i], color=colour, label=method, ms=5)
        panel.vlines(x, lower, upper, color=colour, alpha=0.5)
    errors = [row["error"] for row in summary["scores"]]
    if max(errors) > 5 * min(errors) > 0:
        panel.set_yscale("log")
        panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.set_xticks(
        range(len(cases)), [case_name(k).replace(", ", "\n").replace("n t", "n\nt") for k in cases]
    )
    panel.set_ylabel(f"{summary['metric']} (lower is better)")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def gain_per_task(summary: Summary) -> Figure:
    figure, [panel] = panels(size=(7.6, 2.6))
    tested = (task for task in summary["tasks"] if task["error"] is not None)
    tasks = sorted(tested, key=lambda task: task["error_alone"] - task["error"])
    gains = np.array([task["error_alone"] - task["error"] for task in tasks])
    panel.stairs(gains, fill=True, color=BLUE, alpha=0.7)
    if worse := [i for i, task in enumerate(tasks) if task["made_worse"]]:
        panel.plot(np.add(worse, 0.5), gains[worse], "v", color=RED, label="worse beyond chance")
        panel.legend(frameon=False)
    panel.axhline(0, color=GREY, lw=0.8)
    panel.set(xlabel="Tasks, from the least helped to the most", xticks=[])
    panel.set_ylabel(f"Fall in {summary['metric']}")
    return figure


def promises(summary: Summary) -> Figure:
    are_intervals = summary["promised"] == "interval"
    figure, (panel, *others) = (
        panels(1, 2, (3.8, 3.2)) if are_intervals else panels(size=(7.6, 3.0))
    )
    for right in others:
        right.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
        for case in summary["distribution"]:
            right.plot(
                *zip(*((q["said"], q["came_true"]) for q in case["quantiles"]), strict=True), "o-"
            )
        right.set(xlabel="The quantile's stated level", ylabel="Share of values below")
    low = 0.4 if are_intervals else 0
    panel.plot([low, 1], [low, 1], "--", color=GREY, lw=1, label="exactly as stated")
    for shots in dict.fromkeys(row["shots"] for row in summary["promises"]):
        own = [
            row
            for row in summary["promises"]
            if row["shots"] == shots and (are_intervals or row["count"] >= 10)
        ]
        panel.plot(
            [r["said"] for r in own], [r["came_true"] for r in own], "o-", label=case_name(shots)
        )
    for axis in (axis for each in (panel, *others) for axis in (each.xaxis, each.yaxis)):
        axis.set_major_formatter(PercentFormatter(1))
    panel.set_xlabel("The interval's stated level" if are_intervals else "The stated probability")
    panel.set_ylabel("Share of values inside" if are_intervals else "Share that came true")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def shared_features(summary: Summary) -> Figure:
    figure, axes = panels(len(summary["curves"]), 2, (3.8, 2.5))
    for curve, left, right in zip(summary["curves"], axes[::2], axes[1::2], strict=True):
        x: Any = curve["x"]
        style = "o" if isinstance(x[0], str) else "-"
        if style == "o":
            x = list(map(shown, x))
        if curve["is_date"]:
            x = (np.array(x) * 86_400).astype("datetime64[s]")
        left.plot(x, curve["mean"], style, color="black")
        for i, feature in enumerate(curve["features"], 1):
            right.plot(x, feature, style, label=f"feature {i}")
        for panel in (left, right):
            panel.set_xlabel(curve["column"][:50])
            panel.tick_params("x", labelrotation=30 * (style == "o" or curve["is_date"]))
    axes[0].set_title("The average task", loc="left", fontsize=11)
    axes[1].set_title("How tasks differ from it", loc="left", fontsize=11)
    handles, labels = axes[1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower right", ncols=3, frameon=False, fontsize=9)
    return figure


def task_map(summary: Summary) -> Figure:
    figure, [panel] = panels(size=(7.6, 3.8))
    places = np.array([(task["x"], task["y"]) for task in summary["task_map"]])
    panel.scatter(*places.T, s=16, color=BLUE, alpha=0.6, lw=0)
    scaled = places / (np.ptp(places, axis=0) + 1e-300) * [1, 2]
    room = np.linalg.norm(scaled, axis=1)
    # Each label goes to the task farthest from those labelled so far, so that none overlap.
    for _ in range(min(_LABELLED_TASKS, len(places))):
        at = int(room.argmax())
        name = task_name(summary["task_map"][at]["task"])[:24]
        panel.annotate(
            name, places[at], (0, 4), textcoords="offset points", ha="center", fontsize=9
        )
        room = np.minimum(room, np.linalg.norm(scaled - scaled[at], axis=1))
    panel.margins(0.1)
    panel.set(xlabel="The main way in which tasks differ", ylabel="The second way")
    return figure
