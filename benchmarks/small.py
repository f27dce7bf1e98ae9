"""Three small measurements that the docs quote.

Usage: small.py [stepwise] [joint] [looseness]
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.neural_network import MLPClassifier

import polytask
from accuracy import estimator
from polytask import bounds
from sets import SEEDS, SOURCES, loss, split


def stepwise() -> None:
    """Adapting on 10 rows one at a time, against all at once."""
    for name in ("verbal", "verbal3"):
        parts = split(SOURCES[name], 0)
        model, place = (
            estimator(SOURCES[name]).fit(parts.train, "y"),
            parts.new.groupby("task").cumcount(),
        )
        in_steps, rest = model, parts.new[place >= 10]
        for step in range(10):
            in_steps = in_steps.adapt(parts.new[place == step], "y")
        at_once = model.adapt(parts.new[place < 10], "y")
        gap = np.abs(in_steps.predict_proba(rest) - at_once.predict_proba(rest))
        print(
            f"{name}: probabilities differ by {gap.mean():.4f} on average, {gap.max():.3f} at most"
        )


def joint() -> None:
    """JointNetwork on noisy data: the RMSE on known and on new countries."""
    source = SOURCES["gapminder"]
    for penalty in (0, 0.01):
        errors = []
        for parts in (split(source, seed) for seed in SEEDS):
            model = polytask.JointNetwork("task", head_penalty=penalty, random_state=0)
            model = model.fit(parts.train, "y").adapt(parts.support, "y")
            errors.append(
                [loss(source, rows, model.predict(rows)) for rows in (parts.known, parts.new)]
            )
        print(f"head_penalty {penalty}:", np.mean(errors, axis=0).round(2))


def looseness() -> None:
    """How far above the observed value each bound lies."""
    rng = np.random.default_rng(0)
    for n in (30, 100, 1000):
        draws = rng.beta(2, 18, (200, n))
        slack = {
            "betting": [bounds.betting_upper(x, delta=0.05, random_state=0).value for x in draws],
            "kl": [bounds.kl_upper(mean=x.mean(), n=n, delta=0.05).value for x in draws],
            "Bernstein": [bounds.bernstein_upper(x, delta=0.05).value for x in draws],
        }
        print(
            n,
            "tasks:",
            {name: f"{np.mean(found) - draws.mean():.3f}" for name, found in slack.items()},
        )
    x, y = load_breast_cancer(return_X_y=True)
    network = MLPClassifier((8,), "tanh", random_state=0).fit(x := np.log1p(x), y)
    print("A trained MLP on 569 rows:", polytask.network_bound(network, x, y))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (stepwise, joint, looseness)}
    for name in sys.argv[1:] or parts:
        parts[name]()
