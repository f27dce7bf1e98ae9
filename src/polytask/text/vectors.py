"""A user's own vectors as features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.text.design import MOST_FEATURES, Design

_REACH = 10.0  # standard deviations: one wild entry must not decide a row's score


@dataclass(frozen=True)
class Vectors:
    """Dense entries are standardised. Sparse ones keep their zeros and their relative sizes."""

    size: int
    used: Annotated[Index, "features"]
    unit: Annotated[Floats, "features"]
    centre: Annotated[Floats, "features"] | None = None

    @classmethod
    def fit(cls, vectors: Any) -> tuple[Vectors, Design]:
        count, size = vectors.shape
        if isinstance(vectors, np.ndarray):
            known = np.maximum((~np.isnan(vectors)).sum(0), 1)
            centre = np.nansum(vectors, 0, float) / known
            deviation = np.sqrt(
                np.nansum((vectors - centre.astype(np.float32)) ** 2, 0, float) / known
            )
            found = cls(size, np.arange(size), np.where(deviation > 0, deviation, np.inf), centre)
        else:
            entries, rows = np.unique(vectors.indices, return_counts=True)
            used = (
                np.sort(entries[np.argsort(-rows, kind="stable")[:MOST_FEATURES]])
                if len(rows)
                else np.zeros(1, int)
            )
            length = np.linalg.norm(vectors.data.astype(float)) / count**0.5 or 1.0
            found = cls(size, used.astype(np.intp), np.array([length]))
        return found, found(vectors)

    def __call__(self, vectors: Any) -> Design:
        if self.centre is None:
            from scipy import sparse

            vectors = np.nan_to_num(vectors) if isinstance(vectors, np.ndarray) else vectors
            return Design(sparse.csr_array(vectors)[:, self.used] / np.float32(self.unit[0]))
        vectors = vectors if isinstance(vectors, np.ndarray) else vectors.toarray()
        standard = (vectors - self.centre.astype(np.float32)) / self.unit.astype(np.float32)
        standard = np.nan_to_num(standard, copy=False).clip(-_REACH, _REACH, standard)
        return Design(np.divide(standard, self.size**0.5, standard))
