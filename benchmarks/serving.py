"""What it costs to serve the demo's table, beside CatBoost. Run it on an idle machine.

Usage: serving.py
Rivals take turns, and each figure is a median. A cold start is a new process that imports its
library, loads the model, reads the table and predicts.
"""

from __future__ import annotations

import compileall
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor

import polytask

COLUMNS = ["country", "continent", "year"]
# The kernel's count of a child's peak memory would include that of this process.
PEAK = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
STARTS = {
    "CatBoost": "import catboost, pandas; model = catboost.CatBoostRegressor().load_model('cat');"
    "model.predict(pandas.read_csv('rows.csv'))",
    "polytask.load": "import polytask; polytask.load('ours').predict('rows.csv')",
    "polytask.load, with pandas": "import polytask, pandas;"
    "polytask.load('ours').predict(pandas.read_csv('rows.csv'))",
    "polytask predict": "import sys; from polytask.__main__ import run;"
    "sys.argv[1:] = 'predict', 'ours', 'rows.csv', '-o', 'out.csv'; assert not run()",
    "importing scikit-learn": "import sklearn.base",
}


def cold_start(script: str, folder: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-c", f"{script}; {PEAK}"]
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
    return time.perf_counter() - start, int(output) / 1024


def milliseconds(*calls: Callable[[], object]) -> np.ndarray:
    times = [[timeit.timeit(call, number=10) for call in calls] for _ in range(100)]
    return 100 * np.median(times, axis=0)


def main(folder: Path) -> None:
    table = pd.read_csv(files("polytask.experiments") / "gapminder.csv")
    x, y = table[COLUMNS], table["lifeExp"]
    ours = polytask.MultiTaskRegressor("country", random_state=0).fit(x, y)
    theirs = CatBoostRegressor(cat_features=COLUMNS[:2], verbose=0, allow_writing_files=False)
    theirs.fit(x, y).save_model(folder / "cat")
    ours.save(folder / "ours")
    x.to_csv(folder / "rows.csv", index=False)

    compileall.compile_dir(polytask.__path__[0], quiet=1)  # as pip does, and did for CatBoost
    costs = np.median([[cold_start(s, folder) for s in STARTS.values()] for _ in range(7)], axis=0)
    for name, (seconds, megabytes), ratios in zip(STARTS, costs, costs / costs[0], strict=True):
        print(f"{name:28}{seconds:5.2f} s ({ratios[0]:.2f}){megabytes:6.0f} MB ({ratios[1]:.2f})")

    row = x[:1]
    one, rival = milliseconds(lambda: ours.predict(row), lambda: theirs.predict(row))
    print(f"one row: {one:.2f} ms, CatBoost {rival:.2f} ms ({one / rival:.2f})")
    support, query = x[:5].assign(country="new"), x[:100].assign(country="new")
    labels = y[:5]
    [both] = milliseconds(lambda: ours.adapt(support, labels).predict(query))
    print(f"adapting on 5 rows and predicting 100: {both:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
