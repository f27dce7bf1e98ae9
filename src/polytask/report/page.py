"""An evaluation as one self-contained page."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined

from polytask.report import figures, text
from polytask.report.style import data_uri


def render(summary: text.Summary) -> str:
    templates = Environment(
        loader=PackageLoader("polytask.report", "."), autoescape=True, undefined=StrictUndefined
    )
    headline = text.HEADLINES[summary["advice"]]
    return templates.get_template("page.html").render(
        summary,
        summary=summary,
        headline=headline,
        explanation=summary["verdict"].removeprefix(headline),
        text=text,
        plot=lambda name: data_uri(getattr(figures, name)(summary)),
    )
