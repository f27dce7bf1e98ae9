"""Learn the effects of crossed ids from a batch, together with its tasks' heads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.encoding import hashes
from polytask.encoding.schema import Encoded
from polytask.model import arrays
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.beliefs import Belief, Forecast
from polytask.model.blend import Blend
from polytask.model.heads.base import Memory
from polytask.model.heads.crossed import Crossing, Effects, indicators, newton_step
from polytask.model.rows import Rows
from polytask.model.trunks.base import Trunk

Chunks = Iterable[tuple[Index | slice, Rows, Memory]]  # positions, rows, and what their tasks know

_MAX_ROUNDS = 6
_SETTLED = 0.03  # of each effect's own deviation
_MAX_MOVE = 2.0  # in one round: a Newton step overshoots an exponential


@dataclass(frozen=True)
class _Remembering:
    trunk: Trunk
    _outputs: dict[bytes, Floats] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.trunk.width

    def __call__(self, inputs: Floats) -> Floats:
        if (key := inputs.tobytes()) not in self._outputs:
            self._outputs[key] = self.trunk(inputs)
        return self._outputs[key]


def remembering(blend: Blend) -> Blend:
    """Newton's method asks the trunks about the same rows in every round."""
    families = tuple(replace(own, trunk=_Remembering(own.trunk)) for own in blend.families)
    return replace(blend, families=families)


def learnt(
    variance: Annotated[Floats, "outputs rows"], prior: Annotated[Floats, "outputs"]
) -> Floats:
    """How much of its task's own level a row's head knows, from 0 to 1."""
    return (1 - variance / (prior[:, None] + 1e-12)).clip(0, 1)


def beliefs(
    crossings: Sequence[Crossing], encoded: Encoded, learnt: Floats | float = 0.0
) -> Iterator[Belief]:
    """About each column's effect in each row.

    A task whose rows have one id makes up for the error in its effect, as far as it has `learnt`.
    """
    for crossing, ids, code in zip(crossings, encoded.crossed, encoded.rows.crossed, strict=True):
        effects = crossing.recall(ids)
        left = 1 - learnt * crossing.overlap * (effects.n_rows[:, code] > 0)
        yield Belief(effects.mean[:, code], left**2 / crossing.precision(effects)[:, code])


def belief_of(
    crossings: Sequence[Crossing], encoded: Encoded, learnt: Floats | float = 0.0
) -> Belief:
    """About their sum."""
    return Belief(*sum(beliefs(crossings, encoded, learnt), np.zeros((2, *encoded.rows.y.shape))))


def shifted(encoded: Encoded, by: Annotated[Floats, "outputs rows"]) -> Encoded:
    return encoded._replace(rows=replace(encoded.rows, offset=encoded.rows.offset + by))


def without_earlier(
    crossings: Sequence[Crossing], encoded: Encoded, is_known: Annotated[Mask, "tasks"]
) -> tuple[Crossing, ...]:
    """Before tasks' rows are replaced. Which rows an id learnt from is not recorded, so it gives up
    the share of its evidence that these rows could have brought: all, in a cumulative export.
    """
    rows, found = encoded.rows, []
    for crossing, ids, code in zip(crossings, encoded.crossed, rows.crossed, strict=True):
        old = crossing.recall(ids)
        again = (rows.observed * is_known[rows.task]) @ indicators(code, ids)
        kept = np.maximum(1 - again / np.maximum(old.n_rows, 1), 0)
        new = Effects(old.mean, kept * old.evidence, kept * old.n_rows)
        mean = kept * old.mean * crossing.precision(old) / crossing.precision(new)
        found.append(crossing.keeping(ids, new._replace(mean=mean)))
    return tuple(found)


class _Fit(NamedTuple):
    """How the rows stand once their tasks have learnt from them."""

    slope: Annotated[Floats, "outputs rows"]  # of the log density, in the score
    precision: Annotated[Floats, "outputs rows"]
    task_variance: Annotated[Floats, "outputs tasks"]


def _measure(blend: Blend, everything: Rows, chunks: Chunks) -> _Fit:
    slope, precision = np.zeros((2, *everything.y.shape))
    variance = np.zeros((len(slope), everything.n_tasks))
    for positions, rows, memory in chunks:
        scored, blocks, likelihood = blend.score(rows), rows.blocks, blend.likelihood
        each = Forecast.joined(blend.heads.believe(scored, memory))
        mean, var = (np.tensordot(blend.member_weights, part, 1)[None] for part in each.belief)
        target, own = likelihood.sites(rows, Belief(mean, var), blend.noise_of(rows))
        own = own * rows.observed
        slope[:, positions], precision[:, positions] = (own * (target - mean))[0], own[0]
        share = blocks.pad(own / np.maximum(blocks.total(own), 1e-300)[..., rows.task])
        heads = blend.heads.posteriors(
            memory, np.zeros((1, 1), dtype=bool)
        )  # with the common noise
        tasks = everything.task[positions][rows.some_row]
        for family, scores, head in zip(blend.families, scored.scores, heads, strict=True):
            level = blocks.per_task(share.mT @ scores.features) @ head.root
            variance[:, tasks] += family.weight * arrays.squared_norm(level[..., 0, :]).mean(0)
    total = precision @ indicators(everything.task)
    return _Fit(slope, precision, np.minimum(variance, 1 / np.maximum(total, 1e-300)))


def settled(
    blend: Blend,
    crossings: Sequence[Crossing],
    encoded: Encoded,
    absorb: Callable[[Encoded], Chunks],
    start: Annotated[Floats, "outputs ids"] | None = None,
) -> tuple[Crossing, ...]:
    """Newton's method, in which `absorb` says what the tasks make of the rows at each step."""
    from scipy import sparse  # slow to import, and only crossed ids need it

    rows, pairs = encoded.rows, list(zip(crossings, encoded.crossed, strict=True))
    design = sparse.hstack(list(map(indicators, rows.crossed, encoded.crossed)), format="csr")
    task = indicators(rows.task)
    each = [crossing.recall(ids) for crossing, ids in pairs]
    old = Effects(*np.concatenate(each, -1))
    prior = np.hstack(list(map(Crossing.inertia, crossings, each)))
    mean, size = old.mean if start is None else start, np.inf
    for _ in range(_MAX_ROUNDS):
        fit = _measure(blend, rows, absorb(shifted(encoded, mean @ design.T)))
        gradient = fit.slope @ design - prior * (mean - old.mean)
        outputs = zip(fit.precision, fit.task_variance, prior, gradient, strict=True)
        step, evidence = np.stack([newton_step(design, task, *own) for own in outputs], 1)
        last, size = size, np.max(step**2 * (prior + evidence))
        if size > last and blend.likelihood.exact:  # the curvature is only an estimate
            break
        mean = mean + (step if blend.likelihood.exact else step.clip(-_MAX_MOVE, _MAX_MOVE))
        if size < _SETTLED**2:
            break
    new = np.stack([mean, old.evidence + evidence, old.n_rows + rows.observed @ design])
    parts = np.split(new, np.cumsum(list(map(len, encoded.crossed)))[:-1], -1)
    owner = hashes.of_ids(encoded.ids)[rows.task]
    return tuple(
        crossing.owned_by(ids, code, owner).keeping(ids, Effects(*part))
        for (crossing, ids), code, part in zip(pairs, rows.crossed, parts, strict=True)
    )
