"""An explanation in words."""

from __future__ import annotations

from collections.abc import Sequence

from polytask.report.text import Summary, aligned, number, paragraphs

_SHOWN = 6
CAUTION = "It is an association, and an effect only if the column was randomised."


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def shares_sentence(summary: Summary) -> str:
    def place(source: str) -> str:
        plain = {"features": "goes with the features", "noise": "is noise from row to row"}
        return plain.get(source, f"lies between the groups of {source!r}")

    *parts, last = (
        f"{_percent(row['share'])} {place(row['source'])}" for row in summary["variance"]
    )
    return f"Of the variation in {summary['scale']}, {', '.join(parts)} and {last}."


def importance_table(summary: Summary, most: int = _SHOWN) -> list[list[str]]:
    rows = summary["importance"][:most]
    body = [[row["column"], number(row["shared"]), number(row["varying"])] for row in rows]
    return [["column", "moves all tasks by", "and single tasks by"], *body]


def effects_sentence(column: str, rows: Sequence[Summary], level: float) -> str:
    above, below = (
        sum(sign * row[end] > 0 for row in rows) for sign, end in ((1, "lower"), (-1, "upper"))
    )
    return (
        f"Of the {len(rows):,} groups of {column!r}, {above:,} lie above the average and {below:,} "
        f"below it, by their {100 * level:g}% intervals."
    )


def effects_table(rows: Sequence[Summary], each_end: int = 3) -> list[list[str]]:
    shown = rows if len(rows) <= 2 * each_end else [*rows[:each_end], *rows[-each_end:]]
    body = [
        [
            row["id"],
            f"{row['rows']:,}",
            number(row["effect"]),
            f"{number(row['lower'])} to {number(row['upper'])}",
            f"{row['rank_lower']} to {row['rank_upper']}",
        ]
        for row in shown
    ]
    return [["highest and lowest", "rows", "effect", "interval", "rank"], *body]


def describe_explanation(summary: Summary) -> str:
    parts = [shares_sentence(summary)]
    if summary["importance"]:
        parts.append(aligned(importance_table(summary)))
    for column, rows in summary["effects"].items():
        parts += [
            effects_sentence(column, rows, summary["level"]),
            aligned(effects_table(rows)) if rows else "",
        ]
    return paragraphs(*parts)


def describe_contrast(found: Summary) -> str:
    way = "higher" if found["estimate"] >= 0 else "lower"
    return paragraphs(
        f"With {found['column']} at {found['b']} and not {found['a']}, {found['of']} is on average "
        f"{number(abs(found['estimate']))} {way}. The {100 * found['level']:g}% interval for the "
        f"difference is {number(found['lower'])} to {number(found['upper'])}. {CAUTION}"
    )
