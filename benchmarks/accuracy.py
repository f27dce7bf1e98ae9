"""polytask's defaults beside the best peer in peers.json, and the coverage of its intervals.

Usage: accuracy.py [SET or GROUP ...]
"""

from __future__ import annotations

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import polytask
from sets import GROUPS, SEEDS, SOURCES, Source, loss, select, split

FLOOR = 0.5  # of a ratio in the mean, so that one easy win cannot carry the rest


def estimator(source: Source, **options):
    options |= {"task": "task", "random_state": 0}
    if source.kind in ("binary", "classes"):
        return polytask.MultiTaskClassifier(**options)
    if source.kind == "count":
        options |= {"likelihood": "negative_binomial", "exposure": source.exposure}
    return polytask.MultiTaskRegressor(**options)


def predict(source: Source, model, rows: pd.DataFrame) -> np.ndarray:
    x = rows.drop(columns="y")
    if source.kind == "binary":
        return model.predict_proba(x)[:, 1]
    return model.predict_proba(x) if source.kind == "classes" else model.predict(x)


def coverage(model, rows: pd.DataFrame) -> float:
    lower, upper = model.predict_interval(rows.drop(columns="y"), level=0.9).T
    return float(rows["y"].between(lower, upper).mean())


def run(name: str, seed: int, forecasting: bool) -> dict:
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    source = SOURCES[name]
    parts = split(source, seed)
    model = estimator(source, order_by=source.ordered_by if forecasting else None)
    model.fit(parts.train, "y")
    adapted = model.adapt(parts.support, "y")
    result = {"set": name, "order_by": forecasting}
    for case, rows in (("known", parts.known), ("new", parts.new)):
        result[case] = loss(source, rows, predict(source, adapted, rows))
    if source.kind in ("number", "count"):
        result["covers known"] = coverage(model, parts.known)
        result["covers 0 rows"] = coverage(model, parts.new)
        result["covers 3 rows"] = coverage(adapted, parts.new)
    return result


def main(names: list[str]) -> None:
    peers = json.loads(Path(__file__).with_name("peers.json").read_text())
    jobs = [
        delayed(run)(name, seed, forecasting)
        for name in names
        for forecasting in {False, bool(SOURCES[name].ordered_by)}
        for seed in SEEDS
    ]
    runs = pd.DataFrame(Parallel(n_jobs=-1)(jobs))
    table = runs.groupby(["set", "order_by"], sort=False).mean().reset_index("order_by")
    for case in ("known", "new"):
        best = {n: min((scores[case], peer) for peer, scores in peers[n].items()) for n in names}
        table[f"{case} ratio"] = table[case] / [best[name][0] for name in table.index]
        table[f"{case} peer"] = [best[name][1] for name in table.index]
    print(table.round(4).to_string())

    covers = [column for column in table if column.startswith("covers")]
    defaults = table[~table["order_by"]]
    for group, members in GROUPS.items():
        if len(rows := defaults[defaults.index.isin(members)]):
            ratios = rows[["known ratio", "new ratio"]].to_numpy()
            mean = np.exp(np.log(np.maximum(ratios, FLOOR)).mean())
            print(f"{group}: geometric mean {mean:.3f}, worst {ratios.max():.3f}")
    is_random = [SOURCES[n].kind == "number" and not SOURCES[n].ordered_by for n in table.index]
    print("Mean coverage, random splits:", table[is_random][covers].mean().round(3).to_dict())
    print("With order_by:", table[table["order_by"]][covers].mean().round(3).to_dict())


if __name__ == "__main__":
    main(select(sys.argv[1:]))
