"""Few groups leave it unknown how much groups differ, which matters for a new one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index
from polytask.model.terms.base import Errors, Moments, Query, Term
from polytask.tables.ids import groups_of


def excess_variance(n_groups: int) -> float:
    """Compute the extra share of a prior's variance that gives the width of Student's t.

    The prior is learnt around the groups' own mean, which hides one degree of freedom.
    """
    count = max(n_groups, 2)
    widening = float(special.stdtrit(count - 1, 0.95) / special.ndtri(0.95)) ** 2
    return (widening * count / (count - 1) - 1) * (1 + 1 / count)


@dataclass(frozen=True)
class Population(Term):
    """The variance that a new group gets because its prior was learnt from few groups."""

    name = "population"
    of_levels: tuple[float, ...]  # that share, from the tasks outwards
    of_crossed: tuple[float, ...]

    def _new_groups(
        self, query: Query
    ) -> Iterator[tuple[Annotated[Floats, "outputs rows"], Index]]:
        """Yield, for each column that has new ids, the variance that they add and each row's id."""
        model, rows, ids = query.model, query.rows, query.encoded.ids
        levels: list[tuple[Sequence[str], Index]] = [(ids, rows.task)]
        for names, parent in groups_of(ids)[: len(self.of_levels) - 1]:
            levels.append((names, parent[levels[-1][1]]))
        priors = None
        for level, (keys, code) in enumerate(levels):
            if (
                is_new := ~np.array(
                    [key in model.store or key in model.grouped.groups for key in keys]
                )
            ).any():
                priors = priors or query.blend.by_level(rows.inputs)
                variance = (priors[level] ** 2).sum(-1)[:, rows.input]
                yield self.of_levels[level] * variance * is_new[code], code
        each = zip(
            self.of_crossed, model.crossings, query.encoded.crossed, rows.crossed, strict=True
        )
        for share, column, keys, code in each:
            is_new = np.array([keys[i] not in column.store for i in code.tolist()])
            yield share * column.variance[:, None] * is_new, code

    def moments(self, query: Query, before: Moments) -> Moments:
        return Moments(prior_var=sum(variance for variance, _ in self._new_groups(query)))

    def draw(
        self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator
    ) -> Errors | float:
        return sum(
            np.sqrt(variance)[..., None]
            * rng.standard_normal((len(variance), code.max() + 1, n_draws))[:, code]
            for variance, code in self._new_groups(query)
        )
