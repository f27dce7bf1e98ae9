"""Which rows to measure next. Both goals are greedy, and allow for their own earlier picks."""

from __future__ import annotations

from typing import Annotated, TypeAlias

import numpy as np

from polytask import checks
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.fitted import Fitted
from polytask.model.marginal import Marginal
from polytask.tables import limits
from polytask.tables.table import Table

Drawn: TypeAlias = Annotated[Floats, "draws outputs rows"]

GOALS = ("learn", "max", "min")
_DRAWS, _RANK, _ENTRIES = 1024, 96, 12_000_000


def suggest(fitted: Fitted, table: Table, n: int, goal: str, rng: np.random.Generator) -> Index:
    checks.one_of("goal", goal, GOALS)
    if checks.count("n", n) > table.n_rows:
        raise PolytaskError(
            f"Cannot suggest {n:,} of {table.n_rows:,} row(s). Give more to choose from."
        )
    predictive = fitted.predict(table)
    size, marginals = predictive.query.rows.y.size, predictive.marginals
    limits.refuse_beyond(
        limits.CANDIDATES, size, "Rows to choose from, times targets", "Give a sample."
    )
    n_draws = int(np.clip(_ENTRIES // size, _DRAWS // 8, _DRAWS))
    if goal == "learn":
        noise = np.concatenate([each.outcome.score_noise(each.whole) for each in marginals])
        scores = np.hstack(list(map(Marginal.scores, marginals, predictive.normals(n_draws, rng))))
        return _most_telling(scores, noise, n)
    if len(marginals) > 1 or marginals[0].outcome.n_outputs > 1:
        raise PolytaskError(f"The goal {goal!r} needs one target, whose values have an order.")
    means = predictive.sample(n_draws, "mean", rng)[:, :, 0]
    means = means @ np.arange(means.shape[-1]) if means.ndim > 2 else means
    return _most_promising(
        means if goal == "max" else -means, n, has_rows=bool(predictive.task_rows.any())
    )


def _most_telling(scores: Drawn, noise: Annotated[Floats, "outputs rows"], n: int) -> Index:
    """Pick the rows that remove most variance from the scores of all rows.

    It overwrites `scores`.
    """
    flat = scores.reshape(len(scores), -1)
    flat -= flat.mean(0)
    flat /= len(flat) ** 0.5
    if flat.shape[1] < len(flat):  # fewer rows, with the same products
        flat = np.asarray(np.linalg.qr(flat, mode="r"))
    root = flat.T @ np.linalg.eigh(flat @ flat.T).eigenvectors[:, -max(_RANK, 4 * n) :]
    picks: list[int] = []
    n_rows = noise.shape[1]
    for _ in range(n):
        gain = np.vecdot(root @ (root.T @ root), root) / (np.vecdot(root, root) + noise.ravel())
        gain = gain.reshape(noise.shape).sum(0)
        gain[picks] = -np.inf
        picks.append(int(gain.argmax()))
        for output, variance in enumerate(noise[:, picks[-1]]):
            seen = root[output * n_rows + picks[-1]].copy()
            total = seen @ seen + variance
            root -= np.outer(
                root @ seen, seen / (total + np.sqrt(total * variance))
            )  # Potter's update
    return np.array(picks)


def _most_promising(means: Annotated[Floats, "draws rows"], n: int, *, has_rows: bool) -> Index:
    """Pick the rows with the greatest expected improvement on the best that is known or picked."""
    best = np.quantile(means, 0.25, axis=0).max() if has_rows else -np.inf
    picks: list[int] = []
    for _ in range(n):
        gain = np.maximum(means.T, best).mean(1) + 1e-6 * means.mean(0)
        gain[picks] = -np.inf
        picks.append(int(gain.argmax()))
        best = np.maximum(best, means[:, picks[-1]])
    return np.array(picks)
