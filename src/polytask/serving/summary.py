"""What a fit read, what it chose, and how well it did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from polytask.encoding.schema import Schema
from polytask.encoding.targets import Target
from polytask.errors import counted
from polytask.model.fitted import Fitted
from polytask.model.terms import Dynamic
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.trunks.base import Trunk
from polytask.model.trunks.kernel import KernelTrunk
from polytask.model.warp import EventScale, Warp
from polytask.report.records import Record, plain
from polytask.report.text import aligned, number, printable
from polytask.tables.table import listing


@dataclass(frozen=True, repr=False)
class Summary(Record):
    """A model's summary. `to_dict` is flat, with keys such as "held_out.error", for logging."""

    size: dict[str, int]
    columns: dict[str, str]
    chosen: dict[str, str]
    held_out: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {
                f"{part}.{name}": value
                for part, entries in asdict(self).items()
                for name, value in entries.items()
            }
        )

    def __repr__(self) -> str:
        size, held = self.size, self.held_out
        since = (
            f" Since the fit, it has adapted on {counted(size['adapted_rows'], 'row')}, and has "
            f"{counted(size['new_tasks'], 'new task')}."
        )
        parts = [
            f"{counted(size['tasks'], 'task')} with {counted(size['rows'], 'row')}."
            + since * bool(size["adapted_rows"]),
            "Columns\n" + aligned([*self.columns.items()]),
            "Chosen\n" + aligned([*self.chosen.items()]),
        ]
        if held:
            covered = (
                ""
                if held["coverage"] is None
                else f" Its 90% intervals held {held['coverage']:.0%}."
            )
            parts.append(
                f"On {held['n_rows']:,} held-out rows, the {held['metric']} was "
                f"{number(held['error'])}, against {number(held['naive_error'])} for "
                f"{held['baseline']}.\n"
                f"{covered} Those rows tuned the fit, so `evaluate` is the stricter test.".replace(
                    "\n ", "\n"
                )
            )
        return printable("\n\n".join(parts))


def summary(fitted: Fitted) -> Summary:
    ids, counts = (
        fitted.store.ids,
        (part.records[:, -2].sum() for part in fitted.store.compacted().segments),
    )
    size = {
        "tasks": len(ids),
        "rows": int(sum(counts)),
        "adapted_rows": fitted.n_adapted,
        "new_tasks": len(set(ids) - fitted.trained_tasks),
    }
    held_out = asdict(fitted.figures) if fitted.figures else {}
    return Summary(size, dict(describe(fitted.schema)), dict(_chosen(fitted)), held_out)


def _chosen(fitted: Fitted) -> Iterator[tuple[str, str]]:
    blend, columns = fitted.blend, fitted.schema.encoder.columns
    yield (
        "likelihood",
        ", ".join(dict.fromkeys(target.description for target in fitted.schema.targets.columns)),
    )
    shares: dict[str, float] = {}
    for family in blend.families:
        name = _kind_of(family.trunk)
        shares[name] = shares.get(name, 0) + family.weight
    yield "trunks", _blend_of(shares)
    if curves := fitted.calibrator.curves:
        drivers = (
            _column_of(fitted, c.driver)
            if c.driver >= 0
            else ("the task", "the prediction")[c.driver]
            for c in curves
        )
        yield "noise varies with", ", ".join(dict.fromkeys(drivers))
    for each in fitted.crossings:
        slopes = [f"a slope on {_column_of(fitted, slope.input or 0)}" for slope in each.slopes]
        features = [f"{each.embedding.width} learnt features"] if each.embedding else []
        yield (
            f"ids of {each.name}",
            ", ".join([f"{len(each.ids):,}, each with an intercept", *slopes, *features]),
        )
    if monotone := fitted.monotone:
        ways = ("", "rises", "falls")
        yield (
            "answer",
            ", ".join(
                f"{ways[monotone.sign_of(i)]} with {columns[i].name}" for i in monotone.columns
            ),
        )
    for moving in fitted.terms_of(Dynamic):
        yield from _of_calendar(moving.calendar)
        shares = {"a Kalman filter": moving.weight, "a regression on time": 1 - moving.weight}
        for member in fitted.members:
            shares = {name: share * (1 - member.weight) for name, share in shares.items()}
            shares[member.name.replace("lags", "boosted trees on lags")] = member.weight
        yield "forecasters", _blend_of(shares)


def _kind_of(trunk: Trunk) -> str:
    if isinstance(trunk, KernelTrunk):
        return "a Gaussian process" if len(trunk.mean.landmarks) else "a linear mixed model"
    kinds = {"TreeTrunk": "boosted trees", "NeuralTrunk": "a neural network"}
    return kinds.get(type(trunk).__name__, "your own module")


def _blend_of(shares: dict[str, float]) -> str:
    used = sorted((item for item in shares.items() if item[1]), key=lambda item: -item[1])
    return ", ".join(f"{name} ({share:.0%})" if share < 0.995 else name for name, share in used)


def _column_of(fitted: Fitted, input: int) -> str:
    encoder = fitted.schema.encoder
    return encoder.columns[encoder.column_of_input[input]].name if encoder.columns else "nothing"


def _of_calendar(calendar: Calendar) -> Iterator[tuple[str, str]]:
    unit = " month" if calendar.day_of_month is not None else " day" * calendar.has_dates
    unit += "s" * bool(unit and calendar.step != 1)
    yield "step", f"{len(calendar.days)} a month" if calendar.days else f"{calendar.step:.4g}{unit}"
    periods = dict.fromkeys(f"{season.period:.4g}" for season in calendar.seasons)
    yield "seasons", f"of {' and '.join(periods)} steps" if periods else "none"
    if calendar.has_holidays:
        yield (
            "holidays",
            f"{len(calendar.holidays)} found" + ", and the country's" * bool(calendar.public),
        )


def describe(schema: Schema) -> list[tuple[str, str]]:
    """Say how each column was read."""
    if schema.are_crossed:
        lines = [
            (name, "id that crosses the other; each pair is a task") for name in schema.stated_task
        ]
    else:
        lines = [(name, "group of tasks") for name in schema.task[:-1]]
        lines += [(name, "task") for name in schema.task[-1:]]
    for own in (column for column in schema.crossed if column.name not in schema.task):
        role = "category with many levels" if own.is_category else "crossed id"
        lines.append((own.name, f"{role}, each with its own effect"))
    lines += [(target.name, _describe_target(target)) for target in schema.targets.columns]
    roles = {schema.exposure: "exposure", schema.weight: "weight"} | dict.fromkeys(
        schema.key, "key"
    )
    lines += [(name, role) for name, role in roles.items() if name]
    says = {False: "says which values are censored", True: "says where the event was seen"}
    lines += {t.status: says[t.is_event] for t in schema.targets.columns if t.status}.items()
    worded = {column.name: f"; {column.describe()}" for column in schema.texts}
    lines = [(name, role + worded.get(name, "")) for name, role in lines]
    for column in schema.encoder.columns:
        if column.name in schema.ids:
            continue
        role = "orders rows; " if schema.clock and schema.clock.name == column.name else ""
        lines.append((column.name, role + column.describe()))
    table = schema.timetable
    lines += [(name, "part of the date") for name in table.columns[1:]]
    why = f"rows are summed by {table.every}" if table.every else "it follows from the date"
    lines += [(name, f"left out: {why}") for name in table.unread]
    return lines + [(name, f"left out: {reason}") for name, reason in schema.encoder.left_out]


def _describe_target(target: Target) -> str:
    values = f"classes {listing(target.classes)}" if target.classes else target.outcome.description
    if isinstance(target.scale, EventScale) or target.likelihood == "hazards":
        return "target: times, whose shape is learnt"
    if isinstance(target.scale, Warp):
        return f"target: numbers from 0, by their {target.scale.kind}"
    name = target.likelihood.removeprefix("censored ")
    return f"target: {values} ({'--ordinal' if name == 'ordinal' else f'--likelihood {name}'})"
