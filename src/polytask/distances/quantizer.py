"""A few rows that stand for all the rest (Baxter 5.1 and 5.3)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.utils.validation import check_is_fitted

from polytask import checks
from polytask.arguments import RandomState, generator
from polytask.distances.canonical import CanonicalDistance
from polytask.distances.coordinates import Scaled
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.tables.frames import count_rows, in_memory, take_rows

Between = Callable[[Floats, Floats], Floats]

_SAMPLE_ROWS, _MEDOID_ROWS = 20_000, 2000
_MAX_CODES = 1000
_STARTS, _SWEEPS = 10, 60
_RIVALS = 64


class Quantizer(BaseEstimator):  # type: ignore[misc]
    """Choose a few rows, called codes, that stand for all the others.

    The codes come from at most 20,000 random rows. After `fit`, `codebook_` holds them, commonest
    first, and `code_rows_` has their positions in X.

    Args:
        n_codes: The number of codes.
        distance: A `CanonicalDistance`, or None for the squared Euclidean one.
        random_state: The same value gives the same result.

    Examples:
        >>> import polytask
        >>> X = [[0], [1], [2], [10]]
        >>> quantizer = polytask.Quantizer(n_codes=2).fit(X)
        >>> quantizer.code_rows_
        array([1, 3])
    """

    def __init__(
        self,
        n_codes: int = 8,
        distance: CanonicalDistance | None = None,
        *,
        random_state: RandomState = 0,
    ) -> None:
        self.n_codes = n_codes
        self.distance = distance
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the codes with the least mean distance from a row to its nearest one.

        Args:
            X: The inputs.
            y: Ignored.

        Returns:
            The quantizer itself.

        Examples:
            >>> len(quantizer.fit(X).codebook_)
            2
        """
        distance, rng, X = self._distance(), generator(self.random_state), in_memory(X)
        n_codes = int(checks.at_most("n_codes", checks.count("n_codes", self.n_codes), _MAX_CODES))
        sample = np.sort(rng.permutation(count_rows(X))[:_SAMPLE_ROWS])
        points, first, weight = np.unique(
            distance.transform(take_rows(X, sample)), axis=0, return_index=True, return_counts=True
        )
        if len(points) < n_codes:
            raise PolytaskError(
                f"The distance tells only {len(points)} of the rows apart, which is too few for "
                f"{n_codes} codes. Ask for fewer."
            )
        if distance._is_squared:
            starts = _from_means(points, weight, n_codes, rng)
        else:
            starts = _from_medoids(points, weight, n_codes, distance._between, rng)
        best = min(starts, key=lambda c: weight @ distance._between(points, points[c]).min(1))
        codes, shares = _refined(points, weight, best, distance._between)
        codes = codes[np.argsort(-shares, kind="stable")]
        self.code_rows_, self._points = sample[first[codes]], points[codes]
        self.codebook_ = take_rows(X, self.code_rows_)
        return self

    def predict(self, X: Any) -> Index:
        """Find each row's nearest code.

        Args:
            X: The inputs.

        Returns:
            Positions in `codebook_`.

        Examples:
            >>> quantizer.predict([[3], [9]])
            array([0, 1])
        """
        check_is_fitted(self)
        return np.concatenate([d.argmin(1) for d in self._distance()._chunks(X, self._points)])

    def reconstruct(self, X: Any, values: ArrayLike) -> NDArray[Any]:
        """Rebuild a task's function from its values at the codes.

        Args:
            X: The inputs.
            values: The function's value at each code.

        Returns:
            Its value at each row of X.

        Examples:
            >>> quantizer.reconstruct(X, [5, 7])
            array([5, 5, 5, 7])
        """
        codes, known = self.predict(X), np.asarray(values)
        checks.same_length(codes=self.code_rows_, values=np.atleast_1d(known))
        return known[codes]

    def score(self, X: Any, y: Any = None) -> float:
        """Measure the expected error of `reconstruct`.

        Args:
            X: The inputs.
            y: Ignored.

        Returns:
            Minus the mean distance to the nearest code.

        Examples:
            >>> round(quantizer.score(X), 2)
            -0.5
        """
        check_is_fitted(self)
        nearest = [d.min(1) for d in self._distance()._chunks(X, self._points)]
        return -float(np.concatenate(nearest).mean())

    def _distance(self) -> CanonicalDistance:
        if self.distance is not None and not isinstance(self.distance, CanonicalDistance):
            checks.refuse("distance", "a CanonicalDistance or None", type(self.distance).__name__)
        return self.distance or CanonicalDistance(Scaled(1.0))


def _from_means(points: Floats, weight: Index, count: int, rng: np.random.Generator) -> list[Index]:
    """k-means, with each centroid snapped to the nearest row of its cluster."""
    starts = []
    for seed in rng.integers(2**31, size=_STARTS):
        means = KMeans(count, n_init=1, random_state=seed).fit(points, sample_weight=weight)
        off_centre = np.square(points - means.cluster_centers_[means.labels_]).sum(1)
        order = np.argsort(off_centre, kind="stable")
        codes = order[np.unique(means.labels_[order], return_index=True)[1]]
        starts.append(np.append(codes, np.setdiff1d(order, codes)[: count - len(codes)]))
    return starts


def _from_medoids(
    points: Floats, weight: Index, count: int, between: Between, rng: np.random.Generator
) -> list[Index]:
    """k-medoids on a subsample, which keeps the matrix of distances small."""
    rows = rng.permutation(np.repeat(np.arange(len(points)), weight))[:_MEDOID_ROWS]
    rows = np.append(rows, np.setdiff1d(rng.permutation(len(points))[:count], rows))
    distances, distinct = between(points[rows], points[rows]), np.unique(rows, return_index=True)[1]
    starts = (rng.choice(distinct, count, replace=False) for _ in range(_STARTS))
    return [rows[_swapped(distances, start)] for start in starts]


def _swapped(distances: Floats, medoids: Index) -> Index:
    """Swap each medoid in turn for the row that lowers the total distance most, until none does."""
    gained = True
    while gained:
        gained = False
        for i in range(len(medoids)):
            others = np.delete(distances[medoids], i, 0).min(0, initial=np.inf)
            # The likely gains are among the rows that it serves, and those served worst.
            rivals = np.flatnonzero(distances[medoids[i]] < others)
            rivals = np.union1d(rivals, [medoids[i], *np.argsort(others)[-_RIVALS:]])
            totals = np.minimum(distances[rivals], others).sum(1)
            if totals.min() < totals[rivals == medoids[i]][0] * (1 - 1e-6):
                medoids[i], gained = rivals[totals.argmin()], True
    return medoids


def _refined(points: Floats, weight: Index, codes: Index, between: Between) -> tuple[Index, Floats]:
    """Move each code to a nearby row that serves its cell better. Also gives the cells' sizes."""
    for _ in range(_SWEEPS):
        distances = between(points, points[codes])
        cell, moved = distances.argmin(1), codes.copy()
        for code in np.unique(cell):
            own = np.flatnonzero(cell == code)
            rivals = own[np.argsort(distances[own, code], kind="stable")[:_RIVALS]]
            moved[code] = rivals[(weight[own] @ between(points[own], points[rivals])).argmin()]
        if (moved == codes).all():
            break
        codes = moved
    return codes, np.bincount(cell, weight, len(codes)).astype(np.float64)
