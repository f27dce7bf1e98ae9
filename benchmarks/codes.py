"""Task-aware codes beside Euclidean and random ones, and the memory of quantising.

Usage: codes.py [rebuild] [adapt] [memory]
Eight codes come from 35 tasks of a hyperparameter grid, and serve the other 15.
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
import pandas as pd

from polytask import CanonicalDistance, MultiTaskRegressor, Quantizer
from sets import SOURCES, select
from speed import peak_gigabytes
from synthetic import curved_tasks

SETS, N_CODES, N_KNOWN = ["hpo_svm", "hpo_adaboost"], 8, 35


def grid_of(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The inputs that all tasks share, and their outputs: (inputs, tasks)."""
    table = SOURCES[name].load()
    features = [column for column in table if column not in ("task", "y")]
    table["input"] = table.groupby(features, dropna=False).ngroup()
    inputs = table.groupby("input")[features].first().reset_index(drop=True)
    return inputs, table.pivot_table("y", "input", "task").to_numpy()


def as_rows(inputs: pd.DataFrame, outputs: np.ndarray, prefix: str) -> pd.DataFrame:
    return pd.concat(inputs.assign(task=f"{prefix}{i}", y=y) for i, y in enumerate(outputs.T))


def dealt(outputs: np.ndarray, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(outputs, axis=1), [N_KNOWN], axis=1)


def euclidean(inputs: pd.DataFrame) -> tuple[Quantizer, pd.DataFrame]:
    numbers = pd.get_dummies(inputs, dtype=float)
    standard = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    return Quantizer(N_CODES).fit(standard), standard


def squared_error(quantizer: Quantizer, inputs: pd.DataFrame, outputs: np.ndarray) -> float:
    return np.mean((quantizer.reconstruct(inputs, outputs[quantizer.code_rows_]) - outputs) ** 2)


def rebuild() -> None:
    for name in select(SETS):
        (inputs, outputs), errors = grid_of(name), []
        for seed in range(20):
            known, new = dealt(outputs, seed)
            ours = Quantizer(N_CODES, CanonicalDistance.from_outputs(inputs, known)).fit(inputs)
            errors.append(
                [squared_error(ours, inputs, new), squared_error(*euclidean(inputs), new)]
            )
        ours, plain = np.mean(errors, axis=0)
        print(f"{name}: {ours / plain:.3f} of the Euclidean codes' squared error, over 20 splits")


def adapt() -> None:
    """The RMSE on all inputs after adapting on eight of them, and of the model's own codes."""
    for name in select(SETS):
        (inputs, outputs), found = grid_of(name), []
        for seed in range(3):
            known, new = dealt(outputs, seed)
            model = MultiTaskRegressor("task", random_state=0).fit(
                as_rows(inputs, known, "old"), "y"
            )
            everything, rng = as_rows(inputs, new, "new"), np.random.default_rng(seed)
            choices = {
                "suggested": [
                    Quantizer(N_CODES, CanonicalDistance(model, centred=True))
                    .fit(inputs)
                    .code_rows_
                ],
                "Euclidean": [euclidean(inputs)[0].code_rows_],
                "random": [rng.choice(len(inputs), N_CODES, replace=False) for _ in range(20)],
            }
            errors = {}
            for label, draws in choices.items():
                models = (model.adapt(everything.loc[rows], "y") for rows in draws)
                squares = [(own.predict(everything) - everything["y"]) ** 2 for own in models]
                errors[label] = np.mean(squares) ** 0.5
            ours = Quantizer(N_CODES, CanonicalDistance(model)).fit(inputs)
            errors["rebuilt, over Euclidean"] = squared_error(ours, inputs, new) / squared_error(
                *euclidean(inputs), new
            )
            found.append(errors)
        print(name, pd.DataFrame(found).mean().round(4).to_dict())


def memory() -> None:
    """Run it alone, since a process's peak covers all that it has done."""
    model = MultiTaskRegressor("task", random_state=0).fit(curved_tasks(40, 25), "y")
    rows = curved_tasks(2000, 100)
    for options in ({}, {"heads": "fitted", "discrepancy": "absolute"}):
        Quantizer(N_CODES, CanonicalDistance(model, **options)).fit(rows).predict(rows)
        print(f"{len(rows):,} rows, {options}: the process has peaked at {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (memory, rebuild, adapt)}
    for name in sys.argv[1:] or parts:
        parts[name]()
