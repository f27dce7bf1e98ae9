"""Today's records, from those of format version 2."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from polytask.encoding.features.columns import NumberColumn
from polytask.model.heads.store import HeadStore
from polytask.serving.fitted import Fitted
from polytask.serving.ledger import ROW_BITS, Ledger

_KEPT_HASHES = 16  # the least of each task's rows
_MOSTLY_DISTINCT = 0.8


def fitted(sketches: HeadStore | None = None, **fields: Any) -> Fitted:
    model = Fitted(**fields)
    ledger = Ledger(unrepeated=_unrepeated(model))
    # Today's hashes also cover a row's time and crossed ids, so those models' cannot be matched.
    if sketches and sketches.segments and not (model.schema.clock or model.schema.crossed):
        ledger = _with_sketches(ledger, sketches, model)
    return replace(model, ledger=ledger)


def _unrepeated(model: Fitted) -> tuple[str, ...]:
    names = [
        column.name
        for column, profile in zip(model.schema.encoder.columns, model.profiles, strict=False)
        if isinstance(column, NumberColumn)
        and not profile.is_of_tasks
        and profile.n_distinct >= _MOSTLY_DISTINCT * profile.n_independent
    ]
    if model.drift and model.schema.clock and (ids := model.store.ids[:256]):
        level, n_rows = model.drift.ladders[0][0], model.recall(ids).n_rows[0, 0]
        times = level.recall(ids)[1][0]
        n_times = np.isfinite(times).sum(1)
        n_steps = np.where(np.isfinite(times), times, -np.inf).max(1) - times[:, 0] + 1
        may_be_thinned = n_times > level.n_knots // 2
        if np.all(n_rows <= np.maximum(n_times, n_steps * may_be_thinned)):
            names.append(model.schema.clock.name)
    return tuple(names)


def _with_sketches(ledger: Ledger, sketches: HeadStore, model: Fitted) -> Ledger:
    """The whole hashes give rows away, so only a few bits of each are kept."""
    ids = sketches.ids
    hashes = sketches.recall(ids, np.full(_KEPT_HASHES, np.inf))
    chunks = (ids[start : start + 512] for start in range(0, len(ids), 512))
    n_rows = np.concatenate([model.recall(some).n_rows[0].max(0) for some in chunks]).astype(int)
    # A task with more rows than hashes had all those below its last.
    last = np.where(n_rows > _KEPT_HASHES, np.minimum(hashes[:, -1], 2**ROW_BITS), 2**ROW_BITS)
    halvings = np.ceil(ROW_BITS - np.log2(last + 1.0)).astype(int)
    task, place = np.nonzero(np.isfinite(hashes))
    rows = hashes[task, place].astype(np.uint64)
    entries = ledger.recall(ids).with_rows(task, rows)._replace(halvings=halvings)
    sketch = entries.sketch_of(task, rows)
    return ledger.keeping(ids, entries._replace(n_rows=n_rows, n_sketched=n_rows, sketch=sketch))
