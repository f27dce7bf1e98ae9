"""Split each prediction into a baseline, its ids, the parts of its series, and its inputs.

The model is told more and more about a row, and each part is the change in its answer. Inputs come
last. They have no natural order, so they share their change by Shapley values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polytask.explanation import shapley
from polytask.model.arrays import Floats, Mask
from polytask.model.encoded import Encoded, Features
from polytask.model.fitted import Fitted
from polytask.model.members import Member
from polytask.model.predictive import Predictive
from polytask.model.store import in_chunks
from polytask.model.terms import Dynamic
from polytask.model.terms.base import Query
from polytask.model.terms.dynamic.calendar import Calendar
from polytask.model.terms.dynamic.term import with_motion
from polytask.report.records import distinct_name
from polytask.tables.ids import id_of, parts_of
from polytask.tables.table import Table

Answers: TypeAlias = Annotated[Floats, "targets classes|1 rows"]

BASELINE, PREDICTION = "baseline", "prediction"
_FEW_ROWS, _BACKGROUND_ROWS = 20, 20_000
_ANSWERS, _PARTNERS = 100_000, (8, 256)  # to compute in all, and the least and most for each row
_AT_ONCE = 20_000


class _Stage(NamedTuple):
    name: str
    model: Fitted
    encoded: Encoded
    own: Annotated[Mask, "inputs"]  # those that have the row's values, and not the background's


@dataclass(frozen=True)
class _Muted(Calendar):
    has_seasons: bool = False

    def regressors(self, time: Floats) -> Floats:
        found = super().regressors(time)
        found[len(found) - self.has_holidays if self.has_seasons else 0 :] = 0
        return found


def is_too_narrow(fitted: Fitted, table: Table) -> bool:
    """Test whether rows are too few, or too much of one time, to stand for the usual ones."""
    clock = fitted.schema.clock
    return table.n_rows < _FEW_ROWS or bool(clock and not np.ptp(clock.read(table)))


def contributions(fitted: Fitted, background: Table, table: Table) -> dict[str, Answers]:
    """Split the predictions of a table's rows. The parts add up to the last entry."""
    encoder, prediction = fitted.schema.encoder, _answers(fitted.predict(table, needs_spread=False))
    # Members read a row's neighbours, so they cannot answer for it with other inputs.
    fitted = replace(fitted, terms=tuple(t for t in fitted.terms if not isinstance(t, Member)))
    stages, column = list(_stages(fitted, background, table)), encoder.column_of_input
    players = np.unique(column[~stages[-1].own]) if encoder.columns else column[:0]

    cost = len(stages[0].encoded.rows) * (fitted.monotone.n_points if fitted.monotone else 1)
    each = len(players) + 1 + len(stages)
    partners = _partners(
        fitted, background, int(np.clip(_ANSWERS // (cost * each), *_PARTNERS)) // 4 * 4
    )
    count = len(partners.inputs)
    is_cheap = 2 ** len(players) * count <= max(4 * _ANSWERS // cost, each * count)
    design = (shapley.exact if is_cheap else shapley.sampled)(len(players), count)

    found, before = {}, 0 * prediction
    for stage in stages:
        plain = shapley.Design(
            np.tile(stage.own, (count, 1)), np.arange(count), np.full((count, 1), 1 / count)
        )
        now = _weighed(stage, partners, plain)[..., 0]
        found[stage.name], before = now - before, now
    if len(players):
        own = stages[-1].own | (design.own @ (players[:, None] == column))
        values = _weighed(stages[-1], partners, design._replace(own=own))
        for i, value in zip(players, np.moveaxis(values, -1, 0), strict=True):
            found[distinct_name(encoder.columns[i].name, *found, PREDICTION)] = value
    found["level" if fitted.terms_of(Dynamic) else stages[-1].name] += prediction - sum(
        found.values()
    )
    return found | {PREDICTION: prediction}


def _answers(predictive: Predictive) -> Answers:
    are_classes = predictive.query.model.schema.targets.are_classes
    return predictive.chances() if are_classes else predictive.mean()[:, None]


def _stages(fitted: Fitted, background: Table, table: Table) -> Iterator[_Stage]:
    """Yield what the model knows after each part, up to all but the inputs."""
    schema, static, encoded = fitted.schema, with_motion(fitted, None), fitted.encode(table)
    names = np.array([c.name for c in schema.encoder.columns] or [""])[
        schema.encoder.column_of_input
    ]
    ours = [
        BASELINE,
        PREDICTION,
        *["level", "trend", "season", "holiday"] * bool(fitted.terms_of(Dynamic)),
    ]
    depth, own = len(schema.task), np.zeros(len(names), dtype=bool)

    def knowing(rows: Encoded, n_parts: int, n_crossed: int) -> Encoded:
        ids = [id_of([*parts_of(key)[:n_parts], *[""] * (depth - n_parts)]) for key in rows.ids]
        crossed = (
            each if i < n_crossed else [""] * len(each) for i, each in enumerate(rows.crossed)
        )
        return rows._replace(ids=ids if depth else rows.ids, crossed=tuple(crossed))

    usual = table
    if schema.exposure:
        exposure = schema.read_exposure(background)
        usual = table.setting(
            schema.exposure, pl.Series([np.quantile(exposure, 0.5, method="lower")])
        )
    yield _Stage(BASELINE, static, knowing(fitted.encode(usual), 0, 0), own)
    if schema.exposure:
        yield _Stage(distinct_name(schema.exposure, *ours), static, knowing(encoded, 0, 0), own)
    outer, crossed = schema.task[:-1], [column.name for column in schema.crossed]
    levels = [(name, i + 1, 0) for i, name in enumerate(outer)]
    levels += [(name, len(outer), i + 1) for i, name in enumerate(crossed)]
    for name, n_parts, n_crossed in [*levels, (schema.innermost, depth, len(crossed))][
        : len(levels) + bool(depth)
    ]:
        own = own | (names == name)
        yield _Stage(distinct_name(name, *ours), static, knowing(encoded, n_parts, n_crossed), own)
    for moving in fitted.terms_of(Dynamic):
        yield from _of_series(
            fitted, moving, encoded, own, names == (schema.clock and schema.clock.name)
        )


def _of_series(
    fitted: Fitted, moving: Dynamic, encoded: Encoded, own: Mask, is_time: Mask
) -> Iterator[_Stage]:
    calendar = {field.name: getattr(moving.calendar, field.name) for field in fields(Calendar)}
    plain = replace(moving, calendar=_Muted(**calendar))
    still = tuple(
        tuple(replace(level, most_drift=1e-12) for level in each) for each in moving.hierarchies
    )
    yield _Stage("level", fitted.with_term(replace(plain, hierarchies=still)), encoded, own)
    is_trend = is_time & (is_time.cumsum() == 1)  # a date's further inputs are its cycles
    yield _Stage("trend", fitted.with_term(plain), encoded, own | is_trend)
    seasonal = replace(moving, calendar=_Muted(**calendar, has_seasons=True))
    yield _Stage("season", fitted.with_term(seasonal), encoded, own | is_time)
    yield _Stage("holiday", fitted, encoded, own | is_time)


def _partners(fitted: Fitted, background: Table, count: int) -> Features:
    """Choose the rows that a row is compared with. Inputs are centred, so zeros are the average."""
    encoder = fitted.schema.encoder
    if is_too_narrow(fitted, background) or not encoder.columns:
        return Features(
            np.zeros((1, encoder.width)), np.zeros((1, len(encoder.columns)), bool), encoder.starts
        )
    sample = np.random.default_rng(0).permutation(background.n_rows)[:_BACKGROUND_ROWS]
    inputs, unknown, starts = fitted.encode(background.take(np.sort(sample))).features
    rows = shapley.stratified(np.split(inputs, starts[1:], 1), count).T
    return Features(
        np.take_along_axis(inputs, rows[:, encoder.column_of_input], 0),
        np.take_along_axis(unknown, rows, 0),
        starts,
    )


def _weighed(
    stage: _Stage, partners: Features, design: shapley.Design
) -> Annotated[Floats, "targets classes|1 rows k"]:
    """Answer for each blend of each row with the background, and add those up by their weights."""
    model, encoded, (own, partner, weights) = stage.model, stage.encoded, design
    inputs, unknown, starts = encoded.features
    cells, found = np.arange(len(encoded.rows)).reshape(-1, len(inputs)), []  # of stacked targets
    for some in in_chunks(np.arange(len(inputs)), max(_AT_ONCE // (len(own) * len(cells)), 1)):
        features = Features(
            np.concatenate(np.where(own, inputs[some, None], partners.inputs[partner])),
            np.concatenate(
                np.where(own[:, starts], unknown[some, None], partners.unknown[partner])
            ),
            starts,
        )
        blends = encoded.take(cells[:, some].repeat(len(own), 1).ravel())
        row = np.tile(np.arange(len(features.inputs)), len(cells))
        blends = blends._replace(
            rows=replace(blends.rows, inputs=features.inputs, input=row), row=row, features=features
        )
        query = Query(model, model.domain.levelled(model.blend, blends), needs_spread=False)
        answers = _answers(Predictive(query))
        found.append(answers.reshape(*answers.shape[:2], len(some), -1) @ weights)
    return np.concatenate(found, 2)


def contribution_columns(fitted: Fitted, background: Table, table: Table) -> dict[str, Floats]:
    """Name the parts as the command and the server give them.

    Of two classes they add up to the second's probability, and of more to the likeliest one's.
    """
    *parts, (_, whole) = contributions(fitted, background, table).items()
    targets, row = fitted.schema.targets, np.arange(table.n_rows)
    label = whole.argmax(1) if whole.shape[1] > 2 else np.full_like(whole[:, 0], -1, np.intp)
    return {
        f"{target}_" * targets.wide + f"contribution_{name}": values[i, label[i], row]
        for i, target in enumerate(targets.names)
        for name, values in parts
    }
