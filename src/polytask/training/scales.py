"""Choose each automatic target's scale, by how well a pilot predicts held-out rows in its own
units.

Each scale gets a quick fit of its own, on the same folds: shared priors would favour the middle
one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.encoding.features.columns import moves_in_proportion
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.encoding.targets import Target, Targets
from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Forecast
from polytask.model.encoded import Encoded
from polytask.model.likelihoods.base import Mixture
from polytask.model.likelihoods.censored import log_chance
from polytask.model.rows import Rows
from polytask.model.warp import LOGIT, POWERS, Warp
from polytask.tables.ids import read_ids
from polytask.training import tuning
from polytask.training.blending import cross_validated
from polytask.training.bounds import MANY, find_bounds
from polytask.training.holdout import FEW_ROWS, MANY_ROWS, HeldOut
from polytask.training.learners.base import Learner
from polytask.training.pilot import pilot_job, telling_inputs
from polytask.training.series import are_series
from polytask.training.stacking import UNITS, stack, tallied

_DRAWS = 64
_ROOT_ODDS = 1.0  # in nats: most series of sizes are nearer to a fourth root than to no warp


class _Candidate(NamedTuple):
    group: int  # of the columns that share a scale
    target: Target
    values: Annotated[Floats, "rows"]  # of the sampled rows
    given: Floats

    @property
    def kind(self) -> str:
        scale = self.target.scale
        return scale.kind if isinstance(scale, Warp) else self.target.likelihood


def with_scales(
    schema: Schema, data: Labelled, encoded: Encoded, learner: Learner, rng: np.random.Generator
) -> Schema:
    targets, exposure = schema.targets, schema.read_exposure(data.table)
    stacked = schema.is_stacked
    groups = targets.alike() if stacked else [[i] for i in range(len(targets.columns))]
    groups = [group for group in groups if all(targets.columns[i].is_auto for i in group)]
    sample = encoded.take(
        encoded.rows.sample(
            np.random.default_rng(0), max_rows=tuning.PILOT_ROWS, max_tasks=tuning.PILOT_TASKS
        ).origin
    )
    candidates, sides = [], targets.read_sides(data.table)
    is_forecast, dates = are_series(schema, encoded.rows), schema.dates_of(encoded)
    is_early = np.zeros(data.table.n_rows, dtype=bool)
    is_early[encoded.row] = dates <= np.quantile(dates, tuning.EARLY_SHARE)
    for at, group in enumerate(groups):
        values = data.values[group].ravel()
        targets = targets.changed(group, bounds=find_bounds(data.values[group], is_early))
        plain = targets.columns[group[0]]
        cells = (sample.target if stacked else group[0]), sample.row
        options = list(_options(plain, values, np.tile(exposure, len(group))))
        if schema.clock and not _are_zeros_scattered(encoded, data.values[group]):
            options = [
                each for each in options if each.likelihood == plain.likelihood or each.status
            ]
        if is_forecast and len(options) > 1 and not schema.measures:
            targets = _like(targets, group, _of_series(options, encoded, data.values[group]))
        elif (
            (logs := [o for o in options if getattr(o.scale, "kind", "") == "logarithm"])
            and not stacked
            and moves_in_proportion(data.values[group[0], encoded.row], encoded.rows.task)
        ):
            targets = _like(targets, group, logs[0])  # a pilot would hear only the largest tasks
        elif (
            len(options) > 1
            and (plain.status or not targets.statuses)
            and (not stacked or targets.share_units)
        ):
            candidates += [
                _Candidate(at, option, data.values[cells], sides[cells]) for option in options
            ]

    losses = _pilots(candidates, schema, data, sample, learner, rng) if candidates else {}
    for at, group in enumerate(groups):
        if rivals := [c for c in candidates if c.group == at and (at, c.kind) in losses]:
            # A launch is no jump by a factor, so series with zeros take no logarithm.
            least = 0.25 * bool(schema.clock and not data.values[group].all())
            best = _stacked(rivals, np.array([losses[at, c.kind] for c in rivals]), least)
            targets = _like(targets, group, best)
    return replace(schema, targets=targets)


def _like(targets: Targets, group: list[int], best: Target) -> Targets:
    return targets.changed(group, likelihood=best.likelihood, scale=best.scale, shape=best.shape)


def _of_series(options: list[Target], encoded: Encoded, values: Floats) -> Target:
    """Choose the scale of long series, whose forecasts a pilot's still heads cannot judge.

    A fourth root makes seasons and shocks nearly shares of a series' size, and lets no trend
    explode. Series that never rest on 0, and move as much near it as far from it, may pass it. So
    they stay as they are.
    """
    kinds = {getattr(each.scale, "kind", each.likelihood): each for each in options}
    wanted = ("negative_binomial", "tweedie", "fourth root")
    best = next((kinds[kind] for kind in wanted if kind in kinds), options[0])
    may_pass_zero = isinstance(best.scale, Warp) and values.all()
    return options[0] if may_pass_zero and _is_additive(encoded, values) else best


def _is_additive(encoded: Encoded, values: Annotated[Floats, "targets rows"]) -> bool:
    """Compare no warp with a fourth root, by Box and Cox's likelihood of second differences."""
    order = np.lexsort((encoded.rows.time, encoded.rows.task))
    y, task = values[0, encoded.row[order]], encoded.rows.task[order]
    kept = (task[2:] == task[:-2]) & ((change := np.abs(np.diff(y, 2))) > 0)
    level = np.log((y[2:] + y[1:-1] + y[:-2])[kept])
    rooted = change[kept] @ np.exp(0.75 * (level.sum() / max(len(level), 1) - level))
    return bool(rooted > change[kept].sum() * np.exp(_ROOT_ODDS / max(len(level), 1)))


def _are_zeros_scattered(encoded: Encoded, values: Annotated[Floats, "targets rows"]) -> bool:
    """Test whether zeros are scattered, as in slow sales, and not in a run, as before a launch."""
    order = np.lexsort((encoded.rows.time, encoded.rows.task))
    is_zero = values[:, encoded.row[order]] == 0
    changes = (np.diff(is_zero) & (np.diff(encoded.rows.task[order]) == 0)).mean()
    return bool(changes > tuning.INTERMITTENT)


def _pilots(
    candidates: list[_Candidate],
    schema: Schema,
    data: Labelled,
    sample: Encoded,
    learner: Learner,
    rng: np.random.Generator,
) -> dict[tuple[int, str], Floats]:
    """Fit each kind of scale quickly, and give the held-out losses by group and kind.

    Only the square root and the logarithm are fitted, and the latter only where a root can help.
    The other powers' losses lie on the parabola through those two and no transform.
    """
    narrow, groups = _with_pilot_inputs(schema, data, sample)
    exposure = schema.read_exposure(data.table)[sample.row]
    (mild, root, strong, log), losses = POWERS, dict[tuple[int, str], Floats]()

    def tried(alike: list[_Candidate]) -> dict[tuple[int, str], Floats]:
        rows = _as_outputs(alike, narrow, exposure)
        job = pilot_job(rows, groups, alike[0].target.outcome, rng)
        held = cross_validated(job, learner(job))[-1]
        return {(c.group, c.kind): _losses(c, i, held) for i, c in enumerate(alike)}

    def may_gain(group: int) -> bool:
        both = np.array([losses[group, "gaussian"], losses[group, root]])
        return bool(stack(np.arange(2.0), both, 0, _importance(both)) > 4 * tuning.LEAST_WEIGHT)

    kinds = dict.fromkeys(c.kind for c in candidates if c.kind not in (mild, strong, log))
    for kind in kinds:
        losses |= tried([c for c in candidates if c.kind == kind])
    if promising := [c for c in candidates if c.kind == log and may_gain(c.group)]:
        losses |= tried(promising)
    for group in [group for group, kind in losses if kind == log]:
        plain, rooted, logged = (losses[group, kind] for kind in ("gaussian", root, log))
        losses[group, strong] = (6 * rooted + 3 * logged - plain) / 8
        losses[group, mild] = (6 * rooted + 3 * plain - logged) / 8
    return losses


def _with_pilot_inputs(schema: Schema, data: Labelled, sample: Encoded) -> tuple[Rows, Index]:
    """Keep the most telling inputs, and give their groups. A size comes as its logarithm too."""
    rows, encoder, table = sample.rows, schema.encoder, data.table.take(sample.row)
    logged = encoder.with_logs(data.table, read_ids(data.table, schema.task)[1])
    sizes = [c for c in logged.columns if getattr(c, "is_logged", False)]
    x = np.column_stack([rows.inputs[rows.input], *(c.encode(table).blocks[0] for c in sizes)])
    groups = np.append(encoder.groups, encoder.groups.max(initial=0) + 1 + np.arange(len(sizes)))
    kept = telling_inputs(rows, x)
    inputs, position = np.unique(x[:, kept], axis=0, return_inverse=True)
    return replace(rows, inputs=inputs, input=position.ravel()), groups[kept]


def _options(plain: Target, values: Floats, exposure: Floats) -> Iterator[Target]:
    """Yield the target as it is, and every scale that its values allow and that matters."""
    yield plain
    known = values[~np.isnan(values)]
    low, high = np.quantile(known, [0.02, 0.98])
    if plain.bounds[0] < 0 or not plain.outcome.is_continuous or len(np.unique(known)) < 3:
        return

    def following(likelihood: str) -> Target:
        target = replace(plain, likelihood=likelihood).centred(values, exposure)
        return replace(target, shape=target.outcome.first_shape(known, 0))

    if plain.status:
        yield from [following("censored lognormal")] * bool(known.min() > 0)
        return
    kinds = [*POWERS] * bool(high > 1.5 * low) + [LOGIT] * bool(
        plain.bounds[1] == 1 and 1 - low > 1.5 * (1 - high)
    )
    yield from (replace(plain, scale=Warp.of(kind, values)) for kind in kinds)
    if np.mean(known == 0) > MANY and np.isinf(plain.bounds[1]):
        # Whole numbers that leap from 0 past 1, as sales of packs do, are amounts and no counts.
        yield following("negative_binomial" if 1 in known and not (known % 1).any() else "tweedie")


def _as_outputs(candidates: list[_Candidate], rows: Rows, exposure: Floats) -> Rows:
    """Lay out the rows with an output for each candidate."""
    y, offset = np.stack([each.target.encode(each.values, exposure) for each in candidates], 1)
    observed, given = ~np.isnan([each.values for each in candidates]), []
    for _, target, _, sides in candidates:
        found = target.outcome.given(target.scale, exposure)
        given.append(sides if found is None else found)
    return replace(
        rows,
        y=np.where(observed, y, 0),
        observed=observed * 1.0,
        offset=offset,
        part=0 * observed.astype(np.intp),
        given=np.array(given),
    )


def _losses(candidate: _Candidate, output: int, held: HeldOut) -> Annotated[Floats, "scores units"]:
    """Add up the CRPS and the squared error, for new tasks and for known ones."""
    target, found = candidate.target, []
    for case in (FEW_ROWS, MANY_ROWS):
        rows, some = held.source, held.take(held.case == case)
        some = some.take(rows.observed[output, some.row] > 0)
        if not len(row := some.row):
            continue
        values, y, given = candidate.values[row], rows.y[output, row], rows.given[output, row]
        mean, var, noise = forecast = Forecast(*(part[output] for part in some.forecast))
        if target.status:  # only a density can judge a censored value
            slope = target.scale.spread * (values if target.outcome.is_exponential else 1)
            logs = (given == 0) * np.log(slope) - log_chance(y, given, mean, var + noise)
            scores = [np.exp(logs.mean()) * (1 + logs - logs.mean())] * 2  # with the mean of a size
        else:
            scores = _scores(target, forecast, y, given, values)
        found += [*tallied(rows.weight[row] * scores, 0, some.unit())[:, 0]]
    return np.reshape(found, (-1, UNITS))


def _scores(
    target: Target, forecast: Forecast, y: Floats, given: Floats, values: Floats
) -> list[Floats]:
    """Compute each row's CRPS and squared error, in the target's units."""
    (mean, var, noise), outcome, rng = forecast, target.outcome, np.random.default_rng(0)
    if isinstance(outcome, Mixture):
        scores = mean + np.sqrt(var) * rng.standard_normal((_DRAWS, 1, len(y)))
        draws = outcome.at(given).draw(scores, noise, target.scale, rng)
        expected, pairs = outcome.at(given).expect(forecast, target.scale), _DRAWS * (_DRAWS - 1)
    else:
        deviation = np.sqrt(var + noise)
        errors = np.quantile((y - mean) / deviation, (np.arange(_DRAWS) + 0.5) / _DRAWS)
        draws = target.scale.inverse(mean + errors[:, None] * deviation).clip(*target.bounds)
        expected, pairs = draws.mean(0), _DRAWS**2
    # Serving levels off a trend beyond the data, which a pilot does not.
    unit = values.max() + 1e-300
    draws, expected, values = (np.minimum(part, unit) / unit for part in (draws, expected, values))
    miss = np.abs(draws - values).mean(0)
    spread = 2 * (2 * np.arange(_DRAWS) + 1 - _DRAWS) @ np.sort(draws, 0) / pairs
    return [miss - spread / 2, (expected - values) ** 2]


def _importance(losses: Annotated[Floats, "candidates scores units"]) -> Floats:
    """Count a CRPS three times as much as a squared error, which a few rows can decide."""
    return np.resize([3.0, 1.0], losses.shape[1])


def _stacked(rivals: list[_Candidate], losses: Floats, least_power: float) -> Target:
    """Choose a likelihood and, among power transforms, the one nearest to their average.

    A likelihood of counts or amounts wins a tie, since it alone is exact about the chance of 0.
    """
    power = np.array([1 if i == 0 else POWERS.get(c.kind, np.nan) for i, c in enumerate(rivals)])
    is_exact = np.array([isinstance(c.target.outcome, Mixture) for c in rivals])
    penalty = (tuning.SCALE_GAIN + 1 / len(rivals[0].values)) * ((power != 1) - 3 * is_exact)
    shares = stack(np.eye(len(rivals)), losses, penalty, _importance(losses))
    is_power = np.isfinite(power)
    if shares[is_power].sum() < shares[~is_power].max(initial=0):
        return rivals[np.argmax(shares * ~is_power)].target
    average = np.average(power[is_power], weights=shares[is_power])
    return rivals[np.argmin(np.where(power >= least_power, abs(power - average), np.inf))].target
