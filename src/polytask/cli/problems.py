"""From a file and the problem's options to a table and an estimator."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polytask.arguments import listed
from polytask.cli.options import Problem, Reading
from polytask.encoding.censoring import split_status
from polytask.encoding.guess import guess_likelihood
from polytask.encoding.labels import find_classes
from polytask.encoding.targets import CATEGORICAL
from polytask.errors import PolytaskError
from polytask.estimators.base import MultiTaskModel
from polytask.estimators.classifier import MultiTaskClassifier
from polytask.estimators.regressor import MultiTaskRegressor
from polytask.model.likelihoods import OUTCOMES
from polytask.tables.ids import read_ids
from polytask.tables.panels import as_panel
from polytask.tables.reading import matching
from polytask.tables.streams import Stream
from polytask.tables.table import Table, listing


class Setup(NamedTuple):
    estimator: MultiTaskModel
    table: Table
    y: str | list[str] | None  # the target column(s) of the table; None counts its rows
    weight: str | None


def set_up(file: Path | Table, problem: Problem, reading: Reading) -> Setup:
    if problem.features and problem.drop:
        raise PolytaskError("Give --features or --drop, not both.")
    if not (problem.target or problem.every):
        raise PolytaskError(
            "Name the column to predict, with --target, or count rows with --every."
        )
    order_by = problem.order_by or ()
    measures = list(filter(None, _measures(problem).values()))
    wanted = pieces(
        [*problem.task, *problem.crossed, *problem.key, *problem.target, *order_by]
        + [each.partition("=")[0] for each in measures]
    )
    table = file if isinstance(file, Table) else reading.read(file, wanted)
    table = as_panel(table, *(",".join(each) or None for each in (order_by, problem.target)))
    times = columns(table, order_by)
    task, targets = columns(table, problem.task), columns(table, problem.target)
    crossed, key = columns(table, problem.crossed), columns(table, problem.key)
    roles = [*task, *crossed, *key, *times, *(split_status(table, each)[0] for each in measures)]
    if clash := set(targets) & set(roles):
        raise PolytaskError(f"The target {listing(clash)} cannot have another role too.")
    if not task and len(targets) == 1:
        raise PolytaskError(
            "Name the column that says which task a row belongs to, with --task. "
            f"The columns of {table.source} are {listing(table.names, most=20)}."
        )
    categorical = columns(table, problem.categorical)
    features = set(columns(table, problem.features) or table.names)
    kept = features - set(columns(table, problem.drop)) | {*roles, *targets}
    weight = problem.weight and table.resolve(problem.weight)
    table = table.select([name for name in table.names if name in kept or name == weight])
    options: dict[str, Any] = {
        "task": task[0] if len(task) == 1 else task or None,
        "crossed": crossed or None,
        "key": key[0] if len(key) == 1 else key or None,
        "order_by": times[0] if len(times) == 1 else times or None,
        "holidays": problem.holidays,
        "categorical": [name for name in categorical if name in kept] or None,
        "text": [name for name in columns(table, problem.text) if name in kept] or None,
        "text_model": problem.text_model,
        "monotonic_cst": _signs(table, problem.monotonic) or None,
        "weighting": problem.weighting,
        "trunk": problem.trunk,
        "device": problem.device,
        "random_state": problem.seed,
        "verbose": True,
    }
    if problem.ordinal and (problem.likelihood or measures):
        raise PolytaskError(
            "--ordinal goes with none of --likelihood, --exposure, --censored and --event."
        )
    if problem.ordinal:
        estimator: MultiTaskModel = MultiTaskClassifier(ordinal=pieces(problem.ordinal), **options)
    elif not targets:
        estimator = MultiTaskRegressor(likelihood=(*problem.likelihood, "auto")[0], **options)
    else:
        estimator = _estimator(table, _likelihoods(table, targets, problem), problem, options)
    if problem.every:
        if isinstance(estimator, MultiTaskClassifier):
            raise PolytaskError("--every sums numbers, and the target holds classes.")
        estimator.set_params(every=problem.every)
    return Setup(estimator, table, targets[0] if len(targets) == 1 else targets or None, weight)


def _signs(table: Table, words: Sequence[str]) -> dict[str, int]:
    pairs = [piece.rpartition("=")[::2] for piece in pieces(words)]
    if any(sign.strip() not in ("1", "+1", "-1") for _, sign in pairs):
        raise PolytaskError("--monotonic-cst takes COLUMN=1 or COLUMN=-1.")
    return {table.resolve(name.strip()): int(sign) for name, sign in pairs}


def _measures(problem: Problem) -> dict[str, Any]:
    """The options that say how the targets were measured."""
    return {"exposure": problem.exposure, "censored": problem.censored, "event": problem.event}


def own_tasks(rows: Table | Stream, task: Any, rank: int, n_ranks: int) -> Table | Stream:
    """Every rank reads the same file, and keeps every so-manyth task."""
    names = list(map(str, listed(task)))
    if isinstance(rows, Stream):
        return rows.part(names, rank, n_ranks)
    ids, own = read_ids(rows, names)
    if len(ids) < n_ranks:
        raise PolytaskError(f"There are {n_ranks} ranks, but only {len(ids)} task(s).")
    return rows.take(np.flatnonzero(own % n_ranks == rank))


def pieces(words: Sequence[str]) -> list[str]:
    return [piece.strip() for word in words for piece in word.split(",") if piece.strip()]


def columns(table: Table, words: Sequence[str]) -> list[str]:
    """Each word is a name, a pattern, or several of those with commas between."""
    found = []
    for word in words:
        for piece in [word] if matching(word, table.names) else pieces([word]):
            found += matching(piece, table.names) or [table.resolve(piece)]
    return list(dict.fromkeys(found))


def _likelihoods(table: Table, targets: list[str], problem: Problem) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for word in sorted(problem.likelihood, key=lambda word: "=" in word):
        where, _, own = word.rpartition("=")
        own = own.strip().lower().replace("-", "_")
        if own not in (
            options := ["auto", *sorted(n for n, cls in OUTCOMES.items() if cls.is_offered)]
        ):
            raise PolytaskError(f"--likelihood takes {listing(options, most=20)}, not {own!r}.")
        named = columns(table, [where]) if where else targets
        if strangers := set(named) - set(targets):
            raise PolytaskError(f"--likelihood names {listing(strangers)}, which is no target.")
        chosen |= dict.fromkeys(named, own)
    for name in targets:
        if chosen.setdefault(name, "auto") == "auto":
            chosen[name] = guess_likelihood(
                table, name, is_measured=any(_measures(problem).values())
            )
    return chosen


def _estimator(
    table: Table, likelihoods: dict[str, str], problem: Problem, options: dict[str, Any]
) -> MultiTaskModel:
    measures = _measures(problem)
    are_labels = set(likelihoods.values()) <= {"bernoulli", CATEGORICAL} and not any(
        measures.values()
    )
    # Yes/no columns that each have their own pair of words are left to the regressor.
    if are_labels and (
        CATEGORICAL in likelihoods.values()
        or len(find_classes(table.select(list(likelihoods)))) <= 2
    ):
        return MultiTaskClassifier(**options)
    if CATEGORICAL in likelihoods.values():
        classes = [name for name, each in likelihoods.items() if each == CATEGORICAL]
        raise PolytaskError(
            f"The target {listing(classes)} has classes, which cannot share a model with numbers "
            "or an exposure. Fit it on its own."
        )
    return MultiTaskRegressor(likelihood=likelihoods, **measures, **options)
