"""Give a crossed column's ids learnt features, if held-out rows gain by them."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from polytask.model.arrays import Index
from polytask.model.beliefs import Belief, Forecast, Sites
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.store import HeadStore
from polytask.model.terms import Crossed, Dynamic
from polytask.model.terms.base import Query
from polytask.model.terms.embedding import Embedded, Embedding
from polytask.training import tuning
from polytask.training.holdout import MANY_ROWS, HeldOut, by_folds, row_losses
from polytask.training.learners.folds import ValidationSet
from polytask.training.learners.levels import with_levels
from polytask.training.terms.base import Context, likeliest_noise
from polytask.training.terms.factors import Factorised, Pairs, factorise, leading_features


def with_embeddings(fitted: Fitted, held: HeldOut, context: Context) -> tuple[Fitted, HeldOut]:
    """Try features for each crossed column in turn, and keep those that lower the held-out loss."""
    in_hand, job = context.unshifted, context.job
    # A task that keeps to one id cannot show a taste.
    columns = [
        i
        for i, column in enumerate(fitted.crossings)
        if column.overlap < 0.5 and len(in_hand.crossed[i]) > 2
    ]
    may_share = context.shares and job.n_tasks > 1 and job.split.known.any()
    is_affordable = len(in_hand.rows.y) <= tuning.MANY_OUTPUTS and not fitted.terms_of(Dynamic)
    if not (columns and may_share and is_affordable):
        return fitted, held

    def loss(table: HeldOut) -> float:
        table = table.take(table.case == MANY_ROWS)  # a new task's few rows hardly show a taste
        return math.log(row_losses(job.likelihood, table.rows, table.forecast).sum() + 1e-12)

    chosen: list[int] = []
    best = _held_out(fitted, context, chosen)
    luck = tuning.LUCK / max(np.sum(best.case == MANY_ROWS), 1)
    for column in columns:
        if loss(tried := _held_out(fitted, context, [*chosen, column])) + luck < loss(best):
            best, chosen = tried, [*chosen, column]
    if not chosen:
        return fitted, held
    job.progress("Learning features of ids", 0.5)
    fitted = _embedded(fitted, context, in_hand, chosen, _sweeps(in_hand))
    return fitted, best._replace(optimism=held.optimism)


def _sweeps(encoded: Encoded) -> int:
    return int(np.clip(tuning.FACTOR_ENTRIES // encoded.rows.y.size, *tuning.FACTOR_SWEEPS))


def _held_out(fitted: Fitted, context: Context, chosen: list[int]) -> HeldOut:
    """Cross-validate the whole model with features for the `chosen` columns, on a few folds."""
    in_hand, whole = context.unshifted, context.job.split
    count = int(np.clip(tuning.FACTOR_ROWS // len(in_hand.rows), 1, 3))
    masks = whole.shown, whole.known, whole.new, whole.unseen
    split = ValidationSet(whole.rows, *(mask[:count] for mask in masks))
    origin, found = split.rows.origin, []
    for shown in split.shown[:, 0]:
        some = in_hand.take(np.delete(np.arange(len(in_hand.rows)), origin[shown == 0]))
        model = _embedded(fitted, context, some, chosen, _sweeps(in_hand) // 2).absorb(some)
        found.append(
            [m.moments(Query(m, in_hand.take(origin))) for m in (model, model.for_new_tasks())]
        )
    own, prior = np.moveaxis(np.array(found), 0, 2)
    return by_folds(in_hand.rows, split, Forecast(*own[:3]), Forecast(*prior[:3]), own[-1])


def _embedded(
    fitted: Fitted, context: Context, encoded: Encoded, chosen: list[int], n_sweeps: int
) -> Fitted:
    """Learn features for the chosen columns. The model has no heads yet."""
    for column in chosen:
        fitted = _with_column(fitted, context, encoded, column, n_sweeps)
    return fitted


def _with_column(
    fitted: Fitted, context: Context, encoded: Encoded, at: int, n_sweeps: int
) -> Fitted:
    blend, rows, ids, likelihood = (
        fitted.blend,
        encoded.rows,
        encoded.crossed[at],
        fitted.blend.likelihood,
    )
    model = fitted.absorb(encoded)
    mean, var, *_ = model.moments(Query(model, encoded))
    of_heads = (
        mean - blend.represent(rows.inputs)[:, rows.input, 0] - rows.offset - model.offset(encoded)
    )
    # The factors bring each task's intercept themselves, since tastes may go with it.
    rest = mean - (rows.blocks.total(of_heads) / rows.sizes)[:, rows.task]

    def sites(output: int, cells: Index, part: Belief) -> Sites:
        belief = Belief(mean[None].copy(), var[None].copy())
        belief.mean[0, output, cells], belief.var[0, output, cells] = (
            rest[output, cells] + part.mean,
            part.var,
        )
        found = likelihood.sites(rows, belief, blend.noise_of(rows))
        target, precision = (np.broadcast_to(x, belief.mean.shape)[0, output, cells] for x in found)
        return Sites(target - rest[output, cells], precision)

    each: list[Factorised] = []
    for output, is_observed in enumerate(rows.observed > 0):
        cells = np.flatnonzero(is_observed)
        pairs = Pairs(
            rows.task[cells],
            rows.crossed[at][cells],
            len(ids),
            partial(sites, output, cells),
            likelihood.exact,
        )
        each.append(factorise(pairs, n_sweeps, context.job.rng))
        mean[output, cells], var[output, cells] = (
            rest[output, cells] + each[-1].belief.mean,
            each[-1].belief.var,
        )

    ratio = np.array([found.noise for found in each])[:, None]
    if likelihood.has_noise and not likelihood.exact:
        ratio = (
            likeliest_noise(rows, likelihood, Belief(mean[None], var[None]), blend.noise)
            / blend.noise
        )[0]
    embedding = _embedding(fitted, context, encoded, ids, each)
    columns, effects = model.crossings, model.crossings[at].recall(ids)
    effects = effects._replace(mean=effects.mean + [found.intercept for found in each])
    columns[at] = replace(columns[at].keeping(ids, effects), embedding=embedding)
    sample, id_mean = (
        rows.inputs[rows.input[:: 1 + len(rows) // 2000]],
        embedding.recall([""]).features,
    )
    families = tuple(
        replace(f, noise=f.noise * ratio, centre=f.trunk(sample)[..., 1:].mean(2, keepdims=True))
        for f in blend.families
    )
    id_mean = np.concatenate([blend.id_mean, id_mean], -1) if blend.id_width else id_mean
    blend = replace(blend, families=families, id_mean=id_mean)
    fitted = replace(fitted.with_term(Crossed(tuple(columns), has_next_rows=True)), blend=blend)
    if rows.outer:
        fitted = replace(
            fitted,
            blend=replace(blend, heads=with_levels(blend.heads, Query(fitted, encoded).scored)),
        )
    return fitted


def _embedding(
    fitted: Fitted, context: Context, encoded: Encoded, ids: list[str], each: list[Factorised]
) -> Embedding:
    blend, rows = fitted.blend, encoded.rows
    most = int(
        np.clip(
            math.isqrt(tuning.SUM_ENTRIES // (context.job.n_tasks * len(each))),
            8,
            tuning.MAX_ID_WIDTH,
        )
    )
    least = (
        tuning.MIN_FEATURE_VARIANCE
        * np.mean(blend.noise_of(rows))
        * blend.likelihood.exact
        / max(rows.sizes.mean(), 16) ** 0.5
    )
    # An earlier column's features hold the tasks' intercepts already.
    roots = (found.root - found.root.mean(0) * bool(blend.id_width) for found in each)
    parts = (leading_features(root, max(least, 1e-4), most) for root in roots)
    features, left = map(np.stack, zip(*parts, strict=True))
    features = features[..., : max(features.any((0, 1)).sum(), 1)]
    centre = features[:, :-1].mean(1, keepdims=True)
    spread = (features[:, :-1] - centre).mT @ (features[:, :-1] - centre) / len(ids)
    spread += (
        np.eye(features.shape[-1]) * (left[:, :-1].mean(1) / features.shape[-1])[:, None, None]
    )
    features[:, -1:], left[:, -1] = centre, np.trace(spread, axis1=1, axis2=2)
    records, skip = (
        Embedded(features, left, np.stack([f.id_noise for f in each])).packed(),
        int(ids[0] == ""),
    )
    store = HeadStore().keeping(ids[skip:], records[skip:-1])
    return Embedding(records[-1], spread / left[:, -1, None, None], store)
