"""Backtest a forecaster from rolling origins. Its members' weights and its figures read that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy import special

from polytask.model.arrays import Floats
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Quantity
from polytask.model.marginal import Marginal
from polytask.model.members import Member
from polytask.model.predictive import Predictive
from polytask.model.terms import Dynamic
from polytask.model.terms.base import Query
from polytask.training import members, tuning
from polytask.training.selection.figures import figures_of, judged
from polytask.training.terms.base import Context

_LEVELS = np.append(np.arange(0.05, 1, 0.1), 0.5)
_LEAST_UNIT = 0.01  # of the mean error: the size at which a constant series counts
# A member's weight, and the constant and the slope of its stretch.
_OPTIONS = np.array([*product(np.linspace(0, 1, 7), np.linspace(-0.15, 0.3, 4), (-0.1, 0, 0.1))])


class Origin(NamedTuple):
    """The model as it was at one origin, and the rows that came next."""

    model: Fitted
    rows: Encoded
    y: Floats  # in the target's units
    last: Floats  # the latest value that each row's series had shown
    unit: Floats  # the seasonal naive forecast's mean error in its series' past

    @property
    def marginal(self) -> Marginal:
        return Predictive(Query(self.model, self.rows)).marginals[0]

    def weighing(self, member: Member) -> Origin:
        """With that member's weight and stretch for the one here, which saw no later row."""
        [early] = self.model.terms_of(type(member))
        early = replace(early, weight=member.weight, stretch=member.stretch)
        return self._replace(model=self.model.with_term(early))


def with_members(fitted: Fitted, context: Context) -> Fitted:
    """Add each member that applies, stack it on those before it, and score the whole."""
    targets, moving = fitted.schema.targets, fitted.terms_of(Dynamic)
    (target, *others), rng = targets.columns, context.rng
    is_number = isinstance(target.outcome, Quantity) and not (target.classes or target.status)
    if others or not (moving and is_number):
        return fitted
    encoded = context.in_hand.shifted(-context.crossed.from_others.mean)
    trainers = [train for learn in members.LEARNERS if (train := learn(fitted, context))]
    found = [train(encoded) for train in trainers]

    rows, time = encoded.rows, moving[0].timed(Query(fitted, encoded)).time.round()
    back = rows.blocks.largest(time)[rows.task] - time
    horizon = max((member.horizon for member in found), default=tuning.SCORED_STEPS)
    reach = np.clip(np.ceil(np.quantile(back, 0.4) / tuning.MEMBER_ORIGINS), 1, horizon)
    period = np.minimum(back // reach, tuning.MEMBER_ORIGINS)
    is_early, model = period == tuning.MEMBER_ORIGINS, fitted.with_term(moving[0].blank())
    for train in trainers:
        model = model.with_term(train(encoded.take(is_early)))
    budget = tuning.BACKTEST_ROWS if found else tuning.SCORED_ROWS
    count = max(budget * rows.n_tasks // len(rows), tuning.FEWEST_SERIES)
    is_judged = (rng.permutation(rows.n_tasks)[rows.task] < count) & (
        back < budget / tuning.FEWEST_SERIES
    )
    is_judged &= np.isin(rows.task, rows.task[is_early & is_judged])
    origins = list(_rolling(model, encoded, np.where(is_judged, period, -1)))

    for member in found:
        member = _stacked(member, origins)
        fitted, origins = fitted.with_term(member), [each.weighing(member) for each in origins]
    table = [judged(each.marginal, each.y, each.last, each.rows.rows.time) for each in origins]
    return replace(fitted, figures=figures_of(table, "each series' last value") if table else None)


def _rolling(model: Fitted, encoded: Encoded, period: Floats) -> Iterator[Origin]:
    """Absorb the periods in turn, from the highest to 0, and stop before each of the later ones."""
    rows, target = encoded.rows, model.schema.targets.columns[0]
    y, order = target.outcome.decode(rows.y[0], target.scale), np.lexsort((rows.time, rows.task))
    seasons, length = model.terms_of(Dynamic)[0].calendar.seasons, np.median(rows.sizes)
    lag = next((round(season.period) for season in seasons if 2 * season.period < length), 1)
    now, before = order[lag:], order[:-lag]
    is_pair = (rows.task[now] == rows.task[before]) & (period[now] == period.max())
    total, count = (
        np.bincount(rows.task[now], is_pair * x, rows.n_tasks) for x in (abs(y[now] - y[before]), 1)
    )
    unit, last = np.where(count > 0, total / count.clip(1), np.inf), np.zeros(rows.n_tasks)
    parts = [order[period[order] == each] for each in np.unique(period[period >= 0])[::-1]]
    for shown, asked in pairwise(parts):
        model, last[rows.task[shown]], task = (
            model.absorb(encoded.take(shown)),
            y[shown],
            rows.task[asked],
        )
        yield Origin(model, encoded.take(asked), y[asked], last[task], unit[task])


def _stacked(member: Member, origins: list[Origin]) -> Member:
    """Give it the weight and the stretch with the least pinball loss, under a prior."""
    # Each origin counts by its own ratios, so that one wild period cannot decide.
    losses = sum(np.log(_losses(type(member), each) + 1e-9) / len(origins) for each in origins)
    losses += (_OPTIONS - [tuning.MEMBER_WEIGHT, 0, 0]) ** 2 @ tuning.MEMBER_PULLS
    # Options that are nearly as good are averaged, so that a near tie is not left to chance.
    weight, *stretch = (special.softmax(-losses / tuning.MEMBER_TIE) @ _OPTIONS).round(2).tolist()
    return replace(member, weight=weight, stretch=tuple(stretch))


def _losses(kind: type[Member], origin: Origin) -> Floats:
    """The pinball loss of each option. A series' errors count over its own usual change."""
    [member], marginal = origin.model.terms_of(kind), origin.marginal
    others, opinion = marginal.quantiles(_LEVELS), member.forecast(Query(origin.model, origin.rows))
    unit = origin.unit + _LEAST_UNIT * np.abs(origin.y - others[-1]).mean() + 1e-12

    def loss(weight: float, constant: float, slope: float) -> float:
        tried = replace(member, weight=weight, stretch=(constant, slope)).weighed(opinion)
        found = tried.averaged(others, special.ndtri(_LEVELS)).clip(*marginal.bounds)
        error = (origin.y - (found.round() if opinion.is_whole else found)) / unit
        return float(np.mean(error * (_LEVELS[:, None] - (error < 0))))

    return np.array([loss(*option) for option in _OPTIONS])
