"""The default against likelihood="gaussian", on targets in their own units.

Usage: distributions.py [SET ...]
"""

import sys
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import polytask
from sets import SEEDS, SOURCES, select, split

LEVELS = np.arange(0.05, 1, 0.1)


def measure(source, likelihood, seed):
    parts, start = split(source, seed), time.perf_counter()
    model = polytask.MultiTaskRegressor("task", likelihood=likelihood, random_state=0)
    model.fit(parts.train, "y")
    seconds, test = time.perf_counter() - start, pd.concat([parts.known, parts.new])
    quantiles = model.adapt(parts.support, "y").predict_quantiles(test, LEVELS)
    errors = test[["y"]].to_numpy() - quantiles
    is_inside = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
    thirds = np.array_split(is_inside[quantiles[:, 4].argsort()], 3)
    return 2 * np.mean(errors * (LEVELS - (errors < 0))), seconds, *map(np.mean, thirds)


if __name__ == "__main__":
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    ratios = []
    for name in select(sys.argv[1:] or ["second", "third"]):
        source = replace(SOURCES[name], log_target=False, ordered_by=None)
        auto, plain = (
            np.mean([measure(source, likelihood, seed) for seed in SEEDS[:2]], 0)
            for likelihood in ("auto", "gaussian")
        )
        ratios.append(auto[:2] / plain[:2])
        print(f"{name:14} CRPS, time {ratios[-1].round(2)}, thirds cover {auto[2:].round(2)}")
    print("Geometric means:", np.exp(np.log(ratios).mean(0)).round(3))
