"""Large tables on a local Dask cluster: the gain from a second worker, and the driver's memory.

Usage: python benchmarks/engines.py WORKERS MILLIONS_OF_ROWS [fit]

It fits on a small table, and then times `adapt` and `predict_frame` on a large one, of tasks with
100 rows each. With `fit`, it times a fit on the large one. Run it on an idle machine.
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

import polytask
from speed import peak_gigabytes
from synthetic import curved_tasks

TASKS_IN_A_FILE = 2500


def write(folder: str, first: int) -> None:
    rows = curved_tasks(TASKS_IN_A_FILE, 100, first=first)
    rows.astype(dict.fromkeys(rows.columns.drop("task"), "float32")).to_parquet(
        Path(folder, f"{first}.parquet")
    )


def main(workers: str, millions: str, step: str = "adapt") -> None:
    model = polytask.MultiTaskRegressor("task", random_state=0)
    model.fit(curved_tasks(500, 100, first=10**8), "y")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=int(workers), threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        firsts = range(0, int(millions) * 10_000, TASKS_IN_A_FILE)
        client.gather([client.submit(write, folder, first) for first in firsts])
        rows, times = dd.read_parquet(folder), [time.perf_counter()]
        model = getattr(model, step)(rows, "y")
        times.append(time.perf_counter())
        memory = peak_gigabytes()
        found = model.predict_frame(rows)
        error = ((found["prediction"] - found["y"]) ** 2).mean().compute() ** 0.5
        learning, predicting = np.diff([*times, time.perf_counter()])
    heads = sum(part.records.nbytes for part in model._fitted.store.segments) / 1e9
    print(f"{step} {learning:.0f} s, predict {predicting:.0f} s, RMSE on those rows {error:.3f}")
    print(f"The driver peaks at {memory:.2f} GB while learning, and the heads are {heads:.2f} GB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
