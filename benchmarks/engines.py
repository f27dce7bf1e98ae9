"""Large tables on a local Dask cluster: the gain from a second worker, and the driver's memory.

Usage: python benchmarks/engines.py MILLIONS_OF_ROWS [WORKERS ...]

A model is fitted on 3 million rows. Each cluster then absorbs the rows of further tasks, with 100
rows each, and predicts them. Run it on an idle Linux machine.
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import polars as pl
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


def table(folder: str, millions: int, first: int = 0):
    Path(folder).mkdir()
    for start in range(first, first + millions * 10_000, TASKS_IN_A_FILE):
        write(folder, start)
    return dd.read_parquet(folder)


def measure(path: Path, rows, workers: int) -> None:
    # Dask's default hands each freed array back to the system, which slows NumPy down.
    setting = {
        "distributed.nanny.pre-spawn-environ": {"OMP_NUM_THREADS": 1, "POLARS_MAX_THREADS": 1}
    }
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set(setting),
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        model, start = polytask.load(path), time.perf_counter()
        model = model.adapt(rows, "y")
        heads = sum(part.records.nbytes for part in model._fitted.store.segments) / 1e9
        print(f"{workers} worker(s) absorb in {time.perf_counter() - start:.0f} s.")
        print(f"The driver peaks at {peak_gigabytes():.2f} GB, of which heads {heads:.2f}.")
        start = time.perf_counter()
        model.predict_frame(rows)["prediction"].mean().compute()
        print(f"They predict in {time.perf_counter() - start:.0f} s.")


def fit(folder: str) -> None:
    table(f"{folder}/first", 3, first=10**8)
    model = polytask.MultiTaskRegressor("task", random_state=0)
    model.fit(pl.scan_parquet(f"{folder}/first"), "y").save(f"{folder}/model", heads=False)


def apart(function, *arguments) -> None:
    """Run in a new process, which has a peak of memory of its own."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def main(millions: str, *workers: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        apart(fit, folder)
        rows = table(f"{folder}/rows", int(millions))
        for count in workers or (1, 2):
            apart(measure, Path(folder, "model"), rows, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
