"""Baxter 6.4: learn a linear trunk with one output from class labels alone, by error (6.2)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from polytask.environments import Translations
from polytask.experiments.lab import Claim, Lab, Row, grid, mean
from polytask.fewshot import metric
from polytask.joint.restarts import Budget, by_the_thesis
from polytask.model.arrays import Floats
from polytask.report.sweeps import curves

_TEMPERATURES, _CHOSEN = (1.0, 0.1, 0.01, 0.001), 0.01
_OBJECTS = {10: 4, 30: 10}
_PRINTED_RESTARTS = {10: 0.3, 30: 1.4}
_MAX_STARTS = 20


def spread(values: Floats) -> Floats:
    """What 6.4 calls a variance, along the last axis. It is √2 standard deviations."""
    return np.sqrt(np.square(values[..., None] - values[..., None, :]).mean((-1, -2)))


@dataclass(frozen=True)
class _Samples:
    """One problem for each simulation."""

    inputs: Tensor  # (problems, rows, pixels)
    temperature: float

    @property
    def limits(self) -> Tensor:
        return torch.tensor(math.inf)

    def draw(self, rng: np.random.Generator, n_restarts: int) -> Tensor:
        return torch.from_numpy(rng.uniform(0, 0.1, (n_restarts, *self.inputs.shape[::2])))

    def measure(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        points, target = (
            self.inputs @ weights[..., None],
            metric.class_distances(self.inputs.sum(-1)),
        )
        distance = metric.saturating((points - points.mT).square(), self.temperature)
        error = metric.mismatch(distance, target)
        is_close = (distance.detach() - target).abs().amax((-1, -2)) < 1e-3
        return error, is_close | (error < 1e-7 * self.inputs.shape[1])

    def only(self, problems: Tensor) -> _Samples:
        return replace(self, inputs=self.inputs[problems])


def simulate(lab: Lab, pixels: int, temperature: float, rows: int, simulations: int) -> list[Row]:
    world, rng = Translations(pixels, _OBJECTS[pixels]), lab.rng(pixels, rows)
    inputs = torch.from_numpy(world.draw_inputs(simulations * rows, rng)).view(
        simulations, rows, -1
    )
    found = by_the_thesis(_Samples(inputs, temperature), Budget(1, _MAX_STARTS, rng))
    outputs = (found.weights.numpy() @ world.support()[0].T).reshape(simulations, -1, pixels)
    nearest = np.abs(outputs[..., None] - outputs.mean(-1)[:, None, None]).argmin(-1)
    solved = found.solved.numpy()
    columns = {
        "solved": solved,
        "restarts": found.n_rounds.numpy() - 1,
        "misclassified": np.where(
            solved, (nearest != np.arange(world.n_objects)[:, None]).mean((1, 2)), np.nan
        ),
        "spread": np.where(solved, spread(outputs).mean(1), np.nan),
    }
    return pl.DataFrame(columns).to_dicts()


def run(lab: Lab) -> list[Claim]:
    few = (4, 10, 20, 40) if lab.quick else (2, 4, 6, 8, 10, 13, 16, 20, 25, 30, 40)
    many = (10, 30, 60) if lab.quick else (5, 10, 20, 30, 40, 50, 60, 80, 100)
    cells = grid(
        pixels=[10], temperature=[_CHOSEN], rows=few, simulations=[20 if lab.quick else 200]
    )
    others = [t for t in _TEMPERATURES if t != _CHOSEN]
    cells += grid(pixels=[10], temperature=others, rows=few, simulations=[10 if lab.quick else 50])
    cells += grid(
        pixels=[30], temperature=[_CHOSEN], rows=many, simulations=[4 if lab.quick else 24]
    )
    results = lab.sweep("simulations", simulate, cells)
    chosen, small = results.filter(temperature=_CHOSEN), results.filter(pixels=10)
    labels = {"rows": "training rows", "value": "mean over solved samples", "restarts": "restarts"}
    for pixels, number in ((10, 6.1), (30, 6.2)):
        long = chosen.filter(pixels=pixels).unpivot(["misclassified", "spread"], index="rows")
        title = f"Figure {number}: {pixels} pixels, {_OBJECTS[pixels]} objects"
        plot = curves(
            long, "rows", "value", panel="variable", title=title, labels=labels, sharey=False
        )
        lab.figure(f"retina_{pixels}", plot)
    title = f"Restarts on 10 pixels, up to {_MAX_STARTS - 1}"
    lab.figure(
        "restarts",
        curves(small, "rows", "restarts", line="temperature", title=title, labels=labels),
    )

    restarts = {t: mean(small, "restarts", temperature=t) for t in _TEMPERATURES}
    claims = [
        Claim(
            f"Of the four temperatures, {_CHOSEN} meets the fewest local minima.",
            "Mean restarts: " + ", ".join(f"{n:.2f} at {t:g}" for t, n in restarts.items()) + ".",
            restarts[_CHOSEN] == min(restarts.values()),
        )
    ]
    for pixels, rows in ((10, few[-1]), (30, many[-1])):
        own = chosen.filter(pixels=pixels)
        wrong, width = (mean(own, column, rows=rows) for column in ("misclassified", "spread"))
        count = mean(own, "restarts")
        claims += [
            Claim(
                f"On {pixels} pixels, the error and the spread within classes fall to zero.",
                f"With {rows} rows, {wrong:.1%} of inputs are misclassified, "
                f"and the spread is {width:.2g}.",
                wrong < 0.01,
            ),
            Claim(
                f"On {pixels} pixels, a sample takes {_PRINTED_RESTARTS[pixels]} restarts.",
                f"It takes {count:.2f} on average, and {mean(own, 'solved'):.0%} are solved.",
                count < 2 * _PRINTED_RESTARTS[pixels],
            ),
        ]
    return claims
