"""Joint draws from the posterior, from which any total, difference or ranking gets its interval."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from scipy import special

from polytask.encoding.schema import Encoded
from polytask.errors import warn
from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Scores
from polytask.model.heads import linear
from polytask.model.heads.linear import Posterior
from polytask.model.heads.nested import GROUP_WIDTH
from polytask.model.likelihoods.base import Choice, Draws, tails_of
from polytask.model.predictive import Predictive
from polytask.model.rows import Rows
from polytask.model.shared import Factors
from polytask.serving import crossing
from polytask.serving.fitted import Fitted
from polytask.tables import limits
from polytask.tables.table import Table

Of = Literal["target", "mean"]
KINDS_OF_DRAW = ("target", "mean")

_BAND_DRAWS = 1000
_ENTRIES = 20_000_000  # of the draws that are in memory at once, where only their totals are kept


class _Chunk(NamedTuple):
    positions: Index | slice
    rows: Rows
    scores: list[Scores]  # of each family
    heads: list[Posterior]


@dataclass(frozen=True)
class Joint:
    """The joint distribution of a table's rows."""

    fitted: Fitted
    encoded: Encoded
    predictive: Predictive

    @classmethod
    def of(cls, fitted: Fitted, table: Table, *, warns: bool = True) -> Joint:
        predictive = fitted.predict(table)
        for notice in predictive.notices.values() if warns else ():
            warn(notice)
        if warns and fitted.domain is None:
            warn(
                "A version 1 file has no doubt about the shared mean, so draws are too sure. Refit."
            )
        return cls(fitted, fitted.levelled(fitted.schema.encode(table)), predictive)

    def _chunks(self) -> Iterator[_Chunk]:
        blend = self.fitted.blend
        for positions, rows, ids in self.encoded.chunks(self.fitted.chunk_rows // 4):
            continuous = blend.likelihood.continuous(rows)[:, rows.some_row]
            heads = blend.heads.posteriors(self.fitted.recall(ids), continuous)
            yield _Chunk(positions, rows, list(blend.score(rows).scores), heads)

    def _exposed(self, chunk: _Chunk) -> Annotated[Floats, "outputs rows terms"]:
        """The shared mean's terms, less what each task's head has made up for."""
        shared, blend, rows = self.fitted.shared, self.fitted.blend, chunk.rows
        assert shared is not None
        features = blend.represent(rows.inputs)[:, rows.input, 1:]
        between, within = shared.terms.factors(rows.inputs[rows.input], features)
        # A head can follow a constant and the features, even where one mimic for all tasks cannot.
        is_followed = (
            np.arange(within.shape[-1]) >= within.shape[-1] - shared.terms.leading.shape[-1]
        )
        is_followed[0], left = True, np.zeros_like(within)
        families = zip(blend.families, chunk.scores, chunk.heads, shared.mimics, strict=True)
        for family, scores, head, mimic in families:
            whole = np.broadcast_to(mimic[:, :, None], (*head.mean.shape, mimic.shape[-1]))
            prior = rows.blocks.unpad((scores.features**2).sum(-1))
            unknown = linear.believe(rows, scores, head).var / (prior + 1e-300)
            rest = (within - _at_rows(rows, scores, whole)) * np.where(
                is_followed, np.minimum(unknown, 1)[..., None] ** 0.5, 1
            )
            left += family.weight * (
                rest + _at_rows(rows, scores, head.root @ (head.root.mT @ whole))
            ).mean(0)
        return shared.terms(Factors(between, left))

    def scores(self, n_draws: int, rng: np.random.Generator, *, unshrunk: bool = False) -> Draws:
        """On the encoded rows. Only still heads can be `unshrunk`."""
        fitted, everything = self.fitted, self.encoded.rows
        if fitted.drift and not unshrunk:
            mean, var = replace(fitted, crossings=()).forecast(self.encoded)[:2]
            normals = fitted.drift.normals(fitted.timed(self.encoded), n_draws, rng)
            found = mean[..., None] + np.sqrt(var)[..., None] * normals
        else:
            found, var = self._of_still_heads(n_draws, rng, unshrunk=unshrunk)
        learnt = crossing.learnt(var, fitted.known.between)
        beliefs = crossing.beliefs(fitted.crossings, self.encoded, learnt)
        for belief, ids, code in zip(
            beliefs, self.encoded.crossed, everything.crossed, strict=True
        ):
            code = np.where(
                code < ("" in ids[:1]), len(ids) + np.arange(len(code)), code
            )  # each gap is its own id
            normals_of_ids = rng.standard_normal((len(found), code.max() + 1, n_draws))
            found += belief.mean[..., None] + belief.deviation[..., None] * normals_of_ids[:, code]
        return np.moveaxis(found, -1, 0)

    def _of_still_heads(
        self, n_draws: int, rng: np.random.Generator, *, unshrunk: bool
    ) -> tuple[Annotated[Floats, "outputs rows draws"], Annotated[Floats, "outputs rows"]]:
        """Each draw follows one member, with one head for each group. Also the heads' variance."""
        fitted, everything = self.fitted, self.encoded.rows
        outputs, weights = len(everything.y), fitted.blend.member_weights
        turn = (rng.permutation(n_draws) + rng.random()) / n_draws
        member = np.searchsorted(weights.cumsum()[:-1], turn * weights.sum())
        of_groups = [
            rng.standard_normal((outputs, group.max() + 1, GROUP_WIDTH, n_draws), np.float32)
            for group in everything.outer
        ]
        if fitted.shared:
            mean, root = fitted.shared.unshrunk if unshrunk else fitted.shared.around_the_blend
            errors = mean[..., None] + root @ rng.standard_normal((*mean.shape, n_draws))
        found, var = np.empty((*everything.y.shape, n_draws)), np.zeros(everything.y.shape)
        for chunk in self._chunks():
            rows, own = chunk.rows, np.empty((*chunk.rows.y.shape, n_draws))
            groups = [
                z[:, group[rows.some_row]] for z, group in zip(of_groups, rows.outer, strict=True)
            ]
            for i, (scores, head) in enumerate(_members(chunk)):
                width, draws = head.mean.shape[-1], np.flatnonzero(member == i)
                rank = (head.root.shape[-1] - width) // max(len(groups), 1)
                normals: list[Any] = [z[:, :, :rank, draws] for z in groups[::-1]]
                normals.append(rng.standard_normal((*head.mean.shape, len(draws))))
                heads = head.mean[..., None] + head.root @ np.concatenate(normals, -2)
                own[..., draws] = scores.mean[..., None] + _at_rows(rows, scores, heads)
                var[:, chunk.positions] += weights[i] * linear.believe(rows, scores, head).var
            found[:, chunk.positions] = own + (
                self._exposed(chunk) @ errors if fitted.shared else 0
            )
        return found, var

    def sample(
        self, n_draws: int, of: Of, rng: np.random.Generator, *, unshrunk: bool = False
    ) -> Annotated[Floats, "draws rows targets classes?"]:
        size = n_draws * self.encoded.rows.y.size
        limits.refuse_beyond(limits.DRAWS, size, "Draws times rows", "Ask for fewer at a time.")
        scores, predictive = (
            self.fitted.by_target(self.scores(n_draws, rng, unshrunk=unshrunk)),
            self.predictive,
        )
        task, found = self.encoded.rows.task.reshape(-1, scores.shape[-1]), []
        for i, (outcome, scale, _) in enumerate(predictive.links):
            doubt, drift, noise = predictive.beyond_the_heads(i)
            own = scores[:, i] + np.sqrt(doubt) * rng.standard_normal((n_draws, len(doubt), 1))
            if drift.any():
                own += (
                    np.sqrt(drift)
                    * rng.standard_normal((n_draws, 1, task.max() + 1))[..., task[i % len(task)]]
                )
            if of == "target":
                found.append(outcome.draw(own, noise, scale, rng))
            else:
                found.append(self._as_answer(i, own))
        return np.stack(found, 2)

    def _as_answer(self, target: int, scores: Draws) -> Floats:
        outcome, scale, _ = self.predictive.links[target]
        mean = outcome.mean_at(scores, self.predictive.forecast.noise[target, 0], scale)
        is_number = isinstance(outcome, Choice) and not self.fitted.schema.targets.are_classes
        return mean[..., 1] if is_number else mean

    def band(self, level: float) -> Annotated[Floats, "rows targets classes? 2"]:
        """Around the mean. Where it rises with one score, no draws are needed."""
        predictive, var = self.predictive, np.zeros(self.encoded.rows.y.shape)
        if (shared := self.fitted.shared) and not self.fitted.drift:
            for chunk in self._chunks():
                var[:, chunk.positions] = (
                    (self._exposed(chunk) @ shared.around_the_blend.root) ** 2
                ).sum(-1)
        var = self.fitted.by_target(var[None])[0]
        if self.fitted.schema.targets.are_classes:
            wider = replace(predictive, doubt=predictive.doubt + var)
            return np.moveaxis(wider.chance_interval(level), -1, 0)
        found, reach = [], special.ndtri(tails_of(level))[:, None, None]
        for i, (mean, own) in enumerate(
            zip(predictive.forecast.mean, predictive.forecast.var + var, strict=True)
        ):
            doubt, drift, _ = predictive.beyond_the_heads(i)
            found.append(self._as_answer(i, mean + reach * np.sqrt(own + doubt + drift)))
        return np.transpose(found, (2, 0, 1))

    def totals(
        self, group: Index, level: float, rng: np.random.Generator
    ) -> Annotated[Floats, "2 groups targets"]:
        """The limits of the targets' sum over each group of rows."""
        size, order = (
            max(_ENTRIES // self.encoded.rows.y.size, 10),
            np.argsort(group, kind="stable"),
        )
        starts = np.searchsorted(group[order], np.arange(group.max() + 1))
        sums = [
            np.add.reduceat(self.sample(min(size, _BAND_DRAWS), "target", rng)[:, order], starts, 1)
            for _ in range(-(-_BAND_DRAWS // size))
        ]
        return np.quantile(np.concatenate(sums), tails_of(level), axis=0)


def _members(chunk: _Chunk) -> Iterator[tuple[Scores, Posterior]]:
    for scores, heads in zip(chunk.scores, chunk.heads, strict=True):
        yield from zip(map(Scores, *scores), map(Posterior, *heads), strict=True)


def _at_rows(
    rows: Rows, scores: Scores, heads: Annotated[Floats, "... tasks width k"]
) -> Annotated[Floats, "... rows k"]:
    each = np.moveaxis(scores.features @ rows.blocks.per_block(heads), -1, 0)
    return (
        np.moveaxis(rows.blocks.unpad(each), 0, -1)
        if len(each)
        else np.empty((*scores.mean.shape, 0))
    )
