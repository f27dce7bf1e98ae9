"""N-way K-shot episodes on embedded rows: to score an embedding, and to tune how it is read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from sklearn.metrics import roc_curve

from polytask import checks
from polytask.errors import PolytaskError
from polytask.fewshot.metric import JUNK
from polytask.model.arrays import Floats, Index
from polytask.model.trunks.basis import squared_distances

_QUERIES = 15  # for each class of an episode, at most
_TUNING_EPISODES, _TUNING_WAYS = 30, 20


class Episode(NamedTuple):
    support: Index  # (ways, shots)
    query: Index  # (queries,)
    answer: Index  # (queries,) which of the ways

    def distances(self, points: Floats, query: Index | None = None) -> Floats:
        """Squared, from each query to each centroid."""
        queries = points[self.query if query is None else query]
        return np.asarray(squared_distances(queries, points[self.support].mean(1)).clip(0))


def members(labels: Index, more_than: int) -> list[Index]:
    """The rows of each class that has enough of them."""
    order = np.argsort(labels, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [rows for rows in classes if len(rows) > more_than and labels[rows[0]] != JUNK]


def episodes(
    classes: list[Index], ways: int, shots: int, count: int, rng: np.random.Generator
) -> Iterator[Episode]:
    for _ in range(count):
        drawn = [rng.permutation(classes[i]) for i in rng.choice(len(classes), ways, replace=False)]
        queries = [rows[shots : shots + _QUERIES] for rows in drawn]
        answer = np.repeat(np.arange(ways), list(map(len, queries)))
        yield Episode(np.array([rows[:shots] for rows in drawn]), np.concatenate(queries), answer)


@dataclass(frozen=True)
class EpisodeScore:
    """Mean accuracy, with a 95% interval for the luck of the episodes among these classes."""

    accuracy: float
    lower: float
    upper: float
    ways: int
    shots: int
    n_episodes: int
    n_classes: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return (
            f"{self.ways}-way {self.shots}-shot accuracy {self.accuracy:.1%} (95% interval "
            f"{self.lower:.1%} to {self.upper:.1%}), over {self.n_episodes:,} episodes from "
            f"{self.n_classes:,} classes."
        )


def score_episodes(
    points: Floats, labels: Index, ways: int, shots: int, count: int, rng: np.random.Generator
) -> EpisodeScore:
    ways, shots = checks.count("ways", ways, least=2), checks.count("shots", shots)
    classes, count = members(labels, shots), checks.count("episodes", count, least=2)
    if len(classes) < ways:
        raise PolytaskError(
            f"{ways}-way {shots}-shot episodes need {ways} classes with more than {shots} rows, "
            f"but there are {len(classes)}. Ask for fewer ways or shots."
        )
    shares = [
        np.mean(episode.distances(points).argmin(1) == episode.answer)
        for episode in episodes(classes, ways, shots, count, rng)
    ]
    mean = float(np.mean(shares))
    reach = float(special.stdtrit(count - 1, 0.975) * np.std(shares, ddof=1) / count**0.5)
    limits = max(mean - reach, 0.0), min(mean + reach, 1.0)
    return EpisodeScore(mean, *limits, ways, shots, count, len(classes))


class Tuning(NamedTuple):
    """For exact centroids. One from k rows has its squared distances 1 + 1/k times as large."""

    loss: float
    softness: float  # the squared distance over which the odds of a class fall by e
    radius: float  # the squared distance beyond which a row is of no class


def tuning_episodes(groups: list[list[Index]], rng: np.random.Generator) -> list[Episode]:
    """As many one-shot episodes within each group of classes."""
    return [
        episode
        for classes in groups
        if len(classes) >= 2
        for episode in episodes(classes, min(len(classes), _TUNING_WAYS), 1, _TUNING_EPISODES, rng)
    ]


def tune(points: Floats, trials: list[Episode], junk: Index) -> Tuning:
    halved = [episode.distances(points) / 2 for episode in trials]
    own = [d[np.arange(len(d)), episode.answer] for d, episode in zip(halved, trials, strict=True)]
    unit = max(float(np.mean([d.mean() for d in halved])), 1e-12)

    # All episodes in one table, in which those with fewer ways are padded with far classes.
    gaps = np.full((sum(map(len, own)), max(d.shape[1] for d in halved)), -np.inf)
    blocks = np.split(gaps, np.cumsum([len(d) for d in halved[:-1]]))
    for block, d, o in zip(blocks, halved, own, strict=True):
        block[:, : d.shape[1]] = (o[:, None] - d) / unit
    shares = np.concatenate([np.full(len(o), 1 / len(o) / len(own)) for o in own])

    def loss(log_softness: float) -> float:
        return float(shares @ special.logsumexp(gaps / np.exp(log_softness), 1))

    best = optimize.minimize_scalar(loss, bounds=(-4, 3), method="bounded")
    # A row of no class is junk or, failing that, one whose own class is taken away.
    strangers = [
        episode.distances(points, junk[:200]).min(1) / 2
        if len(junk)
        else np.where(np.eye(d.shape[1], dtype=bool)[episode.answer], np.inf, d).min(1)
        for d, episode in zip(halved, trials, strict=True)
    ]
    near, far = np.concatenate(own), np.concatenate(strangers)
    false, true, cuts = roc_curve(
        np.arange(len(near) + len(far)) >= len(near), np.append(near, far)
    )
    cut = cuts[1:][(true - false)[1:].argmax()]
    radius = (cut + near[near < cut].max(initial=0)) / 2
    return Tuning(float(best.fun), float(unit * np.exp(best.x)), float(radius))
