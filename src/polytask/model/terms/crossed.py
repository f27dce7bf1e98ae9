"""An intercept, slopes and features for each id of the columns that cut across the tasks.

Such ids tie all tasks together, so Newton's method solves their effects with the tasks' heads, to
which they are an offset. The means are then the joint posterior's. The variances allow for each
task's own level, and ignore the ties between ids.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model import arrays, hashes
from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Belief, Forecast
from polytask.model.blend import Blend
from polytask.model.encoded import Encoded
from polytask.model.hashes import Hashes
from polytask.model.ragged import rank_within
from polytask.model.rows import Rows
from polytask.model.solver import MixedEquations, anderson_step, indicators
from polytask.model.store import HeadStore
from polytask.model.terms.base import Errors, Moments, Query, Term
from polytask.model.terms.embedding import Embedding

_MAX_ROUNDS = 25
_SETTLED = 0.03  # a step below this share of each effect's deviation ends the rounds
_MAX_MOVE = 2.0  # in one round: a Newton step overshoots an exponential
_NO_OWNERS = np.zeros(4, dtype=np.uint64)  # an id that fills these places is no task's own


class Effects(NamedTuple):
    mean: Annotated[Floats, "outputs ids"]
    evidence: Annotated[Floats, "outputs ids"]  # the precision that rows have added to the prior's
    n_rows: Annotated[Floats, "outputs ids"]


@dataclass(frozen=True)
class Crossing:
    """What is known of one column's ids. An empty id is never learnt."""

    name: str
    is_category: bool  # whether it came as a feature, whose levels are no ids to hide
    variance: Annotated[Floats, "outputs"]  # of the prior
    overlap: float  # the chance that two rows of one task have the same id
    store: HeadStore = field(default_factory=HeadStore)
    owners: HeadStore = field(default_factory=HeadStore)  # hashes of the few tasks that had an id
    slopes: tuple[Crossing, ...] = ()
    input: int | None = None  # for a slope: the input that its effect multiplies
    embedding: Embedding | None = None

    @cached_property
    def ids(self) -> list[str]:
        return self.store.ids

    @cached_property
    def coordinates(self) -> Annotated[Floats, "outputs ids 1+width"]:
        return self.placed(self.ids)

    def placed(self, ids: Sequence[str]) -> Annotated[Floats, "outputs ids 1+width"]:
        """Give each id's effect, and then its features."""
        features = [self.embedding.recall(ids).features] if self.embedding else []
        return np.concatenate([self.recall(ids).mean[..., None], *features], -1)

    def loading(self, rows: Rows) -> Annotated[Floats, "rows"]:
        return np.ones(len(rows)) if self.input is None else rows.inputs[rows.input, self.input]

    def with_stores(self, change: Callable[[HeadStore], HeadStore]) -> Crossing:
        embedding = self.embedding and replace(self.embedding, store=change(self.embedding.store))
        slopes = tuple(slope.with_stores(change) for slope in self.slopes)
        return replace(self, store=change(self.store), slopes=slopes, embedding=embedding)

    def recall(self, ids: Sequence[str]) -> Effects:
        records = self.store.recall(ids, np.zeros(3 * len(self.variance)))
        return Effects(*records.T.reshape(3, len(self.variance), len(ids)))

    def keeping(self, ids: Sequence[str], effects: Effects) -> Crossing:
        skip = int(ids[0] == "")
        records = np.concatenate(effects).T[skip:].copy()
        return replace(self, store=self.store.keeping(ids[skip:], records)) if ids[skip:] else self

    def precision(self, effects: Effects) -> Annotated[Floats, "outputs ids"]:
        return 1 / self.variance[:, None] + effects.evidence

    def prior_precision(self, effects: Effects) -> Annotated[Floats, "outputs ids"]:
        """Give the effects' precision as a prior for new rows.

        Earlier tasks' heads were solved beside the old effects, and cannot follow a change. That
        matters as far as a task keeps to one id, so such ids move less.
        """
        free = np.where(effects.n_rows > 0, max(1 - self.overlap, 1e-3), 1)
        return self.precision(effects) / free

    def without_rows(self, ids: Sequence[str], count: Annotated[Floats, "outputs ids"]) -> Crossing:
        """Unlearn so many rows of each id.

        They are not recorded, so it loses that share of its evidence.
        """
        old = self.recall(ids)
        kept = np.maximum(1 - count / np.maximum(old.n_rows, 1), 0)
        new = Effects(old.mean, kept * old.evidence, kept * old.n_rows)
        mean = kept * old.mean * self.precision(old) / self.precision(new)
        return self.keeping(ids, new._replace(mean=mean))

    def owned_by(self, ids: Sequence[str], code: Index, task: Hashes) -> Crossing:
        """Add these rows' tasks to their ids' owners. Call it before the ids are learnt."""
        old = self.owners.recall(ids, _NO_OWNERS)
        is_common = (self.recall(ids).n_rows.sum(0) > 0) & ~old.any(1)
        place, owner = np.append(np.nonzero(old)[0], code), np.append(old[old > 0], task)
        place, owner = np.unique([place.astype(np.uint64), owner], axis=1)
        rank, new = rank_within(place.astype(np.intp), owner), np.zeros_like(old)
        fits = rank < len(_NO_OWNERS)
        new[place[fits], rank[fits]] = owner[fits]
        new[is_common | (new[:, -1] > 0)] = 0
        return replace(self, owners=self.owners.keeping(ids, new))

    def without_tasks(self, tasks: Hashes) -> Crossing:
        """Forget the ids that only these tasks had."""
        old = self.owners.recall(ids := self.owners.ids, _NO_OWNERS)
        new = old * ~np.isin(old, tasks)
        gone = {ids[i] for i in np.flatnonzero(old.any(1) & ~new.any(1))}
        owners = HeadStore().keeping(ids, new).without(gone)
        return replace(self.with_stores(lambda store: store.without(gone)), owners=owners)


@dataclass(frozen=True)
class Crossed(Term):
    name = "crossed"
    is_offset = True
    columns: tuple[Crossing, ...]
    has_next_rows: bool = False  # in a fit: whether it has learnt from the rows that come next

    @property
    def ids(self) -> Mapping[str, HeadStore]:
        return {column.name: column.store for column in self.columns}

    def each(self, encoded: Encoded) -> Iterator[tuple[Crossing, list[str], Index]]:
        """Yield every intercept, followed by its slopes."""
        for column, ids, code in zip(
            self.columns, encoded.crossed, encoded.rows.crossed, strict=True
        ):
            yield from ((effect, ids, code) for effect in (column, *column.slopes))

    def _beliefs(self, query: Query, before: Moments) -> Iterator[Belief]:
        """Yield each effect's posterior.

        A task that keeps to one id has made up for that id's error.
        """
        unlearnt = before.var / (query.model.domain.between[:, None] + 1e-12)
        learnt = (1 - unlearnt).clip(0, 1) * (before.n_rows > 0)
        for effect, ids, code in self.each(query.encoded):
            used, code = np.unique(code, return_inverse=True)
            found, x = effect.recall([ids[i] for i in used.tolist()]), effect.loading(query.rows)
            left = 1 - learnt * effect.overlap * (found.n_rows[:, code] > 0)
            yield Belief(
                x * found.mean[:, code], (x * left) ** 2 / effect.precision(found)[:, code]
            )

    def moments(self, query: Query, before: Moments) -> Moments:
        mean, var = map(sum, zip(*self._beliefs(query, before), strict=True))
        embedded = query.embedded.values()
        noise = before.noise * (np.prod([each.noise for each in embedded], 0) - 1)
        return Moments(mean, var + sum(each.var for each in embedded), noise)

    def draw(self, query: Query, before: Moments, n_draws: int, rng: np.random.Generator) -> Errors:
        errors, rows = np.zeros((*query.rows.y.shape, n_draws)), query.rows

        def shared_by(code: Index) -> Errors:
            return rng.standard_normal((len(errors), code.max() + 1, n_draws))[:, code]

        for (effect, ids, code), belief in zip(
            self.each(query.encoded), self._beliefs(query, before), strict=True
        ):
            # Each gap is an id of its own.
            code = np.where(code < ("" in ids[:1]), len(ids) + np.arange(len(code)), code)
            errors += (np.sign(effect.loading(rows)) * belief.deviation)[..., None] * shared_by(
                code
            )
        for i, each in query.embedded.items():
            pair = np.unique(rows.crossed[i] * rows.n_tasks + rows.task, return_inverse=True)[1]
            errors += each.var[..., None] ** 0.5 * shared_by(pair)
        return errors

    def absorb(self, query: Query) -> Crossed:
        if query.alone or self.has_next_rows:
            return Crossed(self.columns)
        term, rows, tasks = _with_features_placed(self, query), query.rows, query.encoded.ids
        query = replace(query, model=query.model.with_term(term))
        is_replaced = np.array([query.discard and task in query.model.store for task in tasks])
        effects, old, designs, counts = [], [], [], []
        for effect, ids, code in term.each(query.encoded):
            design = indicators(code, ids)
            if effect.input is None:
                effect = effect.owned_by(ids, code, hashes.of_ids(tasks)[rows.task])
            if is_replaced.any():
                effect = effect.without_rows(ids, (rows.observed * is_replaced[rows.task]) @ design)
            effects.append((effect, ids))
            old.append(effect.recall(ids))
            designs.append(design * effect.loading(rows)[:, None])
            counts.append(rows.observed @ design)
        prior = np.hstack(
            [effect.prior_precision(known) for (effect, _), known in zip(effects, old, strict=True)]
        )
        start = Effects(*np.concatenate(old, -1))
        new = np.stack([*_solve(query, designs, start, prior), start.n_rows + np.hstack(counts)])
        parts = np.split(new, np.cumsum([design.shape[1] for design in designs])[:-1], -1)
        learnt = (
            effect.keeping(ids, Effects(*part))
            for (effect, ids), part in zip(effects, parts, strict=True)
        )
        return Crossed(
            tuple(replace(c, slopes=tuple(islice(learnt, len(c.slopes)))) for c in learnt)
        )

    def forget(self, ids: Collection[str], blend: Blend) -> Crossed:
        tasks = hashes.of_ids(list(ids))
        return Crossed(tuple(column.without_tasks(tasks) for column in self.columns))

    def anonymous(self) -> Crossed:
        columns = (
            replace(
                c if c.is_category else c.with_stores(lambda _: HeadStore()), owners=HeadStore()
            )
            for c in self.columns
        )
        return Crossed(tuple(columns))


def _with_features_placed(term: Crossed, query: Query) -> Crossed:
    """Update the ids' features by one step of expectation-maximisation, after the heads."""
    embeddings = {i: column.embedding for i, column in enumerate(term.columns) if column.embedding}
    if not embeddings:
        return term
    model, rows, blend = query.model, query.rows, query.blend
    shifted = replace(query, encoded=query.encoded.shifted(model.offset(query.encoded)))
    after = Query(model.with_term(model.grouped.absorb(shifted)), query.encoded, needs_spread=False)
    mean, var, noise, *_ = after.model.moments(after)
    unknown = sum(each.var for each in after.embedded.values())
    target, precision = blend.likelihood.sites(rows, Belief(mean[None], var[None]), noise[None])
    of_ids = sum(belief.var for belief in term._beliefs(after, Moments())) + unknown
    precision = rows.observed / (1 / precision[0] + np.maximum(var - of_ids, 0))
    ends = np.cumsum([each.width for each in embeddings.values()])[:-1]
    tastes, found = np.split(after.tastes[:, rows.task], ends, -1), {}
    for (i, each), heads in zip(embeddings.items(), tastes, strict=True):
        column, ids = term.columns[i], query.encoded.crossed[i]
        residual, intercept_var = (
            (target - mean).reshape(mean.shape),
            1 / column.precision(column.recall(ids)),
        )
        found[i] = each.conditioned(ids, rows.crossed[i], heads, residual, precision, intercept_var)
    return Crossed(tuple(replace(c, embedding=found.get(i)) for i, c in enumerate(term.columns)))


def _solve(
    query: Query, designs: list[Floats], old: Effects, prior: Floats
) -> tuple[Floats, Floats]:
    """Find the effects' means and evidence, by Newton's method with Anderson's acceleration.

    A step allows only for the tasks' levels. Heads with many features take up more of it, so plain
    steps would fall far short.
    """
    from scipy import sparse

    rows, is_exact = query.rows, query.blend.likelihood.exact
    design, task = sparse.hstack(designs, format="csr"), indicators(rows.task)
    query = replace(query, model=replace(query.model, blend=query.blend.memoised()))
    mean, history = old.mean, []
    for _ in range(_MAX_ROUNDS):
        slope, precision, level_var = _linearised(query, mean @ design.T)
        gradient, level_prior = (
            slope @ design - prior * (mean - old.mean),
            1 / level_var - precision @ task,
        )
        step, evidence = np.empty((2, *mean.shape))
        for i, weight in enumerate(precision):
            priors = np.append(np.maximum(level_prior[i], 1e-12), prior[i])
            equations = MixedEquations([task], [design], weight, priors)
            right = np.append(np.zeros(rows.n_tasks), gradient[i])[:, None]
            step[i], evidence[i] = (
                equations.solve(right)[rows.n_tasks :, 0],
                equations.information(),
            )
        unit, most = np.sqrt(prior + evidence), np.inf if is_exact else _MAX_MOVE
        history.append((mean, step.clip(-most, most)))
        mean = mean + (move := anderson_step(np.array(history), unit).clip(-most, most))
        if np.abs(move * unit).max() < _SETTLED:
            break
    return mean, old.evidence + evidence


def _linearised(query: Query, effects: Floats) -> tuple[Floats, Floats, Floats]:
    """Linearise the log density in the score, once the heads have learnt beside these effects.

    It gives each row's slope and curvature, and the variance that is left of each task's level.
    """
    query = replace(query, encoded=query.encoded.shifted(effects))
    blend, model = query.blend, query.model.with_term(query.model.grouped.absorb(query))
    slope, precision = np.zeros((2, *query.rows.y.shape))
    level_var = np.full((len(slope), query.rows.n_tasks), 1e-12)
    for positions, part in replace(query, model=model).chunks():
        rows, blocks = part.scored.rows, part.scored.rows.blocks
        each = Forecast.joined(part.forecasts).belief
        belief = Belief(*(np.tensordot(blend.member_weights, x, 1)[None] for x in each))
        target, weight = blend.likelihood.sites(rows, belief, blend.noise_of(rows))
        weight = weight * rows.observed
        slope[:, positions], precision[:, positions] = (
            (weight * (target - belief.mean))[0],
            weight[0],
        )
        share = blocks.pad(weight / np.maximum(blocks.total(weight), 1e-300)[..., rows.task])
        with_common_noise = blend.heads.solve(part.memory, np.zeros((1, 1), dtype=bool))
        tasks = query.rows.task[positions][rows.some_row]
        for family, scores, (head, _) in zip(
            blend.families, part.scored.scores, with_common_noise, strict=True
        ):
            level = blocks.per_task(share.mT @ scores.features) @ head.root
            level_var[:, tasks] += family.weight * arrays.squared_norm(level[..., 0, :]).mean(0)
    return slope, precision, level_var
