"""Adapt on a user's batch, which may come twice, repeat earlier rows, or be in another unit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polytask.encoding.copies import describe, spare_rows, without_rows, without_wild
from polytask.encoding.periods import refuse_mistyped_years
from polytask.encoding.schema import Labelled
from polytask.errors import PolytaskError, warn
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.terms import Dynamic
from polytask.serving.replays import Replays
from polytask.serving.surprises import Surprises, refuse_inputs_in_other_units
from polytask.tables.ids import key_of
from polytask.tables.table import listing

_SPAN = 3.0  # deviations before its mean, by which the fit's past has surely begun


class Adapted(NamedTuple):
    fitted: Fitted
    n_skipped: int  # rows that the model had already


def adapt(fitted: Fitted, data: Labelled, *, discard: bool) -> Adapted:
    """With `discard`, the rows replace what their tasks had."""
    if (clock := fitted.schema.clock) and np.isfinite(fitted.horizon):
        refuse_mistyped_years(
            data.table, clock.name, clock.moments(np.array([-_SPAN, fitted.horizon])).tolist()
        )
    replays = Replays.of(fitted, data)
    if discard:
        return Adapted(fitted if replays.is_last_batch else _replaced(replays), 0)
    seen, encoded = replays.find(), replays.encoded
    if seen.share:
        raise PolytaskError(
            f"About {min(seen.share, 1):.0%} of these are rows that the model has learnt from, but "
            "it cannot tell which, and would count them twice. Nothing was learnt. Give only the "
            "new rows, or all the rows of these tasks. To correct or complete earlier rows, give "
            "all of their tasks' rows with replace=True (--replace)."
        )
    task, had = encoded.rows.task, replays.entries.n_rows
    # Where all of a task's earlier rows are among the new ones, it may as well start afresh.
    is_skipped, restarts = seen.rows, seen.is_unsorted
    if n_skipped := int(is_skipped.sum() + had[restarts].sum()):
        warn(_describe_skipped(n_skipped, len(task), is_series=bool(fitted.terms_of(Dynamic))))
    if is_skipped.all():
        return Adapted(fitted, n_skipped)

    if (is_spare := spare_rows(fitted.schema, data, encoded.rows) & ~is_skipped).any():
        warn(describe(int(is_spare.sum()), len(is_spare)))
    new = replays
    if (is_left_out := is_skipped | is_spare).any():
        new = Replays.of(fitted, without_rows(fitted.schema, data, encoded, is_left_out))
    refuse_inputs_in_other_units(fitted, new.data.table, new.encoded)
    n_old = {encoded.ids[i]: int(had[i]) for i in np.flatnonzero(restarts)}
    surprises = _surprises(new, n_old)
    surprises.refuse_other_units()
    if surprises.wild is not None:
        new = Replays.of(fitted, without_wild(fitted.schema, new.data, surprises.wild))
    learnt = _learnt(fitted, new.data, new.encoded, surprises, set(n_old))
    ledger = fitted.ledger.recording(replays.batch, ~is_skipped, seen.is_whole)
    return Adapted(replace(learnt, ledger=ledger), n_skipped)


def _ties_tasks(fitted: Fitted) -> bool:
    """Whether one task's rows can move another's answers."""
    return bool(fitted.schema.is_nested or fitted.crossings or fitted.terms_of(Dynamic))


def _replaced(replays: Replays) -> Fitted:
    fitted, data, encoded = replays.fitted, replays.data, replays.encoded
    surprises = Surprises()
    if _ties_tasks(fitted):
        # Rows that mend a task surprise only its own head, and a large task only the prior.
        as_new = _surprises(Replays(fitted.for_new_tasks(), data, encoded))
        tasks = as_new.tasks and as_new.tasks & (
            _surprises(replays).tasks | fitted.grouped.isolated
        )
        surprises = Surprises(tasks, as_new.off_scale & tasks)
    learnt = _learnt(fitted, data, encoded, surprises, set(encoded.ids))
    ledger = fitted.ledger.blanked(encoded.ids).recording(replays.batch)
    return replace(learnt, ledger=ledger)


def _surprises(replays: Replays, n_old: Mapping[str, int] = {}) -> Surprises:
    """New tasks whose values are of an ordinary size cannot surprise, which saves a prediction."""
    fitted, rows = replays.fitted, replays.encoded.rows
    ordinary = 4 * np.where(fitted.blend.likelihood.continuous(rows), 1, np.exp(rows.offset) + 1)
    is_any_known = any(task in fitted.store for task in replays.encoded.ids)
    if not (is_any_known or _ties_tasks(fitted) or (abs(rows.y) > ordinary).any()):
        return Surprises()
    return Surprises.of(fitted, replays.data, replays.predictive, n_old)


def _learnt(
    fitted: Fitted, data: Labelled, encoded: Encoded, surprises: Surprises, replaced: set[str]
) -> Fitted:
    """A surprising task learns alone, after the others."""
    if news := sorted(surprises.tasks - replaced):
        warn(
            f"The new rows of the task(s) {listing(map(key_of, news))} are far from anything the "
            "model expected, and will move their predictions a long way. If a task has changed "
            "for good, give its recent rows with replace=True (--replace)."
        )
    alone = surprises.tasks if _ties_tasks(fitted) else frozenset()
    are_series = bool(fitted.terms_of(Dynamic))
    if are_series and 2 * len(alone) > len(encoded.ids) > 1:  # a shock that all series share
        alone = surprises.off_scale
    fitted = fitted.with_term(fitted.grouped.isolating(alone, replaced - alone, fitted.blend))
    if not are_series:  # a series is weighed by its own noise, once it has followed a change
        alone = fitted.grouped.isolated
    way = np.array([2 * (key in alone) + (key in replaced) for key in encoded.ids])
    for case in np.unique(way).tolist():
        part = encoded
        if (is_other := way[encoded.rows.task] != case).any():
            rows = without_rows(fitted.schema, data, encoded, is_other)
            part = fitted.schema.encode(rows.table, rows)
        fitted = fitted.learn(part, discard=case % 2 == 1, alone=case >= 2)
    return fitted


def _describe_skipped(n_skipped: int, n_rows: int, *, is_series: bool) -> str:
    known_by = ", or whose times it has" * is_series
    return (
        f"Skipped {n_skipped:,} of {n_rows:,} row(s) that the model has already{known_by}. To "
        "correct earlier rows, give all of their task's rows with replace=True (--replace)."
    )
