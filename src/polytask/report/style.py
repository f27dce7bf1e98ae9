"""The look that all plots share. Figures are built without pyplot, so no global state changes."""

from __future__ import annotations

import base64
import io
import warnings
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from polytask.report.text import printable

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#777777"


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.2, 3.0), **shared: Any
) -> tuple[Figure, list[Any]]:
    """A figure and its axes, row by row. `size` is that of one panel, in inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, squeeze=False, **shared)))
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#eeeeee")
        panel.set_axisbelow(True)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def shown(name: object, most: int | None = None) -> str:
    """For a tick's label, which matplotlib writes anew each time that it draws."""
    return printable(str(name)).replace("\t", "\\t")[:most]


def literal(figure: Figure) -> Figure:
    """Keep users' text as typed: between two dollar signs, matplotlib would read a formula.

    Control characters are spelt out, since no font or SVG file can hold them.
    """
    for text in figure.findobj(Text):
        text.set_text(shown(text.get_text()))
        if "mathdefault" not in text.get_text():
            text.set_parse_math(False)
    return figure


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def data_uri(figure: Figure) -> str:
    """As SVG, whose text the browser draws, so that names in any script can be read."""
    buffer = io.BytesIO()
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "polytask"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        literal(figure).savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
