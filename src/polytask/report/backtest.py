"""A backtest, and a comparison of two models, in words."""

from __future__ import annotations

from polytask.errors import counted
from polytask.report.text import (
    Summary,
    aligned,
    backtest_headline,
    backtest_table,
    number,
    paragraphs,
    signed,
    task_name,
)

_SHOWN = 5


def method_sentence(summary: Summary) -> str:
    origins, period = summary["origins"], summary["period"]
    seasonal = f", and the seasonal one that of {period:,} steps before" * (period > 1)
    return (
        f"It forecast {summary['n_series']:,} series {counted(summary['steps'], 'step')} ahead, "
        f"from {counted(len(origins), 'origin')} up to {origins[-1]}, with a new fit at each. The "
        f"naive forecast repeats the last value{seasonal}."
    )


def score_table(summary: Summary, *views: str) -> list[list[str]]:
    def share(value: float | None) -> str:
        return "?" if value is None else f"{value:.1%}"

    rows = (row for row in summary["scores"] if row["by"] in views)
    body = [
        [
            ", ".join(
                [
                    row["method"],
                    *["totals"] * (row["by"] == "total"),
                    *filter(None, [row.get("target")]),
                ]
            ),
            number(row["mae"]),
            share(row["wape"]),
            number(row["mase"]),
            signed(row["bias"]),
            number(row["pinball"]),
            f"{row['coverage']:.0%}",
        ]
        for row in rows
        if summary["period"] > 1 or row["method"] != "seasonal naive"
    ]
    held = f"{100 * summary['level']:g}% intervals hold"
    return [["", "MAE", "WAPE", "MASE", "bias", "pinball loss", held], *body]


def series_table(summary: Summary) -> list[list[str]]:
    """Tabulate the series with the least and the most error, against the better naive forecast."""
    errors: dict[str, dict[str, float]] = {}
    for row in (row for row in summary["scores"] if row["by"] == "series"):
        errors.setdefault(row["group"], {})[row["method"]] = row["mae"]
    rows = [(name, own.pop("polytask"), min(own.values())) for name, own in errors.items()]
    rows.sort(key=lambda row: row[1] / (row[1] + row[2] or 1))
    shown = rows if len(rows) <= 2 * _SHOWN else [*rows[:_SHOWN], *rows[-_SHOWN:]]
    body = [[name, number(ours), number(theirs)] for name, ours, theirs in shown]
    return [["best and worst series", "polytask", "its better naive forecast"], *body]


def describe_backtest(summary: Summary) -> str:
    return paragraphs(
        f"{backtest_headline(summary)} {method_sentence(summary)}",
        aligned(score_table(summary, "all", "total")),
        "Mean absolute error:\n" + aligned(backtest_table(summary)),
    )


def describe_comparison(found: Summary) -> str:
    verdict = {
        "new": "The new model is better.",
        "old": "The old model is better.",
        None: "Neither model is clearly better.",
    }[found["better"]]
    tasks = found["by_task"]
    wins = [task for task in tasks if task["difference"] < 0]
    shown = tasks if len(tasks) <= 2 * _SHOWN else [*tasks[:_SHOWN], *tasks[-_SHOWN:]]
    body = [
        [
            task_name(t["task"]),
            f"{t['rows']:,}",
            number(t["old"]),
            number(t["new"]),
            signed(t["difference"]),
        ]
        for t in shown
    ]
    return paragraphs(
        f"{verdict} The {found['metric']} goes from {number(found['old'])} to "
        f"{number(found['new'])}, a change of {signed(found['estimate'])}. Its "
        f"{100 * found['level']:g}% interval is {number(found['lower'])} to "
        f"{number(found['upper'])}. The new model wins in {len(wins):,} of "
        f"{counted(len(tasks), 'task')}.",
        aligned([["largest gains and losses", "rows", "old", "new", "change"], *body]),
    )
