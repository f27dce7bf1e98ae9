"""An explanation in words."""

from __future__ import annotations

from collections.abc import Sequence

from polytask.errors import counted
from polytask.report.text import Summary, aligned, number, paragraphs, signed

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


def coefficient_table(summary: Summary, most: int = 2 * _SHOWN) -> list[list[str]]:
    ratio = [summary["ratio"]] if summary["ratio"] else []
    body = [
        [
            row["term"],
            number(row["estimate"]),
            number(row["std_error"]),
            f"{number(row['lower'])} to {number(row['upper'])}",
            *(number(row["ratio"]) for _ in ratio),
        ]
        for row in summary["coefficients"][:most]
    ]
    header = ["term", "estimate", "std. error", f"{100 * summary['level']:g}% interval", *ratio]
    if (more := len(summary["coefficients"]) - most) > 0:
        body.append([f"and {more:,} more", *[""] * (len(header) - 1)])
    return [header, *body]


def random_table(summary: Summary) -> list[list[str]]:
    body = [
        [group, term, number(spread), "" if correlation is None else f"{correlation:z.2f}"]
        for group, term, spread, correlation in map(dict.values, summary["random_effects"])
    ]
    return [["random effect of", "term", "std. deviation", "correlation with the intercept"], *body]


def describe_contributions(parts: Summary, answer: str, n_rows: int) -> str:
    (_, baseline), *steps, (_, prediction) = parts.items()
    steps = sorted((step for step in steps if step[1]), key=lambda step: -abs(step[1]))
    which = "this row" if n_rows == 1 else f"these {n_rows:,} rows, on average"
    return paragraphs(
        f"For {which}, {answer} is predicted to be {number(prediction)}, against a baseline of "
        f"{number(baseline)}.",
        aligned(
            [("from", "comes"), *((name, signed(value)) for name, value in steps[: 2 * _SHOWN])]
        ),
    )


def effects_sentence(column: str, rows: Sequence[Summary], level: float) -> str:
    above, below = (
        sum(sign * row[end] > 0 for row in rows) for sign, end in ((1, "lower"), (-1, "upper"))
    )
    verb = "lies" if above == 1 else "lie"
    return (
        f"Of the {counted(len(rows), 'group')} of {column!r}, {above:,} {verb} above the average "
        f"and {below:,} below it, by {100 * level:g}% intervals."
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


def words_sentence(column: str, rows: Sequence[Summary], scale: str) -> str:
    ways = {
        "raise": [row["word"] for row in rows if row["effect"] > 0],
        "lower": [row["word"] for row in reversed(rows) if row["effect"] < 0],
    }
    parts = (
        f"The words of {column!r} that {way} {scale} most are {shown}."
        for way, found in ways.items()
        if (shown := ", ".join(map(repr, found[:_SHOWN])))
    )
    return " ".join(parts)


def describe_explanation(summary: Summary) -> str:
    parts = [shares_sentence(summary)]
    if summary["importance"]:
        parts.append(aligned(importance_table(summary)))
    if summary["coefficients"]:
        parts.append(aligned(coefficient_table(summary)))
    if summary["random_effects"]:
        parts.append(aligned(random_table(summary)[: 1 + 2 * _SHOWN]))
    parts += [words_sentence(c, rows, summary["scale"]) for c, rows in summary["words"].items()]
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
        f"difference is {number(found['lower'])} to {number(found['upper'])}. {CAUTION}",
        _subgroups(found),
    )


def subgroup_table(found: Summary) -> list[list[str]]:
    rows = found.get("by", [])
    body = [
        [name, f"{count:,}" if count else "", number(value), f"{number(low)} to {number(high)}"]
        for name, count, value, low, high in map(dict.values, rows)
    ]
    return [[next(iter(rows[0])), "rows", "estimate", "interval"], *body] if rows else []


def _subgroups(found: Summary) -> str:
    return aligned(table) if (table := subgroup_table(found)) else ""


def _interval(found: Summary) -> str:
    low, high = (
        number(found[end]) if found[end] is not None else "beyond the data"
        for end in ("lower", "upper")
    )
    return f"The {100 * found['level']:g}% interval is {low} to {high}."


def describe_slope(found: Summary) -> str:
    step, unit = ("1%", "%") if found["elasticity"] else ("1", "")
    return paragraphs(
        f"With {found['column']} higher by {step}, {found['of']} changes on average by "
        f"{number(found['estimate'])}{unit}. {_interval(found)} {CAUTION}",
        _subgroups(found),
    )


def describe_solution(found: Summary) -> str:
    if found["estimate"] is None:
        return f"Within the range of {found['column']}, the curve does not reach {found['goal']}."
    return paragraphs(
        f"The average curve reaches {found['goal']} where {found['column']} is "
        f"{number(found['estimate'])}. {_interval(found)}"
    )


def methods(found: Summary) -> str:
    used = found["methods"]
    ids, features = (", ".join(used[part]) or "no column" for part in ("ids", "features"))
    return (
        f"The model of the target is {used['target']}, with a random effect for each of "
        f"{ids}. It adjusts for {features}. The contrast is the average, over all rows, of the "
        "predicted difference between the two values. It is corrected for shrinkage, and its "
        "interval comes from the delta method with Student's t. Each subgroup's effect is left "
        "free. Missing rows are taken to be missing at random, and no interval allows for the "
        "number of subgroups."
    )
