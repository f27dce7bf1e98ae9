"""How often a plan's 90% range holds the truth, from half the tasks and half the rows.

Usage: plans.py [SET ...]
Each set is cut to 60 tasks of 30 rows at most, and the trunk is "kernel", to keep the refits quick.
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import polytask
from accuracy import estimator
from sets import SEEDS, SOURCES, select

# The first half set the width of the range. The second did not.
TUNING = ["gapminder", "chicks", "hpo_svm", "school", "sleep", "milk"]
FRESH = ["housing", "hpo_adaboost", "computer", "exam", "soybean", "wages", "crime", "maths"]


def case(name: str, seed: int) -> tuple[object, tuple[int, float], float]:
    """A plan from the half, the size of the whole, and the whole's error by cross-validation."""
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    rng, model = np.random.default_rng(seed), estimator(SOURCES[name], trunk="kernel")
    table = SOURCES[name].load().sample(frac=1, random_state=seed).groupby("task").head(30)
    tasks = rng.permutation(np.unique(table["task"]))[:60]
    table = table[table["task"].isin(tasks)]
    folds = list(polytask.WithinTaskSplit("task", 6, random_state=seed).split(table))
    squares = pd.concat(
        (table["y"].iloc[test] - model.fit(table.iloc[train], "y").predict(table.iloc[test])) ** 2
        for train, test in folds
    )
    whole = table.iloc[folds[0][0]]
    half = whole[whole["task"].isin(tasks[: len(tasks) // 2])]
    half = half[half.groupby("task").cumcount() < half.groupby("task")["y"].transform("size") / 2]
    truth = squares.groupby(table["task"]).mean().mean() ** 0.5
    return polytask.plan(model, half, "y"), (len(tasks), len(whole) / len(tasks)), truth


def report(cases: dict[tuple[str, int], tuple]) -> None:
    rows = []
    for (name, seed), (plan, size, truth) in cases.items():
        value, lower, upper = plan.predict(*size)
        held, group = lower <= truth <= upper, "tuning" if name in TUNING else "fresh"
        rows.append((name, seed, group, held, abs(value / truth - 1), upper / lower))
    table = pd.DataFrame(rows, columns=["set", "seed", "group", "held", "miss", "width"])
    print(table.round(3).to_string())
    summary = {"held": ["sum", "size"], "miss": ["median", "max"], "width": "median"}
    print(table.groupby("group").agg(summary).round(3))


if __name__ == "__main__":
    keys = [(name, seed) for name in select(sys.argv[1:] or TUNING + FRESH) for seed in SEEDS]
    report(dict(zip(keys, Parallel(-1)(delayed(case)(*key) for key in keys), strict=True)))
