"""Whether explanations keep their word, and whether suggestions shorten a search.

Usage: explanations.py [coverage [TABLES]] [search]
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from joblib import Parallel, delayed
from scipy import special
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import polytask
from sets import SOURCES, split

TASKS, ROWS, PICKS = 30, 8, 5


def trial(seed: int) -> list[dict]:
    """One simulated table. Every fourth is straight, as the mixed model's formula is."""
    warnings.simplefilter("ignore")
    rng, task, is_curved = np.random.default_rng(seed), np.arange(TASKS).repeat(ROWS), seed % 4 > 0
    level, slope = rng.normal(0, [[0.7], [0.3]], (2, TASKS))
    arm, (x, dose, idle) = rng.permutation(TASKS)[task] % 2, rng.uniform(-1, 1, (3, len(task)))
    shape = np.sin(2 * x) if is_curved else x
    own, response = level[task] + slope[task] * shape, np.exp if is_curved else np.positive
    mean = shape + 0.5 * response(dose) + 0.6 * arm + own
    table = pd.DataFrame({"task": task, "x": x, "dose": dose, "idle": idle, "arm": arm})
    table["y"] = mean + 0.4 * rng.normal(size=len(task))
    model = polytask.MultiTaskRegressor("task", random_state=0).fit(table, "y")
    found, results = polytask.explain(model, table), []
    mixed = smf.mixedlm("y ~ x + dose + idle + arm", table, groups="task", re_formula="~x").fit()
    for name, column, a, b, truth in (
        ("contrast within tasks", "dose", -0.5, 0.5, 0.5 * (response(0.5) - response(-0.5))),
        ("contrast between tasks", "arm", 0, 1, 0.6),
        ("contrast with no effect", "idle", -0.5, 0.5, 0.0),
    ):
        ours = found.contrast(column, a, b)
        width = (ours.upper - ours.lower) / (2 * special.ndtri(0.95) * mixed.bse[column])
        results.append(
            {
                "what": name,
                "covers": ours.lower <= truth <= ours.upper,
                "error": ours.estimate - truth,
                "width": np.nan if is_curved else width,
            }
        )
    effects = found.effects("task").to_pandas()
    truth = np.bincount(task, own)[effects["id"].astype(int)] / ROWS
    results.append(
        {
            "what": "a group's effect",
            "covers": ((effects["lower"] <= truth) & (truth <= effects["upper"])).mean(),
        }
    )
    lower, upper = np.quantile(model.sample(table).sum(1), [0.05, 0.95])
    totals = mean.sum() + 0.4 * len(task) ** 0.5 * rng.normal(size=100)
    return [*results, {"what": "a total", "covers": np.mean((lower <= totals) & (totals <= upper))}]


def coverage(count: int) -> None:
    runs = Parallel(n_jobs=-1)(delayed(trial)(seed) for seed in range(count))
    groups = (
        pd.DataFrame([row for run in runs for row in run]).astype({"covers": float}).groupby("what")
    )
    bias = groups["error"].mean() / groups["error"].std()
    print(groups[["covers", "width"]].mean().assign(bias_in_errors=bias).round(3).to_string())


def from_scratch(rows: pd.DataFrame, rng: np.random.Generator) -> list[int]:
    """Expected improvement under a Gaussian process, after two random rows."""
    x, y = (
        pd.get_dummies(rows.drop(columns=["task", "y"])).fillna(0).to_numpy(float),
        rows["y"].to_numpy(),
    )
    x, picks = (x - x.mean(0)) / (x.std(0) + 1e-9), rng.choice(len(y), 2, replace=False).tolist()
    while len(picks) < PICKS:
        process = GaussianProcessRegressor(
            kernels.Matern(2.0, (0.5, 10), 2.5), alpha=1e-3, normalize_y=True
        )
        mean, deviation = process.fit(x[picks], y[picks]).predict(x, return_std=True)
        z = (mean - y[picks].max()) / deviation
        gain = deviation * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        gain[picks] = -1
        picks.append(int(gain.argmax()))
    return picks


def search(name: str, seed: int) -> list[dict]:
    """Rows are measured one at a time, and the model adapts on each."""
    warnings.simplefilter("ignore")
    parts, rng, results = split(SOURCES[name], seed), np.random.default_rng(seed), []
    model = polytask.MultiTaskRegressor("task", random_state=0).fit(parts.train, "y")
    settings = [column for column in parts.train if column not in ("task", "y")]
    average = (
        pd.concat([parts.train, parts.known])
        .groupby(settings, dropna=False)["y"]
        .mean()
        .rename("average")
    )
    for _, rows in pd.concat([parts.support, parts.new]).groupby("task"):
        rows, adapted, picks = rows.reset_index(drop=True), model, []
        for _ in range(PICKS):
            left = rows.drop(index=picks)
            picks.append(left.index[adapted.suggest(left, goal="max")[0]])
            adapted = adapted.adapt(rows.loc[picks[-1:]], "y")
        tried = {
            "regret": [picks],
            "regret, one batch": [model.suggest(rows, PICKS, "max")],
            "regret from scratch": [from_scratch(rows, rng) for _ in range(3)],
            "regret of the best on average": [
                rows.join(average, settings).nlargest(PICKS, "average").index
            ],
        }
        learnt = {
            "RMSE": [model.suggest(rows, PICKS)],
            "RMSE, random rows": [rng.choice(len(rows), PICKS, replace=False) for _ in range(5)],
        }
        result = {
            what: np.mean([rows["y"].max() - rows["y"][own].max() for own in each])
            for what, each in tried.items()
        }
        for what, each in learnt.items():
            errors = [model.adapt(rows.loc[own], "y").predict(rows) - rows["y"] for own in each]
            result[what] = np.sqrt(np.mean(np.square(errors)))
        results.append({"set": name} | result)
    return results


if __name__ == "__main__":
    words = sys.argv[1:] or ["coverage", "search"]
    if "coverage" in words:
        coverage(next((int(word) for word in words if word.isdigit()), 600))
    if "search" in words:
        jobs = (
            delayed(search)(name, seed) for name in ("hpo_svm", "hpo_adaboost") for seed in range(3)
        )
        results = pd.DataFrame([row for run in Parallel(n_jobs=-1)(jobs) for row in run])
        print(results.groupby("set").mean().round(4).T.to_string())
