"""The plots of an explanation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter
from scipy import special

from polytask.report.style import BLUE, COLOURS, GREY, RED, panels, shown
from polytask.report.text import number, signed

_NAMED, _COLUMNS, _POINTS = 30, 8, 2000


def shares(variance: pl.DataFrame, importance: pl.DataFrame, scale: str) -> Figure:
    figure, (left, right) = panels(1, 2, (3.8, 2.8))
    bars = left.barh(range(len(variance)), variance["share"], color=BLUE)
    left.bar_label(bars, [f"{share:.0%}" for share in variance["share"]], padding=3)
    left.set_yticks(range(len(variance)), [shown(name, 24) for name in variance["source"]])
    left.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    left.margins(x=0.15)
    left.set_xlabel("Share of the variation")
    top, place = importance[:_COLUMNS], np.arange(min(len(importance), _COLUMNS))
    right.barh(place - 0.2, top["shared"], 0.4, color=BLUE, label="in all tasks")
    right.barh(place + 0.2, top["varying"], 0.4, color=RED, label="in single tasks")
    right.set_yticks(place, [shown(name, 24) for name in top["column"]])
    right.set_xlabel(f"Typical move of {scale[:30]}")
    right.set_visible(len(top) > 0)
    figure.legend(
        *right.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    for panel in (left, right):
        panel.invert_yaxis()
    return figure


def caterpillar(effects: pl.DataFrame, column: str, scale: str) -> Figure:
    is_named = len(effects) <= _NAMED
    figure, [panel] = panels(size=(7.6, 1.2 + 0.18 * min(len(effects), _NAMED) if is_named else 4))
    place = np.arange(1, len(effects) + 1)
    colours = np.where((effects["lower"] > 0) | (effects["upper"] < 0), BLUE, GREY)
    panel.hlines(place, effects["lower"], effects["upper"], colours, lw=1.5 if is_named else 0.6)
    panel.scatter(effects["effect"], place, 16 if is_named else 3, colours, zorder=3)
    panel.axvline(0, color="black", lw=0.8)
    if is_named:
        panel.set_yticks(place, [shown(name, 30) for name in effects["id"]], fontsize=9)
    else:
        for end, side, gap in ((0, "lower", -4), (-1, "upper", 4)):
            name, where = shown(effects["id"][end], 30), (effects[side][end], place[end])
            align = "right" if gap < 0 else "left"
            panel.annotate(name, where, (gap, 0), textcoords="offset points", ha=align, va="center")
    panel.invert_yaxis()
    panel.set_xlabel(f"Effect on {scale[:40]}; blue intervals leave out the average")
    panel.set_ylabel(column[:40] + ("" if is_named else ", by rank"))
    return figure


def curves(curve: pl.DataFrame, column: str, answer: str, floor: float | None = None) -> Figure:
    """With a `floor`, the axis is logarithmic above it."""
    figure, [panel] = panels(size=(7.6, 3.0))
    group = curve.columns[0] if curve.columns[0] != "value" else None
    parts = curve.partition_by(group) if group else [curve]
    if floor is not None:
        if curve["value"].min() == 0:
            panel.set_xscale("symlog", linthresh=2 * floor, linscale=0.4)
        else:
            panel.set_xscale("log")
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        # The usual labels are formulas, which a figure that keeps users' text literal cannot draw.
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.xaxis.set_major_formatter("{x:g}")
    for place_of, part in enumerate(parts):
        name, i = group and part[group][0], place_of + (group not in (None, "task"))
        colour, label = (
            (COLOURS[(i - 1) % len(COLOURS)], name[:24]) if name else ("black", "all tasks")
        )
        if part["value"].dtype.is_numeric() or part["value"].dtype.is_temporal():
            panel.plot(part["value"], part["mean"], color=colour, label=label, lw=1.2 if i else 2)
            panel.fill_between(
                part["value"], part["lower"], part["upper"], color=colour, alpha=0.15, lw=0
            )
        else:
            place = np.arange(len(part)) + 0.4 * i / len(parts)
            panel.plot(place, part["mean"], "o", color=colour, label=label)
            panel.vlines(place, part["lower"], part["upper"], colour)
            panel.set_xlim(-0.5, len(part) - 0.3)
            panel.set_xticks(
                range(len(part)),
                [shown(each, 20) for each in part["value"]],
                rotation=30 * (len(part) > 6),
            )
    panel.set(xlabel=column[:60], ylabel=answer[:45])
    if len(parts) > 1:
        figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def id_map(embedding: pl.DataFrame, column: str) -> Figure:
    """The ids furthest from each other are named."""
    points = embedding.select(pl.selectors.numeric()).to_numpy()
    share, points = points.var(0) / points.var(0).sum(), points[:, :2]
    figure, [panel] = panels(size=(7.6, 5.0))
    panel.scatter(*points.T, 18 if len(points) < 300 else 3, BLUE, alpha=0.7, lw=0)
    places, gap = points / np.ptp(points, axis=0) * [1, 2.5], np.full(len(points), np.inf)
    for _ in range(_NAMED):
        if gap[at := int(np.argmax(np.minimum(gap, 1 + (places**2).sum(1))))] < 0.08:
            break
        name = shown(embedding[column][at], 18)
        panel.annotate(name, points[at], (3, 3), textcoords="offset points", fontsize=8)
        gap = np.minimum(gap, np.linalg.norm(places - places[at], axis=1))
    panel.margins(0.1)
    panel.set_xlabel(f"First coordinate of {column[:40]}: {share[0]:.0%} of the differences")
    panel.set_ylabel(f"Second: {share[1]:.0%}")
    return figure


def forest(
    subgroups: Sequence[pl.DataFrame], overall: tuple[float, float, float], answer: str
) -> Figure:
    rows = [("all", *overall)] + [
        (f"{frame.columns[0]}: {name}", *figures)
        for frame in subgroups
        for name, count, *figures in frame.rows()
        if count
    ]
    names, estimate, lower, upper = zip(*rows, strict=True)
    figure, [panel] = panels(size=(7.6, 1.0 + 0.28 * len(rows)))
    colours = ["black", *[BLUE] * (len(rows) - 1)]
    panel.hlines(range(len(rows)), lower, upper, colours)
    panel.scatter(estimate, range(len(rows)), 24, colours, zorder=3)
    panel.axvline(0, color=GREY, lw=0.8)
    panel.set_yticks(range(len(rows)), [shown(name, 30) for name in names])
    panel.set(xlabel=f"Difference in {answer[:50]}", ylim=(len(rows) - 0.5, -0.5))
    return figure


def words(found: pl.DataFrame, column: str, scale: str) -> Figure:
    figure, [panel] = panels(size=(7.6, 1.2 + 0.2 * len(found)))
    panel.barh(range(len(found)), found["effect"], color=np.where(found["effect"] > 0, BLUE, RED))
    names = [f"{shown(word, 24)} ({rows:,})" for word, _, rows in found.rows()]
    panel.set_yticks(range(len(found)), names, fontsize=9)
    panel.axvline(0, color="black", lw=0.8)
    panel.invert_yaxis()
    panel.set(xlabel=f"Effect on {scale[:40]}", ylabel=f"Word in {column[:30]} (rows)")
    return figure


def waterfall(parts: Mapping[str, float], answer: str) -> Figure:
    (_, baseline), *steps, (_, prediction) = parts.items()
    largest = sorted(steps, key=lambda step: -abs(step[1]))[: 2 * _COLUMNS]
    bars = [step for step in steps if step in largest and step[1]]
    if rest := [value for name, value in steps if (name, value) not in largest]:
        bars.append((f"{len(rest):,} others", sum(rest)))
    sizes = np.array([value for _, value in bars])
    ends = baseline + np.append(0, sizes.cumsum())
    figure, [panel] = panels(size=(7.6, 1.4 + 0.3 * len(bars)))
    place = np.arange(len(ends) + 1)
    panel.use_sticky_edges = False
    panel.barh(place[1:-1], sizes, 0.6, ends[:-1], color=np.where(sizes > 0, BLUE, RED))
    panel.vlines(ends, place[:-1], place[1:], GREY, lw=0.8)
    panel.scatter([baseline, prediction], place[[0, -1]], color="black", zorder=3)
    labels = [number(baseline), *map(signed, sizes), number(prediction)]
    right = [baseline, *np.maximum(ends[:-1], ends[1:]), prediction]
    for label, where in zip(labels, zip(right, place, strict=True), strict=True):
        panel.annotate(label, where, (6, 0), textcoords="offset points", va="center", fontsize=9)
    panel.set_yticks(place, ["baseline", *(shown(name, 30) for name, _ in bars), "prediction"])
    panel.margins(x=0.12)
    panel.invert_yaxis()
    panel.set_xlabel(answer[:70])
    return figure


def diagnostics(rows: pl.DataFrame, answer: str) -> Figure:
    figure, (by_size, by_task, quantiles) = panels(1, 3, (3.2, 3.2))
    residual, rows = pl.col("residual"), rows.sort("prediction")
    some = rows.gather_every(-(-len(rows) // _POINTS))
    by_size.scatter(some["prediction"], some["residual"], 6, BLUE, alpha=0.4, lw=0)
    tenth = pl.int_range(pl.len()).alias("tenth") * 10 // pl.len()
    tenths = rows.drop("task").group_by(tenth).mean().sort("tenth")
    by_size.plot(tenths["prediction"], tenths["residual"], color=RED)
    by_size.set(xlabel=f"Prediction of {answer[:30]}", ylabel="Residual, in standard deviations")
    by_size.locator_params("x", nbins=4)

    ends = {"low": residual.quantile(0.1), "high": residual.quantile(0.9)}
    tasks = rows.group_by("task").agg(residual.mean(), **ends).sort("residual", "task")
    tasks = tasks[np.unique(np.linspace(0, len(tasks) - 1, _POINTS // 5).astype(int))]
    by_task.vlines(range(len(tasks)), tasks["low"], tasks["high"], BLUE, alpha=0.4, lw=1)
    by_task.plot(tasks["residual"], ".", color=RED, ms=4)
    by_task.set_xticks([0, len(tasks) - 1], [shown(tasks["task"][end], 14) for end in (0, -1)])
    by_task.set(xlabel="Tasks, by their mean residual", ylabel="Mean, and 10% to 90%")
    for panel in (by_size, by_task):
        panel.axhline(0, color="black", lw=0.8)

    levels = np.linspace(0.025, 0.975, 20)
    below = np.searchsorted(rows["residual"].sort(), special.ndtri(levels)) / len(rows)
    quantiles.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    quantiles.plot(levels, below, "o-", color=BLUE, ms=3)
    quantiles.set(xlabel="The quantile's stated level", ylabel="Share of values below it")
    for axis in (quantiles.xaxis, quantiles.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
