"""The part of a page that reports a contrast, as a trial's reader would want it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from polytask.encoding.features.columns import DateColumn, NumberColumn
from polytask.errors import PolytaskError
from polytask.explanation.contrasts import Contrast, contrast
from polytask.explanation.subject import Subject
from polytask.model.arrays import Index
from polytask.tables.numbers import tidy_text
from polytask.tables.reading import matching

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ARMS, _MOST_VISITS, _FOREST_COLUMNS, _FOREST_LEVELS = 12, 30, 4, 4


def section(subject: Subject, found: Contrast, plot: Callable[..., Figure]) -> dict[str, Any]:
    from polytask.report.explanation_figures import forest
    from polytask.report.style import literal

    summary, task = found.to_dict(), subject.encoded.rows.task
    summary |= {"methods": _methods(subject), "sizes": [], "visits": [], "figures": {}}
    if subject.table[found.column].n_unique() > _MOST_ARMS:
        return summary
    arms = subject.groups(found.column)[1]
    summary["sizes"] = [[found.column, "tasks", "rows"]] + [
        [arm, f"{len(np.unique(task[rows])):,}", f"{len(rows):,}"] for arm, rows in arms.items()
    ]
    if subject.is_of_times:
        summary["figures"]["Survival"] = plot(
            subject.fitted.schema.targets.names[subject.target], by=found.column
        )
    elif time := _visit_column(subject, found.column):
        summary["figures"][f"By {time}"] = plot(time, by=found.column)
        summary["visits"] = _missing(subject, time, arms)
    if frames := [found.by] if found.by is not None else _subgroups(subject, found):
        summary["figures"]["Subgroups"] = literal(
            forest(frames, (found.estimate, found.lower, found.upper), found.of)
        )
    return summary


def _visit_column(subject: Subject, besides: str) -> str | None:
    """The clock or, failing that, a number of few values that rises from row to row in a task."""
    schema, features, task = (
        subject.fitted.schema,
        subject.encoded.features,
        subject.encoded.rows.task,
    )
    for i, column in enumerate(schema.encoder.columns):
        x = features.inputs[:, features.starts[i]]
        is_visit = (
            len(np.unique(x)) <= _MOST_VISITS
            and len(np.unique([task, x], axis=1).T) == len(x) > task.max() + 1
        )
        is_clock = schema.clock and column.name == schema.clock.name
        if (
            column.name != besides
            and isinstance(column, NumberColumn | DateColumn)
            and (is_visit or is_clock)
        ):
            return column.name
    return None


def _missing(subject: Subject, time: str, arms: dict[str, Index]) -> list[list[str]]:
    """For each visit and arm, how many of the arm's tasks have no measurement."""
    table, task = subject.table, subject.encoded.rows.task
    if table[time].n_unique() > _MOST_ARMS:
        return []
    name = subject.fitted.schema.targets.names[subject.target]
    is_seen = (
        tidy_text(table[name]).is_not_null().to_numpy()
        if matching(name, table.names)
        else task >= 0
    )
    body = [
        [
            visit,
            *(
                f"{len(np.setdiff1d(task[rows], task[at[is_seen[at]]])):,}"
                for rows in arms.values()
            ),
        ]
        for visit, at in subject.groups(time)[1].items()
    ]
    return [[f"missing at {time}", *arms], *body]


def _subgroups(subject: Subject, found: Contrast) -> list[Any]:
    schema = subject.fitted.schema
    frames: list[Any] = []
    for i, column in enumerate(schema.encoder.columns):
        is_few = (
            1 < subject.table[column.name].n_unique() <= _FOREST_LEVELS
            and column.name != found.column
        )
        is_trait = subject.shared.n_units[i] and subject.shared.is_trait(schema.encoder.starts[i])
        if is_few and (is_trait or subject.is_of_times) and len(frames) < _FOREST_COLUMNS:
            with suppress(PolytaskError):
                frames.append(
                    contrast(subject, found.column, found.a, found.b, column.name, found.level).by
                )
    return frames


def _methods(subject: Subject) -> dict[str, Any]:
    schema = subject.fitted.schema
    return {
        "target": schema.targets.columns[subject.target].description,
        "ids": schema.ids,
        "features": [column.name for column in schema.encoder.columns],
    }
