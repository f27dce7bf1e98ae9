"""The scores by which methods are compared. Each is least, on average, at the truth."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import special

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.model.likelihoods import censored, tweedie
from polytask.model.likelihoods.survival import Intervals, interval_loss
from polytask.model.predictive import Predictive, chance_of
from polytask.model.scale import Scale

_POWER = 1.5  # of the Tweedie deviance, the same for every method
_INTERVALS = 8


class Score(NamedTuple):
    name: str
    answers: Callable[[Predictive], Annotated[Floats, "targets ... rows"]]
    losses: Callable[[Floats, Labelled], Annotated[Floats, "targets rows"]]
    as_error: Callable[[Any], Any] = np.positive  # from a mean loss; it must pickle


def score_for(schema: Schema, data: Labelled, *, has_one_unit: bool) -> Score:
    targets, values = schema.targets, data.values
    kinds = {target.likelihood for target in targets.columns}
    if targets.are_classes:
        return Score("log loss", Predictive.chances, _log_loss)
    if all(outcome.is_count for outcome in targets.outcomes):
        return Score("Poisson deviance", Predictive.mean, _poisson_deviance)
    if kinds == {"binomial"}:
        return Score("binomial deviance", Predictive.mean, partial(_binomial_deviance, schema))
    if kinds == {"tweedie"}:
        means = np.nanmean(values, 1, keepdims=True) + 1e-300
        return Score("Tweedie deviance", Predictive.mean, partial(_tweedie_deviance, means))
    if kinds == {"hazards"}:
        intervals = scored_intervals(schema, data)
        answers = partial(_hazards_in, intervals)
        return Score("censored log loss", answers, partial(_interval_loss, schema, intervals))
    if targets.statuses:
        if not all(outcome.is_continuous for outcome in targets.outcomes):
            raise PolytaskError(
                "No one score suits censored and discrete targets. Judge them apart."
            )
        losses = partial(_censored_log_loss, schema)
        return Score("exp of the censored log loss", normal_answers, losses, np.exp)
    # Errors are squared in these units, which keeps any magnitude from overflowing.
    units = np.array([[Scale.fit(each).spread] for each in ([values] if has_one_unit else values)])
    return Score(
        "RMSE" if has_one_unit else "RMSE in standard deviations",
        Predictive.mean,
        partial(_squared_error, units),
        partial(_root_in_units, unit=units[0, 0] if has_one_unit else 1.0),
    )


def _log_loss(chances: Floats, data: Labelled) -> Floats:
    return -np.log(np.maximum(chance_of(chances, data.values), 1e-6))


def _poisson_deviance(mean: Floats, data: Labelled) -> Floats:
    return 2 * special.kl_div(data.values, np.maximum(mean, 1e-9))


def _binomial_deviance(schema: Schema, mean: Floats, data: Labelled) -> Floats:
    trials = schema.read_exposure(data.table)
    failures = data._replace(values=trials - data.values)
    return _poisson_deviance(mean, data) + _poisson_deviance(trials - mean, failures)


def _tweedie_deviance(unit: Floats, mean: Floats, data: Labelled) -> Floats:
    return tweedie.deviance(data.values / unit, np.maximum(mean / unit, 1e-6), _POWER)


def scored_intervals(schema: Schema, data: Labelled) -> Intervals:
    """Cut time into a few intervals, on which all methods are scored."""
    is_event = schema.targets.read_sides(data.table)[0] == 0
    return Intervals.of(data.values[0], is_event, _INTERVALS)


def _hazards_in(intervals: Intervals, predictive: Predictive) -> Floats:
    total = -np.log1p(-predictive.cdf(intervals.end).clip(0, 1 - 1e-9))
    return np.diff(total, axis=1, prepend=0)


def _interval_loss(schema: Schema, intervals: Intervals, hazards: Floats, data: Labelled) -> Floats:
    is_event = schema.targets.read_sides(data.table)[0] == 0
    positions = intervals.positions(data.values[0])
    return interval_loss(hazards[0].clip(1e-6), positions, is_event)[None]


def normal_answers(predictive: Predictive) -> Annotated[Floats, "targets 3 rows"]:
    """The mean and variance of each uncensored target, and whether they are of its logarithm."""
    found = []
    for each in predictive.marginals:
        (mean, var, noise), scale = each.whole, each.scale
        is_logged = np.full_like(mean[0], each.outcome.is_exponential)
        found.append([scale.inverse(mean[0]), scale.spread**2 * (var + noise)[0], is_logged])
    return np.array(found)


def normal_values(answers: Floats, values: Floats) -> Floats:
    """On the scale of `normal_answers`."""
    return np.log(values, out=values.copy(), where=answers[:, 2] > 0)


def _censored_log_loss(schema: Schema, answers: Floats, data: Labelled) -> Floats:
    """Of the density in the target's own units, so that fits on different scales compare."""
    y, side = normal_values(answers, data.values), schema.targets.read_sides(data.table)
    jacobian = answers[:, 2] * (side == 0) * y
    return jacobian - censored.log_chance(y, side, answers[:, 0], answers[:, 1])


def _squared_error(units: Floats, mean: Floats, data: Labelled) -> Floats:
    return ((data.values - mean) / units) ** 2


def _root_in_units(mean_square: Any, unit: float) -> Any:
    return np.sqrt(mean_square) * unit
