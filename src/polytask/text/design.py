"""The matrix of a column's distinct cells by their features."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.model.arrays import Floats

MOST_FEATURES = 2**17  # The commonest are kept.


class Design(NamedTuple):
    """The matrix `plain + words @ spellings`, in float32. Its rows have about unit length.

    A word recurs in many texts, so its runs of letters are listed only once.
    """

    plain: Annotated[Any, "cells features"]  # sparse or dense
    words: Annotated[Any, "cells words"] = None
    spellings: Annotated[Any, "words features"] = None

    @property
    def width(self) -> int:
        return int(self.plain.shape[1])

    def head(self, count: int) -> Design:
        words = None if self.words is None else self.words[:count]
        return Design(self.plain[:count], words, self.spellings)

    def squares(self, weight: Annotated[Floats, "cells"]) -> Annotated[Floats, "features"]:
        """Add up each feature's weighted squares, as if no text had two words with that feature."""
        found = weight @ self.plain**2
        return found if self.words is None else found + weight @ self.words**2 @ self.spellings**2

    def times(self, weights: Annotated[Floats, "features k"]) -> Annotated[Floats, "cells k"]:
        weights = np.ascontiguousarray(weights, np.float32)
        found = self.plain @ weights
        return found if self.words is None else found + self.words @ (self.spellings @ weights)

    def sums(self, values: Annotated[Floats, "cells k"]) -> Annotated[Floats, "features k"]:
        """Multiply by the transpose."""
        values = np.ascontiguousarray(values, np.float32)
        found = self.plain.T @ values
        return found if self.words is None else found + self.spellings.T @ (self.words.T @ values)
