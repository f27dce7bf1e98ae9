"""A fitted model: a row's score is the sum of its terms, so each thing that it does is one loop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
import polars as pl

from polytask.errors import warn
from polytask.model.arrays import Floats
from polytask.model.blend import Blend
from polytask.model.calibration import Calibrator, Conformal
from polytask.model.encoded import Encoded
from polytask.model.figures import Figures
from polytask.model.heads.independent import Solved
from polytask.model.heads.memory import Memory
from polytask.model.ledger import Ledger
from polytask.model.members import Member
from polytask.model.monotone import Monotone
from polytask.model.predictive import Predictive
from polytask.model.profile import Profile
from polytask.model.store import HeadStore, in_chunks
from polytask.model.sums import Sums
from polytask.model.terms import Carried, Crossed, Extrapolation, Grouped
from polytask.model.terms.base import Errors, Moments, Part, PerScore, Query, Term
from polytask.model.terms.crossed import Crossing
from polytask.tables.ids import as_known, id_of, outermost, with_known_ids
from polytask.tables.reading import matching
from polytask.tables.table import Table

if TYPE_CHECKING:
    from polytask.encoding.labelled import Labelled
    from polytask.encoding.schema import Schema

T = TypeVar("T", bound=Part)


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    blend: Blend
    terms: tuple[Part, ...]
    calibrator: Calibrator
    directions: Annotated[Floats, "outputs features kept"]  # in which tasks differ most
    profiles: tuple[Profile, ...]  # of the encoder's columns
    ledger: Ledger
    trained: tuple[str, ...] = ()  # the tasks that trained the trunk, and have not been forgotten
    n_trained: int = 0
    horizon: float = -np.inf  # the latest time that the fit saw, as rows have it
    monotone: Monotone | None = None
    figures: Figures | None = None
    n_adapted: int = 0  # rows, since the fit
    n_replaced: int = 0  # tasks that have had their rows replaced or forgotten since
    sums: Sums | None = None  # with `every`
    requests: tuple[str, ...] = ()  # hashes of the idempotency keys of a server's latest changes

    def terms_of(self, kind: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, kind)]

    def with_term(self, new: Part) -> Fitted:
        """Add a part, in place of any of its kind.

        Offsets come last, so that they are learnt first.
        """
        terms = {term.name: term for term in (*self.terms, new)}.values()
        return replace(self, terms=tuple(sorted(terms, key=lambda term: term.is_offset)))

    @cached_property
    def summands(self) -> list[Term]:
        """The parts whose sum is a row's score."""
        return [term for term in self.terms if isinstance(term, Term)]

    @property
    def members(self) -> list[Member]:
        """The forecasters that are averaged with that sum."""
        return [term for term in self.terms if isinstance(term, Member)]

    @cached_property
    def grouped(self) -> Grouped:
        return self.terms_of(Grouped)[0]

    @cached_property
    def domain(self) -> Extrapolation:
        return self.terms_of(Extrapolation)[0]

    @property
    def crossings(self) -> list[Crossing]:
        return [column for term in self.terms_of(Crossed) for column in term.columns]

    @property
    def store(self) -> HeadStore:
        """The tasks' records."""
        return self.grouped.store

    @cached_property
    def trained_tasks(self) -> frozenset[str]:
        return frozenset(self.trained)

    @cached_property
    def recently_solved(self) -> dict[str | None, tuple[Memory, list[Solved]]]:
        """A cache of single tasks' heads.

        A server asks about one at a time, and solving is slow.
        """
        return {}

    def recall(self, ids: Sequence[str]) -> Memory:
        return self.grouped.recall(self.blend, ids)

    def latest(self, ids: Sequence[str]) -> Floats:
        """Give the time of each task's last row, on the rows' scale, or -inf."""
        blank = self.blend.heads.empty(self.blend.layout)
        return np.hstack([[], *(self.store.recall(some, blank)[:, -1] for some in in_chunks(ids))])

    @property
    def known_tasks(self) -> set[str]:
        """The tasks that have a head, and those whose rows are still in an open period."""
        return {*self.store.ids, *self.ledger.store.ids}

    def has_task_or_group(self, key: str) -> bool:
        return key in self.store or key in self.grouped.groups or key in self.ledger.store

    def task_ids(self, tasks: Any, depth: int) -> list[str]:
        """Spell the ids of one task or several as the model does. A key has `depth` parts."""
        is_key = isinstance(tasks, tuple) and depth > 1 and tuple not in map(type, tasks)
        if is_key or isinstance(tasks, str) or not isinstance(tasks, Iterable):
            tasks = [tasks]
        ids = (self.schema.stated(id_of(task)) for task in tasks)
        return list(dict.fromkeys(as_known(each, self.has_task_or_group) for each in ids))

    def read(self, X: Any, *, features_only: bool = False) -> Table:
        """Read a table, and spell its ids as the model does. A gap in a column turns 3 into 3.0."""
        table = self.schema.read(X, features_only=features_only)
        # A task's name may be read as text, but the representation asks for no task.
        texts = [c.name for c in self.schema.texts if c.name in self.schema.ids]
        for name in texts if features_only else self.carried:
            if not matching(name, table.names):
                table = table.adding(
                    name, pl.repeat(None, table.n_rows, dtype=pl.String, eager=True)
                )
        if features_only:
            return table
        table = with_known_ids(table, self.schema.task, self.has_task_or_group)
        for name, store in (item for term in self.terms for item in term.ids.items()):
            if name not in self.schema.categories:
                table = with_known_ids(table, [name], store.__contains__)
        return table

    def read_labelled(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Fitted, Labelled]:
        """Read labelled rows.

        Where each target is a task, a new target column extends the model.
        """
        schema, data = self.schema.read_labelled(X, y, sample_weight, self.read)
        return self if schema is self.schema else replace(self, schema=schema), data

    def encode(self, table: Table, data: Labelled | None = None) -> Encoded:
        return self._as_known(self.schema.encode(table, data))

    @property
    def carried(self) -> list[str]:
        return [name for term in self.terms_of(Carried) for name in term.names]

    def _as_known(self, encoded: Encoded) -> Encoded:
        for term in self.terms_of(Carried):
            encoded = term.filled(encoded)
        return self.domain.levelled(self.blend, encoded)

    def predict(self, table: Table, *, needs_spread: bool = True) -> Predictive:
        return Predictive(Query(self, self.encode(table), needs_spread))

    def moments(self, query: Query) -> Moments:
        return self._running_sums(query, slice(-1, None))[0]

    def offset(self, encoded: Encoded) -> PerScore:
        """Compute the part of the score that the heads take as known."""
        query = Query(self, encoded)
        return sum(term.moments(query, Moments()).mean for term in self.summands if term.is_offset)

    def _running_sums(self, query: Query, kept: slice = slice(None)) -> list[Moments]:
        """Compute the running sums of the terms' moments, starting from none of them."""
        count = len(range(len(self.summands) + 1)[kept])
        found = np.empty((count, len(Moments._fields), *query.rows.y.shape))
        for positions, part in query.chunks():
            sums = [Moments()]
            for term in self.summands:
                sums.append(sums[-1].plus(term.moments(part, sums[-1])))
            for whole, values in zip(chain(*found), chain(*sums[kept]), strict=True):
                whole[:, positions] = values
        return list(map(Moments._make, found))

    def normals(self, query: Query, n_draws: int, rng: np.random.Generator) -> Errors:
        """Draw the scores jointly, in standard deviations from their means."""
        errors, before = np.zeros((*query.rows.y.shape, n_draws)), self._running_sums(query)
        for term, total in zip(self.summands, before, strict=False):
            errors += term.draw(query, total, n_draws, rng)
        errors /= np.sqrt(before[-1].total_var + 1e-300)[..., None]
        return errors

    def absorb(self, encoded: Encoded, *, discard: bool = False, alone: bool = False) -> Fitted:
        query, terms = Query(self, encoded, discard=discard, alone=alone), []
        for term in reversed(self.terms):
            terms.append(term := term.absorb(query))
            if isinstance(term, Term) and term.is_offset:
                offset = term.moments(query, Moments()).mean
                query = replace(
                    query, model=query.model.with_term(term), encoded=query.encoded.shifted(offset)
                )
        return replace(self, terms=tuple(terms[::-1]))

    def adapt(self, data: Labelled, *, discard: bool, alone: bool = False) -> Fitted:
        """Learn from labelled rows that need no checks."""
        return self.learn(self.schema.encode(data.table, data), discard=discard, alone=alone)

    def learn(self, encoded: Encoded, *, discard: bool, alone: bool = False) -> Fitted:
        """Absorb rows after the fit, and drop any conformal calibration that they void."""
        kept = self._conformal_despite(encoded.ids, is_crossed=bool(encoded.crossed))
        if len(kept) < len(self.calibrator.conformal):
            warn(
                "Adapting changes the known tasks, and so voids their calibration. Calibrate again."
            )
        return self.absorb(self._as_known(encoded), discard=discard, alone=alone).with_conformal(
            kept
        )

    def forget(self, ids: Collection[str]) -> Fitted:
        return replace(
            self._hiding(term.forget(ids, self.blend) for term in self.terms),
            ledger=self.ledger.without(ids),
            sums=self.sums and self.sums.without(ids),
            n_replaced=self.n_replaced + len(ids),
            trained=tuple(task for task in self.trained if task not in ids),
        ).with_conformal(self._conformal_despite(ids))

    def anonymous(self) -> Fitted:
        fitted = self.forget(self.known_tasks)
        return fitted._hiding(term.anonymous() for term in fitted.terms)

    def for_new_tasks(self) -> Fitted:
        terms = tuple(term.for_new_tasks() for term in self.terms)
        return replace(self, terms=terms, ledger=self.ledger.blank())

    def widened(self, factor: float) -> Fitted:
        """Multiply each task's prior variance by a factor, so that it is shrunk less."""
        blend = replace(self.blend, heads=self.blend.heads.widened(factor))
        return replace(self, blend=blend).with_term(self.grouped.regrouped(blend))

    def with_conformal(self, laws: Iterable[Conformal]) -> Fitted:
        return replace(self, calibrator=replace(self.calibrator, conformal=tuple(laws)))

    def _hiding(self, terms: Iterable[Part]) -> Fitted:
        """Replace the terms, and erase any id that they have lost from the features' levels too."""
        terms, encoder = tuple(terms), self.schema.encoder
        for old, new in zip(self.terms, terms, strict=True):
            for name, store in old.ids.items():
                encoder = encoder.without_levels(name, store.ids, but=new.ids[name].ids)
        return replace(self, schema=replace(self.schema, encoder=encoder), terms=terms)

    def _conformal_despite(
        self, ids: Collection[str], *, is_crossed: bool = False
    ) -> list[Conformal]:
        """List the conformal laws that still hold once these tasks have changed.

        A known task changes with its relatives, and with any crossed id.
        """
        unit = outermost if self.schema.is_nested else str
        return [
            law
            for law in self.calibrator.conformal
            if not (law.known and is_crossed)
            and set(map(unit, ids)).isdisjoint(map(unit, law.known))
        ]
