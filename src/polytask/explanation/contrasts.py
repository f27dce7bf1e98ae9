"""What would happen if a column had another value: contrasts and slopes, by subgroup and task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from polytask.encoding.features.columns import NumberColumn
from polytask.errors import PolytaskError
from polytask.explanation import averages
from polytask.explanation.averages import AVERAGED_ROWS, FIGURES, TASK_ROWS, Average
from polytask.explanation.changes import Change, crossed_cell, task_cell
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats, Index
from polytask.model.heads.linear import Posterior
from polytask.model.ragged import rank_within
from polytask.model.terms import Dynamic
from polytask.report.explanation import describe_contrast, describe_slope
from polytask.report.records import Record, plain
from polytask.tables.ids import read_ids
from polytask.tables.table import Table, fold_name

# In the column's deviations. Where values cluster, a shorter step would measure mostly noise.
_NUDGE = 0.3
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


class _Estimate(NamedTuple):
    estimate: float
    lower: float
    upper: float
    level: float
    by: pl.DataFrame | None
    of: str


def _estimated(
    subject: Subject,
    effect: Callable[..., Average],
    columns: Iterable[int],
    freedom: float,
    by: str | None,
    level: float,
) -> _Estimate:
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
    return _Estimate(*overall.limits(freedom, level), level, frame, subject.answer_name)


def _of_column(
    change: Change, effect: Callable[..., Average], by: str | None, level: float
) -> _Estimate:
    freedom = averages.freedom_of(change.subject, change.column)
    return _estimated(change.subject, effect, change.columns, freedom, by, level)


def contrast(subject: Subject, name: str, a: Any, b: Any, by: str | None, level: float) -> Contrast:
    crossed = [fold_name(column.name) for column in subject.fitted.crossings]
    if fold_name(str(name)) in crossed:
        return _of_crossed(subject, crossed.index(fold_name(str(name))), a, b, by, level)
    if (column := subject.id_column(name)) in subject.fitted.schema.task:
        return _of_groups(subject, str(column), a, b, by, level)
    change = Change(subject, subject.feature(name))
    cells = change.cell(a), change.cell(b)

    def effect(table: Table, coefficients: Posterior) -> Average:
        first, second = (
            averages.average(subject, change(table, cell), coefficients) for cell in cells
        )
        return second.less(first)

    def by_task() -> pl.DataFrame:
        table = subject.some(TASK_ROWS)
        first, second = (averages.row_draws(subject, change(table, cell)) for cell in cells)
        return _of_tasks(change, table, second - first, overall)

    overall = _of_column(change, effect, by, level)
    return Contrast(change.name, *overall, by_task, a, b)


def _of_tasks(change: Change, table: Table, draws: Floats, overall: _Estimate) -> pl.DataFrame:
    subject = change.subject
    draws = averages.by_task(subject, table, draws)
    if subject.shared.is_trait(subject.fitted.schema.encoder.starts[change.column]):
        # A head has made up for the value that its task has, and cannot for another.
        deviation = (overall.upper - overall.estimate) / special.ndtri((1 + overall.level) / 2)
        errors = deviation * np.random.default_rng(1).normal(size=(len(draws), 1))
        draws += overall.estimate - draws.mean() + errors
    return averages.task_frame(subject, table, draws, overall.level)


def _of_crossed(
    subject: Subject, at: int, a: Any, b: Any, by: str | None, level: float
) -> Contrast:
    name, cells = (
        subject.fitted.crossings[at].name,
        [crossed_cell(subject, at, id_) for id_ in (a, b)],
    )
    columns = [i for i, c in enumerate(subject.fitted.schema.encoder.columns) if c.name == name]

    def effect(table: Table, coefficients: Posterior) -> Average:
        if columns:  # the ids' own effects have made up for whatever the trunk shrank
            coefficients = Posterior(*(0 * part for part in coefficients))
        first, second = (
            averages.average(subject, table.setting(name, cell), coefficients, crossing=at)
            for cell in cells
        )
        own = slice(first.spread.size - (subject.outputs.stop - subject.outputs.start), None)
        found = second.less(first)
        # The two ids' errors are their own.
        found.spread[own] = np.hypot(first.spread[own], second.spread[own])
        return found

    freedom = max(len(subject.fitted.store.ids) - 1, 10)
    by_task = partial(_of_two_ids, subject, name, cells, level)
    return Contrast(name, *_estimated(subject, effect, columns, freedom, by, level), by_task, a, b)


def _of_groups(
    subject: Subject, name: str, a: Any, b: Any, by: str | None, level: float
) -> Contrast:
    """Compare two ids of a task column, by draws of their heads."""
    cells = [task_cell(subject, name, id_) for id_ in (a, b)]
    shock = subject.shared.of_dates(name)[subject.outputs, None] ** 0.5

    def effect(table: Table, _: Posterior) -> Average:
        predictive = subject.unshrunk.predict(_with_both(table, name, cells))
        mean, var, _noise = predictive.marginals[subject.target].expected
        here, shocked = (
            subject.expected(predictive, x, var).reshape(2, -1).mean(1)
            for x in (mean, mean + shock)
        )
        draws = subject.drawn(predictive, averages.DRAWS)
        errors = np.diff(draws.reshape(len(draws), 2, -1).mean(2))[:, 0]
        spread = np.append((errors - errors.mean()) / len(errors) ** 0.5, shocked - here)
        return Average(float(here[1] - here[0]), spread)

    freedom = max(len(subject.fitted.store.ids) - 1, 10)
    by_task = partial(_of_two_ids, subject, name, cells, level)
    return Contrast(name, *_estimated(subject, effect, [], freedom, by, level), by_task, a, b)


def _with_both(table: Table, name: str, cells: list[pl.Series]) -> Table:
    """Repeat the rows, first with one id and then with the other."""
    both = table.take(np.tile(np.arange(table.n_rows), 2))
    return both.with_column(name, pl.concat(cells).gather(np.arange(2).repeat(table.n_rows)))


def _of_two_ids(subject: Subject, name: str, cells: list[pl.Series], level: float) -> pl.DataFrame:
    table = subject.some(TASK_ROWS // 2)
    first, second = np.split(averages.row_draws(subject, _with_both(table, name, cells)), 2, 1)
    return averages.task_frame(
        subject, table, averages.by_task(subject, table, second - first), level
    )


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
    then = partial(_logarithm, subject.answer_name) if is_elasticity else np.asarray

    bent, unbent = (np.log, np.exp) if is_elasticity else (np.asarray, np.asarray)
    step = chord_step(bent(values), read_ids(subject.table, subject.fitted.schema.task)[1])

    def known(table: Table) -> tuple[Table, Floats]:
        x = bent(change.feature.read(table))
        return table.take(np.flatnonzero(~np.isnan(x))), x[~np.isnan(x)]

    def moving(tables: Sequence[Table]) -> Floats:
        low, high = (subject.whole.predict(each, needs_spread=False) for each in tables)
        return then(high.mean()[subject.target]) - then(low.mean()[subject.target])

    def steps(x: Floats) -> Floats:
        """A column that goes by its logarithm must stay above 0."""
        if is_elasticity or not change.feature.is_logged:
            return np.full(len(x), step)
        return np.minimum(step, _NUDGE * np.maximum(x, change.feature.floor))

    def effect(table: Table, coefficients: Posterior) -> Average:
        table, x = known(table)
        h = steps(x)
        tables = [change(table, pl.Series(unbent(end))) for end in (x - h, x + h)]
        low, high = (
            averages.average(subject, each, coefficients, then=lambda y: then(y) / (2 * h))
            for each in tables
        )
        found = high.less(low)
        if _has_moving_slope(change):
            return found._replace(value=float(np.mean(moving(tables) / (2 * h))))
        return found

    def by_task() -> pl.DataFrame:
        table, x = known(subject.some(TASK_ROWS))
        ends, weight = _chords(
            x, read_ids(table, subject.fitted.schema.task)[1], steps(x).min() / 4
        )
        tables = [change(table, pl.Series(unbent(end))) for end in ends]
        low, high = (
            then(averages.row_draws(subject, each, count=averages.DRAWS // 2)) for each in tables
        )
        draws = high - low
        if _has_moving_slope(change):  # static heads pool the tasks better, so they keep half
            draws += (moving(tables) - draws.mean(0)) / 2
        draws *= weight
        # Chords say how the tasks differ. On a bent curve, they miss the average slope.
        return _of_tasks(change, table, draws + overall.estimate - draws.mean(), overall)

    overall = _of_column(change, effect, by, level)
    return Slope(change.name, *overall, by_task, is_elasticity)


def chord_step(x: Floats, task: Index) -> float:
    """Choose the step of a slope, by how far a column moves within tasks, or else between them."""
    x, task = x[~np.isnan(x)], task[~np.isnan(x)]
    within = (x - (np.bincount(task, x) / np.bincount(task).clip(1))[task]).std()
    return _NUDGE * float((within if within > 1e-6 * x.std() else x.std()) or 0.1)


def _has_moving_slope(change: Change) -> bool:
    """Moving heads keep a series' drift out of its slope, which static ones cannot."""
    whole = change.subject.whole
    at = whole.schema.encoder.starts[change.column]
    return not whole.schema.targets.are_classes and any(
        at in term.regressors.columns for term in whole.terms_of(Dynamic)
    )


def _chords(x: Floats, task: Index, step: float) -> tuple[Annotated[Floats, "2 rows"], Floats]:
    """From each value to its mirror in its task's ranks, with the weights of least squares.

    Prices cluster at a few values, where the slope of a tangent would be mostly noise.
    """
    sizes, order = np.bincount(task), np.lexsort((x, task))
    mirror = x[order][sizes.cumsum()[task] - 1 - rank_within(task, x)]
    ends = np.stack([np.minimum(x, mirror) - step, np.maximum(x, mirror) + step])
    length = ends[1] - ends[0]
    return ends, length / (np.bincount(task, length**2) / sizes)[task]


def _logarithm(name: str, values: Any) -> Any:
    if np.mean(values > 0) < 0.99:
        raise PolytaskError(f"An elasticity needs {name} to be above 0.")
    return np.log(np.maximum(values, values[values > 0].min()))
