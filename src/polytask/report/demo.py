"""The demo's plot."""

from __future__ import annotations

import polars as pl
from matplotlib.figure import Figure

from polytask.report.style import BLUE, GREY, RED, panels


def plot_countries(rows: pl.DataFrame, credit: str) -> Figure:
    """Six countries, evenly spread from the best predicted to the worst."""
    error = (pl.col("prediction") - pl.col("lifeExp")).pow(2).mean().alias("error")
    ranked = rows.group_by("country").agg(error).sort("error")["country"]
    figure, axes = panels(2, 3, (3.3, 2.5), sharex=True)
    for i, panel in enumerate(axes):
        country = ranked[round(i * (len(ranked) - 1) / (len(axes) - 1))]
        own = rows.filter(country=country).sort("year")
        shown, hidden = own.filter("shown"), own.filter(shown=False)
        panel.fill_between(*own["year", "lower", "upper"], color=BLUE, alpha=0.15, lw=0)
        panel.plot(*own["year", "prediction"], color=BLUE, label="prediction and 90% interval")
        panel.plot(*shown["year", "lifeExp"], "o", color=RED, label="the three rows given")
        panel.plot(*hidden["year", "lifeExp"], "o", color=GREY, ms=3, label="the hidden truth")
        panel.set_title(country, loc="left", fontsize=11)
    figure.suptitle(f"New countries, from the best predicted to the worst. {credit}", fontsize=11)
    figure.supylabel("Life expectancy (years)", fontsize=10)
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure
