"""The seam behind which a term of the score sits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Forecast, TrunkOutputs
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.heads.independent import Solved
from polytask.model.heads.memory import Memory, Scored
from polytask.model.rows import Rows
from polytask.model.store import HeadStore
from polytask.model.terms.embedding import Embedded

if TYPE_CHECKING:
    from polytask.model.fitted import Fitted

PerScore: TypeAlias = Annotated[Any, "outputs rows"]  # or 0, from a term that adds nothing to it
Errors: TypeAlias = Annotated[Floats, "outputs rows draws"]

TERMS: dict[str, type[Part]] = {}
CHUNK_SCORES = 4096
_RECENT_HEADS = 512


class Moments(NamedTuple):
    """What a term adds to each row's score, or what all terms do. All of a row's variance is here.

    An expected value averages over `var` and `noise`. The other variances are ignorance, which
    widens an interval but must not raise an expected count.
    """

    mean: PerScore = 0.0
    var: PerScore = 0.0  # of the heads and effects, given their rows
    noise: PerScore = 0.0  # the likelihood's variance or dispersion
    shared_var: PerScore = 0.0  # of the mean that all tasks share
    domain_var: PerScore = 0.0  # from inputs unlike any that the fit saw
    prior_var: PerScore = 0.0  # of a new group, since few groups leave the prior itself unknown
    n_rows: PerScore = 0.0  # that the row's task has learnt from

    def plus(self, other: Moments) -> Moments:
        return Moments._make(map(add, self, other))

    @property
    def total_var(self) -> PerScore:
        return self.var + self.shared_var + self.domain_var + self.prior_var


@dataclass(frozen=True)
class Query:
    """Rows that are put to a model, with the work that its terms share."""

    model: Fitted
    encoded: Encoded
    needs_spread: bool = True  # otherwise only expected values will be read
    discard: bool = False  # when absorbed, the rows replace what their tasks had
    alone: bool = False  # when absorbed, they leave crossed ids and common paths as they are

    @property
    def rows(self) -> Rows:
        return self.encoded.rows

    @property
    def blend(self) -> Blend:
        return self.model.blend

    def chunks(self) -> Iterator[tuple[Index | slice, Query]]:
        """Yield few enough rows at a time for the arrays below to stay small."""
        for positions, part in self.encoded.chunks(max(CHUNK_SCORES // len(self.rows.y), 32)):
            yield positions, self if part is self.encoded else replace(self, encoded=part)

    @cached_property
    def trunk_outputs(self) -> list[TrunkOutputs]:
        return self.blend.run(self.rows.inputs)

    @cached_property
    def scored(self) -> Scored:
        if not self.embedded:
            return self.blend.score(self.rows, self.trunk_outputs)
        features, var, noise = zip(*self.embedded.values(), strict=True)
        # A row says less about its task's head if its ids are noisy, or their features unknown.
        ratio = (sum(var) / self.blend.noise_of(self.rows)[0] + np.prod(noise, 0)).mean(0)
        weight = (
            self.rows.weight / ratio if self.blend.likelihood.is_continuous else self.rows.weight
        )
        return self.blend.score(
            replace(self.rows, weight=weight), self.trunk_outputs, np.concatenate(features, -1)
        )

    @cached_property
    def embedded(self) -> dict[int, Embedded]:
        """The rows' id features, for each crossed column that has them."""
        found = {}
        for i, column in enumerate(self.model.crossings if self.blend.id_width else ()):
            if column.embedding:
                used, code = np.unique(self.rows.crossed[i], return_inverse=True)
                ids = [self.encoded.crossed[i][at] for at in used.tolist()]
                found[i] = column.embedding.recall(ids).take(code)
        return found

    @property
    def tastes(self) -> Annotated[Floats, "outputs tasks id_width"]:
        return self.blend.tastes(self.heads)

    @cached_property
    def memory(self) -> Memory:
        recent = self.model.recently_solved.get(self._only_task)
        return recent[0] if recent else self.model.recall(self.encoded.ids)

    @cached_property
    def heads(self) -> list[Solved]:
        recent = self.model.recently_solved
        if found := recent.get(self._only_task):
            return found[1]
        is_continuous = self.blend.likelihood.continuous(self.rows)[:, self.rows.some_row]
        heads = self.blend.heads.solve(self.memory, is_continuous)
        if self._only_task is not None:
            if len(recent) * self.blend.layout.outputs >= _RECENT_HEADS:
                recent.clear()
            recent[self._only_task] = self.memory, heads
        return heads

    @property
    def _only_task(self) -> str | None:
        return self.encoded.ids[0] if len(self.encoded.ids) == 1 else None

    @cached_property
    def trunk_mean(self) -> PerScore:
        each = np.concatenate([scores.mean for scores in self.scored.scores])
        return (self.blend.member_weights[:, None, None] * each).sum(0)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """The forecasts of each family's members, from their trunks and heads."""
        return self.blend.heads.believe(self.scored, self.memory, self.heads)


class Part(ABC):
    """A part of a model that learns from rows. A subclass is a frozen dataclass, and its `name`
    registers it as a tag of model files.
    """

    name: ClassVar[str]
    is_offset: ClassVar[bool] = False  # whether earlier terms learn only what its mean leaves

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TERMS[cls.name] = cls

    def absorb(self, query: Query) -> Self:
        return self

    def forget(self, ids: Collection[str], blend: Blend) -> Self:
        """Remove every trace of these tasks' ids."""
        return self

    def for_new_tasks(self) -> Self:
        """Treat every task as new. Unlike `forget`, it takes no time and need hide nothing."""
        return self

    def anonymous(self) -> Self:
        """Remove all other ids too, once all tasks are forgotten."""
        return self

    @property
    def ids(self) -> Mapping[str, HeadStore]:
        """The ids that it knows besides the tasks', by column."""
        return {}


class Term(Part):
    """A part that adds to each row's score.

    Terms answer in order, each given the sum of those `before` it. They absorb rows in reverse, so
    that an offset is known by the time that the heads learn.
    """

    @abstractmethod
    def moments(self, query: Query, before: Moments) -> Moments: ...

    @abstractmethod
    def draw(
        self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator
    ) -> Errors | float:
        """Draw the term jointly, less its mean, with the variances that `moments` gives."""
