"""Give every task its head, by absorbing all rows of all shards on all ranks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat, takewhile
from typing import TypeVar

import numpy as np

from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.ledger import Batch
from polytask.model.store import merged
from polytask.model.terms import Crossed
from polytask.model.terms.base import Query
from polytask.training.scale.ranks import Ranks
from polytask.training.terms.extrapolation import limits_of

T = TypeVar("T")


def with_heads(
    fitted: Fitted, in_hand: Encoded, batches: Iterable[tuple[Batch, Encoded]], ranks: Ranks
) -> Fitted:
    """Absorb the batches. Each rank brings its own tasks, and ends up with everyone's."""
    fitted = ranks.first(_with_common_ids(fitted, in_hand) if ranks.size > 1 else fitted)
    ledger, latest, limits = fitted.ledger, -math.inf, [fitted.domain.limits]
    for place, own in enumerate(_in_step(batches, ranks)):
        if place and ranks.size > 1 and fitted.crossings:
            fitted = _after_each_rank(fitted, own and own[1], ranks)
        if own is None:
            continue
        batch, encoded = own
        fitted, ledger = fitted.absorb(encoded), ledger.recording(batch)
        latest = max(latest, float(encoded.rows.time.max()))
        limits.append(limits_of(fitted.schema, encoded.features))
    learnt, times, limits_by_rank = zip(
        *ranks.gather(((fitted.terms, ledger), latest, limits)), strict=True
    )
    all_terms, ledger = merged(*learnt)
    low, high = np.concatenate(limits_by_rank).swapaxes(0, 1)
    fitted = replace(fitted, terms=all_terms, ledger=ledger)
    for term in fitted.terms_of(Crossed):
        fitted = fitted.with_term(replace(term, has_next_rows=False))
    fitted = fitted.with_term(replace(fitted.domain, limits=np.stack([low.min(0), high.max(0)])))
    if ranks.size > 1:
        fitted = fitted.with_term(fitted.grouped.regrouped(fitted.blend))
    trained = tuple(fitted.store.ids)
    return replace(fitted, trained=trained, n_trained=len(trained), horizon=max(times))


def _with_common_ids(fitted: Fitted, in_hand: Encoded) -> Fitted:
    """Learn the crossed ids of every rank's first shard, which is in hand, once for all ranks."""
    for term in fitted.terms_of(Crossed):
        fitted = fitted.with_term(replace(term.absorb(Query(fitted, in_hand)), has_next_rows=True))
    return fitted


def _after_each_rank(fitted: Fitted, encoded: Encoded | None, ranks: Ranks) -> Fitted:
    """Let the ranks take turns to teach the crossed ids a further shard, as those tie all tasks."""
    for rank in range(ranks.size):
        term, is_own = replace(fitted.terms_of(Crossed)[0], has_next_rows=False), rank == ranks.rank
        term = term.absorb(Query(fitted, encoded)) if is_own and encoded else term
        fitted = fitted.with_term(
            replace(ranks.gather(term if is_own else None)[rank] or term, has_next_rows=True)
        )
    return fitted


def _in_step(items: Iterable[T], ranks: Ranks) -> Iterator[T | None]:
    """Yield the items, and then None for as long as another rank has more."""
    each = chain(items, repeat(None))
    return takewhile(lambda item: any(ranks.gather(item is not None)), each)
