"""Results as self-contained pages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from polytask.report import backtest, explanation, figures, text
from polytask.report.style import data_uri

_TEMPLATES = Environment(
    loader=PackageLoader("polytask.report", "."), autoescape=True, undefined=StrictUndefined
)


def _filled(template: str, summary: text.Summary, **names: object) -> str:
    page = _TEMPLATES.get_template(template).render(summary, summary=summary, **names)
    return text.printable(page)


def render(summary: text.Summary, forecasts: Figure | None) -> str:
    headline = text.backtest_headline(summary) or text.headline(summary["advice"], summary)
    return _filled(
        "page.html",
        summary,
        headline=headline,
        explanation=summary["verdict"].removeprefix(headline),
        text=text,
        forecasts=forecasts and data_uri(forecasts),
        plot=lambda name: data_uri(getattr(figures, name)(summary)),
    )


def render_backtest(summary: text.Summary, figure: Figure) -> str:
    return _filled("backtest.html", summary, text=text, say=backtest, picture=data_uri(figure))


def render_explanation(
    summary: text.Summary,
    contrasts: Sequence[text.Summary],
    curved: Sequence[str],
    plot: Callable[[str | None], Figure],
    maps: Mapping[str, Figure],
    worded: Mapping[str, Figure],
    diagnostics: Figure | None,
) -> str:
    return _filled(
        "explanation.html",
        summary,
        contrasts=contrasts,
        curved=curved,
        maps=maps,
        worded=worded,
        diagnostics=diagnostics,
        picture=data_uri,
        say=explanation,
        plot=lambda column: data_uri(plot(column)),
    )
