"""Wide tables: one polytask model for all columns, beside one model for each column.

Usage: wide.py [SET ...]
"""

from __future__ import annotations

import sys
import warnings

import catboost
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

import polytask
from sets import DATA

SETS = {"tox21_wide": True, "sarcos_wide": False}  # whether the targets are binary


def one_model(x, y, test, binary):
    if binary:
        return polytask.MultiTaskClassifier(random_state=0).fit(x, y).predict_proba(test)[..., 1]
    return polytask.MultiTaskRegressor(random_state=0).fit(x, y).predict(test)


def per_column(make):
    def predict(x, y, test, binary):
        models = [make(binary).fit(x[y[c].notna()], y[c].dropna()) for c in y]
        return np.column_stack(
            [m.predict_proba(test)[:, 1] if binary else m.predict(test) for m in models]
        )

    return predict


def booster(binary):
    kind = catboost.CatBoostClassifier if binary else catboost.CatBoostRegressor
    return kind(verbose=0, allow_writing_files=False, thread_count=1)


def linear(binary):
    if binary:  # molecular descriptors have very heavy tails
        model = LogisticRegressionCV(Cs=np.logspace(-2, 2, 5), cv=3, scoring="neg_log_loss")
        return make_pipeline(SimpleImputer(), QuantileTransformer(n_quantiles=100), model)
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13)))


METHODS = {
    "polytask": one_model,
    "CatBoost per column": per_column(booster),
    "linear per column": per_column(linear),
}


def run(name: str, rows_per_task: int | None, method: str, seed: int) -> dict:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    table = pd.read_csv(DATA / f"{name}.csv.gz").drop(columns="mol_id", errors="ignore")
    y = table.filter(regex="^y")
    x, trains = table.drop(columns=y.columns), rng.random(len(table)) < 0.7
    shown = y[trains]
    if rows_per_task:  # each column keeps its own random rows
        rank = (0 * shown + rng.random(shown.shape)).rank()
        shown = shown.where(rank <= rows_per_task).dropna(how="all")
    shown = shown.loc[:, shown.nunique() > 1]  # a peer cannot be fitted on one class
    predicted = METHODS[method](x.loc[shown.index], shown, x[~trains], SETS[name])
    scores = []
    for column, guess in zip(shown, predicted.T, strict=True):
        actual = y[column][~trains]
        actual, guess = actual.dropna(), guess[actual.notna()]
        if SETS[name]:
            scores.append({"loss": log_loss(actual, guess), "AUC": roc_auc_score(actual, guess)})
        else:
            scores.append({"loss": np.sqrt(np.mean((actual - guess) ** 2)) / actual.std()})
    labels = {"set": name, "rows per task": rows_per_task or "all", "method": method}
    return labels | pd.DataFrame(scores).mean().to_dict()


if __name__ == "__main__":
    jobs = [
        delayed(run)(name, rows, method, seed=0)
        for name in sys.argv[1:] or SETS
        for rows in (None, 100)
        for method in METHODS
    ]
    print(pd.DataFrame(Parallel(n_jobs=-1)(jobs)).round(4).to_string(index=False))
