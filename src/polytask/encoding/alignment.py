"""Rows are paired by position, so pandas objects must not say otherwise by their indexes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from polytask.errors import PolytaskError


def refuse_misaligned(X: Any, y: Any, sample_weight: Any) -> None:
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    indexes = {name: labels for name, data in given.items() if (labels := _index(data)) is not None}
    for first, second in combinations(indexes, 2):
        if _is_reordered(indexes[first], indexes[second]):
            raise PolytaskError(
                f"The index of {second} holds the labels of {first} in another order, so their "
                f"rows could be paired by label or by position. By label, pass "
                f"{second}.loc[{first}.index]; by position, pass {second}.to_numpy()."
            )


def _index(data: Any) -> Any:
    parts = data.values() if isinstance(data, Mapping) else [data]
    return next((p.index for p in parts if is_pandas_dataframe(p) or is_pandas_series(p)), None)


def _is_reordered(one: Any, other: Any) -> bool:
    if len(one) != len(other) or one.nlevels != other.nlevels or one.equals(other):
        return False
    flat, rest = (part.to_flat_index().astype(object) for part in (one, other))
    a, b = flat.append(rest).factorize()[0].reshape(2, -1)
    if np.array_equal(np.sort(a), np.sort(b)):
        return not np.array_equal(a, b)
    # A fold of such a pair shares most labels. But 0, 1, 2, … is what any step may number anew.
    if any(not part.is_unique or part.tolist() == list(range(len(part))) for part in (one, other)):
        return False
    a, b, count = a[np.isin(a, b)], b[np.isin(b, a)], len(a)
    return 2 * len(a) >= count and not np.array_equal(a, b)
