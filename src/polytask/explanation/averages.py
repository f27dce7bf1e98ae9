"""The average answer over some rows, and its error.

Overall figures are for the population of tasks, as a mixed model's fixed effects are. They are
corrected for shrinkage, and their intervals come from the delta method.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats, Index
from polytask.model.heads.linear import Posterior
from polytask.model.likelihoods.base import tails_of
from polytask.tables.ids import read_ids
from polytask.tables.table import Table

AVERAGED_ROWS, TASK_ROWS, DRAWS = 5000, 20_000, 600
FIGURES = ("estimate", "lower", "upper")
_STEP = 1e-3
_UNLIKE = 0.25  # deviations from the fit's average, from which rows are a subgroup in that column


class Average(NamedTuple):
    value: float
    spread: Annotated[Floats, "k"]  # its error is this times standard normals

    def less(self, other: Average) -> Average:
        return Average(self.value - other.value, self.spread - other.spread)

    def limits(self, freedom: float, level: float) -> tuple[float, float, float]:
        reach = float(special.stdtrit(freedom, (1 + level) / 2) * np.linalg.norm(self.spread))
        return self.value, self.value - reach, self.value + reach


def freedom_of(subject: Subject, column: int) -> float:
    return float(max(subject.shared.n_units[column] - 1 - subject.shared.n_traits, 2))


def unshrunk(subject: Subject, columns: Collection[int], tables: Sequence[Table]) -> Posterior:
    """With these columns' effects free to differ between each table's rows and the fit's others."""
    encoder, basis = subject.fitted.schema.encoder, subject.shared.basis
    is_unlike = np.zeros(encoder.width, dtype=bool)
    for table in tables:
        is_unlike |= np.abs(encoder.encode(table).inputs.mean(0)) > _UNLIKE * basis.deviations(
            encoder.width
        )
    is_own = np.isin(
        np.arange(encoder.width), np.concatenate([[], *map(encoder.values_of, columns)])
    )
    column = encoder.column_of_input
    return subject.shared.freeing(is_own, np.isin(column, column[is_unlike]))


def with_basis(subject: Subject, inputs: Floats) -> tuple[Floats, Floats]:
    """Compute the representation, and the functions in which the target's mean may be off."""
    basis, whole = subject.shared.basis, subject.fitted.blend.represent(inputs)
    return whole, basis(basis.factors(inputs, whole[..., 1:]))[subject.outputs]


def average(
    subject: Subject,
    table: Table,
    coefficients: Posterior,
    *,
    then: Callable[[Floats], Floats] = np.asarray,
    crossing: int | None = None,
) -> Average:
    """Of each row's answer, through `then`. The ids of one `crossing` count, and others' do not."""
    fitted, basis, outputs = (
        replace(subject.fitted, monotone=None),
        subject.shared.basis,
        subject.outputs,
    )
    predictive = fitted.predict(table, needs_spread=False)
    encoded, rows = predictive.query.encoded, predictive.query.rows
    whole, terms = with_basis(subject, rows.inputs)
    correction, root = (part[outputs] for part in coefficients)
    mean = (whole[..., 0] + rows.offset)[outputs] + (terms @ correction[..., None])[..., 0]
    others = (column.variance for i, column in enumerate(fitted.crossings) if i != crossing)
    var = ((whole[..., 1:] ** 2).sum(-1).T + sum(others)).T[outputs]
    unknown = predictive.marginals[subject.target].unknown_var
    if subject.horizon:  # a restricted mean is of these very rows, as a nonparametric one is
        own = subject.unshrunk.predict(table)
        own_mean, var, *_ = own.marginals[subject.target].moments
        plain = terms[..., : basis.n_plain] @ subject.shared.unshrunk.mean[outputs, :, None]
        mean = own_mean + (terms @ correction[..., None] - plain)[..., 0]
    if crossing is not None:
        column, ids = fitted.crossings[crossing], encoded.crossed[crossing]
        mean += sum(
            each.recall(ids).mean[outputs] * each.loading(rows) for each in (column, *column.slopes)
        )
        unknown = 1 / column.precision(column.recall(ids))[outputs]
        unknown = unknown + subject.shared.of_dates(column.name)[outputs, None]

    def answer(scores: Floats) -> Floats:
        return then(subject.expected(predictive, scores, var))

    here, steps = answer(mean), _STEP * np.eye(len(mean))[..., None]
    slopes = np.array([answer(mean + step) - here for step in steps]) / _STEP
    spread = (slopes[:, None] @ terms @ root).ravel() / len(here)
    if subject.horizon:
        # The root is triangular, so its first columns are the population's error, which these
        # tasks' own replaces.
        errors = own.marginals[subject.target].scores(
            own.normals(DRAWS, np.random.default_rng(0))[subject.target]
        )
        errors = np.tensordot(errors, slopes) / len(here)
        spread = spread.reshape(len(mean), -1)[:, basis.n_plain :]
        spread = np.append((errors - errors.mean()) / DRAWS**0.5, spread)
    return Average(float(here.mean()), np.append(spread, (slopes * np.sqrt(unknown)).mean(1)))


def row_draws(
    subject: Subject, table: Table, count: int = DRAWS
) -> Annotated[Floats, "draws rows"]:
    """Of each row's answer in its own task. The seed is fixed, so two tables' draws pair up."""
    return subject.drawn(subject.unshrunk.predict(table), count)


def by_task(
    subject: Subject, table: Table, draws: Annotated[Floats, "draws rows"]
) -> Annotated[Floats, "draws tasks"]:
    task = read_ids(table, subject.fitted.schema.task)[1]
    order, sizes = np.argsort(task, kind="stable"), np.bincount(task)
    return np.asarray(np.add.reduceat(draws[:, order], sizes.cumsum() - sizes, 1) / sizes)


def task_frame(
    subject: Subject, table: Table, draws: Annotated[Floats, "draws tasks"], level: float
) -> pl.DataFrame:
    names = list(map(subject.task_name, read_ids(table, subject.fitted.schema.task)[0]))
    figures = draws.mean(0), *np.quantile(draws, tails_of(level), axis=0)
    return pl.DataFrame({"task": names, **dict(zip(FIGURES, figures, strict=True))})


def sample_of(table: Table, rows: Index, count: int) -> Table:
    return table.take(np.sort(np.random.default_rng(0).permutation(rows)[:count]))
