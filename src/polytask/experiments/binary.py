"""Baxter 4.1: search all 2¹⁵ binary trunks, with every Boolean function as a head."""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from polytask.environments import BinaryNetworks, Sample
from polytask.experiments.lab import Claim, Lab, Row, grid, mean
from polytask.model.arrays import Floats
from polytask.report.sweeps import curves

_ROWS, _TASKS, _NEW_TASKS = (2, 6, 10, 14, 18, 22), range(1, 10), 10
_ORDINARY, _EXACT, _LEARNT = "ordinary learning", "the exact trunk", "learnt"


def empirical_loss(plus: Floats, minus: Floats) -> Floats:
    """(4.1), from counts of each label: (…, tasks, cells) twice."""
    return (np.minimum(plus, minus).sum(-1) / (plus + minus).sum(-1)).mean(-1)


@cache
def _trunks() -> tuple[Floats, Floats]:
    """Every trunk's weights, and whether it sends each input to each cell: (32, trunks · 8)."""
    inputs = BinaryNetworks().support()[0]
    weights = np.array(list(product(inputs, repeat=3)))
    cell = (inputs @ weights.mT > 0) @ [4, 2, 1]
    return weights, (cell.T[..., None] == np.arange(8)).reshape(32, -1).astype(np.float32)


def _counts(table: pl.DataFrame) -> Floats:
    """Of the labels 1 and −1: (2, trunks, tasks, cells)."""
    task = np.unique(table["task"].to_numpy(), return_inverse=True)[1]
    position = (table.select("^x.$").to_numpy() > 0) @ 2 ** np.arange(5)[::-1]
    by_input = np.zeros((2, task.max() + 1, 32), np.float32)
    np.add.at(by_input, ((table["y"].to_numpy() < 0).astype(int), task, position), 1)
    return (by_input @ _trunks()[1]).reshape(2, task.max() + 1, -1, 8).swapaxes(1, 2)


def _new_task_errors(sample: Sample, whole: Floats) -> tuple[Floats, float]:
    """Each trunk's true error under its best heads, and that of all networks that fit the rows."""
    plus, minus = _counts(sample.table)
    says_plus = (1 + np.sign(plus - minus)) / 2  # tied heads count equally
    errors = (says_plus * whole[1] + (1 - says_plus) * whole[0]).sum(-1) / 32
    fitting_heads = ~np.minimum(plus, minus).any(-1) * 2.0 ** (plus + minus == 0).sum(-1)
    return errors.mean(1), float(np.average(errors, 0, fitting_heads).mean())


def simulate(lab: Lab, simulation: int) -> list[Row]:
    rng = lab.rng(simulation)
    world = BinaryNetworks(rng)
    new = world.sample(_NEW_TASKS, 1, random_state=rng)
    whole = _counts(new.whole())
    errors, ordinary = zip(
        *(_new_task_errors(world.sample(new.tasks, k, random_state=rng), whole) for k in _ROWS),
        strict=True,
    )
    by_trunk, is_exact = np.array(errors), (_trunks()[0] == world.weights).all((1, 2))
    found: list[tuple[str, int, int, Any]] = [
        (_ORDINARY, 0, 0, ordinary),
        (_EXACT, 0, 0, by_trunk[:, is_exact][:, 0]),
    ]
    for n, m in product(_TASKS[::4] if lab.quick else _TASKS, _ROWS):
        fits = empirical_loss(*_counts(world.sample(n, m, random_state=rng).table)) == 0
        found.append((_LEARNT, n, m, by_trunk[:, fits].mean(1)))
    return [
        {"trunk": trunk, "n": n, "m": m, "new_rows": count, "error": error}
        for trunk, n, m, curve in found
        for count, error in zip(_ROWS, curve, strict=True)
    ]


def run(lab: Lab) -> list[Claim]:
    results = lab.sweep("curves", simulate, grid(simulation=range(6 if lab.quick else 40)))
    labels = {"new_rows": "rows of the new task", "error": "true error"}
    shown = results.filter(pl.col("n").is_in([1, 5, 9]), pl.col("m").is_in([2, 6, 10, 18]))
    shown = shown.with_columns(trunk=pl.format("learnt from {} task(s)", "n"))
    others = [results.filter(n=0).with_columns(m=pl.lit(m, pl.Int64)) for m in (2, 6, 10, 18)]
    title = "Figures 4.1 and 4.2: a new task, on trunks learnt from m rows of each task"
    plot = curves(
        pl.concat([*others, shown]),
        "new_rows",
        "error",
        line="trunk",
        panel="m",
        title=title,
        labels=labels,
    )
    lab.figure("curves", plot)

    ordinary, exact = (mean(results, "error", trunk=t, new_rows=14) for t in (_ORDINARY, _EXACT))
    small, large, largest = (
        mean(results, "error", n=n, m=m, new_rows=14) for n, m in ((1, 2), (9, 10), (9, 22))
    )
    return [
        Claim(
            "Learning on the exact trunk beats ordinary learning.",
            f"With 14 rows of a new task, the true errors are {exact:.3f} and {ordinary:.3f}.",
            exact < ordinary,
        ),
        Claim(
            "A trunk from a small sample is worse than none.",
            f"After a (1, 2) sample, that error is {small:.3f}.",
            small > ordinary,
        ),
        Claim(
            "A trunk from a large sample beats ordinary learning, and nears the exact one.",
            f"It is {large:.3f} after a (9, 10) sample, and {largest:.3f} after a (9, 22) one.",
            large < ordinary and largest < exact + 0.01,
        ),
    ]
