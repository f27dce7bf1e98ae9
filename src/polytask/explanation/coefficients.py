"""Every input's average effect, and how far it differs between groups, as a mixed model has them.

A term is the difference between two copies of the rows. So it is a coefficient where the model is
linear, and an average slope where it is not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from polytask.encoding.features.columns import CategoryColumn, DateColumn, NumberColumn
from polytask.explanation import averages
from polytask.explanation.averages import Average
from polytask.explanation.contrasts import chord_step
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats, Index
from polytask.model.terms.dynamic.calendar import YEAR
from polytask.model.warp import Warp
from polytask.tables.table import Table

INTERCEPT = "(Intercept)"
_ROWS = 500


class _Term(NamedTuple):
    name: str
    column: int  # of the encoder
    low: Table
    high: Table
    step: Floats | float
    mean: float  # of its column in a design matrix


def _terms(subject: Subject, table: Table) -> Iterator[_Term]:
    schema = subject.fitted.schema
    task = schema.encode(table).rows.task
    for i, column in enumerate(schema.encoder.columns):
        if column.name in schema.ids or not subject.shared.n_units[i]:
            continue
        if isinstance(column, CategoryColumn):
            level = column.read(table)
            first, *others = (each for each in enumerate(column.levels) if each[1])
            low = table.setting(column.name, pl.Series([first[1]]))
            for at, name in others:
                high = table.setting(column.name, pl.Series([name]))
                yield _Term(
                    f"{column.name}[{name}]", i, low, high, 1.0, float(np.mean(level == at))
                )
        elif isinstance(column, DateColumn):  # over a whole year, the seasons cancel
            days = np.nan_to_num(column.local_days(table), nan=column.scale.centre)
            ends = ((86_400_000 * (days + side * 182)).astype("M8[ms]") for side in (-1, 1))
            low, high = (table.with_column(column.name, pl.Series(end)) for end in ends)
            yield _Term(f"{column.name}, per year", i, low, high, 364 / YEAR, 0.0)
        elif isinstance(column, NumberColumn):
            x = np.nan_to_num(
                column.read(table), nan=float(column.unbent(np.array(column.scale.centre)))
            )
            below, above = _chord(column, x, task)
            low, high = (table.with_column(column.name, pl.Series(end)) for end in (below, above))
            yield _Term(column.name, i, low, high, above - below, float(x.mean()))


def _chord(column: NumberColumn, x: Floats, task: Index) -> tuple[Floats, Floats]:
    """Give the values between which a slope is taken. A flag goes from one value to the other."""
    if len(distinct := np.unique(x)) == 2:
        return np.full_like(x, distinct[0]), np.full_like(x, distinct[1])
    step = chord_step(bent := column.bent(x), task)
    return column.unbent(bent - step), column.unbent(bent + step)


def _weights(subject: Subject) -> Floats:
    """Weigh the target's scores to give the usual link: log odds, say, or a log hazard."""
    likelihood = subject.column.likelihood
    each = subject.unit * np.eye(subject.column.outcome.n_outputs)
    if likelihood == "categorical":  # against the first class or, for that one, the last
        return np.asarray(each[subject.label] - each[0 if subject.label else -1])
    return np.asarray(each[0] * (-1 if likelihood == "hazards" else subject.sign))


def _measure(subject: Subject, table: Table) -> Callable[[Table, Floats | float], Average]:
    """Make the function that averages rows' scores, each over its step."""
    coefficients, weights = averages.unshrunk(subject, [], [table]), _weights(subject)
    correction, root = (part[subject.outputs] for part in coefficients)

    def of_scores(rows: Table, step: Floats | float) -> Average:
        whole, terms = averages.with_basis(
            subject, subject.fitted.schema.encoder.encode(rows).inputs
        )
        share = np.full(rows.n_rows, 1 / rows.n_rows) / step
        mean = whole[subject.outputs, :, 0] @ share + np.vecdot(terms := share @ terms, correction)
        return Average(
            float(weights @ mean), (weights[:, None, None] * terms[:, None] @ root).ravel()
        )

    def of_answers(rows: Table, step: Floats | float) -> Average:
        return averages.average(subject, rows, coefficients, then=lambda y: y / step)

    # A learnt scale is no link that a reader knows, so its effects are in the target's units.
    return of_answers if isinstance(subject.column.scale, Warp) else of_scores


def coefficients(subject: Subject, level: float) -> pl.DataFrame:
    column, table = subject.column, subject.some(10 * _ROWS if subject.shared.is_linear else _ROWS)
    measure, terms = _measure(subject, table), list(_terms(subject, table))
    found = {t.name: measure(t.high, t.step).less(measure(t.low, t.step)) for t in terms}
    freedom = {t.name: averages.freedom_of(subject, t.column) for t in terms}
    if (subject.shared.is_linear or not terms) and column.likelihood not in ("ordinal", "hazards"):
        value, spread = measure(table, 1.0)
        value -= sum(term.mean * found[term.name].value for term in terms)
        spread = spread - sum(term.mean * found[term.name].spread for term in terms)
        value += 0 if isinstance(column.scale, Warp) else column.scale.centre
        of_crossed = _weights(subject) * subject.shared.of_crossed[subject.outputs] ** 0.5
        found = {INTERCEPT: Average(value, np.append(spread, of_crossed))} | found
    n_tasks = max(subject.fitted.n_trained - 1 - subject.shared.n_traits, 2)
    rows = []
    for name, each in found.items():
        estimate, lower, upper = each.limits(freedom.get(name, n_tasks), level)
        rows.append((name, estimate, float(np.linalg.norm(each.spread)), lower, upper))
    figures = dict.fromkeys(("estimate", "std_error", "lower", "upper"), pl.Float64)
    frame = pl.DataFrame(rows, {"term": pl.String, **figures}, orient="row")
    return frame.with_columns(ratio=pl.col("estimate").exp()) if subject.ratio_name else frame


def random_effects(subject: Subject) -> pl.DataFrame:
    """Tabulate each level's spread of intercepts and slopes, and each slope's correlation."""
    fitted, weights, table = subject.fitted, _weights(subject), subject.some(_ROWS)
    schema, terms = fitted.schema, list(_terms(subject, table))

    def loadings(rows: Table, step: Floats | float) -> list[Floats]:
        """Express the rows' mean score in each level's standard normals."""
        inputs, share = (
            schema.encoder.encode(rows).inputs,
            np.ones(rows.n_rows) / step / rows.n_rows,
        )
        found = [share @ level for level in fitted.blend.by_level(inputs)[::-1]]
        for each in fitted.crossings:
            loads = [share.sum(), *(share @ inputs[:, slope.input] for slope in each.slopes)]
            found.append(loads * np.array([e.variance for e in (each, *each.slopes)]).T ** 0.5)
        return [(weights[:, None] * level[subject.outputs]).ravel() for level in found]

    ends = [(loadings(term.low, term.step), loadings(term.high, term.step)) for term in terms]
    groups = [*schema.task[:-1], schema.innermost, *(each.name for each in fitted.crossings)]
    rows: list[tuple[str, str, float, float | None]] = []
    for i, (group, level) in enumerate(zip(groups, loadings(table, 1.0), strict=True)):
        slopes = [high[i] - low[i] for low, high in ends]
        intercept = level - sum(t.mean * slope for t, slope in zip(terms, slopes, strict=True))
        rows.append((group, INTERCEPT, size := float(np.linalg.norm(intercept)), None))
        for term, slope in zip(terms, slopes, strict=True):
            if (spread := float(np.linalg.norm(slope))) * np.mean(term.step) > 1e-6 * size:
                rows.append((group, term.name, spread, float(slope @ intercept) / spread / size))
    types = {
        "group": pl.String,
        "term": pl.String,
        "std_dev": pl.Float64,
        "correlation": pl.Float64,
    }
    return pl.DataFrame(rows, types, orient="row")
