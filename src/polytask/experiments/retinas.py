"""Baxter 4.2.3 to 4.2.5: sigmoid networks learn translation-invariant and symmetric functions."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polytask.environments import Symmetric, Translations
from polytask.errors import counted
from polytask.experiments.lab import Claim, Lab, Row, grid, mean
from polytask.joint.network import JointNetwork
from polytask.report import sweeps

_GOOD = 0.01  # the true error below which the thesis tests a trunk on every task
_ENOUGH = 0.02  # a mean true error
_WITH, _WITHOUT = "with the learnt trunk", "without"
_LABELS = {
    "m": "rows per task",
    "n": "tasks",
    "error": "true mean squared error",
    "value": "error over all 14 tasks",
    "rounds": "rounds of restarts",
}


class Setting(NamedTuple):
    world: Translations | Symmetric
    trunk: tuple[int, ...]
    head: tuple[int, ...]
    most_rows: int
    figures: tuple[str, ...]

    def network(
        self, rng: np.random.Generator, method: str = "redraw", **changes: Any
    ) -> JointNetwork:
        model = JointNetwork("task", trunk=self.trunk, head=self.head, random_state=rng)
        thesis = {"method": method, "n_restarts": 32, "max_rounds": 5}
        return model.set_params(**(thesis if method == "thesis" else {}) | changes)


SETTINGS = {
    "translation": Setting(
        Translations(),
        (3, 2),
        (2,),
        151,
        ("4.6", "4.7 and 4.8", "4.9", "4.10", "4.11 and 4.12", "4.18"),
    ),
    "symmetric": Setting(
        Symmetric(),
        (3,),
        (),
        171,
        ("4.13", "4.7 and 4.8, for this world", "4.14", "4.15", "4.16 and 4.17", "4.19"),
    ),
}


def measure_cell(lab: Lab, name: str, method: str, simulation: int, n: int, m: int) -> list[Row]:
    """Both methods get the same samples."""
    setting, rng, start = SETTINGS[name], lab.rng(simulation, n, m), time.process_time()
    sample = setting.world.sample(n, m, random_state=rng)
    model = setting.network(rng, method).fit(sample.table, "y")
    row = {
        "solved": model.solved_,
        "rounds": model.n_rounds_,
        "seconds": time.process_time() - start,
    }
    row["error"] = sample.true_error(model)
    if row["error"] < _GOOD and method == "redraw":
        everything = setting.world.sample(setting.world.all_tasks(), 1)
        whole = everything.whole()
        model.set_params(max_rounds=2)
        best = model.adapt(whole.drop("probability"), "y", whole["probability"])
        row["trunk_error"] = everything.true_error(best)
        row["trunk_worst_miss"] = np.abs(best.predict(whole) - whole["y"].to_numpy()).max()
    return [row]


def measure_outputs(lab: Lab, name: str, n: int, m: int) -> list[Row]:
    setting, rng = SETTINGS[name], lab.rng(0, n, m)
    model = setting.network(rng).fit(setting.world.sample(n, m, random_state=rng).table, "y")
    inputs = setting.world.support()[0]
    return [
        {"sample": f"({n}, {m}) sample", "pixels": int(x.sum())}
        | {f"output {i}": value for i, value in enumerate(outputs)}
        for x, outputs in zip(inputs, model.transform(inputs), strict=True)
    ]


def measure_transfer(lab: Lab, name: str, simulation: int) -> list[Row]:
    """Learn each of the 14 functions alone, on a trunk from a (21, 61) sample and from scratch."""
    setting, rng = SETTINGS[name], lab.rng(simulation)
    world, rows = setting.world, []
    trunk = setting.network(rng).fit(world.sample(21, 61, random_state=rng).table, "y")
    alone = setting.network(rng, trunk=(), head=setting.trunk + setting.head)
    for m in (2, 10, 25, 60) if lab.quick else (1, 3, 6, 10, 15, 20, 30, 45, 60, 80, 100, 125, 150):
        sample = world.sample(world.all_tasks(), m, random_state=rng)
        adapted = trunk.adapt(sample.table, "y")
        for way, model in ((_WITH, adapted), (_WITHOUT, alone.fit(sample.table, "y"))):
            rows.append(
                {"way": way, "m": m, "solved": model.solved_, "error": sample.true_error(model)}
            )
    return rows


def rows_needed(curve: pl.DataFrame) -> float:
    """The fewest rows from which the mean true error is below 0.02."""
    means = curve.group_by("m").agg(pl.mean("error")).filter(pl.col("error") < _ENOUGH)
    return min(means["m"], default=np.inf)


def run(lab: Lab, name: str) -> list[Claim]:
    setting, same = SETTINGS[name], {"name": [name]}
    tasks, rows = range(1, 22, 4), range(1, setting.most_rows + 1, 10)
    sizes = {"n": (1, 5, 21), "m": (11, 21, 41, 71, 101)} if lab.quick else {"n": tasks, "m": rows}
    cells = grid(**same, method=["redraw"], simulation=range(1 if lab.quick else 3), **sizes)
    cells += grid(
        **same, method=["thesis"], simulation=[0], **sizes | ({"n": (1, 5)} if lab.quick else {})
    )
    surface = lab.sweep("surface", measure_cell, cells)
    outputs = lab.sweep(
        "outputs", measure_outputs, grid(**same, n=(1, 5, 21), m=(11, 31, 101)[lab.quick :])
    )
    transfer = lab.sweep(
        "transfer", measure_transfer, grid(**same, simulation=range(2 if lab.quick else 6))
    )
    _plot(lab, setting, surface, outputs, transfer)
    ours, thesis = surface.filter(method="redraw"), surface.filter(method="thesis")
    own = _translation_claims if name == "translation" else _symmetric_claims
    return [*_central_claims(ours, transfer), *own(ours, thesis), _restarts_claim(ours, thesis)]


def _plot(
    lab: Lab, setting: Setting, surface: pl.DataFrame, outputs: pl.DataFrame, transfer: pl.DataFrame
) -> None:
    subjects = (
        "the generalisation surface",
        "the trunk's outputs",
        "a trunk that did well on its own tasks, under the best heads",
        "the trunk from a (21, 101) sample",
        "learning one function, averaged over all 14",
        "restarts",
    )
    titles = [
        f"Figure{'s' * ('and' in f)} {f}: {s}"
        for f, s in zip(setting.figures, subjects, strict=True)
    ]
    runs = surface.with_columns(run=pl.format("{} method, simulation {}", "method", "simulation"))
    each: Row = {"panel": "run", "labels": _LABELS}
    lab.figure("surface", sweeps.surfaces(runs, "m", "n", "error", title=titles[0], **each))
    first = runs.filter(simulation=0)
    lab.figure("restarts", sweeps.surfaces(first, "m", "n", "rounds", title=titles[5], **each))
    lab.figure("outputs", sweeps.trunk_outputs(outputs, titles[1]))
    kinds = {"trunk_error": "mean squared", "trunk_worst_miss": "largest miss"}
    tested = surface.rename(kinds).unpivot(list(kinds.values()), index="n").drop_nulls()
    plot = sweeps.curves(
        tested, "n", "value", panel="variable", title=titles[2], labels=_LABELS, sharey=False
    )
    lab.figure("trunk_error", plot)
    inputs, last = setting.world.support()[0], outputs.filter(n=21, m=101).select("^output.*$")
    some = np.concatenate([np.flatnonzero(inputs.sum(1) == lit)[:10] for lit in range(1, 5)])
    lab.figure("activations", sweeps.activations(inputs[some], last.to_numpy()[some], titles[3]))
    plot = sweeps.curves(transfer, "m", "error", line="way", title=titles[4], labels=_LABELS)
    lab.figure("transfer", plot)


def _central_claims(ours: pl.DataFrame, transfer: pl.DataFrame) -> list[Claim]:
    needed = {n: rows_needed(ours.filter(n=n)) for n in ours["n"].unique().sort()}
    listed = ", ".join(f"{_count(m)} for {counted(n, 'task')}" for n, m in needed.items())
    errors = {n: mean(ours, "trunk_error", n=n) for n in (1, 5, 21)}
    with_it, without = (rows_needed(transfer.filter(way=way)) for way in (_WITH, _WITHOUT))
    return [
        Claim(
            "More tasks need fewer rows each.",
            f"Rows per task for a true error below {_ENOUGH}: {listed}.",
            needed[21] < needed[1],
        ),
        Claim(
            "The trunk's error on all tasks falls with the number that trained it.",
            "It is " + ", ".join(f"{e:.4f} after {n}" for n, e in errors.items()) + ".",
            errors[21] < errors[1],
        ),
        Claim(
            "That error is very small even after one task.",
            f"It is {errors[1]:.3f}, where always saying 1/2 would give 0.25.",
            errors[1] < _GOOD,
        ),
        Claim(
            "Learning with a good trunk needs far fewer rows than learning without.",
            f"A true error below {_ENOUGH} takes {_count(with_it)} rows with it, and "
            f"{_count(without)} without.",
            2 * with_it < without,
        ),
    ]


def _restarts_claim(ours: pl.DataFrame, thesis: pl.DataFrame) -> Claim:
    def record(cells: pl.DataFrame) -> str:
        seconds = cells["seconds"].sum()
        return f"{cells['solved'].sum()} of {len(cells)} samples in {seconds:.0f} processor seconds"

    paired = ours.join(thesis, ["simulation", "n", "m"], how="semi")
    return Claim(
        "Restarts find a solution.",
        f"Up to 160 of the thesis's starts solved {record(thesis)}. The default method solved "
        f"{record(paired)}, and over all simulations {record(ours)}.",
        mean(thesis, "solved") >= 0.95,
    )


def _translation_claims(ours: pl.DataFrame, thesis: pl.DataFrame) -> list[Claim]:
    at_21 = ours.filter(m=21)
    errors = ", ".join(
        f"{mean(at_21, 'error', n=n):.3f} for {n}" for n in at_21["n"].unique().sort()
    )
    is_enough = mean(at_21.filter(pl.col("n") >= 17), "error") < _GOOD
    return [
        Claim("From 17 tasks, 21 rows each are enough.", f"The true error is {errors}.", is_enough)
    ]


def _symmetric_claims(ours: pl.DataFrame, thesis: pl.DataFrame) -> list[Claim]:
    perfect = (ours.filter(n=5)["trunk_error"].drop_nulls() < 1e-3).to_numpy()
    rounds = thesis.filter(pl.col("n") > 1).group_by("m").agg(pl.mean("rounds")).sort("m")
    counts = rounds["rounds"].to_numpy()
    peak, onset = rounds["m"][int(counts.argmax())], rows_needed(thesis.filter(pl.col("n") > 1))
    return [
        Claim(
            "No more than five tasks are needed for a perfect trunk.",
            f"Of the {len(perfect)} trunks that did well on 5 tasks, {perfect.sum()} are perfect.",
            bool(perfect.any()),
        ),
        Claim(
            "Restarts peak just before generalisation sets in.",
            f"The thesis's method takes {counts.max():.1f} rounds at {peak} rows, against "
            f"{counts[0]:.1f} with the fewest and {counts[-1]:.1f} with the most. Its mean true "
            f"error falls below {_ENOUGH} at {_count(onset)} rows.",
            counts.max() > max(counts[0], counts[-1]) and peak <= onset,
        ),
    ]


def _count(rows: float) -> str:
    return "more than were tried" if np.isinf(rows) else str(rows)
