"""Leading eigenvectors of a design, by subspace iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from polytask.model.arrays import Floats
from polytask.text.design import Design

SEARCHED_CELLS = 10_000  # suffice for a few directions
_SPARE, _ROUNDS = 2, 5  # Further directions speed up the search.


def principal_components(design: Design, count: int) -> Annotated[Floats, "features kept"]:
    """Find the directions in which the cells differ most."""
    directions, sizes = leading(design.head(SEARCHED_CELLS), lambda scores: scores, count)
    return directions[:, sizes > 1e-4 * sizes[0]]


def leading(
    design: Design, metric: Callable[[Floats], Floats], count: int
) -> tuple[Annotated[Floats, "features count"], Annotated[Floats, "count"]]:
    """Find the leading eigenvectors of Xᵀ M X for the centred design, with their eigenvalues."""

    def times(directions: Floats) -> Floats:
        scores = design.times(directions)
        weighed = metric(scores - scores.mean(0))
        return design.sums(weighed - weighed.mean(0))

    start = np.random.default_rng(0).standard_normal((design.plain.shape[0], count + _SPARE))
    moved = design.sums(start - start.mean(0))
    for _ in range(_ROUNDS):
        basis = moved @ whitening(moved)
        moved = times(basis)
    sizes, turn = np.linalg.eigh(basis.T @ moved)
    return (basis @ turn)[:, ::-1][:, :count], sizes[::-1][:count]


def whitening(columns: Floats) -> Floats:
    """Find the matrix that makes these columns orthonormal and changes them least."""
    sizes, axes = np.linalg.eigh(columns.T.astype(float) @ columns)
    is_kept = sizes > 1e-10 * sizes[-1]
    return (axes[:, is_kept] / np.sqrt(sizes[is_kept]) @ axes[:, is_kept].T).astype(np.float32)
