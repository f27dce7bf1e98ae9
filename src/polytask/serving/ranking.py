"""Each task's best ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polytask import checks
from polytask.encoding.features.columns import DateColumn, NumberColumn
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.fitted import Fitted
from polytask.model.predictive import Predictive
from polytask.model.store import in_chunks
from polytask.serving.embedding import known_ids, resolved
from polytask.serving.joining import joined
from polytask.tables.frames import as_table
from polytask.tables.ids import as_known, parts_of, read_ids, typed_ids
from polytask.tables.reading import matching
from polytask.tables.table import Table, listing

_ANSWERS = ("prediction", "lower", "upper")
_PAIRS = 200_000  # in memory at once
_SHORTLIST = (
    100  # ids beyond those asked for, since an id's uncertainty can lift its expected value
)


def rank(
    fitted: Fitted, tasks: Any, column: str, n: int, X: Any, exclude: Any, level: float
) -> pl.DataFrame:
    schema, count = fitted.schema, checks.count("n", n)
    column, known = resolved(fitted, column), None if X is None else as_table(X)
    # Whichever id was called the task, the other can be ranked for it.
    owners = [c.name for c in schema.crossed[:1]] if column in schema.task else list(schema.task)
    if schema.are_crossed and column in schema.task:
        owners = [name for name in schema.task if name != column]
    if not owners or column in owners:
        raise PolytaskError(f"The model has no other column of ids to rank {column!r} for.")
    if schema.targets.wide and not (schema.targets_are_ids and column == schema.crossed[0].name):
        raise PolytaskError("A ranking needs a model of one target.")
    keys, ids = _keys(fitted, tasks, owners), known_ids(fitted, column)
    if known is not None and matching(column, known.names):
        ids = tuple(_spelt(fitted, known, column)[0])
    further = [name for name in schema.needed if name not in (*owners, column)]
    now = _present(
        fitted, [name for name in further if not (known and matching(name, known.names))]
    )
    further = [
        name for name in further if name not in (*now, *schema.timetable.columns[1:] * bool(now))
    ]
    if further and (known is None or not all(matching(name, known.names) for name in further)):
        raise PolytaskError(
            f"The model also reads {listing(further, most=20)}. Give them in X (--with), for each "
            f"{column!r}, for each task, or in one row for all."
        )
    if not (keys and ids):
        raise PolytaskError(f"There is no task to rank for, or no {column!r} to rank.")
    barred, found = _pairs(fitted, exclude, owners, column, keys, ids), []
    for some in in_chunks(np.arange(len(keys)), max(_PAIRS // len(ids), 1)):
        names = [keys[i] for i in some]
        is_open = np.ones((len(some), len(ids)), dtype=bool)
        first, last = np.searchsorted(barred[0], [some[0], some[-1] + 1])
        is_open[barred[0, first:last] - some[0], barred[1, first:last]] = False
        if X is None and column not in schema.task:
            is_open &= _shortlist(fitted, names, column, is_open, count + _SHORTLIST)
        owner, item = np.nonzero(is_open)
        pairs = pl.DataFrame(list(map(parts_of, names)), owners, orient="row")[owner]
        pairs = pairs.with_columns(pl.Series(column, [ids[i] for i in item.tolist()], pl.String))
        asked = pairs.with_columns(pl.lit(cell).alias(name) for name, cell in now.items())
        answers = _answers(fitted, asked, known, further, level) if len(item) else np.zeros((3, 0))
        ends = (pl.Series(*each, pl.Float64) for each in zip(_ANSWERS, answers, strict=True))
        order = np.lexsort((-answers[0], owner))
        place = np.arange(len(order)) - np.searchsorted(owner, owner)
        found.append(pairs.with_columns(ends)[order[place < count]])
    first_columns = [name for name in schema.stated_task if name in owners]
    return typed_ids(
        pl.concat(found).select(*first_columns, pl.exclude(first_columns)), schema.id_types
    )


def _present(fitted: Fitted, names: Sequence[str]) -> dict[str, Any]:
    """Find the latest value that the model has seen in each of the columns that tells the time."""
    schema, found = fitted.schema, dict[str, Any]()
    for column, top in zip(schema.encoder.columns, fitted.domain.limits[1], strict=True):
        if column.name in names and isinstance(column, DateColumn):
            found[column.name] = np.round(column.scale.inverse(top) * 86_400_000).astype("M8[ms]")
        elif (
            column.name in names
            and isinstance(column, NumberColumn)
            and (column.name in schema.timetable.columns or "timestamp" in column.name.lower())
        ):
            found[column.name] = float(column.unbent(column.scale.inverse(top)))
    return found


def _keys(fitted: Fitted, tasks: Any, owners: Sequence[str]) -> list[str]:
    """Read task keys from one id, several, or a table that has their columns.

    None stands for all.
    """
    if tasks is None:
        are_tasks = tuple(owners) == fitted.schema.task
        return fitted.store.ids if are_tasks else [*known_ids(fitted, owners[0])]
    if isinstance(tasks, Table) or hasattr(tasks, "columns"):
        ids, code = read_ids(as_table(tasks), owners[:: -1 if fitted.schema.is_swapped else 1])
        tasks = [parts_of(ids[i]) for i in code.tolist()]
    keys = fitted.task_ids(tasks, len(owners))
    if any(len(parts_of(key)) != len(owners) for key in keys):
        raise PolytaskError(f"Each task needs a value for each of {listing(owners)}.")
    return keys


def _spelt(fitted: Fitted, table: Table, column: str) -> tuple[list[str], Index]:
    """Read a column's ids as the model spells them."""
    own = [c for c in fitted.schema.crossed if c.name == column and not c.of_targets]
    ids, code = own[0].read(table) if own else read_ids(table, [column])
    is_known = set(known_ids(fitted, column)).__contains__
    return [as_known(each, is_known) for each in ids], code


def _pairs(
    fitted: Fitted,
    exclude: Any,
    owners: Sequence[str],
    column: str,
    keys: Sequence[str],
    ids: Sequence[str],
) -> Index:
    """Find the positions among `keys` and `ids` of a table's pairs, sorted by the first."""
    if exclude is None:
        return np.zeros((2, 0), dtype=np.intp)
    table, found = as_table(exclude), []
    for among, (names, code) in (
        (keys, read_ids(table, owners)),
        (ids, _spelt(fitted, table, column)),
    ):
        place = {name: i for i, name in enumerate(among)}
        found.append(
            np.array([place.get(as_known(n, place.__contains__), -1) for n in names])[code]
        )
    return np.unique(np.array(found)[:, np.min(found, 0) >= 0], axis=1)


def _shortlist(fitted: Fitted, tasks: list[str], column: str, is_open: Any, count: int) -> Any:
    """Shortlist each task's best ids by one matrix product, if the model reads nothing else."""
    crossing = next((each for each in fitted.crossings if each.name == column), None)
    if not crossing or count >= is_open.shape[1] or fitted.blend.layout.outputs > 1:
        return is_open
    if fitted.schema.encoder.columns or fitted.schema.targets_are_ids:
        return is_open
    weights, blend = np.ones((len(tasks), 1)), fitted.blend
    if crossing.embedding:
        is_continuous = np.array([[fitted.schema.targets.outcomes[0].is_continuous]])
        solved = blend.heads.solve(fitted.recall(sorted(tasks)), is_continuous)
        weights = np.hstack([weights, blend.tastes(solved)[0, np.argsort(tasks).argsort()]])
    scores = np.where(is_open, weights @ crossing.coordinates[0].T, -np.inf)
    return scores >= np.partition(scores, -count)[:, -count, None]


def _answers(
    fitted: Fitted,
    pairs: pl.DataFrame,
    known: Table | None,
    further: list[str],
    level: float,
) -> Floats:
    table = as_table(pairs)
    if not fitted.schema.targets_are_ids:
        table = joined(table, known, further) if known and further else table
        return _with_limits(fitted.predict(fitted.read(table)), level)[0]
    _, first, owner = np.unique(read_ids(table, fitted.schema.task)[1], True, True)
    table = table.take(first)
    table = joined(table, known, further) if known and further else table
    place = {name: i for i, name in enumerate(fitted.schema.targets.names)}
    target = [place[name] for name in pairs[fitted.schema.crossed[0].name]]
    return _with_limits(fitted.predict(fitted.read(table)), level)[target, :, owner].T


def _with_limits(predictive: Predictive, level: float) -> Floats:
    """Predict with limits: (targets, 3, rows).

    Classes are ranked by the probability of the last.
    """
    targets = predictive.query.model.schema.targets
    if not targets.are_classes:
        return np.concatenate([predictive.mean()[:, None], predictive.interval(level)], 1)
    if predictive.marginals[0].outcome.n_outputs > 1:
        raise PolytaskError("A ranking needs numbers, two classes or ordered grades.")
    return np.concatenate([predictive.chances()[:, -1:], predictive.band(level)[:, -1]], 1)
