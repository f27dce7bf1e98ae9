"""Answers about whole tables, a chunk at a time, so that only the answers take memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from polytask.errors import warn, warn_if_mostly_unseen
from polytask.model.arrays import Floats, Mask
from polytask.model.fitted import Fitted
from polytask.model.predictive import Predictive
from polytask.model.store import in_chunks
from polytask.model.terms.base import CHUNK_SCORES
from polytask.serving.notices import novelties
from polytask.tables import limits, streams
from polytask.tables.frames import row_chunks
from polytask.tables.ids import with_known_ids
from polytask.tables.reading import matching
from polytask.tables.streams import Stream
from polytask.tables.table import Table


def read_chunks(fitted: Fitted, X: Any, *, features_only: bool = False) -> Iterator[Table]:
    if stream := Stream.open(X):
        return (fitted.read(chunk, features_only=features_only) for chunk in stream.chunks())
    return row_chunks(fitted.read(X, features_only=features_only), streams.SHARD_ROWS)


def answer(
    fitted: Fitted,
    X: Any,
    question: Callable[[Predictive], NDArray[Any]],
    *,
    needs_spread: bool = False,
    warns_of: Collection[str] = ("inputs", "tasks"),
    n_answers: int = 1,
) -> Annotated[NDArray[Any], "rows targets? ..."]:
    """Answer a question about a table, in chunks.

    There is an axis for targets only if y had one.
    """
    parts, n_unseen, size = [], 0, 0
    notices: dict[str, str] = {}
    for table in read_chunks(fitted, X):
        limits.check_answers(size := size + table.n_rows, n_answers)
        predictive = fitted.predict(table, needs_spread=needs_spread)
        n_unseen, notices = n_unseen + predictive.n_unseen, novelties(predictive, table) | notices
        found = np.moveaxis(question(predictive), -1, 0)
        parts.append(found if fitted.schema.targets.wide else found[:, 0])
    answers = np.ascontiguousarray(np.concatenate(parts))
    for notice in notices.values() if "inputs" in warns_of else ():
        warn(notice)
    if "tasks" in warns_of and fitted.store.segments:
        warn_if_mostly_unseen(n_unseen / len(answers))
    return answers


def announced(fitted: Fitted, X: Any) -> Predictive:
    """Predict the whole table at once, with a warning for each way in which its inputs are new."""
    predictive = fitted.predict(table := fitted.read(X))
    for notice in novelties(predictive, table).values():
        warn(notice)
    return predictive


def represent(fitted: Fitted, table: Table) -> Annotated[Floats, "rows outputs 1+kept"]:
    """Compute the shared mean, then the features, strongest first."""
    weights = np.pad(fitted.directions, ((0, 0), (1, 0), (1, 0)))
    weights[:, 0, 0] = 1
    return project(fitted, table, weights)


def project(
    fitted: Fitted, table: Table, weights: Annotated[Floats, "outputs 1+features k"]
) -> Annotated[Floats, "rows outputs k"]:
    """Multiply the mean and all features by `weights`, in the targets' unit if they share one."""
    weights = weights * score_unit(fitted)
    inputs = fitted.schema.encoder.encode(table).inputs
    chunks = in_chunks(inputs, max(CHUNK_SCORES // len(weights), 32))
    return np.concatenate([(fitted.blend.represent(x) @ weights).swapaxes(0, 1) for x in chunks])


def head_means(fitted: Fitted, ids: Sequence[str]) -> Annotated[Floats, "outputs 1+features tasks"]:
    """Give these tasks' heads, as weights for `project`."""
    parts = [
        fitted.blend.joined_heads(fitted.recall(some), continuous_heads(fitted, some))
        for some in in_chunks(ids)
    ]
    return np.concatenate(parts, -1)


def continuous_heads(fitted: Fitted, ids: Sequence[str]) -> Annotated[Mask, "outputs|1 tasks|1"]:
    outcomes = {target.name: target.outcome for target in fitted.schema.targets.columns}
    if fitted.schema.targets_are_tasks:
        return np.array([[outcomes[name].is_continuous for name in ids]])
    flags = [[each.is_continuous] for each in outcomes.values() for _ in range(each.n_outputs)]
    return np.array(flags[: fitted.blend.layout.outputs])


def score_unit(fitted: Fitted) -> float:
    units = {target.scale.spread for target in fitted.schema.targets.columns}
    return units.pop() if len(units) == 1 else 1.0


def _of_ids(fitted: Fitted, table: Table, mean: Floats) -> list[Floats]:
    """Add the effects of the crossed ids that the table has to `mean`, and give their features."""
    found = []
    for column, crossing in zip(fitted.schema.crossed, fitted.crossings, strict=True):
        if crossing.embedding and not column.of_targets and matching(column.name, table.names):
            own = (
                table
                if column.is_category
                else with_known_ids(table, [column.name], crossing.store.__contains__)
            )
            ids, code = column.read(own)
            points = score_unit(fitted) * crossing.placed(ids)[:, code].swapaxes(0, 1)
            mean += points[..., :1]
            found.append(points[..., 1:])
    return found


def represent_with_ids(fitted: Fitted, table: Table) -> Annotated[Floats, "rows outputs 1+k"]:
    points = represent(fitted, table)
    return np.concatenate([points, *_of_ids(fitted, table, points[..., :1])], -1)
