"""What would happen if a column had another value: contrasts and curves.

The overall figures are for the population of tasks, as a mixed model's fixed effects are. They are
corrected for shrinkage, and their intervals come from the delta method.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from polytask.encoding.features.columns import CategoryColumn, DateColumn
from polytask.errors import PolytaskError, warn
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats
from polytask.model.likelihoods.base import tails_of
from polytask.model.terms import SharedMean
from polytask.report.explanation import describe_contrast
from polytask.report.records import Record, plain
from polytask.report.text import task_name
from polytask.serving.notices import novelties
from polytask.tables.dates import read_days
from polytask.tables.ids import id_of, key_of, read_ids
from polytask.tables.table import Table, listing

_CONTRAST_ROWS, _CURVE_ROWS, _POINTS = 5000, 200, 25
_DRAWS, _TASK_ROWS = 600, 20_000
_STEP = 1e-3


class _Average(NamedTuple):
    value: float
    spread: Annotated[Floats, "k"]  # its error is this times standard normals


def _average(subject: Subject, table: Table) -> _Average:
    fitted, shared, outputs = subject.fitted, subject.shared, subject.outputs
    predictive = fitted.predict(table, needs_spread=False)
    rows = predictive.query.rows
    whole = fitted.blend.represent(rows.inputs)
    terms = shared.basis(shared.basis.factors(rows.inputs, whole[..., 1:]))[outputs]
    correction, root = (part[outputs] for part in shared.unshrunk)
    mean = (whole[..., 0] + rows.offset)[outputs] + (terms @ correction[..., None])[..., 0]
    var = ((whole[..., 1:] ** 2).sum(-1).T + sum(column.variance for column in fitted.crossings)).T[
        outputs
    ]
    here = subject.expected(predictive, mean, var)
    steps = _STEP * np.eye(len(mean))[..., None]
    slopes = (
        np.array([subject.expected(predictive, mean + step, var) - here for step in steps]) / _STEP
    )
    far = (slopes * np.sqrt(predictive.marginals[subject.target].unknown_var)).mean(1)
    spread = (slopes[:, None] @ terms @ root).ravel() / len(here)
    return _Average(float(here.mean()), np.append(spread, far))


def _reach(subject: Subject, column: int, spread: Floats, level: float) -> float:
    freedom = max(subject.shared.n_units[column] - 1 - subject.shared.n_traits, 2)
    return float(special.stdtrit(freedom, (1 + level) / 2) * np.linalg.norm(spread))


def _cell(subject: Subject, column: int, value: Any) -> pl.Series:
    feature = subject.fitted.schema.encoder.columns[column]
    cell = pl.Series([value.item() if isinstance(value, np.generic) else value])
    table = subject.table.take(np.zeros(1, dtype=np.intp)).setting(feature.name, cell)
    if feature.encode(table).unknown.any():
        levels = (
            f" Its levels are {listing(feature.levels, most=20)}."
            if isinstance(feature, CategoryColumn)
            else ""
        )
        raise PolytaskError(f"The fit never saw {value!r} in column {feature.name!r}.{levels}")
    for notice in novelties(subject.fitted.predict(table), table).values():
        if repr(feature.name) in notice:
            warn(notice)
    return cell


def _task_draws(subject: Subject, table: Table) -> Annotated[Floats, "draws tasks"]:
    """Of each task's average answer. The seed is fixed, so two tables' draws pair up."""
    fitted = subject.fitted.with_term(SharedMean(subject.shared, is_unshrunk=True))
    predictive = fitted.predict(table)
    draws = predictive.sample(_DRAWS, "mean", np.random.default_rng(0))[:, :, subject.target]
    draws, rows = subject.of_chances(draws) if draws.ndim > 2 else draws, predictive.query.rows
    return rows.blocks.total(draws) / rows.sizes


@dataclass(frozen=True, repr=False)
class Contrast(Record):
    """The average answer with the column at `b`, less that at `a`. It is an association, unless
    the column was randomised.
    """

    column: str
    a: Any
    b: Any
    estimate: float
    lower: float
    upper: float
    level: float
    _subject: Subject = field(compare=False)

    @cached_property
    def by_task(self) -> pl.DataFrame:
        """Each task's own: task, estimate, lower and upper."""
        subject, column = self._subject, self._subject.feature(self.column)
        table = subject.some(_TASK_ROWS)
        tables = [
            table.setting(self.column, _cell(subject, column, part)) for part in (self.a, self.b)
        ]
        draws = _task_draws(subject, tables[1]) - _task_draws(subject, tables[0])
        if subject.shared.is_trait(subject.fitted.schema.encoder.starts[column]):
            # A head has made up for the value that its task has, and cannot for another.
            deviation = (self.upper - self.estimate) / special.ndtri((1 + self.level) / 2)
            draws += (
                self.estimate
                - draws.mean()
                + deviation * np.random.default_rng(1).normal(size=(_DRAWS, 1))
            )
        lower, upper = np.quantile(draws, tails_of(self.level), axis=0)
        names = [task_name(key_of(each)) for each in read_ids(table, subject.fitted.schema.task)[0]]
        return pl.DataFrame(
            {"task": names, "estimate": draws.mean(0), "lower": lower, "upper": upper}
        )

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: getattr(self, name) for name in ("column", "estimate", "lower", "upper", "level")
        }
        return plain(
            figures | {"a": str(self.a), "b": str(self.b), "of": self._subject.answer_name}
        )

    def __repr__(self) -> str:
        return describe_contrast(self.to_dict())


def contrast(subject: Subject, name: str, a: Any, b: Any, level: float) -> Contrast:
    column, table = subject.feature(name), subject.some(_CONTRAST_ROWS)
    name = subject.fitted.schema.encoder.columns[column].name
    first, second = (
        _average(subject, table.setting(name, _cell(subject, column, part))) for part in (a, b)
    )
    estimate, reach = (
        second.value - first.value,
        _reach(subject, column, second.spread - first.spread, level),
    )
    return Contrast(name, a, b, estimate, estimate - reach, estimate + reach, level, subject)


def _grid(subject: Subject, column: int) -> pl.Series:
    """Cells of the table's own column: its commonest levels, or values spread over its range."""
    feature, features = subject.fitted.schema.encoder.columns[column], subject.encoded.features
    cells, known = subject.table[feature.name], np.flatnonzero(~features.unknown[:, column])
    if not len(known):
        raise PolytaskError(f"Column {feature.name!r} has no value that the model knows.")
    if isinstance(feature, CategoryColumn):
        _, first, counts = np.unique(
            feature.read(subject.table)[known], return_index=True, return_counts=True
        )
        return cells.gather(known[first[np.sort(np.argsort(-counts, kind="stable")[:_POINTS])]])
    first = np.unique(features.inputs[known, features.starts[column]], return_index=True)[1]
    cells = cells.gather(
        known[first[np.unique(np.linspace(0, len(first) - 1, _POINTS).round().astype(int))]]
    )
    if cells.dtype != pl.String:
        return cells
    table = replace(
        subject.table,
        names=(feature.name,),
        n_rows=len(cells),
        fetch=lambda _: cells,
        row_numbers=None,
    ).spelt_like(subject.table)
    if isinstance(feature, DateColumn):
        return pl.Series(
            (read_days(table, feature.name) * 86_400_000).round().astype("datetime64[ms]")
        )
    return pl.Series(feature.read(table))


def curve(subject: Subject, name: str, tasks: Sequence[Any] | None, level: float) -> pl.DataFrame:
    column, table = subject.feature(name), subject.some(_CURVE_ROWS)
    name, grid, found = (
        subject.fitted.schema.encoder.columns[column].name,
        _grid(subject, column),
        [],
    )
    for i in range(len(grid)):
        value, spread = _average(subject, table.setting(name, grid[i : i + 1]))
        reach = _reach(subject, column, spread, level)
        found.append((value, value - reach, value + reach))
    columns = ["mean", "lower", "upper"]
    frame = pl.DataFrame(np.array(found), columns, orient="row").insert_column(
        0, grid.alias("value")
    )
    if tasks is None:
        return frame
    ids, task = subject.encoded.ids, subject.encoded.rows.task
    names = {task_name(key_of(key)): key for key in ids}
    wanted = sorted(
        {names.get(task, id_of(task)) if isinstance(task, str) else id_of(task) for task in tasks}
    )
    if absent := [key_of(key) for key in wanted if key not in ids]:
        raise PolytaskError(f"X has no rows of the task(s) {listing(absent)}.")
    frames = [frame.insert_column(0, pl.lit(None, pl.String).alias("task"))]
    for key in wanted:
        rows = subject.table.take(np.flatnonzero(task == ids.index(key))[: _CURVE_ROWS // 10])
        draws = np.hstack(
            [_task_draws(subject, rows.setting(name, grid[i : i + 1])) for i in range(len(grid))]
        )
        figures = zip(
            columns, (draws.mean(0), *np.quantile(draws, tails_of(level), axis=0)), strict=True
        )
        frames.append(
            pl.DataFrame({"task": task_name(key_of(key)), "value": grid, **dict(figures)})
        )
    return pl.concat(frames)
