"""What would happen if a column had another value: contrasts and slopes, by subgroup and task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from polytask.encoding.features.columns import NumberColumn
from polytask.errors import PolytaskError
from polytask.explanation import averages
from polytask.explanation.averages import AVERAGED_ROWS, FIGURES, TASK_ROWS, Average
from polytask.explanation.changes import Change, crossed_cell
from polytask.explanation.subject import Subject
from polytask.model.terms import Dynamic
from polytask.report.explanation import describe_contrast, describe_slope
from polytask.report.records import Record, plain
from polytask.tables.table import Table, fold_name

_NUDGE = 0.02  # of a value for an elasticity, or else of its column's deviation
_PAIRED_GROUPS = 5  # beyond which each subgroup is compared with the first alone


@dataclass(frozen=True, repr=False)
class Effect(Record):
    """It is an association, unless the column was randomised."""

    column: str
    estimate: float
    lower: float
    upper: float
    level: float
    by: pl.DataFrame | None = field(compare=False)  # each subgroup's, and then their differences
    of: str = field(compare=False)
    _by_task: Callable[[], pl.DataFrame] = field(compare=False)

    @cached_property
    def by_task(self) -> pl.DataFrame:
        """Each task's own: task, estimate, lower and upper."""
        return self._by_task()

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("column", *FIGURES, "level", "of")}
        return plain(figures | ({} if self.by is None else {"by": self.by.to_dicts()}))


@dataclass(frozen=True, repr=False)
class Contrast(Effect):
    """The average answer with the column at `b`, less that at `a`."""

    a: Any
    b: Any

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"a": str(self.a), "b": str(self.b)}

    def __repr__(self) -> str:
        return describe_contrast(self.to_dict())


@dataclass(frozen=True, repr=False)
class Slope(Effect):
    """The average change for a unit of the column, or in percent for a percent."""

    is_elasticity: bool

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"elasticity": self.is_elasticity}

    def __repr__(self) -> str:
        return describe_slope(self.to_dict())


def _estimated(
    subject: Subject,
    effect: Callable[..., Average],
    columns: Iterable[int],
    freedom: float,
    by: str | None,
    level: float,
) -> tuple[float, float, float, float, pl.DataFrame | None, str]:
    """`effect` is given some rows, and the coefficients that are unshrunk for them."""
    columns, table, frame = [*columns], subject.some(AVERAGED_ROWS), None
    overall = effect(table, averages.unshrunk(subject, columns, [table]))
    if by is not None:
        by, groups = subject.groups(by)
        tables = {
            name: averages.sample_of(subject.table, rows, AVERAGED_ROWS)
            for name, rows in groups.items()
        }
        coefficients = averages.unshrunk(subject, columns, [*tables.values()])
        found = {name: effect(rows, coefficients) for name, rows in tables.items()}
        pairs = [*combinations(found, 2)][
            : None if len(found) <= _PAIRED_GROUPS else len(found) - 1
        ]
        found |= {f"{b} - {a}": found[b].less(found[a]) for a, b in pairs}
        rows = [
            (name, len(groups[name]) if name in groups else None, *each.limits(freedom, level))
            for name, each in found.items()
        ]
        frame = pl.DataFrame(
            rows, [by + " " * (by in ("rows", *FIGURES)), "rows", *FIGURES], orient="row"
        )
    return (*overall.limits(freedom, level), level, frame, subject.answer_name)


def contrast(subject: Subject, name: str, a: Any, b: Any, by: str | None, level: float) -> Contrast:
    crossed = [fold_name(column.name) for column in subject.fitted.crossings]
    if fold_name(str(name)) in crossed:
        return _of_crossed(subject, crossed.index(fold_name(str(name))), a, b, by, level)
    change = Change(subject, subject.feature(name))
    cells = change.cell(a), change.cell(b)

    def effect(table: Table, coefficients: Any) -> Average:
        first, second = (
            averages.average(subject, change(table, cell), coefficients) for cell in cells
        )
        return second.less(first)

    figures = _estimated(
        subject,
        effect,
        [change.column, *change.followers],
        averages.freedom_of(subject, change.column),
        by,
        level,
    )

    def by_task() -> pl.DataFrame:
        table = subject.some(TASK_ROWS)
        first, second = (averages.row_draws(subject, change(table, cell)) for cell in cells)
        return _of_tasks(change, table, second - first, figures)

    return Contrast(change.name, *figures, by_task, a, b)


def _of_tasks(change: Change, table: Table, draws: Any, figures: Any) -> pl.DataFrame:
    subject, (estimate, _, upper, level, *_) = change.subject, figures
    draws = averages.by_task(subject, table, draws)
    if subject.shared.is_trait(subject.fitted.schema.encoder.starts[change.column]):
        # A head has made up for the value that its task has, and cannot for another.
        deviation = (upper - estimate) / special.ndtri((1 + level) / 2)
        draws += (
            estimate
            - draws.mean()
            + deviation * np.random.default_rng(1).normal(size=(len(draws), 1))
        )
    return averages.task_frame(subject, table, draws, level)


def _of_crossed(
    subject: Subject, at: int, a: Any, b: Any, by: str | None, level: float
) -> Contrast:
    name, cells = (
        subject.fitted.crossings[at].name,
        [crossed_cell(subject, at, id_) for id_ in (a, b)],
    )
    columns = [i for i, c in enumerate(subject.fitted.schema.encoder.columns) if c.name == name]

    def effect(table: Table, coefficients: Any) -> Average:
        if columns:  # the ids' own effects have made up for whatever the trunk shrank
            coefficients = coefficients._make(0 * part for part in coefficients)
        first, second = (
            averages.average(subject, table.setting(name, cell), coefficients, crossing=at)
            for cell in cells
        )
        own = slice(first.spread.size - (subject.outputs.stop - subject.outputs.start), None)
        found = second.less(first)
        # The two ids' errors are their own.
        found.spread[own] = np.hypot(first.spread[own], second.spread[own])
        return found

    def by_task() -> pl.DataFrame:
        table = subject.some(TASK_ROWS // 2)
        both = table.take(np.tile(np.arange(table.n_rows), 2))
        both = both.with_column(name, pl.concat(cells).gather(np.arange(2).repeat(table.n_rows)))
        first, second = np.split(averages.row_draws(subject, both), 2, 1)
        return averages.task_frame(
            subject, table, averages.by_task(subject, table, second - first), level
        )

    freedom = max(len(subject.fitted.store.ids) - 1, 10)
    return Contrast(name, *_estimated(subject, effect, columns, freedom, by, level), by_task, a, b)


def slope(
    subject: Subject, name: str, by: str | None, level: float, *, is_elasticity: bool
) -> Slope:
    change = Change(subject, subject.feature(name))
    if not isinstance(change.feature, NumberColumn):
        raise PolytaskError(
            f"A slope needs numbers, and {change.name!r} holds none. Ask for a contrast."
        )
    values = change.feature.read(subject.table)
    if is_elasticity and not np.nanmin(values) > 0:
        raise PolytaskError(f"An elasticity needs values of {change.name!r} above 0.")
    step = _NUDGE * (1 if is_elasticity else np.nanstd(values) or 1)
    then = partial(_logarithm, subject.answer_name) if is_elasticity else np.asarray

    def nudged(table: Table) -> list[Table]:
        table = table.take(np.flatnonzero(~np.isnan(change.feature.read(table))))
        x = change.feature.read(table)
        return [
            change(table, pl.Series(x * np.exp(h) if is_elasticity else x + h))
            for h in (-step, step)
        ]

    def effect(table: Table, coefficients: Any) -> Average:
        low, high = (
            averages.average(subject, each, coefficients, then=then) for each in nudged(table)
        )
        value, spread = high.less(low)
        return Average(value / (2 * step), spread / (2 * step))

    figures = _estimated(
        subject,
        effect,
        [change.column, *change.followers],
        averages.freedom_of(subject, change.column),
        by,
        level,
    )

    def by_task() -> pl.DataFrame:
        tables = nudged(subject.some(TASK_ROWS))
        low, high = (
            then(averages.row_draws(subject, each, count=averages.DRAWS // 2)) for each in tables
        )
        draws = high - low
        if subject.whole.terms_of(Dynamic) and not subject.fitted.schema.targets.are_classes:
            # Moving heads keep a series' drift out of its slope, which still ones cannot.
            before, after = (
                subject.whole.predict(each, needs_spread=False).mean()[subject.target]
                for each in tables
            )
            draws += then(after) - then(before) - draws.mean(0)
        return _of_tasks(change, tables[0], draws / (2 * step), figures)

    return Slope(change.name, *figures, by_task, is_elasticity)


def _logarithm(name: str, values: Any) -> Any:
    if np.mean(values > 0) < 0.99:
        raise PolytaskError(f"An elasticity needs {name} to be above 0.")
    return np.log(np.maximum(values, values[values > 0].min()))
