"""Plain summaries as sentences and tables of text."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

from polytask.errors import counted

Summary = Mapping[str, Any]

_CLEAR_GAIN = 0.2
HEADLINES = {
    "nonlinear": "Sharing helps.",
    "linear": "Sharing helps, and a linear mixed model is enough.",
    "pool": "Just pool.",
    "separate": "These tasks share nothing.",
    "unclear": "It is too early to say.",
}
_EXPLANATIONS = {
    "nonlinear": "The tasks differ, along a few shared features that are not straight lines.",
    "linear": 'The tasks differ along shared straight lines, which trunk="linear" fits faster.',
    "pool": "One model for all tasks does about as well, so they barely differ.",
    "separate": "A model for each task does about as well, so the tasks teach each other little.",
    "unclear": "Sharing may help, but with these few tasks and rows the gain could be chance.",
}
_RISKS = {
    "new": "a new task's expected {loss} after {shots}",
    "known": "the training tasks' mean {loss}",
    "head": "this task's {loss}, once it is adapted on these rows,",
}
_ADVICE = {
    "rows": "Collect more rows per task: at one cost, they lower the error more than new tasks do.",
    "tasks": "Collect more tasks: at one cost, they lower the error more than further rows do.",
    "either": "More rows or more tasks would help, and these data cannot say which helps more.",
    "neither": "Twice the data would barely lower the error. Look for better features instead.",
}
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_ACTIONS = {"nothing": "Nothing to do.", "adapt": "Adapt.", "refit": "Refit."}
_OPTIONS = {"now": "now", "rows": "more rows", "tasks": "more tasks", "both": "twice both"}


def printable(text: str) -> str:
    """With control characters spelt out, so that a user's text cannot drive the terminal.

    XML cannot hold them either.
    """
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def aligned(rows: Iterable[Sequence[str]], indent: str = "  ") -> str:
    rows = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def paragraphs(*parts: str) -> str:
    """Wrap the sentences, and leave the tables as they are."""
    shown = (printable(part) for part in parts if part)
    return "\n\n".join(part if "\n" in part else textwrap.fill(part, 100) for part in shown)


def number(value: float | None) -> str:
    """Three significant digits, or all of a large whole number's."""
    if value is None:
        return "?"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value)


def rounded_up(value: float, digits: int = 3) -> float:
    """A bound may be printed as larger than it is, but never as smaller."""
    return float(Context(digits, ROUND_CEILING).plus(Decimal(repr(float(value)))))


def task_name(task: str | Sequence[str]) -> str:
    return task if isinstance(task, str) else " / ".join(task)


def some_tasks(tasks: Sequence[Any], most: int = 8) -> str:
    more = f" and {len(tasks) - most:,} more" if len(tasks) > most else ""
    return ", ".join(map(task_name, tasks[:most])) + more


def case_name(shots: int | None) -> str:
    return "known tasks" if shots is None else f"new, {shots} row{'s' * (shots != 1)}"


def _known_gains(summary: Summary) -> list[float]:
    """Over the pooled model, and over one model per task."""
    return [row["gain"] for row in summary["scores"] if row["shots"] is None][1:3]


def _new_gains(summary: Summary) -> list[float]:
    """The same, for new tasks with a few rows."""
    return [row["gain"] for row in summary["scores"] if row["shots"] == summary["few_shots"]][1:3]


def _naive_gain(summary: Summary) -> float | None:
    if not summary["backtest"]:
        return None
    whole = summary["backtest"][-1]
    best = min(part for part in (whole["naive"], whole["seasonal_naive"]) if part is not None)
    return float((best - whole["error"]) / max(best, 1e-6 * whole["error"], 1e-300))


def headline(advice: str, summary: Summary) -> str:
    if (
        advice in ("linear", "nonlinear")
        and min(*_known_gains(summary), _naive_gain(summary) or 0) < 0
    ):
        return "Sharing helps new tasks, but not known ones."
    if advice == "unclear" and max(_new_gains(summary), default=0) > _CLEAR_GAIN:
        return "Sharing helps new tasks. For known ones, it is too early to say."
    return HEADLINES[advice]


def _beside(gain: float) -> str:
    return f"{abs(gain):.0%} {'lower' if gain >= 0 else 'higher'}"


def backtest_headline(summary: Summary) -> str:
    gain = _naive_gain(summary)
    return (
        ""
        if gain is None
        else f"The forecasts' error is {_beside(gain)} than the best naive one's."
    )


def verdict(advice: str, summary: Summary) -> str:
    is_split = advice == "unclear" and headline(advice, summary) != HEADLINES[advice]
    sentences = [backtest_headline(summary), headline(advice, summary)]
    if summary["backtest"]:  # after a backtest's verdict, a reader needs the question spelt out
        sentences[1] = f"Does sharing between the series help? {sentences[1]}"
    sentences.append("" if is_split else _EXPLANATIONS[advice])
    for kind, gains in (("known", _known_gains(summary)), ("new", _new_gains(summary))):
        if len(gains) == 2:
            sentences.append(
                f"On {kind} tasks, polytask's error is {_beside(gains[0])} than that of one pooled "
                f"model, and {_beside(gains[1])} than that of one model per task."
            )
    return " ".join(filter(None, sentences))


def backtest_table(summary: Summary) -> list[list[str]]:
    *bands, whole = summary["backtest"]
    names = [
        f"{band['from']} to {band['to']}" if band["to"] > band["from"] else str(band["to"])
        for band in bands
    ]
    kinds = ["error", "naive", *["seasonal_naive"] * (whole["seasonal_naive"] is not None)]
    body = [
        [name, *(number(row[kind]) for kind in kinds), f"{row['coverage']:.0%}"]
        for name, row in zip([*names, "all"], summary["backtest"], strict=True)
    ]
    return [
        [
            "steps ahead",
            "polytask",
            *(kind.replace("_", " ") for kind in kinds[1:]),
            f"{100 * summary.get('level', 0.9):g}% intervals hold",
        ],
        *body,
    ]


def describe_certificate(certificate: Summary) -> str:
    return paragraphs(" ".join(certificate_sentences(certificate)))


def certificate_sentences(c: Summary) -> list[str]:
    def amount(value: float, rounded: Callable[[float], float] = float) -> str:
        if c["clip"]:
            return f"{number(rounded(value))} (RMSE {number(rounded(math.sqrt(value)))})"
        return f"{100 * rounded(value):.3g}%"

    loss = f"squared error (errors clipped at {number(c['clip'])})" if c["clip"] else c["loss"]
    risk = _RISKS[c["scope"]].format(loss=loss, shots=counted(c["shots"] or 0, "row"))
    most = amount(c["bound"], rounded_up)
    sentences = [
        f"With {100 * c['confidence']:g}% confidence, {risk} is at most {most}.",
        f"It was {amount(c['observed'])} on {counted(c['n_tasks'], 'task')} with "
        f"{counted(c['n_rows'], 'row')}.",
    ]
    if c["is_vacuous"]:
        sentences.append(
            "That bound is the largest possible loss, so it says nothing: it needs more data."
        )
    if c["loss"] != "error rate":
        sentences.append(
            f"The clip cut {c['clipped_share']:.1%} of the errors; unclipped error has no bound."
        )
    if c["skipped"]:
        fate = (
            "had too few rows, or times, to test"
            if c["scope"] == "new"
            else "had no rows, which counts as the worst"
        )
        sentences.append(
            f"{counted(len(c['skipped']), 'task')} {fate}: {some_tasks(c['skipped'], 5)}."
        )
    return [*sentences, f"Assumes: {c['assumptions']}"]


def score_table(summary: Summary, *, gains: bool = False) -> list[list[str]]:
    """A row for each method and a column for each case, under a header."""
    few = (None, summary["few_shots"])
    scores = [row for row in summary["scores"] if not gains or row["shots"] in few]
    cases = list(dict.fromkeys(row["shots"] for row in scores))
    methods = list(dict.fromkeys(row["method"] for row in scores))[gains:]

    def cell(row: Summary) -> str:
        value, *limits = (
            "?" if row[k] is None else f"{row[k]:z.0%}"
            for k in ("gain", "gain_lower", "gain_upper")
        )
        return f"{value} ({' to '.join(limits)})" if gains else number(row["error"])

    body = [[name, *(cell(row) for row in scores if row["method"] == name)] for name in methods]
    return [["", *map(case_name, cases)], *body]


def notes(summary: Summary) -> list[str]:
    found = []
    if len(summary["candidates"]) > 1:
        errors = ", ".join(
            f"{name} {number(error)}" for name, error in summary["candidates"].items()
        )
        found.append(
            f"Chose {summary['chosen']} by its error ({errors}), which flatters it a little."
        )
    if summary["order_by"]:
        found.append(
            f"Splits run forward in {summary['order_by']}, so only new tasks give a guarantee."
        )
    for skip in summary["skipped"]:
        who = (
            "all tasks"
            if skip["all"]
            else f"{counted(len(skip['tasks']), 'task')} ({some_tasks(skip['tasks'], 4)})"
        )
        found.append(f"The {skip['shots']}-shot test skipped {who}: {skip['reason']}.")
    return found


def worse_sentence(summary: Summary) -> str:
    if tasks := summary["worse_tasks"]:
        return (
            f"Sharing made {counted(len(tasks), 'task')} worse, beyond chance: {some_tasks(tasks)}."
        )
    return "Sharing made no task worse, beyond what chance explains."


def distribution_table(summary: Summary) -> list[list[str]]:
    shares = ("coverage", "low", "middle", "high", "below", "above")
    body = [
        [
            case_name(row["shots"]),
            "?" if row["crps"] is None else number(row["crps"]),
            *("?" if row[name] is None else f"{row[name]:.0%}" for name in shares),
        ]
        for row in summary["distribution"]
    ]
    return [
        ["", "CRPS", "all rows", "low third", "middle third", "high third", "below", "above"],
        *body,
    ]


def describe_evaluation(summary: Summary) -> str:
    return paragraphs(
        summary["verdict"],
        "Mean absolute error of forecasts from 3 origins:\n" + aligned(backtest_table(summary))
        if summary["backtest"]
        else "",
        f"Estimated {summary['metric']}, with {summary['n_tasks']:,} tasks counting equally:\n"
        + aligned(score_table(summary)),
        "The share of each baseline's error that polytask removes, with 95% intervals over tasks:\n"
        + aligned(score_table(summary, gains=True)),
        "The CRPS; what 90% intervals hold, by the size of the prediction; and what falls "
        "outside:\n" + aligned(distribution_table(summary))
        if summary["distribution"]
        else "",
        worse_sentence(summary),
        describe_certificate(summary["certificate"]) if summary["certificate"] else "",
        " ".join(notes(summary)),
    )


def describe_plan(plan: Summary) -> str:
    def size(option: Summary) -> str:
        return f"{option['n_tasks']:,} tasks of {round(option['n_rows'], 1):,g} rows"

    def priced(option: Summary) -> str:
        return f"{size(option)}, at a cost of {option['cost']:,.6g}"

    def error(option: Summary) -> str:
        return f"{number(option['error'])} ({number(option['lower'])} to {number(option['upper'])})"

    *options, furthest = plan["estimates"]
    table = [(_OPTIONS[o["option"]], size(o), f"{o['cost']:,.6g}", error(o)) for o in options]
    target, likely, safe = plan["target_error"], plan["cheapest"], plan["cheapest_cautious"]
    answer = f"With {size(furthest)}, the error would be about {error(furthest)}."
    if target and not likely:
        answer = f"An error of {target:g} looks out of reach. {answer}"
    elif target:
        answer = (
            f"An error of {target:g} should take {priced(likely)}."
            if likely["cost"]
            else f"An error of {target:g} is probably reached already."
        )
        if not safe:
            answer += " At the top of the range, it is out of reach."
        elif safe["cost"] > likely["cost"]:
            answer += f" To be safe, allow for {priced(safe)}."
    return paragraphs(
        _ADVICE[plan["advice"]],
        aligned([("", "", "added cost", f"estimated {plan['metric']} (90% range)"), *table]),
        answer,
        f"These are extrapolations from refits at {len(plan['measured'])} smaller sizes, and not "
        "bounds. The ranges widen with the distance from those sizes.",
    )


def describe_health(health: Summary) -> str:
    header = ("", "rows", "90% intervals hold", health["metric"], "promised")
    rows = [
        (
            p["target"],
            f"{p['n_rows']:,}",
            f"{p['coverage']:.0%}",
            number(p["error"]),
            number(p["promised_error"]),
        )
        for p in health["performance"]
    ]
    findings = sorted(health["findings"], key=lambda found: not found["needs_attention"])
    bullets = [
        textwrap.fill(
            f["message"],
            100,
            initial_indent="  ! " if f["needs_attention"] else "  - ",
            subsequent_indent="    ",
        )
        for f in findings
    ]
    tasks = some_tasks(health["surprising_tasks"])
    return paragraphs(
        f"{_ACTIONS[health['advice']]} {health['reason']}",
        "\n".join([f"In {health['n_rows']:,} rows:", *bullets]) if bullets else "",
        aligned([header, *rows]) if rows else "",
        f"The tasks furthest from their predictions: {tasks}." if tasks else "",
    )
