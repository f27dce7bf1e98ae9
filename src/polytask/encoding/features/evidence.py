"""Whether a table's responses differ between groups of its rows, by analysis of variance.

It works on normal scores (van der Waerden's test), so that no single row can decide.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from polytask.model.arrays import Floats, Index
from polytask.model.solver import indicators

_SWEEPS = 4  # of centring by task and by family, in turn
_F_TO_ENTER, _MOST_ENTERED = 8.0, 20
_SLOPES = 4  # covariates along which groups may also differ in slope


class Groups(NamedTuple):
    """A group is compared only with the others of its family."""

    of_row: Annotated[Index, "rows"]
    family: Annotated[Index, "groups"]


def p_values(
    responses: Annotated[Floats, "responses rows"],
    groups: Groups,
    task: Index,
    covariates: Annotated[Floats, "rows covariates"],
) -> Annotated[Floats, "families"]:
    """Test whether each family's groups are alike in every response, and give the p-values."""
    least = np.ones(groups.family.max() + 1)
    for y in responses:
        if (known := ~np.isnan(y)).any() and y[known].min() < y[known].max():
            present = groups._replace(of_row=groups.of_row[known])
            tests = _tests(_standard(y[known]), present, task[known], covariates[known])
            least = np.minimum(least, len(responses) * np.min(list(tests), axis=0))
    return least


def _tests(y: Floats, groups: Groups, task: Index, covariates: Floats) -> Iterator[Floats]:
    """Test for differences within tasks, between them, and in slopes, with Bonferroni's factors."""
    task, family = np.unique(task, return_inverse=True)[1], groups.family[groups.of_row]
    within = both = np.column_stack([y, covariates])
    for _ in range(_SWEEPS):
        within = _centred(_centred(within, family), task)
    residual, is_shared = _unexplained(within), np.bincount(task)[task] > 1
    compared = groups._replace(of_row=groups.of_row[is_shared])
    yield 2.5 * _anova(residual[is_shared], compared)

    # A task's rows of one group count as one, or the task's own effect would pass for the group's.
    cells, cell = np.unique(task * len(groups.family) + groups.of_row, return_inverse=True)
    of_cells, sizes = groups._replace(of_row=cells % len(groups.family)), np.bincount(cell)
    means = _unexplained(_centred(_means(both, cell), groups.family[of_cells.of_row]))
    noise = residual @ residual / max(len(y) - task.max() - 1, 1) / sizes
    variance = noise + max(means.var() - noise.mean(), 1e-12)
    yield 2.5 * _anova(means / np.sqrt(variance), of_cells)

    for x in within.T[1 : 1 + _SLOPES]:
        slopes = np.bincount(cell, residual * x) / np.sqrt(sizes)
        yield 5 * _SLOPES * _anova(slopes, of_cells)


def _standard(values: Floats) -> Floats:
    values = values / np.abs(values).max()
    return (values - values.mean()) / values.std()


def _means(values: Floats, group: Index) -> Floats:
    return np.asarray((indicators(group) / np.bincount(group)).T @ values)


def _centred(values: Floats, group: Index) -> Floats:
    return values - _means(values, group)[group]


def _unexplained(columns: Floats) -> Floats:
    """Give the first column's residuals, after forward selection among the other columns."""
    for _ in range(min(_MOST_ENTERED, columns.shape[1] - 1, len(columns) // 5)):
        y, rest = columns[:, 0], columns[:, 1:]
        gains = (y @ rest) ** 2 / ((rest**2).sum(0) + 1e-9)
        if gains.max() * len(y) <= _F_TO_ENTER * (y @ y - gains.max()) + 1e-9:
            break
        best = rest[:, gains.argmax()]
        columns = columns - np.outer(best, best @ columns / (best @ best))
    return columns[:, 0]


def _anova(values: Floats, groups: Groups) -> Annotated[Floats, "families"]:
    group, family = groups
    ranks = pl.Series(values.round(9)).rank().to_numpy()
    scores, sizes = special.ndtri(ranks / (len(ranks) + 1)), np.bincount(group, None, len(family))
    sums, squares = (np.bincount(group, part, len(family)) for part in (scores, scores**2))
    explained, count = sums**2 / np.maximum(sizes, 1), np.bincount(family, sizes)
    between = np.bincount(family, explained) - np.bincount(family, sums) ** 2 / np.maximum(count, 1)
    n_groups, freedom = np.bincount(family, sizes > 0), len(values) - np.count_nonzero(sizes)
    if freedom < 1:
        return np.ones(len(count))
    # Ties shrink the scores, so the noise is measured from what untied ones would add up to.
    untied = special.ndtri(np.arange(1, len(ranks) + 1) / (len(ranks) + 1))
    own_noise = np.bincount(family, squares - explained) / np.maximum(count - n_groups, 1)
    noise = np.maximum(own_noise, max(untied @ untied - explained.sum(), 1e-9) / freedom)
    contrasts = np.maximum(n_groups - 1, 1)
    return np.asarray(special.fdtrc(contrasts, freedom, between.clip(0) / contrasts / noise))
