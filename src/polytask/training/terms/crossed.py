"""Measure crossed ids before the trunks are fitted, by a linear mixed model.

The trunks then see each row less the effects that the *other* rows suggest for its ids, which is
what a prediction will have to go on. Variances follow MacKay's (1992) fixed point, with traces
estimated from fixed random probes, so that the cost grows in step with the rows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import sparse

from polytask.encoding.schema import Encoded
from polytask.model.arrays import Floats
from polytask.model.beliefs import Belief
from polytask.model.blend import Blend
from polytask.model.heads import linear
from polytask.model.heads.crossed import Crossing, conjugate_gradients, indicators
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training import tuning

_ROUNDS = 12
_PROBE_ENTRIES = 20_000  # a trace over few ids needs more probes, and can afford them
_LEAST_VARIANCE = 1e-6


class Pilot(NamedTuple):
    crossings: tuple[Crossing, ...]  # with their variances, and no ids yet
    ids: tuple[list[str], ...]
    effects: Annotated[Floats, "outputs ids"]  # of all columns in turn
    from_others: Belief  # about the sum of each row's effects

    def cleaned(self, blend: Blend, rows: Rows) -> Blend:
        """Without the doubt about the effects in its noise, since predictions add it themselves."""
        of_part = rows.part[..., None] == np.arange(blend.likelihood.n_parts)
        counted = of_part * (rows.observed * blend.likelihood.continuous(rows))[..., None]
        doubt = (self.from_others.var[..., None] * counted).sum(1) / np.maximum(counted.sum(1), 1)
        families = (
            replace(f, noise=np.maximum(f.noise - doubt, f.noise / 5)) for f in blend.families
        )
        return replace(blend, families=tuple(families))


class _Mixed:
    """One output's model: an intercept for each task and id, and a ridge on some inputs."""

    def __init__(self, blocks: list[Any], x: Floats, rng: np.random.Generator) -> None:
        self.ids, self.x = sparse.hstack(blocks, format="csr"), x
        sizes = [*(block.shape[1] for block in blocks), x.shape[1] - 1, 1]
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        self.variance, self.noise = np.array([*[0.2] * len(blocks), 0.05, 100.0]), 1.0
        count = int(np.clip(_PROBE_ENTRIES // len(self.group), 4, 64))
        self.probes = rng.choice([-1.0, 1.0], (len(self.group), count))
        self.solved = np.zeros((len(self.group), 1 + count))

    def update(self, target: Floats, precision: Floats, *, has_noise: bool) -> Floats:
        """Solve, move the variances, and give the rows' scores."""
        weight, prior = precision / self.noise, 1 / self.variance[self.group]
        weighted, n_ids = (self.ids * weight[:, None]).T.tocsr(), self.ids.shape[1]
        among, across, dense = weighted @ self.ids, weighted @ self.x, self.x.T * weight @ self.x

        def gram(v: Floats) -> Floats:
            ids, slopes = v[:n_ids], v[n_ids:]
            return np.vstack([among @ ids + across @ slopes, across.T @ ids + dense @ slopes])

        moment = np.append(weighted @ target, (weight * target) @ self.x)
        diagonal = np.append(among.diagonal(), dense.diagonal()) + prior
        self.solved = conjugate_gradients(
            lambda v: gram(v) + prior[:, None] * v,
            lambda v: v / diagonal[:, None],
            np.column_stack([moment, gram(self.probes)]),
            self.solved,
            tolerance=1e-4,
        )
        effects, traces = self.solved[:, 0], (self.solved[:, 1:] * self.probes).mean(1)
        squares, freedom = (np.bincount(self.group, own) for own in (effects**2, traces))
        scores = self.ids @ effects[:n_ids] + self.x @ effects[n_ids:]
        wanted = (squares + 0.1 * _LEAST_VARIANCE) / np.maximum(freedom, 1e-3)
        self.variance[:-1] = wanted.clip(self.variance / 5, 5 * self.variance)[:-1].clip(
            _LEAST_VARIANCE, 50
        )
        if has_noise:
            left = max(np.count_nonzero(precision) - freedom.sum(), 1)
            self.noise = max(precision @ (target - scores) ** 2 / left, 1e-4)
        return scores


def _telling_inputs(rows: Rows) -> Annotated[Floats, "rows columns+1"]:
    x = rows.inputs[rows.input]
    y = rows.y - (rows.y * rows.observed).sum(1, keepdims=True) / (
        rows.observed.sum(1)[:, None] + 1
    )
    association = (((y * rows.observed) @ x) ** 2).sum(0) / ((x**2).sum(0) + 1e-12)
    chosen = np.argsort(-association, kind="stable")[: tuning.PILOT_COLUMNS]
    return np.column_stack([x[:, chosen].clip(-4, 4), np.ones(len(x))])


def _overlap(ids: Any, rows: Rows) -> float:
    counts = (indicators(rows.task).T @ ids).data
    return float(counts @ (counts - 1) / max(rows.sizes @ (rows.sizes - 1), 1))


def pilot(encoded: Encoded, likelihood: Likelihood, rng: np.random.Generator) -> Pilot:
    rows, x = encoded.rows, _telling_inputs(encoded.rows)
    blocks = list(map(indicators, rows.crossed, encoded.crossed))
    models = [_Mixed([*blocks, indicators(rows.task)], x, rng) for _ in rows.y]
    belief, noise = linear.first_belief(rows, likelihood), np.full((1, len(rows.y), 1), 0.3)
    for _ in range(_ROUNDS):
        sites = linear.masked_sites(rows, likelihood, belief, noise, 1.0)
        target, precision = (sites.target - rows.offset).reshape(rows.y.shape), sites.precision[0]
        scores = np.array(
            [
                model.update(*own, has_noise=likelihood.has_noise)
                for model, *own in zip(models, target, precision, strict=True)
            ]
        )
        belief = linear.move_towards(belief, belief._replace(mean=(scores + rows.offset)[None]))

    variances = np.array([model.variance for model in models]).T[: len(blocks)]
    precision = precision / np.array([[model.noise] for model in models])
    effects = np.array([model.solved[: sum(map(len, encoded.crossed)), 0] for model in models])
    mean, var = np.zeros((2, *rows.y.shape))
    each = np.split(effects, np.cumsum([block.shape[1] for block in blocks])[:-1], 1)
    for block, variance, own in zip(blocks, variances, each, strict=True):
        has_id = block.sum(1)
        doubt = 1 / (1 / variance[:, None] + precision @ block @ block.T - has_id * precision)
        mean += own @ block.T - has_id * doubt * precision * (target - scores)
        var += doubt
    overlaps = [_overlap(block, rows) for block in blocks]
    return Pilot(
        tuple(map(Crossing, variances.copy(), overlaps)),
        encoded.crossed,
        effects,
        Belief(mean, var),
    )
