"""The predictive distribution of a table's rows. Every answer about them is read from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Literal, TypeAlias

import numpy as np
from scipy import special

from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Forecast
from polytask.model.ensemble import Combined
from polytask.model.likelihoods.base import Choice, Quantity
from polytask.model.marginal import Marginal
from polytask.model.terms.base import Moments, Query
from polytask.tables import limits

PerCell: TypeAlias = Annotated[Floats, "targets rows"]
Chances: TypeAlias = Annotated[Floats, "targets classes rows"]
Of = Literal["target", "mean"]

KINDS_OF_DRAW = ("target", "mean")
_TOTAL_DRAWS = 1000
_ENTRIES = 20_000_000  # of the draws that are in memory at once, where only their totals are kept


@dataclass(frozen=True)
class Predictive:
    query: Query

    @cached_property
    def _moments(self) -> Annotated[Moments, "targets outputs rows"]:
        model = self.query.model

        def plain(query: Query) -> Moments:
            return model.calibrator.adjusted(model.moments(query), query.rows)

        moments = model.monotone.moments(self.query, plain) if model.monotone else plain(self.query)
        return Moments._make(self._by_target(part[None])[0] for part in moments)

    def _by_target(self, values: Annotated[Floats, "n outputs rows"]) -> Floats:
        """Reshape values from the encoded rows to the table's: (n, targets, outputs, rows)."""
        schema = self.query.model.schema
        if schema.is_stacked:
            return values.reshape(*values.shape[:2], len(schema.targets.columns), -1).swapaxes(1, 2)
        return values.reshape(len(values), len(schema.targets.columns), -1, values.shape[-1])

    @property
    def task_rows(self) -> PerCell:
        """How many rows each cell's head has learnt from."""
        return self._moments.n_rows[:, 0]

    @property
    def n_unseen(self) -> int:
        """How many rows belong to tasks that have none."""
        return int((self.task_rows.sum(0) == 0).sum())

    @cached_property
    def marginals(self) -> list[Marginal]:
        model, rows, count = self.query.model, self.query.rows, self.task_rows
        targets, calibrator = model.schema.targets, model.calibrator
        task, ids = rows.task.reshape(-1, count.shape[1]), self.query.encoded.ids
        covered_by = calibrator.covering(ids, task, count, model.trained_tasks)
        given = np.zeros((len(count), 0)) if rows.given is None else rows.given.reshape(count.shape)
        is_free = model.domain.unbounded.recall(ids, np.zeros(1))[task, 0] > 0
        is_free = np.broadcast_to(is_free, count.shape)
        opinions = tuple(each.weighed(each.forecast(self.query)) for each in model.members)
        kind: Callable[..., Marginal] = (
            partial(Combined, opinions=opinions) if opinions else Marginal
        )
        return [
            kind(
                target.outcome.at(given[i]),
                target.scale,
                np.where(is_free[i], [[-np.inf], [np.inf]], np.array(target.bounds)[:, None]),
                Moments._make(part[i] for part in self._moments),
                model.domain.usual_var(i, target.outcome.log_unit(target.scale)),
                calibrator.spreads[targets.parts[i]],
                calibrator.conformal,
                covered_by[i],
                target.balance,
            )
            for i, target in enumerate(targets.columns)
        ]

    def mean(self) -> PerCell:
        """Give the expected targets.

        Unlike `interval`, it trusts a trend, and takes a gap for average.
        """
        return np.array([each.mean() for each in self.marginals])

    def interval(self, level: float) -> Annotated[Floats, "targets 2 rows"]:
        return np.array([each.interval(level) for each in self.marginals])

    def quantiles(self, levels: Floats) -> Annotated[Floats, "targets levels rows"]:
        return np.array([each.quantiles(levels) for each in self.marginals])

    def cdf(self, values: Floats) -> Annotated[Floats, "targets values rows"]:
        """Compute the chance that the target is at most each value."""
        return np.array([list(map(each.at_most, values)) for each in self.marginals])

    def band(self, level: float) -> Annotated[Floats, "targets classes? 2 rows"]:
        """Give the confidence band around the expected target."""
        if self.query.model.schema.targets.are_classes:
            return self._choice.chance_limits(self._stacked("whole"), level)
        return np.array([self._as_answer(each, each.band(level)) for each in self.marginals])

    def deviation(self) -> PerCell:
        """Compute the root of the squared error to expect, in the targets' units."""
        return np.array([each.standard_error() for each in self.marginals])

    def misses(self, values: PerCell, rng: np.random.Generator) -> PerCell:
        """Compute conformal scores: an absolute standard error, or 1 less a label's probability.

        A label among a regressor's targets has none.
        """
        if self.query.model.schema.targets.are_classes:
            return 1 - chance_of(self.chances(), values)
        pairs = zip(self.marginals, values, strict=True)
        return np.abs(
            [np.nan * y if isinstance(m.outcome, Choice) else m.errors(y, rng) for m, y in pairs]
        )

    def normal_scores(
        self, values: PerCell, rng: np.random.Generator, side: PerCell | float = 0.0
    ) -> PerCell:
        """Compute quantile residuals: each value's place in its distribution, as a normal deviate.

        A count or a class gets a random place within its own step (Dunn and Smyth, 1996), and a
        censored value one on its `side`.
        """
        if all(isinstance(each.outcome, Quantity) for each in self.marginals):
            low, high = np.stack([m.cdf(y) for m, y in zip(self.marginals, values, strict=True)], 1)
        else:
            high = chance_of((chances := self.chances()).cumsum(1), values)
            low = high - chance_of(chances, values)
        low, high = np.where(side < 0, 0, low), np.where(side > 0, 1, high)
        place = low + rng.random(values.shape) * (high - low)
        return np.where(np.isnan(values), np.nan, special.ndtri(place.clip(1e-15, 1 - 1e-15)))

    def shared_error(self) -> PerCell:
        """Approximate the share of each error's variance that its task's other rows have too."""
        wholes = ((each.whole, each.outcome.score_noise(each.whole)) for each in self.marginals)
        return np.array(
            [whole.var.mean(0) / (whole.var + noise).mean(0) for whole, noise in wholes]
        )

    def chances(self) -> Chances:
        return self._choice.chances(self._stacked("expected"))

    def chance_interval(self, level: float) -> Annotated[Floats, "targets classes 2 rows"]:
        return self._choice.chance_limits(self._stacked("expected"), level)

    def class_set(self, level: float) -> Annotated[Mask, "targets classes rows"]:
        chances, which = self.chances(), np.array([each.covered_by for each in self.marginals])
        kept = _likeliest_set(chances, level)
        for i, law in enumerate(self.query.model.calibrator.conformal):
            if (which == i).any():
                kept = np.where(which[:, None] == i, 1 - chances <= law.reach(level), kept)
        return _without_holes(kept) if self._choice.is_ordered else kept

    def normals(
        self, n_draws: int, rng: np.random.Generator
    ) -> Annotated[Floats, "targets draws outputs rows"]:
        """Draw standard normals that are correlated as the scores are."""
        size = n_draws * self.query.rows.y.size
        limits.refuse_beyond(limits.DRAWS, size, "Draws times rows", "Ask for fewer at a time.")
        normals = self.query.model.normals(self.query, n_draws, rng)
        return self._by_target(np.moveaxis(normals, -1, 0)).swapaxes(0, 1)

    def sample(
        self, n_draws: int, of: Of, rng: np.random.Generator
    ) -> Annotated[Floats, "draws rows targets classes?"]:
        pairs = zip(self.marginals, self.normals(n_draws, rng), strict=True)
        if of == "target":
            return np.stack([each.draw(normals, rng) for each, normals in pairs], 2)
        return np.stack([self._as_answer(each, each.means(normals)) for each, normals in pairs], 2)

    def totals(
        self, group: Index, rng: np.random.Generator
    ) -> Annotated[Floats, "draws groups targets"]:
        """Draw the targets' totals over each group of rows."""
        count = len(self.marginals)
        sums = self.totals_of_cells(count * group + np.arange(count)[:, None], rng)
        return sums.reshape(len(sums), -1, count)

    def totals_of_cells(
        self, group: Annotated[Index, "targets rows"], rng: np.random.Generator
    ) -> Annotated[Floats, "draws groups"]:
        """Draw the totals over each group of cells. Those in group -1 are left out."""
        size = int(np.clip(_ENTRIES // self.query.rows.y.size, 10, _TOTAL_DRAWS))
        order = np.argsort(group := group.T.ravel(), kind="stable")
        starts = np.searchsorted(group[order], np.arange(group.max() + 1))
        draws = (self.sample(size, "target", rng) for _ in range(-(-_TOTAL_DRAWS // size)))
        sums = [np.add.reduceat(some.reshape(size, -1)[:, order], starts, 1) for some in draws]
        return np.concatenate(sums)

    def _as_answer(self, marginal: Marginal, means: Floats) -> Floats:
        """Reduce a label among a regressor's targets to the probability of its second class."""
        are_classes = self.query.model.schema.targets.are_classes
        return means[..., 1] if isinstance(marginal.outcome, Choice) and not are_classes else means

    def _stacked(self, forecast: Literal["expected", "whole"]) -> Forecast:
        return Forecast(*np.stack([getattr(each, forecast) for each in self.marginals], 1))

    @property
    def _choice(self) -> Choice:
        """The likelihood that a classifier's targets share."""
        outcome = self.marginals[0].outcome
        assert isinstance(outcome, Choice)
        return outcome


def chance_of(chances: Chances, labels: PerCell) -> PerCell:
    """Pick the probability that was given to each label, or NaN for a gap."""
    given = np.take_along_axis(chances, np.nan_to_num(labels).astype(int)[:, None], 1)[:, 0]
    return np.where(np.isnan(labels), np.nan, given)


def _likeliest_set(chances: Chances, level: float) -> Mask:
    """Mark the fewest classes whose chances add up to `level`."""
    falling = -np.sort(-chances, axis=1)
    last = (falling.cumsum(1)[:, :-1] < level).sum(1, keepdims=True)
    return chances >= np.take_along_axis(falling, last, 1)


def _without_holes(kept: Mask) -> Mask:
    return (kept.cumsum(1) > 0) & (kept[:, ::-1].cumsum(1)[:, ::-1] > 0)
