"""Each group's effect and rank, with intervals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from polytask.errors import PolytaskError
from polytask.explanation.subject import Subject
from polytask.model.arrays import Floats, Index, squared_norm, sum_by
from polytask.model.beliefs import Forecast, mix
from polytask.model.likelihoods.base import tails_of
from polytask.model.store import in_chunks
from polytask.model.terms import Dynamic
from polytask.model.terms.base import CHUNK_SCORES, Query
from polytask.tables.ids import groups_of, parts_of, renumbered
from polytask.tables.table import listing

_RANK_DRAWS, _RANK_ENTRIES = 1000, 10_000_000


class _Groups(NamedTuple):
    ids: list[str]
    n_rows: Floats
    mean: Floats
    var: Floats
    prior: Floats  # variance
    of_row: Index  # each row's group


def _of_level(subject: Subject, level: int) -> _Groups:
    """A group's effect is what its own head adds, on average over its rows of the table."""
    fitted, encoded, output = subject.fitted, subject.encoded, subject.output
    blend, everything = fitted.blend, encoded.rows
    group = (everything.task, *everything.outer)[level]
    sizes, members = np.bincount(group), len(blend.member_weights)
    share, n_rows = 1 / sizes[group], np.zeros(len(sizes))
    features = [np.zeros((len(sizes), count, width)) for count, width in blend.layout.shapes]
    for chunk in in_chunks(np.arange(len(group)), max(CHUNK_SCORES // blend.layout.outputs, 32)):
        for total, family in zip(features, blend.families, strict=True):
            each = blend.as_heads_see(family, family.trunk(everything.inputs[chunk])[..., 1:])[
                :, output
            ].swapaxes(0, 1)
            np.add.at(total, group[chunk], each * share[chunk, None, None])
    mean, var, prior = np.zeros((3, members, len(sizes)))
    of_task = group[everything.some_row]
    for tasks in np.array_split(np.arange(everything.n_tasks), -(-everything.n_tasks // 256)):
        memory, own_groups = fitted.recall([encoded.ids[i] for i in tasks]), of_task[tasks]
        np.add.at(n_rows, own_groups, memory.n_rows[0, output])
        found = []
        for i, (levels, total) in enumerate(
            zip(blend.heads.by_level(memory), features, strict=True)
        ):
            head, x = levels[level], total[own_groups].swapaxes(0, 1)
            spread = (x[..., None, :] @ head.root[:, output])[..., 0, :]
            before = blend.heads.priors(i, x[:, None])[level][
                :, output if level or everything.outer else 0
            ]
            found.append(
                [
                    np.vecdot(x, head.mean[:, output]),
                    np.vecdot(spread, spread),
                    np.vecdot(before, before),
                ]
            )
        mean[:, own_groups], var[:, own_groups], prior[:, own_groups] = np.concatenate(found, 1)
    ids = [encoded.ids, *(names for names, _ in groups_of(encoded.ids))][level]
    return _Groups(ids, n_rows, *mix(Forecast(mean, var, prior), blend.member_weights), group)


def _moving(subject: Subject, still: _Groups) -> _Groups:
    """The heads as they are at the rows' times, beside a new series at those times."""
    rows = subject.encoded.rows
    own, new = (
        model.moments(Query(model, subject.encoded))
        for model in (subject.whole, subject.whole.for_new_tasks())
    )
    mean, var = (
        rows.blocks.total(x[subject.output]) / rows.sizes for x in (own.mean - new.mean, own.var)
    )
    return still._replace(mean=mean, var=np.minimum(var, still.prior))


def _by_inner_id(tasks: _Groups) -> _Groups:
    """Average the tasks of each id that the user named first, but that has no effect of its own."""
    ids, code = renumbered([parts_of(key)[-1] for key in tasks.ids], np.arange(len(tasks.ids)))
    count = np.bincount(code)
    n_rows, mean, var, prior = (np.bincount(code, x).astype(float) for x in tasks[1:5])
    return _Groups(ids, n_rows, mean / count, var / count**2, prior / count**2, code[tasks.of_row])


def _of_crossed(subject: Subject, at: int) -> _Groups:
    crossing, ids = subject.fitted.crossings[at], subject.encoded.crossed[at]
    effects, output = crossing.recall(ids), subject.output
    var, prior = (
        1 / crossing.precision(effects)[output],
        np.full(len(ids), crossing.variance[output]),
    )
    return _Groups(
        ids,
        effects.n_rows[output],
        effects.mean[output],
        var,
        prior,
        subject.encoded.rows.crossed[at],
    )


def _from_the_curve(subject: Subject, group: Index) -> Floats:
    """The variance of the shared mean's error at each group's own values of the varying columns."""
    basis, rows = subject.shared.basis, subject.encoded.rows
    is_plain = (basis.between == 0) & (basis.within > 0)
    x = rows.inputs[rows.input][:, basis.inputs]
    x = np.hstack([x, basis.ramps(x)])[:, ~basis.is_between]
    means = sum_by(x - x.mean(0), group, group.max() + 1) / np.bincount(group).clip(1)[:, None]
    root = subject.shared.unshrunk.root[subject.output, is_plain]
    return squared_norm(means @ root)


def effects(subject: Subject, column: str, level: float) -> pl.DataFrame:
    fitted, schema = subject.fitted, subject.fitted.schema
    if not (name := subject.id_column(column)):
        raise PolytaskError(
            f"{column!r} is none of the model's columns of ids, {listing(schema.named_ids)}."
        )
    if name in (crossed := [each.name for each in fitted.crossings]):
        groups = _of_crossed(subject, crossed.index(name))
        count = len(fitted.crossings[crossed.index(name)].store.ids)
    else:
        depth = schema.task[::-1].index(name) if name in schema.task else 0
        groups = _of_level(subject, depth)
        if subject.whole.terms_of(Dynamic) and not depth:
            groups = _moving(subject, groups)
        if schema.is_swapped and name == schema.task[-1]:
            groups = _by_inner_id(groups)
        known = fitted.store.ids or [""]
        count = len([known, *(names for names, _ in groups_of(known))][: depth + 1][-1])
    groups = groups._replace(mean=subject.sign * groups.mean)
    # An effect is measured from the average group, which so many groups show only roughly.
    learnt = (1 - groups.var / (groups.prior + 1e-300)).clip(0, 1)
    common = learnt**2 * groups.prior / max(count, 1)
    individual = groups.var + common * subject.shared.n_traits  # all but `common` can change a rank
    individual += learnt**2 * _from_the_curve(subject, groups.of_row)
    individual += learnt**2 * subject.shared.of_dates(name)[subject.output]
    freedom = max(count - 1 - subject.shared.n_traits, 5)  # the prior comes from so few groups
    reach = (
        special.stdtrit(freedom, (1 + level) / 2)
        * np.sqrt(individual + common)
        * subject.shared.inflation
    )

    n_draws = int(np.clip(_RANK_ENTRIES // max(len(groups.ids), 1), 100, _RANK_DRAWS))
    draws = np.random.default_rng(0).normal(groups.mean, np.sqrt(individual), (n_draws, len(reach)))
    ranks = np.quantile(
        1 + (-draws).argsort(1).argsort(1), tails_of(level), axis=0, method="nearest"
    )
    columns = {
        "id": [subject.task_name(key) for key in groups.ids],
        "rows": groups.n_rows.astype(int),
        "effect": subject.unit * groups.mean,
        "lower": subject.unit * (groups.mean - reach),
        "upper": subject.unit * (groups.mean + reach),
        "rank_lower": ranks[0],
        "rank_upper": ranks[1],
    }
    return (
        pl.DataFrame(columns)
        .filter(np.array(groups.ids) != "")
        .sort("effect", "id", descending=[True, False])
    )
