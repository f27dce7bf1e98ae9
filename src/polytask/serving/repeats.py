"""Which rows of a batch a model has learnt already."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from polytask.encoding.identities import batch_of, repeated_rows
from polytask.encoding.labelled import Labelled
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.ledger import Batch
from polytask.model.terms import Dynamic
from polytask.tables.table import first

Repeats = Literal["skip", "learn"]


class Seen(NamedTuple):
    batch: Batch
    is_known: Mask  # by its key or its time
    is_replay: Mask  # by a digest
    is_suspect: Mask  # by its inputs alone, which a replicate would have too

    @classmethod
    def of(cls, fitted: Fitted, data: Labelled, encoded: Encoded) -> Seen:
        ledger, schema = fitted.ledger, fitted.schema
        batch = batch_of(schema, ledger.identity, data, encoded)
        matches = ledger.has_identity(batch)
        none = np.zeros_like(matches)
        if ledger.identity in ("time", "inputs") and not schema.timetable.every:
            matches |= repeated_rows(data, encoded, batch)
        if ledger.identity == "time" and batch.identity is None:
            is_zero = (data.values == 0).all(0)[encoded.row] & (not schema.targets.are_classes)
            for moving in fitted.terms_of(Dynamic):
                matches |= moving.has_rows_at(fitted, encoded, is_zero)
        if ledger.identity in ("key", "time"):
            return cls(batch, matches, none, none)
        is_replay = ledger.replays(batch, matches)
        # A day's identity holds its amounts, so it is a digest where those vary enough.
        is_day = schema.clock and not (schema.clock.moments(batch.time) % 1).any()
        if ledger.identity == "totals" and is_day and matches.any():
            is_replay |= matches & ledger.is_unguessable(batch.target[matches])
        return cls(batch, none, is_replay, matches & ~is_replay)


def rows_to_skip(
    fitted: Fitted, data: Labelled, encoded: Encoded, seen: Seen, repeats: Repeats | None
) -> Mask:
    """Say how many there are, and refuse if it takes `repeats` to tell."""
    if repeats == "learn":
        is_skipped = seen.is_known
    else:
        is_skipped = seen.is_known | seen.is_replay | seen.is_suspect
        _refuse_untraced(fitted, seen.batch, is_skipped)
    if repeats is None and seen.is_suspect.any():
        row = data.table.row_number(encoded.row[first(seen.is_suspect)])
        raise PolytaskError(
            f"{seen.is_suspect.sum():,} of {len(is_skipped):,} row(s), first row {row}, have the "
            "same task and inputs as an earlier row. Nothing was learnt. Pass repeats='skip' "
            "(--repeats skip) if they were sent twice, or repeats='learn' if they are new "
            "measurements. A model that is fitted with key= (--key) can tell by itself."
        )
    if is_skipped.any():
        way_out = (
            "If they are new rows with the same values, pass repeats='learn' (--repeats learn), "
            "or fit with key= or a column of dates. "
        )
        warn(
            f"Skipped {is_skipped.sum():,} of {len(is_skipped):,} row(s) that the model has "
            f"already. {way_out * bool(seen.is_replay.any())}To correct earlier rows, give all of "
            "their task's rows with replace=True (--replace)."
        )
    return is_skipped


def _refuse_untraced(fitted: Fitted, batch: Batch, is_skipped: Mask) -> None:
    """Refuse a history that is longer than the model's, where earlier rows left no trace."""
    entries = fitted.ledger.recall(batch.ids)
    is_longer = (batch.count() > entries.n_rows) & (batch.count(is_skipped) < entries.n_rows)
    if 2 * np.sum(is_longer & (entries.is_partial > 0)) > np.sum(entries.n_rows > 0):
        raise PolytaskError(
            "These rows outnumber those that their tasks have, and the model cannot tell whether "
            "they include them. Nothing was learnt. If they do, pass replace=True (--replace) "
            "once; if they are all new, pass repeats='learn' (--repeats learn)."
        )
