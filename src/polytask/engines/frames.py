"""Predictions beside their rows, in the caller's kind of frame."""

from __future__ import annotations

from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from polytask.engines.dealing import Deal
from polytask.engines.merging import Stores, parcels_of, task_stores, with_records
from polytask.engines.opening import cluster_of
from polytask.errors import warn
from polytask.model.fitted import Fitted
from polytask.model.members.windows import Windowed
from polytask.serving.answers import read_chunks
from polytask.serving.columns import Wanted, prediction_columns
from polytask.serving.notices import novelties
from polytask.tables import streams
from polytask.tables.frames import as_table

SHIPPED_BYTES = 64_000_000  # of heads, beyond which rows go to their heads, and not the reverse


def predict_frame(fitted: Fitted, X: Any, wanted: Wanted) -> Any:
    cluster = cluster_of(X)
    frame: Any = X if cluster else nw.from_native(X, pass_through=True)
    if not (cluster or isinstance(frame, nw.DataFrame | nw.LazyFrame)):
        table = as_table(X, wanted=fitted.schema.needed)
        frame = nw.from_native(X := pl.DataFrame({name: table[name] for name in table.names}))
    names = frame.collect_schema() if isinstance(frame, nw.LazyFrame) else frame.columns
    empty = _empty(fitted, wanted, set(map(str, names)))
    # A forecast reads the known columns of the step before, so a series' rows must come together.
    reads_rows = any(isinstance(term, Windowed) and len(term.columns) for term in fitted.terms)
    if cluster:
        size = sum(part.records.nbytes for store in task_stores(fitted) for part in store.segments)
        if not (fitted.schema.task and (reads_rows or size > SHIPPED_BYTES)):
            return cluster.extended(X, partial(_answers, fitted, wanted, empty), empty, None, ())
        # The rows cannot be counted lazily, so they are taken to be as many as the model has had.
        n_rows = sum(part.records[:, -2].sum() for part in fitted.store.segments)
        deal = Deal(
            fitted.schema.stated_task,
            int(max(n_rows // streams.SHARD_ROWS, size // SHIPPED_BYTES)) + 1,
        )
        answer = partial(_answers, fitted.for_new_tasks(), wanted, empty)
        return cluster.extended(X, answer, empty, deal, parcels_of(fitted, deal))
    if isinstance(X, pl.LazyFrame):
        return X.map_batches(
            lambda part: part.hstack(_answers(fitted, wanted, empty, part) if len(part) else empty),
            schema={**X.collect_schema(), **empty.schema},
            streamable=not reads_rows,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=not reads_rows,
        )
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    found = _answers(fitted, wanted, empty, frame.to_native())
    columns = (nw.new_series(c.name, c.to_numpy(), backend=frame.implementation) for c in found)
    return frame.with_columns(*columns).to_native()


def _empty(fitted: Fitted, wanted: Wanted, taken: set[str]) -> pl.DataFrame:
    """Make the answers' columns, with no rows, under names that the frame does not use."""
    targets = fitted.schema.targets
    each: dict[str, Any] = {"prediction": np.zeros(0)}
    if targets.are_classes:
        each = {"prediction": pl.Series(targets.classes.tolist())[:0]}
        each |= {f"probability_{label}": np.zeros(0) for label in targets.classes}
    else:
        each |= wanted.columns(lambda levels: np.zeros((len(levels), 0)), np.zeros)
    found = {}
    for target in targets.names:
        for name, values in each.items():
            name = f"{target}_" * targets.wide + name
            while name in taken:
                name += "_new"
            found[name] = values
    return pl.DataFrame(found)


def _answers(
    fitted: Fitted, wanted: Wanted, empty: pl.DataFrame, X: Any, parcel: Stores | None = None
) -> pl.DataFrame:
    fitted, parts, notices = (
        with_records(fitted, parcel) if parcel else fitted,
        [],
        dict[str, str](),
    )
    for table in read_chunks(fitted, X):
        notices = novelties(predictive := fitted.predict(table), table) | notices
        columns = prediction_columns(fitted.schema.targets, predictive, wanted)
        found = [values for name, values in columns.items() if not name.endswith("task_rows")]
        parts.append(pl.DataFrame(found, empty.schema, orient="col"))
    for notice in notices.values():
        warn(notice)
    return pl.concat(parts)
