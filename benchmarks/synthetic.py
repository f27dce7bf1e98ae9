"""Tasks that differ along four shared, non-linear features of ten inputs."""

from __future__ import annotations

import numpy as np
import pandas as pd

FEATURES = [f"x{i}" for i in range(10)]
NOISE = 0.3


def curved_tasks(n_tasks: int, n_rows: int, *, first: int = 0, seed: int = 0) -> pd.DataFrame:
    """`seed` draws the rows. A task's head depends on `first` alone, so it can get fresh rows."""
    heads = np.random.default_rng([1, first]).normal(size=(n_tasks, 4))
    rng, task = np.random.default_rng([2, first, seed]), np.repeat(np.arange(n_tasks), n_rows)
    x = rng.normal(size=(10, len(task)))
    features = [
        np.sin(x[0] + x[1]),
        np.tanh(x[2] * x[3]),
        np.abs(x[4] - x[5]) - 1,
        np.cos(2 * x[6]),
    ]
    y = (
        np.sin(x[7])
        + x[8] / 2
        + (heads[task].T * features).sum(0)
        + NOISE * rng.normal(size=len(task))
    )
    return pd.DataFrame(dict(zip(FEATURES, x, strict=True)) | {"task": first + task, "y": y})
