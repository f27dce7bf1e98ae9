"""What a user might fit instead. Each baseline answers `answer(support, query)` like the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from polytask.assess.problem import Problem
from polytask.assess.scores import normal_answers, normal_values, scored_intervals
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.encoding.targets import Target
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.censored import imputed
from polytask.model.likelihoods.survival import place_of
from polytask.model.scale import Scale
from polytask.tables.ids import read_ids
from polytask.tables.table import Table
from polytask.training.learners import ALONE
from polytask.training.learners.availability import can_grow_trees

Answer = Callable[[Mask, Mask], Floats]

POOLED, SEPARATE = "one pooled model", "one model per task"
MIXED, BOOSTED = "linear mixed model", "boosted trees with the task id"

_MIN_ROWS_TO_BOOST = 10
_BOOSTER = {
    "learning_rate": 0.08,
    "num_leaves": 15,
    "min_data_in_leaf": 10,
    "num_threads": 1,
    "force_col_wise": True,
    "verbosity": -1,
}


def baseline_names() -> tuple[str, ...]:
    return (POOLED, SEPARATE, MIXED, *[BOOSTED] * can_grow_trees())


def adapted(problem: Problem, fitted: Fitted, support: Mask) -> Fitted:
    return fitted.adapt(problem.rows(support), discard=False) if support.any() else fitted


def baseline(name: str, problem: Problem, train: Mask) -> Answer:
    if name == BOOSTED:
        return _Boosted(problem, train)
    if name == POOLED:
        pooled = _Pooled(*(getattr(problem.schema, f.name) for f in fields(Schema)))
        fitted = problem.fit(train, pooled, roles=replace(problem.options.roles, order_by=None))
    elif name == MIXED:
        fitted = problem.fit(train, trunk="linear")
    else:
        fitted = problem.fit(train, replace(problem.schema, is_nested=False), trunk=ALONE)

    def answer(support: Mask, query: Mask) -> Floats:
        model = fitted if name == POOLED else adapted(problem, fitted, support)
        return problem.score.answers(model.predict(problem.rows(query).table))

    return answer


class _Pooled(Schema):
    """Gives the estimator every row as one task."""

    def encode(self, table: Table, data: Labelled | None = None) -> Encoded:
        encoded = super().encode(table, data)
        rows = replace(encoded.rows, task=0 * encoded.rows.task, outer=())
        return encoded._replace(rows=rows, ids=[""])


class _Boosted:
    """It cannot adapt, so it is fitted again with each support. Ids are target-encoded."""

    def __init__(self, problem: Problem, train: Mask) -> None:
        self._problem, self._train, data = problem, train, problem.cells.data
        schema = problem.options.roles.fit(*problem.part(train))
        self._x = schema.encoder.encode(data.table).inputs
        outer = (read_ids(data.table, schema.task[:end]) for end in range(1, len(schema.task)))
        self._ids = [code for _, code in (*outer, *(c.read(data.table) for c in schema.crossed))]
        self._exposure = schema.read_exposure(data.table)
        everything = list(range(len(train)))
        is_stacked = schema.is_stacked and problem.has_one_unit
        self._groups = [everything] if is_stacked else [[i] for i in everything]
        self._rounds: dict[int, int] = {}
        self._variances: dict[int, float] = {}  # of the errors on the rows that chose the rounds
        self._has_hazards = schema.targets.columns[0].likelihood == "hazards"
        is_imputed = schema.targets.statuses and not self._has_hazards
        self._linear = problem.fit(train, trunk="linear") if is_imputed else None

    def __call__(self, support: Mask, query: Mask) -> Floats:
        if self._has_hazards:
            return self._hazards(
                *(np.flatnonzero(cells[0]) for cells in (self._train | support, query))
            )
        columns = self._problem.schema.targets.columns
        width = len(columns[0].classes) if self._problem.of_labels else 3 if self._linear else 1
        values = self._values(support)
        answers = np.ones((len(query), width, query.shape[1]))
        for group in self._groups:
            own = np.isin(np.arange(len(query)), group)[:, None]
            shown, asked = (self._train | support) & own, query & own
            if shown.any() and asked.any():
                target, row = np.nonzero(asked)
                answers[target, :, row] = self._predict(
                    group[0], columns[group[0]], values[shown], shown, asked
                )
        answers = answers[..., query.any(0)]
        return answers if self._problem.of_labels or self._linear else answers[:, 0]

    def _hazards(self, shown: Index, asked: Index) -> Floats:
        """Classify each interval that a row has reached by whether its event came in it."""
        schema, cells = self._problem.schema, self._problem.cells
        intervals = scored_intervals(schema, cells.data)
        count, is_event = (
            len(intervals.end),
            schema.targets.read_sides(cells.data.table)[0, shown] == 0,
        )
        last, share = place_of(intervals.positions(cells.data.values[0, shown]), count)
        excess = is_event - intervals.hazard.cumsum()[last]  # roughly the martingale residual
        x, x_asked = self._x[shown], self._x[asked]
        for code in (cells.task[0], *self._ids):
            x, x_asked = _with_ids(x, x_asked, code[shown], code[asked], excess[:, None])
        row, interval = np.nonzero(np.arange(count) <= last[:, None])
        is_last = interval == last[row]
        weight = np.where(is_last & ~is_event[row], share[row].clip(0, 1), 1)
        y, target = 1.0 * (is_last & is_event[row]), Target("", "bernoulli", (0, 1))
        booster = self._boosted(0, target, np.column_stack([x[row], interval]), y, weight)
        each = (np.column_stack([x_asked, np.full(len(asked), i)]) for i in range(count))
        return -np.log1p(-np.array([[booster.predict(x, num_threads=1) for x in each]]))

    def _values(self, support: Mask) -> Floats:
        """Trees cannot read a censored value, so it is drawn from the linear mixed model."""
        problem, data = self._problem, self._problem.cells.data
        if self._linear is None:
            return data.values
        answers = normal_answers(adapted(problem, self._linear, support).predict(data.table))
        y, side = (
            normal_values(answers, data.values),
            problem.schema.targets.read_sides(data.table),
        )
        return imputed(y, side, answers[:, 0], answers[:, 1], np.random.default_rng(0))

    def _predict(
        self, group: int, target: Target, values: Floats, shown: Mask, asked: Mask
    ) -> Floats:
        cells, row, asked_row = self._problem.cells, np.nonzero(shown)[1], np.nonzero(asked)[1]
        exposure = self._exposure if target.outcome.takes_exposure else np.ones_like(self._exposure)
        weight = exposure[row] * (1 if cells.data.weight is None else cells.data.weight[row])
        y = values / exposure[row]
        wanted = np.eye(len(target.classes))[y.astype(int)] if target.classes else y[:, None]
        if len(y) < _MIN_ROWS_TO_BOOST or not np.ptp(y):
            found = np.tile(np.average(wanted, 0, weight), (len(asked_row), 1))
        else:
            x, x_asked = _with_ids(
                self._x[row], self._x[asked_row], cells.task[shown], cells.task[asked], wanted
            )
            for code in self._ids:
                x, x_asked = _with_ids(x, x_asked, code[row], code[asked_row], wanted)
            scale = self._scale(target, y)
            booster = self._boosted(group, target, x, scale(y), weight)
            found = booster.predict(x_asked, num_threads=1).reshape(len(x_asked), -1)
            found = scale.centre + scale.spread * found
            found = np.hstack([1 - found, found]) if len(target.classes) == 2 else found
        if self._linear:
            variance = self._variances.get(group, 1.0) * np.var(y) + 1e-12
            is_logged = self._linear.schema.targets.columns[group].outcome.is_exponential
            return np.column_stack([found, np.tile([variance, is_logged], (len(found), 1))])
        if target.likelihood in ("binomial", "beta"):
            found = found.clip(1e-3, 1 - 1e-3)
        return found if self._problem.of_labels else found[:, -1:] * exposure[asked_row, None]

    @staticmethod
    def _scale(target: Target, y: Floats) -> Scale:
        """LightGBM keeps its targets in single precision."""
        if target.classes:
            return Scale(0.0, 1.0)
        return Scale(0.0, float(y.mean())) if _is_rate(target) else Scale.fit(y)

    def _boosted(self, group: int, target: Target, x: Floats, y: Floats, weight: Floats) -> Any:
        """The number of rounds is found once, on a fifth of the rows."""
        import lightgbm

        options: dict[str, Any] = _BOOSTER | {"objective": "poisson" if _is_rate(target) else "l2"}
        if (count := len(target.classes)) > 2:
            options |= {"objective": "multiclass", "num_class": count}
        elif count:
            options["objective"] = "binary"

        def data(rows: Any) -> Any:
            return lightgbm.Dataset(x[rows], y[rows], weight=weight[rows])

        if group not in self._rounds:
            held = np.random.default_rng(0).permutation(len(y)) % 5 == 0
            held[np.unique(y, return_index=True)[1] if target.classes else y.argmax()] = False
            self._rounds[group] = 20
            if held.any():
                stop: Any = [lightgbm.early_stopping(20, verbose=False)]
                tried = lightgbm.train(options, data(~held), 400, [data(held)], callbacks=stop)
                self._rounds[group] = max(tried.best_iteration, 1)
                [self._variances[group]] = tried.best_score["valid_0"].values()
        return lightgbm.train(options, data(slice(None)), self._rounds[group])


def _is_rate(target: Target) -> bool:
    return target.outcome.is_count or target.likelihood == "tweedie"


def _with_ids(
    x: Floats, x_asked: Floats, task: Index, asked_task: Index, wanted: Floats
) -> tuple[Floats, Floats]:
    """Each task's mean target as a further column, cross-fitted on the training rows."""
    for column in wanted.T:
        encoder = TargetEncoder(target_type="continuous", cv=KFold(shuffle=True, random_state=0))
        x = np.column_stack([x, encoder.fit_transform(task[:, None], column)])
        x_asked = np.column_stack([x_asked, encoder.transform(asked_task[:, None])])
    return x, x_asked
