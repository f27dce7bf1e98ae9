"""Adapt on a user's batch, which may come twice, repeat earlier rows, or be in another unit."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polytask import checks
from polytask.encoding.cells import Cells
from polytask.encoding.clock import Clock
from polytask.encoding.copies import without_rows
from polytask.encoding.labelled import Labelled
from polytask.encoding.launches import without_prelaunch
from polytask.encoding.outliers import outliers, without_outliers
from polytask.encoding.periods import refuse_stray_date
from polytask.errors import warn
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.terms import Dynamic
from polytask.serving import periods, surprises
from polytask.serving.repeats import Repeats, Seen, rows_to_skip
from polytask.tables.table import listing


class Adapted(NamedTuple):
    fitted: Fitted
    tasks: list[str]  # of the batch
    n_rows: int
    n_skipped: int  # of those, that the model had already


def adapt(
    fitted: Fitted,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    discard: bool = False,
    repeats: Repeats | None = None,
    force: bool = False,
    learn: Callable[..., Fitted] | None = None,
) -> Adapted:
    """Learn a batch. With `discard`, it replaces what its tasks had; `force` skips the checks."""
    if repeats is not None:
        checks.one_of("repeats", repeats, ("skip", "learn"))
    weight = fitted.schema.weight if sample_weight is None else sample_weight
    fitted, data = fitted.read_labelled(X, y, weight)
    schema, data = fitted.schema, fitted.schema.with_targets(data)
    if schema.clock and not force:
        refuse_stray_date(data.table, schema.clock.name, _dates_so_far(fitted, schema.clock))
    encoded, before = schema.encode(data.table, data), fitted
    seen, count = Seen.of(fitted, data, encoded), len(encoded.rows)
    is_skipped = np.zeros(count, dtype=bool)
    if not discard:
        is_skipped = rows_to_skip(fitted, data, encoded, seen, repeats)
    elif (
        seen.is_replay.all()
        and (fitted.ledger.recall(encoded.ids).batches[:, 0] == seen.batch.digest).all()
        and (fitted.ledger.recall(encoded.ids).n_rows == seen.batch.count()).all()
    ):
        return Adapted(fitted, encoded.ids, count, 0)  # the same correction, once more
    if not is_skipped.all():
        data = without_rows(schema, data, encoded, is_skipped)
        fitted = (learn or checked_and_learnt)(fitted, data, discard=discard, force=force)
        ledger = before.ledger.without(set(encoded.ids)) if discard else before.ledger
        fitted = replace(
            fitted,
            ledger=ledger.recording(seen.batch, ~is_skipped),
            n_adapted=before.n_adapted + count - int(is_skipped.sum()),
            n_replaced=before.n_replaced + discard * sum(t in before.store for t in encoded.ids),
        )
    return Adapted(fitted, encoded.ids, count, int(is_skipped.sum()))


def _dates_so_far(fitted: Fitted, clock: Clock) -> Floats:
    """List dates from the model's first to its latest, about a step apart."""
    latest = fitted.latest(fitted.store.ids[:: 1 + len(fitted.store.ids) // 256])
    ends = clock.moments(np.array([-2, latest.max(initial=max(fitted.horizon, -2))]))
    steps = sum(np.ptp(moving.calendar.time(ends)) for moving in fitted.terms_of(Dynamic))
    return np.linspace(ends[0], ends[1], int(np.clip(steps, 9, 500)))


def checked_and_learnt(fitted: Fitted, data: Labelled, *, discard: bool, force: bool) -> Fitted:
    schema, are_series = fitted.schema, bool(fitted.terms_of(Dynamic))
    cells = Cells.of(schema, data, None)
    replaced = set(cells.ids * discard)
    is_known = np.array([task in fitted.store and not discard for task in cells.ids])[cells.task]
    if not force:  # a series doubts one far row by itself, and follows a run of them
        found = outliers(schema, data, may_be_typos=is_known & (not schema.clock))
        data = without_outliers(schema, data, found)
        surprises.check_refunds(schema, data)
        surprises.refuse_later_times(schema, data)
    if fitted.sums and data.table.n_rows:
        fitted, data, replaced = periods.summed(fitted, data, discard=discard)
    if are_series and data.table.n_rows:
        data = without_prelaunch(
            schema, data, lambda task: task in replaced or task not in fitted.store
        )
    if not data.table.n_rows:
        return fitted
    alone: frozenset[str] = frozenset()
    if not schema.targets.are_classes:
        predictive = fitted.with_conformal(()).predict(data.table, needs_spread=False)
        alone = surprises.surprising_tasks(fitted, data, predictive)
        if alone and not (force or discard or schema.clock):
            surprises.refuse_targets_in_other_units(data, predictive)
        if alone and replaced:  # rows that mend a task surprise only its own head
            as_new = fitted.for_new_tasks().with_conformal(()).predict(data.table)
            alone &= surprises.surprising_tasks(fitted, data, as_new)
    return _learnt(fitted, data, alone, replaced, checks_units=not (force or discard))


def _learnt(
    fitted: Fitted,
    data: Labelled,
    alone: frozenset[str],
    replaced: Collection[str],
    *,
    checks_units: bool,
) -> Fitted:
    """Learn the rows. A surprising task learns alone and last, so that it moves no other."""
    schema = fitted.schema
    encoded, are_series = schema.encode(data.table, data), bool(fitted.terms_of(Dynamic))
    if checks_units:
        surprises.refuse_inputs_in_other_units(fitted, data.table, encoded)
    if news := sorted(alone.difference(replaced)):
        warn(
            f"The new rows of the task(s) {listing(map(schema.key_of, news))} are far from "
            "anything the model expected. A series follows them if they last. Any other task adds "
            "them to its earlier rows, unless you pass replace=True (--replace)."
        )
    is_shared_shock = are_series and 2 * len(alone) > len(encoded.ids) > 1
    if is_shared_shock or not (schema.is_nested or fitted.crossings or are_series):
        alone = frozenset()
    fitted = fitted.with_term(fitted.grouped.isolating(alone, {*replaced} - alone, fitted.blend))
    if not are_series:  # a series is weighed by its own noise, once it has followed a change
        alone = fitted.grouped.isolated
    way = np.array([2 * (key in alone) + (key in replaced) for key in encoded.ids])
    for case in np.unique(way).tolist():
        part = encoded
        if (is_other := way[encoded.rows.task] != case).any():
            rows = without_rows(schema, data, encoded, is_other)
            part = schema.encode(rows.table, rows)
        if are_series:  # a filter minds the order of rows at one time
            part = part.take(np.lexsort((*part.rows.inputs[part.rows.input].T, *part.rows.y)))
        fitted = fitted.learn(part, discard=case % 2 == 1, alone=case >= 2)
    return fitted
