"""Measure crossed ids before the trunks are fitted, by a linear mixed model.

The trunks then see each row less the effects that the *other* rows suggest for its ids, which is
what a prediction will have to go on. Variances follow MacKay's (1992) fixed point, with traces
estimated from fixed random probes, so that the cost grows in step with the rows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.encoding.schema import Schema
from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.heads import linear
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.solver import MixedEquations, indicators
from polytask.model.terms.crossed import Crossed, Crossing
from polytask.training.pilot import telling_inputs
from polytask.training.terms.base import Context

_ROUNDS = 12
_PROBE_ENTRIES = 20_000  # a trace over few ids needs more probes, and can afford them
_LEAST_VARIANCE = 1e-6
_MOST_SLOPES, _SLOPE_DEVIATES = 3, 5.0  # for each column


class CrossedEstimate(NamedTuple):
    columns: tuple[Crossing, ...]  # with their variances, and no ids yet
    from_others: Belief  # about the sum of each row's effects

    @classmethod
    def of(cls, schema: Schema, encoded: Encoded, rng: np.random.Generator) -> CrossedEstimate:
        if not schema.crossed:
            return cls((), Belief(*np.zeros((2, *encoded.rows.y.shape))))
        rows, likelihood = encoded.rows, schema.targets.likelihood
        blocks = list(map(indicators, rows.crossed, encoded.crossed))
        variances, belief, slope, precision = _fit(rows, blocks, likelihood, rng)
        if slopes := [
            (i, at)
            for i, block in enumerate(blocks)
            for at in _varying_slopes(rows, block, slope, precision)
        ]:
            designs = [blocks[i] * rows.inputs[rows.input, at, None] for i, at in slopes]
            variances, belief, *_ = _fit(rows, blocks + designs, likelihood, rng)
        columns = [
            Crossing(column.name, column.is_category, variance, _overlap(block, rows))
            for column, variance, block in zip(schema.crossed, variances, blocks, strict=False)
        ]
        for (i, at), variance in zip(slopes, variances[len(blocks) :], strict=True):
            added = replace(columns[i], variance=variance, input=at, slopes=())
            columns[i] = replace(columns[i], slopes=(*columns[i].slopes, added))
        return cls(tuple(columns), belief)

    def cleaned(self, blend: Blend, rows: Rows) -> Blend:
        """Take the effects' posterior variance out of the blend's noise, as predictions add it."""
        of_part = rows.part[..., None] == np.arange(blend.likelihood.n_parts)
        counted = of_part * (rows.observed * blend.likelihood.continuous(rows))[..., None]
        var = (self.from_others.var[..., None] * counted).sum(1) / np.maximum(counted.sum(1), 1)
        families = (
            replace(f, noise=np.maximum(f.noise - var, f.noise / 5)) for f in blend.families
        )
        return replace(blend, families=tuple(families))


def with_crossed(fitted: Fitted, context: Context) -> Fitted:
    if not (columns := context.crossed.columns):
        return fitted
    between_ids = fitted.domain.between + sum(column.variance for column in columns)
    return fitted.with_term(Crossed(columns)).with_term(
        replace(fitted.domain, between_ids=between_ids)
    )


class _MixedModel:
    """One output's mixed model, with intercepts for groups and ids, and a ridge on some inputs."""

    def __init__(
        self, groups: list[Any], blocks: list[Any], x: Floats, rng: np.random.Generator
    ) -> None:
        self.designs = groups, [*blocks, x]
        sizes = [*(block.shape[1] for block in (*groups, *blocks)), x.shape[1] - 1, 1]
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        self.variance, self.noise = np.array([*[0.2] * (len(sizes) - 2), 0.05, 100.0]), 1.0
        count = int(np.clip(_PROBE_ENTRIES // len(self.group), 4, 64))
        self.probes = rng.choice([-1.0, 1.0], (len(self.group), count))
        self.solved = np.zeros((len(self.group), 1 + count))

    def update(self, target: Floats, precision: Floats, *, has_noise: bool) -> Floats:
        """Solve, move the variances, and give the rows' scores."""
        prior = 1 / self.variance[self.group]
        equations = MixedEquations(*self.designs, precision / self.noise, prior)
        right = np.hstack([equations.moments(target[:, None]), equations.gram @ self.probes])
        self.solved = equations.solve(right, self.solved, tolerance=1e-4)
        effects, traces = self.solved[:, 0], (self.solved[:, 1:] * self.probes).mean(1)
        squares, freedom = (np.bincount(self.group, part) for part in (effects**2, traces))
        scores = equations.at_rows(self.solved[:, :1])[:, 0]
        wanted = (squares + 0.1 * _LEAST_VARIANCE) / np.maximum(freedom, 1e-3)
        wanted = wanted.clip(self.variance / 5, 5 * self.variance).clip(_LEAST_VARIANCE, 50)
        self.variance[:-1] = wanted[:-1]
        if has_noise:
            left = max(np.count_nonzero(precision) - freedom.sum(), 1)
            self.noise = max(float(precision @ (target - scores) ** 2 / left), 1e-4)
        return scores


def _varying_slopes(rows: Rows, ids: Any, slope: Floats, precision: Floats) -> list[int]:
    """Find the inputs on which the ids' slopes differ beyond chance, by a score test."""
    x = rows.inputs[rows.input]
    x = x[:, tried := telling_inputs(rows, x)]
    found = np.zeros(len(tried))
    centred = x - ids @ (ids.T @ x / np.maximum(ids.sum(0), 1)[:, None])
    for gradient, weight in zip(slope, precision, strict=True):
        scores, information = (
            ids.T @ (centred * gradient[:, None]),
            ids.T @ (centred**2 * weight[:, None]),
        )
        # Unequal noise raises the rows' own squares, so those are the yardstick.
        squares = ids.T @ (centred * gradient[:, None]) ** 2
        share = 1 / (information + np.mean(information, 0) + 1e-12)
        excess, variance = (
            (share * (scores**2 - squares)).sum(0),
            2 * ((share * squares) ** 2).sum(0),
        )
        found = np.maximum(found, excess / np.sqrt(variance + 1e-12))
    best = np.argsort(-found)[:_MOST_SLOPES]
    return tried[best[found[best] > _SLOPE_DEVIATES]].tolist()


def _overlap(ids: Any, rows: Rows) -> float:
    counts = (indicators(rows.task).T @ ids).data
    return float(counts @ (counts - 1) / max(rows.sizes @ (rows.sizes - 1), 1))


def _fit(
    rows: Rows, blocks: list[Any], likelihood: Likelihood, rng: np.random.Generator
) -> tuple[Annotated[Floats, "columns outputs"], Belief, Floats, Floats]:
    """Fit the variances.

    Also give each row's leave-one-out effects, its slope and its curvature.
    """
    x, groups = rows.inputs[rows.input], [*map(indicators, (rows.task, *rows.outer))]
    x = np.column_stack([x[:, telling_inputs(rows, x)].clip(-4, 4), np.ones(len(x))])
    models = [_MixedModel(groups, blocks, x, rng) for _ in rows.y]
    belief, noise = linear.first_belief(rows, likelihood), np.full((1, len(rows.y), 1), 0.3)
    for _ in range(_ROUNDS):
        sites = linear.masked_sites(rows, likelihood, belief, noise, 1.0)
        target, precision = (sites.target - rows.offset).reshape(rows.y.shape), sites.precision[0]
        scores = np.array(
            [
                model.update(*given, has_noise=likelihood.has_noise)
                for model, *given in zip(models, target, precision, strict=True)
            ]
        )
        belief = linear.move_towards(belief, belief._replace(mean=(scores + rows.offset)[None]))

    variances = np.array([model.variance[len(groups) : -2] for model in models]).T.copy()
    precision = precision / np.array([[model.noise] for model in models])
    mean, var = np.zeros((2, *rows.y.shape))
    for i, (block, variance) in enumerate(zip(blocks, variances, strict=True)):
        effects = np.array([model.solved[model.group == len(groups) + i, 0] for model in models])
        x, has_id = block.sum(1), block != 0
        left_out = 1 / (1 / variance[:, None] + precision @ block**2 @ has_id.T - x**2 * precision)
        mean += effects @ block.T - x**2 * left_out * precision * (target - scores)
        var += left_out * (x**2 + (x == 0))
    return variances, Belief(mean, var), precision * (target - scores), precision
