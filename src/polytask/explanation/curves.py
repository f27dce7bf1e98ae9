"""The answer along a column: its curve, where that reaches a value, and survival over time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl
from scipy import special

from polytask.encoding.features.columns import CategoryColumn, DateColumn, NumberColumn
from polytask.errors import PolytaskError, warn
from polytask.explanation import averages
from polytask.explanation.averages import FIGURES, Average
from polytask.explanation.changes import Change
from polytask.explanation.crossings import first_crossing, is_sigmoid
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats
from polytask.model.likelihoods.base import tails_of
from polytask.model.monotone import rising
from polytask.model.store import in_chunks
from polytask.report.explanation import describe_solution
from polytask.report.records import Record, plain
from polytask.tables.dates import read_days
from polytask.tables.ids import id_of
from polytask.tables.table import Table, listing
from polytask.text.column import TextColumn

_CURVE_ROWS, _POINTS, _SOLVED_TASKS = 200, 25, 100
_WIDENING = 4.0
_BAND = ("mean", "lower", "upper")


def _grid(subject: Subject, column: int) -> pl.Series:
    """Cells of the table's own column: its commonest levels, or values spread over its range."""
    feature, features = subject.fitted.schema.encoder.columns[column], subject.encoded.features
    if isinstance(feature, TextColumn):
        raise PolytaskError(
            f"Column {feature.name!r} holds text or vectors, which have no curve. Ask for its "
            "words, or for a contrast between two texts."
        )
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


def _constrained(change: Change, curves: Annotated[Floats, "... points"]) -> Floats:
    monotone = change.subject.fitted.monotone
    sign = monotone.sign_of(change.column) if monotone else 0
    return sign * rising(sign * curves, (-1,)) if sign else curves


def _along(change: Change, grid: pl.Series, table: Table, tables: Sequence[Table]) -> list[Average]:
    coefficients = averages.unshrunk(change.subject, change.columns, tables)
    return [
        averages.average(change.subject, change(table, grid[i : i + 1]), coefficients)
        for i in range(len(grid))
    ]


def _task_curves(
    change: Change, grid: pl.Series, tasks: Any
) -> Annotated[Floats, "draws tasks points"]:
    """Each is averaged over a few of its task's rows, if other columns vary there."""
    subject, task = change.subject, change.subject.encoded.rows.task
    x = np.delete(
        subject.encoded.features.inputs, subject.fitted.schema.encoder.values_of(change.column), 1
    )
    distinct = np.unique(np.column_stack([task, x]), axis=0, return_index=True)[1]
    rows = pl.DataFrame({"row": distinct, "task": task[distinct]}).filter(
        pl.col("task").is_in(list(tasks))
    )
    rows = (
        rows.sample(fraction=1, shuffle=True, seed=0)
        .group_by("task", maintain_order=True)
        .head(_CURVE_ROWS // 10)
    )
    table = subject.table.take(rows["row"].to_numpy().astype(np.intp))
    each = table.take(np.tile(np.arange(table.n_rows), len(grid)))
    each = change(each, grid.gather(np.arange(len(grid)).repeat(table.n_rows)))
    # The draws are constrained as whole curves, which leaves each point its own variance.
    draws = subject.drawn(replace(subject.fitted, monotone=None).predict(each), averages.DRAWS)
    return _constrained(
        change,
        np.stack(
            [averages.by_task(subject, table, part) for part in np.split(draws, len(grid), 1)], -1
        ),
    )


def curve(
    subject: Subject, name: str, tasks: Sequence[Any] | None, by: str | None, level: float
) -> pl.DataFrame:
    change = Change(subject, subject.feature(name))
    grid, freedom = _grid(subject, change.column), averages.freedom_of(subject, change.column)
    if by is not None and tasks is not None:
        raise PolytaskError("Give tasks or by, not both.")
    by, groups = (
        subject.groups(by) if by is not None else (None, {"": np.arange(subject.table.n_rows)})
    )
    tables, frames = (
        [averages.sample_of(subject.table, rows, _CURVE_ROWS) for rows in groups.values()],
        [],
    )
    for group, table in zip(groups, tables, strict=True):
        band = np.array(
            [each.limits(freedom, level) for each in _along(change, grid, table, tables)]
        )
        columns = {"value": grid, **dict(zip(_BAND, _constrained(change, band.T), strict=True))}
        frames.append(pl.DataFrame(({by: group} if by else {}) | columns))
    if tasks is None:
        return pl.concat(frames)
    names = {subject.task_name(key): key for key in subject.encoded.ids}
    schema = subject.fitted.schema
    wanted = sorted({names.get(str(task)) or schema.stated(id_of(task)) for task in tasks})
    if absent := [schema.key_of(key) for key in wanted if key not in subject.encoded.ids]:
        raise PolytaskError(f"X has no rows of the task(s) {listing(absent)}.")
    frames[0].insert_column(0, pl.lit(None, pl.String).alias("task"))
    for key in wanted:
        draws = _task_curves(change, grid, [subject.encoded.ids.index(key)])[:, 0]
        band = np.vstack([draws.mean(0), np.quantile(draws, tails_of(level), axis=0)])
        frames.append(
            pl.DataFrame(
                {
                    "task": subject.task_name(key),
                    "value": grid,
                    **dict(zip(_BAND, band, strict=True)),
                }
            )
        )
    return pl.concat(frames)


@dataclass(frozen=True, repr=False)
class Solution(Record):
    """Where the average curve first reaches its goal. NaN means that it does not within the data,
    and an infinite limit that it may not.
    """

    column: str
    goal: str
    estimate: float
    lower: float
    upper: float
    level: float
    _by_task: Any = field(compare=False)

    @cached_property
    def by_task(self) -> pl.DataFrame:
        """Each task's own: task, estimate, lower, upper, and the chance that it is `reached`."""
        frame: pl.DataFrame = self._by_task()
        if missed := frame.filter(pl.col("estimate").is_nan())["task"].to_list():
            warn(f"Within the data, the curve does not reach {self.goal} for {listing(missed)}.")
        return frame

    def to_dict(self) -> dict[str, Any]:
        return plain({name: getattr(self, name) for name in ("column", "goal", *FIGURES, "level")})

    def __repr__(self) -> str:
        return describe_solution(self.to_dict())


def solve(
    subject: Subject, name: str, value: float | None, share: float | None, level: float
) -> Solution:
    if (value is None) == (share is None) or not (share is None or 0 < share < 1):
        raise PolytaskError("Give the value to reach, or a share of the rise between 0 and 1.")
    change = Change(subject, subject.feature(name))
    if (
        not isinstance(feature := change.feature, NumberColumn)
        or len(grid := _grid(subject, change.column)) < 2
    ):
        raise PolytaskError(
            f"solve needs a column of numbers that varies in X, and {change.name!r} is none."
        )
    x = feature.bent(grid.cast(pl.Float64).to_numpy())

    table, rng = subject.some(_CURVE_ROWS), np.random.default_rng(0)
    average, spread = map(np.array, zip(*_along(change, grid, table, [table]), strict=True))
    in_logits = is_sigmoid(average, x)

    def figures(mean: Floats, draws: Floats) -> list[Floats]:
        best, other, each = (
            first_crossing(curves, x, value, share, in_logits=way)
            for curves, way in ((mean, in_logits), (mean, not in_logits), (draws, in_logits))
        )
        # No row shows the curve between the points. Two ways to join them measure that error.
        gap = np.subtract(*np.nan_to_num([other, best], posinf=0))
        each = (each + gap * np.random.default_rng(1).standard_normal(each.shape)).clip(x[0])
        limits = np.quantile(each, tails_of(level), axis=0, method="nearest")
        best = np.where(np.isinf(best), np.nan, best)
        return [*map(feature.unbent, (best, *limits)), np.isfinite(each).mean(0)]

    def by_task() -> pl.DataFrame:
        tasks, found = np.arange(len(subject.encoded.ids)), []
        # A curve crosses its goal just where it differs most from the average one, so a prior that
        # suits the whole curve would pull the crossing in.
        unshrunk = replace(
            change, subject=replace(subject, fitted=subject.fitted.widened(_WIDENING))
        )
        for some in in_chunks(tasks, _SOLVED_TASKS):
            draws = _task_curves(unshrunk, grid, some)
            found.append(figures(draws.mean(0), draws))
        names = [subject.task_name(key) for key in subject.encoded.ids]
        return pl.DataFrame(
            {"task": names, **dict(zip((*FIGURES, "reached"), np.hstack(found), strict=True))}
        )

    draws = average + rng.standard_normal((averages.DRAWS, spread.shape[1])) @ spread.T
    estimate, lower, upper, _ = map(
        float, figures(_constrained(change, average), _constrained(change, draws))
    )
    goal = f"{value:g}" if share is None else f"{share:.0%} of its rise"
    return Solution(change.name, goal, estimate, lower, upper, level, by_task)


def survival(subject: Subject, times: Any, by: str | None, level: float) -> pl.DataFrame:
    """Each group's own rows are averaged, as they are in a Kaplan-Meier curve."""
    if subject.fitted.schema.targets.are_classes or not subject.is_of_times:
        raise PolytaskError("Survival needs a target of times, fitted with event= or censored=.")
    times = (
        np.linspace(0, subject.horizon or 1.0, 41)
        if times is None
        else np.atleast_1d(np.asarray(times, dtype=float))
    )
    by, groups = (
        subject.groups(by) if by is not None else (None, {"": np.arange(subject.table.n_rows)})
    )
    tables, found = [averages.sample_of(subject.table, rows, 1000) for rows in groups.values()], []
    rng = np.random.default_rng(0)
    for group, table in zip(groups, tables, strict=True):
        predictive = subject.unshrunk.predict(table)
        normals = predictive.normals(averages.DRAWS // 3, rng)[subject.target]
        scores = (
            predictive.marginals[subject.target]
            .scores(np.concatenate([normals, -normals]))
            .swapaxes(0, 1)
        )
        each = subject.surviving(times, predictive, scores, np.zeros(1))
        for time, draws in zip(times, (rows.mean(1) for rows in each), strict=True):
            # On the scale of log odds, a band stays between 0 and 1.
            chance = float(draws.mean())
            error = np.hypot(draws.std(), subject.shape_error(chance)) / max(
                chance * (1 - chance), 1e-9
            )
            limits = special.expit(
                special.logit(chance) + min(error, 2) * special.ndtri(np.array(tails_of(level)))
            )
            found.append((float(time), group, chance, *limits))
    frame = pl.DataFrame(found, ["time", by or "group", "survival", "lower", "upper"], orient="row")
    return frame if by else frame.drop("group")


def medians(curves: pl.DataFrame) -> pl.DataFrame:
    """Where each group's curve and band pass one half; null if not within the times."""
    by, found = curves.columns[1:-3], []
    for part in curves.partition_by(by, maintain_order=True) if by else [curves]:
        values, times = part["survival", "lower", "upper"].to_numpy().T, part["time"].to_numpy()
        at = [
            float(each) if np.isfinite(each) else None
            for each in first_crossing(values, times, 0.5, None)
        ]
        found.append((*(part[name][0] for name in by), *at))
    return pl.DataFrame(
        found,
        dict.fromkeys(by, pl.String) | dict.fromkeys(("median", "lower", "upper"), pl.Float64),
        orient="row",
    )
