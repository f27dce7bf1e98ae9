"""A network that trains on a GPU is as good as one from the CPU, and serves without it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

import polytask
from samples import curve_tasks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.mark.parametrize("kind", ["numbers", "counts", "classes"])
@pytest.mark.parametrize("trunk", ["auto", "neural", "own"])
def test_a_fit_on_the_gpu_matches_one_on_the_cpu(trunk, kind, tmp_path):
    table, rng = curve_tasks(n_tasks=60, n_rows=30), np.random.default_rng(0)
    score = (table["y"] - table["y"].mean()) / table["y"].std()
    table["y"] = {"numbers": score, "counts": rng.poisson(np.exp(score)), "classes": score > 0}[
        kind
    ]
    is_held = rng.random(len(table)) < 0.3
    own = (
        {"trunk": nn.Sequential(nn.LazyLinear(32), nn.Tanh(), nn.Linear(32, 8))}
        if trunk == "own"
        else {}
    )
    estimator = polytask.MultiTaskClassifier if kind == "classes" else polytask.MultiTaskRegressor
    options = {"trunk": trunk, "random_state": 0} | own
    options |= {"likelihood": "poisson"} if kind == "counts" else {}
    on_cpu, on_gpu = (
        estimator("task", device=device, **options).fit(table[~is_held], "y")
        for device in ("cpu", "cuda")
    )
    held = table[is_held]
    assert on_gpu.score(held, "y") == pytest.approx(on_cpu.score(held, "y"), abs=0.04)
    on_gpu.save(tmp_path / "m")
    assert_array_equal(polytask.load(tmp_path / "m", **own).predict(held), on_gpu.predict(held))
