"""Adapt on a Dask or Spark frame: each shard is a batch, and meets only its own tasks' heads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.engines.base import Engine, Raw, joined
from polytask.engines.dealing import Deal
from polytask.engines.merging import Change, Stores, merged, parcels_of, paths_of, with_records
from polytask.engines.sampling import Sizes
from polytask.errors import PolytaskError, collecting_warnings
from polytask.model.arrays import Mask
from polytask.model.fitted import Fitted
from polytask.serving import adapting
from polytask.tables.ids import read_ids
from polytask.tables.table import Table


def adapt(
    engine: Engine, fitted: Fitted, weight: str | None, *, discard: bool, **options: Any
) -> Fitted:
    schema = fitted.schema
    are_series = bool(schema.clock and not schema.timetable.every)
    deal = Sizes.of(engine, schema.stated_task).deal(schema.key, are_series=are_series)
    parcels = parcels_of(fitted, deal)

    def learnt(deal: Deal) -> Iterator[tuple[Change, list[Labelled]]]:
        bare = replace(fitted.for_new_tasks(), trained=())
        return filter(
            None,
            engine.map(
                partial(_adapted, bare, weight, options | {"discard": discard}), deal, parcels
            ),
        )

    if are_series and deal.count > 1:  # one shard extends the common paths, which all then follow
        with collecting_warnings():
            for change, _ in learnt(replace(deal, keeps=partial(_is_in_first, deal))):
                fitted = with_records(fitted, paths_of(fitted, change))
    changes, sums = zip(*learnt(deal), strict=True)
    fitted = merged(fitted, changes, discard=discard)
    if parts := [part for each in sums for part in each]:
        # A period closes for all series at once, so their sums are learnt together.
        data = Labelled(
            joined([part.table for part in parts]), np.hstack([part.values for part in parts])
        )
        fitted = adapting.checked_and_learnt(fitted, data, discard=discard, force=True)
    return fitted


def _is_in_first(deal: Deal, table: Table) -> Mask:
    return deal(table) == 0


def _adapted(
    bare: Fitted, weight: str | None, options: dict[str, Any], whole: Raw, parcel: Stores
) -> tuple[Change, list[Labelled]] | None:
    if not (raw := whole.usable()).table.n_rows:
        return None
    model, names, sums = with_records(bare, parcel), raw.targets.names, []
    if model.schema.is_stacked and not {*names} <= {*model.schema.targets.names}:
        raise PolytaskError("A new target column must be adapted from a table in memory.")

    def summed(fitted: Fitted, data: Labelled, **_: bool) -> Fitted:
        sums.append(_by_period(fitted, data))
        return fitted

    table, y = raw.table, None
    if not model.schema.timetable.counts_rows:
        table = reduce(lambda rows, name: rows.adding(name, raw.targets[name]), names, table)
        y = list(names) if model.schema.targets.wide else names[0]
    learn = summed if model.sums else adapting.checked_and_learnt
    return Change.between(
        model, adapting.adapt(model, table, y, weight, learn=learn, **options).fitted
    ), sums


def _by_period(fitted: Fitted, data: Labelled) -> Labelled:
    period, series = (
        fitted.schema.timetable.period(data.table),
        read_ids(data.table, fitted.schema.task)[1],
    )
    _, first, cell = np.unique([series, period], axis=1, return_index=True, return_inverse=True)
    values = np.array([np.bincount(cell, each) for each in np.nan_to_num(data.values)], float)
    return Labelled(joined([data.table.take(first)]), values)
