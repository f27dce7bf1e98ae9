"""Split a model's records among shards, and merge what each shard changed.

Most ids change in one shard only. Where several changed one, their changes add up: exactly for a
task's sums, and as a product of Gaussian posteriors for a crossed id (Tresp, 2000).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polytask.engines.dealing import Deal
from polytask.model.arrays import Floats
from polytask.model.fitted import Fitted
from polytask.model.ledger import Ledger
from polytask.model.store import HeadStore, Records
from polytask.model.terms import Grouped
from polytask.model.terms.crossed import Crossing
from polytask.model.terms.dynamic.level import Level
from polytask.model.terms.embedding import Embedding

Stores = list[HeadStore]


def _walk(node: Any, change: Callable[[Any, str, HeadStore], HeadStore]) -> Any:
    """Rebuild a record with each store changed. `change` is also told its owner and its field."""
    if isinstance(node, tuple) and node and (is_dataclass(node[0]) or isinstance(node[0], tuple)):
        return tuple(_walk(each, change) for each in node)
    if not is_dataclass(node) or isinstance(node, type):
        return node
    old = {field.name: getattr(node, field.name) for field in fields(node)}
    new = {
        k: change(node, k, v) if isinstance(v, HeadStore) else _walk(v, change)
        for k, v in old.items()
    }
    return node if all(new[name] is old[name] for name in old) else replace(node, **new)


def _places(fitted: Fitted) -> list[tuple[Any, str, HeadStore]]:
    found: list[tuple[Any, str, HeadStore]] = []

    def note(*place: Any) -> HeadStore:
        found.append(place)
        return found[-1][2]

    _walk((*fitted.terms, fitted.ledger), note)
    return found


def stores_of(fitted: Fitted) -> Stores:
    return [store for *_, store in _places(fitted)]


def with_records(fitted: Fitted, added: Stores) -> Fitted:
    """Put these records into the model's stores, over any that they had."""
    each = iter(added)
    *terms, ledger = _walk(
        (*fitted.terms, fitted.ledger), lambda _, __, old: _over(old, next(each))
    )
    return replace(fitted, terms=tuple(terms), ledger=ledger)


def _over(old: HeadStore, new: HeadStore) -> HeadStore:
    for segment in new.segments:
        old = old.keeping(segment.ids, segment.records)
    return old


def _records(store: HeadStore, ids: Sequence[str]) -> Records:
    return store.recall(ids, store.segments[0].records[0])


def _only(store: HeadStore, ids: Iterable[str]) -> HeadStore:
    kept = [each for each in ids if each in store]
    return HeadStore().keeping(kept, _records(store, kept)) if kept else HeadStore()


def task_stores(fitted: Fitted) -> Stores:
    """List the stores, with none in place of those that all tasks need."""
    pairs = zip(stores_of(fitted), stores_of(fitted.for_new_tasks()), strict=True)
    return [HeadStore() if shared.segments else whole for whole, shared in pairs]


def parcels_of(fitted: Fitted, deal: Deal) -> list[Stores]:
    """Give each shard its own tasks' records, which `fitted.for_new_tasks()` lacks."""
    stores, ids = task_stores(fitted), sorted(fitted.known_tasks)
    if fitted.schema.targets_are_tasks or not ids:  # every shard has rows of every task
        return [stores] * deal.count
    shards = deal.tasks_of_shards(list(map(fitted.schema.stated, ids)))
    return [[_only(store, (ids[i] for i in own.tolist())) for store in stores] for own in shards]


class Change(NamedTuple):
    """What one shard taught a model."""

    stores: Stores
    limits: Floats
    horizon: float
    isolated: frozenset[str]
    n_adapted: int
    n_replaced: int
    keeps_calibration: bool

    @classmethod
    def between(cls, old: Fitted, new: Fitted) -> Change:
        return cls(
            list(map(_changed, stores_of(old), stores_of(new))),
            new.domain.limits,
            new.horizon,
            new.grouped.isolated,
            new.n_adapted - old.n_adapted,
            new.n_replaced - old.n_replaced,
            len(new.calibrator.conformal) == len(old.calibrator.conformal),
        )


def _changed(old: HeadStore, new: HeadStore) -> HeadStore:
    if new is old or not (known := [each for each in new.ids if each in old]):
        return HeadStore() if new is old else new.compacted()
    pairs = zip(known, _records(old, known), _records(new, known), strict=True)
    return new.without(
        {each for each, *both in pairs if np.array_equal(*map(_flat, both))}
    ).compacted()


def _flat(record: Records) -> Records:
    return record[0] if record.dtype == object else record


def merged(fitted: Fitted, changes: Iterable[Change], *, discard: bool = False) -> Fitted:
    """Apply the shards' changes. With `discard`, each began by emptying its tasks' records."""
    places, base = _places(fitted), stores_of(fitted.for_new_tasks() if discard else fitted)
    totals, model = [HeadStore() for _ in places], fitted
    for change in changes:
        totals = list(map(_plus, places, base, totals, change.stores))
        low, high = np.stack([model.domain.limits, change.limits], 1)
        model = model.with_term(replace(model.domain, limits=np.stack([low.min(0), high.max(0)])))
        model = replace(
            model.with_term(
                replace(model.grouped, isolated=model.grouped.isolated | change.isolated)
            ),
            horizon=max(model.horizon, change.horizon),
            n_adapted=model.n_adapted + change.n_adapted,
            n_replaced=model.n_replaced + change.n_replaced,
        )
        model = model if change.keeps_calibration else model.with_conformal(())
    model = with_records(model, totals)
    # No shard saw all rows, so there is no digest of them all.
    return replace(
        model.with_term(model.grouped.regrouped(model.blend)), ledger=replace(model.ledger, total=0)
    )


def paths_of(fitted: Fitted, change: Change) -> Stores:
    """Keep only what a change did to the paths that series share."""
    places = zip(_places(fitted.for_new_tasks()), change.stores, strict=True)
    return [
        new if isinstance(owner, Level) and old.segments else HeadStore()
        for (owner, _, old), new in places
    ]


def without_change(fitted: Fitted, before: Fitted, change: Change) -> Fitted:
    """Undo a change that was made to `before`, and that `fitted` has had too."""
    undone = (
        _combined(place, after, place[2], _only(old, after.ids), after.ids)
        if place[1] == "store"
        else HeadStore()
        for place, old, after in zip(_places(fitted), stores_of(before), change.stores, strict=True)
    )
    return with_records(fitted, list(undone))


def _plus(
    place: tuple[Any, str, HeadStore], base: HeadStore, total: HeadStore, new: HeadStore
) -> HeadStore:
    shared = [each for each in new.ids if each in total]
    return _over(_over(total, new), _combined(place, base, total, new, shared))


def _combined(
    place: tuple[Any, str, HeadStore],
    base: HeadStore,
    total: HeadStore,
    new: HeadStore,
    ids: Sequence[str],
) -> HeadStore:
    """Compute the records `total` + `new` - `base`, in the terms in which each kind adds up."""
    if not ids:
        return HeadStore()
    (owner, field, _), found = place, _records(total, ids)
    blank = owner.prior if isinstance(owner, Embedding) else np.zeros_like(found[0])
    added, start = new.recall(ids, blank), base.recall(ids, blank)
    if field == "identities":
        found = np.fromiter(map(np.union1d, found[:, 0], added[:, 0]), dtype=object)[:, None]
    elif field == "owners":
        found = np.array(list(_owners(found, added)))
    elif isinstance(owner, Ledger):  # the counts and digests add up, and a mask can only shrink
        found[:, :2] += added[:, :2] - start[:, :2]
        found[:, 2] &= added[:, 2]
    elif isinstance(owner, Grouped):  # the last entry is the latest time
        found[:, :-1] += added[:, :-1] - start[:, :-1]
        found[:, -1] = np.maximum(found[:, -1], added[:, -1])
    elif isinstance(owner, Crossing):
        mean, evidence, n_rows = np.split(np.array([found, added, start]), 3, -1)
        mean, precision = _product(mean, evidence + 1 / owner.variance, 1 / owner.variance)
        found = np.hstack([mean, precision - 1 / owner.variance, n_rows[0] + n_rows[1] - n_rows[2]])
    elif isinstance(owner, Embedding):
        each = np.array([found, added, start]).reshape(3, len(ids), len(owner.shape), -1)
        least = 1 / owner.recall([""]).var
        features, precision = _product(each[..., :-2], 1 / each[..., -2:-1], least)
        found = np.concatenate([features, 1 / precision, each[0, ..., -1:]], -1).reshape(
            len(ids), -1
        )
    return HeadStore().keeping(ids, found)


def _product(mean: Floats, precision: Floats, least: Floats) -> tuple[Floats, Floats]:
    """Multiply the first two Gaussians, and divide by the third."""
    total = np.maximum(precision[0] + precision[1] - precision[2], least)
    pull = precision[1] * (mean[1] - mean[0]) - precision[2] * (mean[2] - mean[0])
    return mean[0] + pull / total, total


def _owners(first: Records, second: Records) -> Iterator[Records]:
    """Join the few tasks that have each id. Zeros mean that many have it."""
    for a, b in zip(first, second, strict=True):
        both = np.setdiff1d([a, b], 0) if a.any() and b.any() else a[:0]
        yield np.pad(both, (0, len(a) - len(both))) if len(both) < len(a) else 0 * a
