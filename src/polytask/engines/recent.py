"""In a very large panel, filter only as much of each series' past as improves its forecasts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polytask.encoding.clock import Clock
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.engines.base import Engine, Raw
from polytask.engines.dealing import looked_up, task_hashes
from polytask.model.arrays import Floats, Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.members import Member
from polytask.model.predictive import Predictive
from polytask.model.terms import Dynamic
from polytask.model.terms.base import Query
from polytask.tables.table import Table

_LONGEST = 800  # times: of daily rows, enough to see a year come round twice
_WINDOWS, _HELD = (112, 224, 448), 28  # steps
_TOLERANCE = 0.01  # of the squared error, which is half of that in the error itself


def latest_part(schema: Schema, sample: Labelled) -> Labelled:
    """Keep a sample's latest times, since a fit takes a turn of Python for each."""
    time = Clock.fit(sample.table, schema.timetable.columns[0]).read(sample.table)
    distinct = np.unique(time)
    is_on_grid = len(time) > 4 * len(distinct)
    return sample.take(np.flatnonzero(time >= distinct[-_LONGEST:][0])) if is_on_grid else sample


def shortest_window(bare: Fitted, sample: Encoded) -> int | None:
    """Find the fewest steps from which the sample's last ones are forecast as well as from all."""
    rows, step = sample.rows, _steps(bare, sample.rows.time)
    age = rows.blocks.largest(step)[rows.task] - step - _HELD
    if bare.schema.targets.are_classes or bare.schema.is_stacked or np.median(age) < _WINDOWS[0]:
        return None
    # The sample also has stray rows of other series, which would say nothing of a window.
    n_recent = np.bincount(rows.task, (age >= 0) & (age < _WINDOWS[0]))[rows.task]
    asked = sample.take((age < 0) & (n_recent >= np.median(n_recent) / 2))
    # The members have trained on these rows, and would favour the whole past that they saw.
    bare = replace(bare, terms=tuple(term for term in bare.terms if not isinstance(term, Member)))
    y = np.array(
        [
            t.outcome.decode(each, t.scale)
            for t, each in zip(bare.schema.targets.columns, asked.rows.y, strict=True)
        ]
    )

    def errors(window: float) -> Floats:
        model = bare.absorb(sample.take((age >= 0) & (age < window)), alone=True)
        missed = Predictive(Query(model, asked, needs_spread=False)).mean() - y
        return np.asarray(asked.rows.blocks.total(asked.rows.observed * missed**2) + 1e-12)

    whole = errors(np.inf)
    # Each series counts equally, unless it has hardly any error.
    weight = 1 / (whole + np.median(whole, 1, keepdims=True) / 10)
    for window in _WINDOWS:
        excess = (weight * (errors(window) - whole)).mean(0) / (weight * whole).mean()
        if excess.mean() - excess.std() / len(excess) ** 0.5 <= _TOLERANCE:
            return window
    return None


def _steps(model: Fitted, time: Floats) -> Floats:
    assert model.schema.clock is not None
    return model.terms_of(Dynamic)[0].calendar.time(model.schema.clock.moments(time))


@dataclass(frozen=True)
class Recent:
    """A test of whether rows are among the latest of their series."""

    model: Fitted
    starts: dict[int, float]  # by each series' hash

    @classmethod
    def of(cls, engine: Engine, model: Fitted, window: int) -> Recent:
        ends = pl.DataFrame(schema={"series": pl.UInt64, "step": pl.Float64})
        for found in engine.map(partial(_ends, cls(model, {}))):
            ends = pl.concat([ends, found]).group_by("series").max()
        return cls(model, dict(ends.with_columns(pl.col("step") - window).rows()))

    def placed(self, table: Table) -> tuple[np.ndarray, Floats]:
        schema = self.model.schema
        assert schema.clock is not None
        time = schema.clock.read(schema.timetable.as_dates(table.with_habits(schema.habits)))
        return task_hashes(table, schema.stated_task)[1], _steps(self.model, time)

    def __call__(self, table: Table) -> Mask:
        dated = np.flatnonzero(table[self.model.schema.timetable.columns[0]].is_not_null())
        (series, step), found = self.placed(table.take(dated)), np.zeros(table.n_rows, dtype=bool)
        found[dated] = step > looked_up(series, self.starts, np.inf)
        return found


def _ends(recent: Recent, whole: Raw) -> pl.DataFrame:
    table = whole.usable().table
    series, step = recent.placed(table) if table.n_rows else (np.zeros(0, np.uint64), np.zeros(0))
    return pl.DataFrame({"series": series, "step": step}).group_by("series").max()
