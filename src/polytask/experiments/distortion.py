"""Baxter, chapter 5: the distances that families of functions induce, and their best codes."""

from __future__ import annotations

import numpy as np
import polars as pl

from polytask.distances.canonical import CanonicalDistance
from polytask.distances.quantizer import Quantizer
from polytask.environments import Powers
from polytask.experiments.lab import Claim, Lab
from polytask.model.arrays import Floats
from polytask.report.sweeps import staircase, surfaces

_PRINTED = (0.142, 0.377, 0.545, 0.690, 0.821, 0.942)


def quadratic_codes(k: int, tolerance: float = 1e-12) -> Floats:
    """Example 5.3: move each of k ≥ 2 codes in turn to the median of its cell."""
    x, before = np.arange(1, k + 1) / k, np.zeros(k)
    while np.abs(x - before).max() > tolerance:
        before = x.copy()
        x[0] = x[1] / np.sqrt(7)
        for i in range(1, k - 1):
            a, c = x[i - 1] ** 2, x[i + 1] ** 2
            x[i] = np.sqrt((a + c) / 4 + np.sqrt((a * a + 6 * a * c + c * c) / 32))
        x[-1] = (4 + np.sqrt(2 + 7 * x[-2] ** 2)) / 7
    return x


def _sampled(lab: Lab, power: int, count: int) -> CanonicalDistance:
    tasks = Powers(power).sample(count, 1, random_state=lab.rng(power)).tasks
    return CanonicalDistance.from_functions(list(tasks.values()), discrepancy="absolute")


def run(lab: Lab) -> list[Claim]:
    line = np.linspace(-1, 1, 61)
    x, y = (axis.ravel() for axis in np.meshgrid(line, line, indexing="ij"))
    distances = pl.concat(
        pl.DataFrame(
            {
                "family": name,
                "x": x,
                "y": y,
                "sampled": _sampled(lab, power, 20_000).pairwise(line[:, None]).ravel(),
                "formula": np.abs(x**power - y**power) / 2,
            }
        )
        for power, name in ((2, "a·x²"), (3, "a·x³"))
    )
    labels = {"x": "x", "y": "y", "sampled": "distance, from sampled tasks"}
    title = "Figures 5.1 and 5.2: the distance between two inputs"
    lab.table("distances", distances)
    lab.figure(
        "distances",
        surfaces(distances, "x", "y", "sampled", panel="family", title=title, labels=labels),
    )
    miss = np.abs((distances["sampled"] - distances["formula"]).to_numpy()).max()

    inputs, exact = (np.arange(2000)[:, None] + 0.5) / 2000, quadratic_codes(6)
    ours = Quantizer(6, _sampled(lab, 2, 8), random_state=lab.seed).fit(inputs)
    plain, found = Quantizer(6, random_state=lab.seed).fit(inputs), np.sort(ours.codebook_[:, 0])
    rebuilt = [q.reconstruct(inputs, q.codebook_[:, 0] ** 2) for q in (ours, plain)]
    errors = [np.abs(each - inputs[:, 0] ** 2).mean() / 2 for each in rebuilt]
    lab.table(
        "codes", pl.DataFrame({"printed": _PRINTED, "fixed_point": exact, "quantizer": found})
    )
    title = "Figure 5.3: six codes for the quadratic family"
    lab.figure("codes", staircase(inputs, inputs**2, rebuilt[0], exact, title))
    return [
        Claim(
            "The families a·xᵖ induce the distance |xᵖ − yᵖ| / 2.",
            f"From 20,000 sampled tasks, the largest difference is {miss:.4f}.",
            miss < 0.01,
        ),
        Claim(
            f"The best six codes for a·x² are {', '.join(map('{:.3f}'.format, _PRINTED))}.",
            f"The fixed point is {', '.join(map('{:.3f}'.format, exact))}, and the general "
            f"quantiser is within {np.abs(found - exact).max():.4f} of it.",
            np.array_equal(exact.round(3), _PRINTED),
        ),
        Claim(
            "Codes chosen by that distance rebuild the functions best (Theorem 5.1).",
            f"The mean error is {errors[0]:.4f}, against {errors[1]:.4f} for Euclidean codes.",
            errors[0] < errors[1],
        ),
    ]
