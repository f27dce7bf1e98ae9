"""Plots of an experiment's table of results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from polytask.report.style import COLOURS, RED, panels


def _parts(table: pl.DataFrame, by: str | None) -> dict[Any, pl.DataFrame]:
    if by is None:
        return {None: table}
    return {key: part for (key,), part in table.partition_by(by, as_dict=True).items()}


def _title(by: str | None, key: Any) -> str:
    return "" if key is None else key if isinstance(key, str) else f"{by} = {key:g}"


def _grid(count: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, list[Any]]:
    columns = count if count <= 3 else 2 if count == 4 else 3
    return panels(-(-count // columns), columns, size if count > 1 else (6.6, 3.8), **shared)


def curves(
    table: pl.DataFrame,
    x: str,
    y: str,
    *,
    line: str | None = None,
    panel: str | None = None,
    title: str,
    labels: Mapping[str, str],
    log: str = "",
    sharey: bool = True,
) -> Figure:
    """The mean of `y` against `x`, with a line and a panel for each value of those columns."""
    parts = _parts(table, panel)
    figure, axes = _grid(len(parts), (4.4, 3.1), sharey=sharey)
    names = list(_parts(table, line))
    for axis, (key, part) in zip(axes, parts.items(), strict=False):
        for name, own in _parts(part, line).items():
            means = own.group_by(x).agg(pl.mean(y)).sort(x)
            at = names.index(name) % len(COLOURS)
            style = {"color": COLOURS[at], "marker": "os^DvPX"[at], "ms": 3.5}
            axis.plot(means[x], means[y], label=_title(line, name), **style)
        axis.set_title(_title(panel, key), loc="left", fontsize=10)
        axis.set(xlabel=labels[x], **{f"{which}scale": "log" for which in log})
        if table[x].dtype.is_integer() and "x" not in log:
            axis.locator_params("x", integer=True)
        if axis.get_subplotspec().is_first_col():
            axis.set_ylabel(labels[y])
    if line is not None:
        found = {t: h for a in axes for h, t in zip(*a.get_legend_handles_labels(), strict=True)}
        inches_each = 0.7 + 0.07 * max(map(len, found))
        columns = max(int(figure.get_figwidth() / inches_each), 1)
        figure.legend(
            found.values(), found, loc="outside lower center", ncols=columns, frameon=False
        )
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    return figure


def surfaces(
    table: pl.DataFrame,
    x: str,
    y: str,
    value: str,
    *,
    panel: str,
    title: str,
    labels: Mapping[str, str],
) -> Figure:
    """`value` as colour. If the table has a column `solved`, a cross marks where it is false."""
    parts = _parts(table, panel)
    figure, axes = _grid(len(parts), (5.0, 3.3), sharey=True)
    for axis, (key, part) in zip(axes, parts.items(), strict=False):
        across, up = part[x].unique().sort(), part[y].unique().sort()
        grid = part.sort(y, x)[value].to_numpy().reshape(len(up), len(across))
        colours = {"cmap": colormaps["viridis_r"], "vmin": 0, "vmax": table[value].max()}
        mesh = axis.pcolormesh(across, up, grid, shading="nearest", **colours)
        if "solved" in part and len(failed := part.filter(solved=False)):
            axis.plot(failed[x], failed[y], "x", color=RED, mew=2)
        if len(up) < 10:
            axis.set_yticks(up)
        axis.set_title(_title(panel, key), loc="left", fontsize=10)
        axis.set(xlabel=labels[x], ylabel=labels[y])
        axis.grid(False)
    figure.colorbar(mesh, ax=axes, label=labels[value], shrink=0.9)
    note = "; a cross marks a sample that was not solved" * ("solved" in table)
    figure.suptitle(title + note, x=0.01, ha="left", fontsize=11)
    return figure


def trunk_outputs(table: pl.DataFrame, title: str) -> Figure:
    """Each input's place in the trunk's first two outputs, marked by its number of lit pixels."""
    parts = _parts(table, "sample")
    figure, axes = _grid(len(parts), (3.2, 2.8), sharex=True, sharey=True)
    for axis, (name, part) in zip(axes, parts.items(), strict=False):
        for at, (lit, own) in enumerate(_parts(part, "pixels").items()):
            style = {"marker": "os^D"[at], "ms": 11 - 2 * at, "mfc": "none", "ls": ""}
            axis.plot(own["output 0"], own["output 1"], label=f"{lit} lit", **style)
        axis.set_title(name, loc="left", fontsize=10)
    figure.supxlabel("first output", fontsize=10)
    figure.supylabel("second output", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    return figure


def activations(
    inputs: np.typing.NDArray[Any], outputs: np.typing.NDArray[Any], title: str
) -> Figure:
    """Inputs above the trunk's outputs for them, one in each column."""
    figure, axes = panels(2, 1, (7.5, 1.9), sharex=True)
    for axis, values, name in zip(
        axes, (inputs, outputs), ("pixel", "trunk's output"), strict=True
    ):
        image = axis.imshow(values.T, aspect="auto", cmap="Greys", vmin=0, vmax=1)
        axis.set(ylabel=name, yticks=range(0, values.shape[1], 1 + values.shape[1] // 5))
        axis.grid(False)
    axes[1].set(xlabel="inputs, by their number of lit pixels", xticks=[])
    figure.colorbar(image, ax=axes, shrink=0.8)
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    return figure


def staircase(x: Any, exact: Any, rebuilt: Any, codes: Any, title: str) -> Figure:
    figure, [axis] = panels(size=(6.6, 3.8))
    axis.plot(x, exact, label="x²")
    axis.plot(x, rebuilt, label="rebuilt from the codes")
    axis.plot(codes, np.square(codes), "o", color="black", label="the fixed point's codes")
    axis.set(xlabel="x")
    axis.legend(frameon=False)
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    return figure
