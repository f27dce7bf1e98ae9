"""Coordinates for ids, in which squared distance is Baxter's canonical distortion.

Two items are as far apart as a new task's scores for them, and two tasks as their scores on the
rows that the model has learnt from.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
import polars as pl

from polytask.encoding.features.columns import CategoryColumn
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, sum_by
from polytask.model.fitted import Fitted
from polytask.model.store import in_chunks
from polytask.serving.answers import continuous_heads, score_unit
from polytask.tables.frames import as_table
from polytask.tables.ids import ancestors, parts_of, typed_ids
from polytask.tables.table import fold_name, listing

_LEAST_SHARE = 1e-9  # of the variance, for a coordinate to be kept


def _categories(fitted: Fitted) -> dict[str, CategoryColumn]:
    return {c.name: c for c in fitted.schema.encoder.columns if isinstance(c, CategoryColumn)}


def resolved(fitted: Fitted, column: str) -> str:
    names = list(dict.fromkeys([*fitted.schema.named_ids, *_categories(fitted)]))
    found = [name for name in names if fold_name(name) == fold_name(str(column))]
    if not found:
        raise PolytaskError(
            f"{column!r} is none of the model's ids or categories, {listing(names)}."
        )
    return column if column in found else found[0]


def known_ids(fitted: Fitted, column: str) -> Sequence[str]:
    for crossing in fitted.crossings:
        if crossing.name == column:
            return crossing.ids
    if column in (task := fitted.schema.task):
        return sorted({parts_of(key)[task.index(column)] for key in fitted.store.ids})
    return [level for level in _categories(fitted)[column].levels if level]


def embedding(fitted: Fitted, column: str) -> pl.DataFrame:
    """Tabulate a column's ids with their coordinates: principal components, strongest first."""
    column, task = resolved(fitted, column), fitted.schema.task
    if column in task and all(crossing.name != column for crossing in fitted.crossings):
        names = pl.DataFrame(list(map(parts_of, ids := fitted.store.ids)), task, orient="row")
        points = _of_tasks(fitted, ids) if ids else np.zeros((0, 0))
        if column != task[-1] and ids:  # a group lies at the centre of its tasks
            keys, group = ancestors(ids, depth := task.index(column) + 1)
            names = pl.DataFrame(list(map(parts_of, keys)), task[:depth], orient="row")
            points = sum_by(points, group, len(keys)) / np.bincount(group)[:, None]
    else:
        names = pl.DataFrame({column: known_ids(fitted, column)})
        points = _of_levels(fitted, column, names)
    if not len(points):
        raise PolytaskError(f"The model knows no {column!r}. It may have been saved without heads.")
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    left *= np.sign(left[np.abs(left).argmax(0), np.arange(len(sizes))])
    points = (score_unit(fitted) * left * sizes)[:, sizes**2 >= _LEAST_SHARE * sizes @ sizes]
    return typed_ids(names, fitted.schema.id_types).hstack(
        [pl.Series(f"coordinate_{i}", x) for i, x in enumerate(points.T, 1)]
    )


def _of_levels(fitted: Fitted, column: str, names: pl.DataFrame) -> Annotated[Floats, "ids k"]:
    """Place a column's levels. A trunk reads each with every other input at its average."""
    parts = [crossing.coordinates for crossing in fitted.crossings if crossing.name == column]
    encoder = fitted.schema.encoder
    if category := _categories(fitted).get(column):
        inputs = np.zeros((len(names), encoder.width))
        own = replace(encoder, columns=(category,)).encode(as_table(names)).inputs
        inputs[:, encoder.values_of(encoder.columns.index(category))] = own
        parts.append(fitted.blend.represent(inputs))
    mean = sum(part[..., :1] for part in parts)
    return np.hstack([*np.concatenate([mean, *(part[..., 1:] for part in parts)], -1)])


def _of_tasks(fitted: Fitted, ids: list[str]) -> Annotated[Floats, "tasks k"]:
    """Place the tasks, using the features' second moments that their sums hold."""
    blend, heads, grams, n_rows = fitted.blend, [], [], 0.0
    for some in in_chunks(ids):
        solved = blend.heads.solve(memory := fitted.recall(some), continuous_heads(fitted, some))
        heads.append([posterior.mean for posterior, _ in solved])
        grams.append([sums[..., :-1, :-1].sum(2) for sums in memory.sums])
        n_rows += memory.n_rows[0].sum(1)
    parts = []
    for family, means, gram in zip(
        blend.families, zip(*heads, strict=True), zip(*grams, strict=True), strict=True
    ):
        noise = family.noise.mean(-1) if blend.likelihood.exact else np.ones(family.noise.shape[:2])
        share = noise * family.weight / len(noise) / np.maximum(n_rows, 1)
        if width := blend.id_width:  # rows then count unequally, but the ids show by how much
            placed = (c.coordinates[..., 1:] for c in fitted.crossings if c.embedding)
            size = sum((features**2).sum(2).mean(1) for features in placed)
            share = (
                size
                * family.weight
                / len(noise)
                / np.einsum("...ii", np.sum(gram, 0)[..., -width:, -width:])
            )
        values, vectors = np.linalg.eigh(np.sum(gram, 0) * share[..., None, None])
        found = np.concatenate(means, 2) @ vectors * values.clip(0)[..., None, :] ** 0.5
        parts += [*found.reshape(-1, *found.shape[2:])]
    return np.hstack(parts)
