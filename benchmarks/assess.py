"""How often the verdict is right, and how tight certificates are.

Usage: assess.py [verdicts] [coverage] [certificates]
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import polytask
from accuracy import estimator
from sets import SEEDS, SOURCES

RIGHT = {"identical": "pool", "unrelated": "separate", "linear": "linear", "curved": "nonlinear"}


def simulate(kind: str, n_tasks: int, n_rows: int, seed: int, prefix: str = "t") -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    x, w = rng.normal(size=(len(task), 4)), rng.normal(size=(n_tasks, 4))[task]
    truth = {
        "identical": x[:, 0] + np.sin(2 * x[:, 1]),
        "unrelated": (w * x).sum(1),
        "linear": x @ [1, -1, 0.5, 0.5] + w[:, 0] + w[:, 1] * (x[:, 0] + x[:, 2]),
        "curved": x[:, 2] + w[:, 0] * np.sin(2 * x[:, 0]) + w[:, 1] * np.abs(x[:, 1]),
    }[kind]
    table = pd.DataFrame(x, columns=list("abcd"))
    noise = 0.3 * rng.normal(size=len(task))
    return table.assign(task=[f"{prefix}{i}" for i in task], y=truth + noise)


def verdict(kind: str, seed: int) -> str:
    model, table = polytask.MultiTaskRegressor("task"), simulate(kind, 40, 20, seed)
    return polytask.evaluate(model, table, "y", shots=[3], random_state=seed).advice


def verdicts() -> None:
    for kind, right in RIGHT.items():
        found = Counter(Parallel(-1)(delayed(verdict)(kind, seed) for seed in range(10)))
        print(f"{kind} tasks: right in {found[right]} of 10 seeds {dict(found)}")


def coverage(trials: int = 400) -> None:
    """The true risk comes from 20,000 further tasks."""
    model = polytask.MultiTaskRegressor("task", random_state=0)
    model.fit(simulate("curved", 60, 20, 0), "y")
    risk = polytask.certify(model, simulate("curved", 20_000, 10, 1, "new"), "y").observed
    for n_tasks in (30, 300):
        held = (simulate("curved", n_tasks, 10, 2 + i, "new") for i in range(trials))
        bounds = np.array([polytask.certify(model, rows, "y").bound for rows in held])
        print(f"{n_tasks} held-out tasks: {np.mean(bounds >= risk):.1%} of {trials} bounds hold")


def certificates() -> None:
    for name, count in (("verbal", 100), ("gapminder", 42)):
        table = SOURCES[name].load()
        for seed in SEEDS:
            tasks = np.random.default_rng(seed).permutation(np.unique(table["task"]))
            is_held = table["task"].isin(tasks[:count])
            model = estimator(SOURCES[name]).fit(table[~is_held], "y")
            found = polytask.certify(model, table[is_held], "y")
            figures = f"error rate {found.observed:.3f}, certified {found.bound:.3f}"
            if found.clip:
                support = table[is_held].groupby("task").sample(3, random_state=seed)
                rest = table[is_held].drop(support.index)
                plain = np.mean((model.adapt(support, "y").predict(rest) - rest["y"]) ** 2) ** 0.5
                clipped, bound = found.observed**0.5, found.bound**0.5
                figures = f"RMSE {plain:.2f}, clipped {clipped:.2f}, certified {bound:.2f}"
                figures += f": {bound / clipped:.2f} times the clipped one"
            print(f"{name}, seed {seed}: {figures}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    parts = {part.__name__: part for part in (verdicts, coverage, certificates)}
    for name in sys.argv[1:] or parts:
        parts[name]()
