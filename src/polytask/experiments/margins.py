"""Fan & Wang 3 to 6: the margin bound of an l1-bounded network over half-planes, against n."""

from __future__ import annotations

import math

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from polytask import bounds
from polytask.experiments.lab import Claim, Lab, Row, grid
from polytask.model.arrays import Floats
from polytask.report.sweeps import curves
from polytask.training.learners.adam import AutogradAdamW, warm_then_cool

_NORM, _HALF_PLANES, _HIDDEN = 1.0, 12, 4
_LAYERS = [bounds.Layer(_NORM, activation="tanh")] * 2
_MARGINS = 2 ** -(np.arange(24) / 2)
_FLIPPED, _TEST_ROWS, _STEPS, _DELTA = 0.05, 500_000, 1200, 0.05
_DIRECTIONS, _CUTS, _DRAWS = 24, 200, 6


def _wedge(n: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Normal points, labelled by whether they lie in a wedge. A few labels are flipped."""
    x = rng.normal(size=(n, 2))
    is_positive = (x[:, 1] + 0.7 > np.abs(x[:, 0])) != (rng.random(n) < _FLIPPED)
    return torch.from_numpy(x).float(), torch.from_numpy(2.0 * is_positive - 1).float()


def _score(weights: list[Tensor], x: Tensor, sharpness: float = math.inf) -> Tensor:
    """Signs of half-planes, or a smooth stand-in, then tanh layers with l1 norms of at most 1."""
    planes, offsets, *layers = weights
    height = x @ normalize(planes, dim=0) + offsets
    x = torch.where(height > 0, 1.0, -1.0) if math.isinf(sharpness) else (sharpness * height).tanh()
    for layer in layers:
        x = (x @ (_NORM * normalize(layer, p=1, dim=0))).tanh()
    return x[:, 0]


def _train(x: Tensor, y: Tensor, rng: np.random.Generator) -> list[Tensor]:
    shapes = [(2, _HALF_PLANES), (_HALF_PLANES,), (_HALF_PLANES, _HIDDEN), (_HIDDEN, 1)]
    weights = [torch.from_numpy(rng.normal(size=shape)).float() for shape in shapes]
    optimiser = AutogradAdamW(weights, 0.1, 0.0)
    for step in range(_STEPS):
        rows, done = rng.integers(len(x), size=512), step / _STEPS
        softplus(4 - 12 * y[rows] * _score(weights, x[rows], 2 * 30**done)).mean().backward()
        optimiser.rate = 0.1 * warm_then_cool(done)
        optimiser.descend()
    return [weight.detach() for weight in weights]


def measured_complexity(x: Floats, rng: np.random.Generator) -> float:
    """A lower estimate of the half-planes' Gaussian complexity: the best of a grid of them."""
    noise, best = rng.normal(size=(_DRAWS, len(x))), np.zeros(_DRAWS)
    for angle in np.linspace(0, math.pi, _DIRECTIONS, endpoint=False):
        height = x @ [math.cos(angle), math.sin(angle)]
        slab = np.clip((height + 3) * _CUTS / 6, 0, _CUTS).astype(int)
        below = np.cumsum([np.bincount(slab, draw) for draw in noise], 1)
        best = np.maximum(best, np.abs(below[:, -1:] - 2 * below).max(1))
    return float(best.mean() / len(x))


def simulate(lab: Lab, n: int) -> list[Row]:
    rng = lab.rng(n)
    (x, y), (fresh, truth) = _wedge(n, rng), _wedge(_TEST_ROWS, rng)
    weights = _train(x, y, rng)
    complexity = bounds.network_complexity(bounds.halfspace_complexity(n=n, dimension=2), _LAYERS)
    margins = (y * _score(weights, x)).numpy()
    bound = bounds.margin_bound(margins, complexity, delta=_DELTA, grid=_MARGINS)
    row = {
        "training error": np.mean(margins <= 0),
        "true error (estimate)": float((truth * _score(weights, fresh) <= 0).double().mean()),
        "margin bound": bound.value,
        "measured (a lower estimate)": measured_complexity(x.numpy(), rng),
        "upper bound": bounds.halfspace_complexity(n=n, dimension=2, kind="gaussian").value,
        "the paper's (18)": math.sqrt(12 * math.log(n) / n) + 2 * (math.e / 3) ** 3 / math.sqrt(n),
    }
    return [row]


def run(lab: Lab) -> list[Claim]:
    sizes = np.logspace(2, 6, 5 if lab.quick else 13).round().astype(int).tolist()
    results = lab.sweep("bounds", simulate, grid(n=sizes))
    _, _, error, bound, measured, upper, _ = results.get_columns()
    plots = {
        "error": (
            results.columns[1:4],
            "error rate",
            "Theorem 3, corrected, at 95% confidence",
            "x",
        ),
        "complexity": (results.columns[4:], "Gaussian complexity", "Half-planes", "xy"),
    }
    for name, (columns, label, title, log) in plots.items():
        long, labels = results.unpivot(columns, index="n"), {"n": "training rows", "value": label}
        lab.figure(
            name, curves(long, "n", "value", line="variable", title=title, labels=labels, log=log)
        )
    useful = results.filter(pl.col(bound.name) < 0.5)["n"]
    ratios = (upper / measured).to_numpy()
    slope = np.polyfit(np.log(sizes), np.log(measured), 1)[0]
    return [
        Claim(
            "The margin bound holds, and falls with the number of rows.",
            (
                f"It is below 1/2 from {useful[0]:,} rows. "
                if len(useful)
                else "It stays above 1/2. "
            )
            + f"At {sizes[-1]:,} it is {bound[-1]:.3f}, for a true error of about {error[-1]:.3f}.",
            (bound >= error).all() and len(useful) > 0,
        ),
        Claim(
            "The half-spaces' Gaussian complexity falls at least as fast as √(log n / n).",
            f"The measured one falls as n^{slope:.2f}. Its bound is {ratios.min():.1f} to "
            f"{ratios.max():.1f} times as large.",
            slope < -0.4 and ratios.min() > 1,
        ),
    ]
