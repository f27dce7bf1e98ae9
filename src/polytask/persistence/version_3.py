"""Today's records, from those of format version 3."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polytask.encoding.targets import Extent, Target
from polytask.model.arrays import Index
from polytask.model.fitted import Fitted
from polytask.model.hashes import Hashes
from polytask.model.ledger import SAFE_BITS, Ledger
from polytask.model.store import HeadStore
from polytask.model.sums import Sums
from polytask.persistence.grid import GridMonotone
from polytask.tables.frames import as_table

_DIGEST_MASK = 2**16 - 1
_LEAST_TIES = 1e-4  # where the fit saw none
_REACH = 4.0  # deviations, within which the fit's targets are taken to lie


def _fitted(ledger: dict[str, Any], **fields: Any) -> Fitted:
    model, store = Fitted(ledger=Ledger(), **fields), ledger.get("store", HeadStore())
    records = store.recall(store.ids, np.zeros(22, np.uint32))
    n_rows, digests = records.T[:2]
    # The other entries were sketches, and digests of batches however small, which gave rows away.
    kept = ledger_of(
        model, ledger["unrepeated"], ledger["ties"], store.ids, n_rows, digests, _DIGEST_MASK
    )
    return upgraded(replace(model, ledger=kept))


def ledger_of(
    model: Fitted,
    unrepeated: Collection[str],
    ties: float,
    ids: Sequence[str],
    n_rows: Index,
    digests: Hashes,
    mask: Any,
) -> Ledger:
    """Build a ledger with each task's digest, unless its rows are few enough to guess."""
    clock, every = model.schema.clock, model.schema.timetable.every
    identity = "time" if clock and clock.name in unrepeated else "inputs" * bool(unrepeated)
    ties = ties or (_LEAST_TIES if model.blend.likelihood.is_continuous else 0.5)
    ledger = Ledger("totals" if every else identity, ties)
    if every or not ids:  # those digests were of sums, and not of the rows that are summed
        return ledger
    mask = (np.uint64(1) * mask) * (n_rows * -np.log2(ties) >= SAFE_BITS)
    is_partial = np.full(len(ids), identity != "time") & (bool(identity) | (mask == 0))
    digests = digests.astype(np.uint64) & mask
    entries = ledger.recall(ids)._replace(
        n_rows=n_rows, digest=digests, mask=mask, is_partial=is_partial
    )
    return ledger.keeping(ids, entries)


def upgraded(model: Fitted) -> Fitted:
    """Add the targets' extents, and an open period after the last one that was learnt."""
    schema, times, ids = model.schema, model.schema.timetable, model.store.ids
    targets = replace(schema.targets, columns=tuple(map(_with_extent, schema.targets.columns)))
    model = replace(model, schema=replace(schema, targets=targets))
    if not (times.every and schema.clock):
        return model
    last = schema.clock.moments(model.latest(ids).max(initial=model.horizon, keepdims=True))
    dates = as_table({times.columns[0]: (last * 86_400_000).round().astype("M8[ms]")})
    names = tuple(ids) if schema.task else ("",)
    totals = np.zeros((len(targets.columns), len(names), 1))
    return replace(
        model, sums=Sums(names, int(times.period(dates)[0]) + 1, totals, is_partial=True)
    )


def _with_extent(target: Target) -> Target:
    """Guess a target's extent from its scale. It counts as skewed, unless it had two signs."""
    if not target.outcome.is_continuous:
        return target
    low, middle, high = target.outcome.decode(np.array([-_REACH, 0, _REACH]), target.scale).tolist()
    is_skewed = not target.is_auto or target.bounds[0] >= 0
    return replace(target, extent=Extent(middle, (middle - low, high - middle), is_skewed))


BUILDERS: dict[str, Callable[..., Any]] = {
    "Fitted": _fitted,
    "Ledger": dict,
    "Monotone": GridMonotone,
}
