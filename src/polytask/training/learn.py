"""From rows to a fitted blend: fit each family, then choose among them (Baxter 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from polytask.model.blend import Blend, Family
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.trunks.kernel import KernelTrunk
from polytask.model.trunks.neural import NARROW, WIDE, ModuleTrunk, NeuralTrunk
from polytask.training.folds import Folds, Trial
from polytask.training.kernel_fit import KernelFit
from polytask.training.lone import LoneFit
from polytask.training.selection import Selection, Validation
from polytask.training.trainer import Trainer
from polytask.training.workload import Workload

TRUNKS = ("auto", "linear", "kernel", "neural")
ALONE = "alone"  # a baseline, not offered to users
Progress = Callable[[str, float], None]

_TRIAL_ROWS, _TRIAL_TASKS = 16_000, 600
_MAX_WIDTH = 64
_SUM_ENTRIES = 32_000_000  # for all tasks; with very many tasks, heads are narrower
_TRUSTS = (0.0, 0.5, 1.0)
_NEURAL_WIDTH = 8
_LARGE = 20_000  # rows, from which a network gains by more hidden units


@dataclass(frozen=True)
class _Job:
    rows: Rows
    groups: Tensor
    likelihood: Likelihood
    folds: Folds
    trial: Trial
    rng: np.random.Generator
    progress: Progress
    workload: Workload


def learn(
    rows: Rows,
    groups: Tensor,
    likelihood: Likelihood,
    trunk: str | nn.Module,
    rng: np.random.Generator,
    progress: Progress,
    workload: Workload,
) -> tuple[Blend, Validation]:
    """`trunk` is one of TRUNKS or a module. `groups` says which input columns belong together."""
    folds, outputs = Folds.draw(rows, rng), len(rows.y)
    sample = rows.sample(
        rng, max_rows=_TRIAL_ROWS // outputs, max_tasks=_TRIAL_TASKS // math.isqrt(outputs)
    )
    folds = folds.sparing(rows, sample)
    job = _Job(rows, groups, likelihood, folds, folds.trial(sample), rng, progress, workload)

    # Each family comes as members for the folds, and a way to get its form for all rows.
    families: list[tuple[Family, Callable[[], Family]]] = []
    relevance = rows.inputs.new_ones(len(groups))
    if trunk in ("auto", "linear", "kernel", ALONE):
        family, finish, relevance = _kernel_family(job, str(trunk))
        families.append((family, finish))
    if trunk in ("auto", "neural") or isinstance(trunk, nn.Module):
        families.append(_neural_family(job, trunk, relevance))

    progress("Blending", 0.0)
    held_out = Blend(tuple(family for family, _ in families), likelihood)
    weights, rules, validation = Selection(held_out, job.trial).choose()
    chosen = zip(families, workload.ranks.first(weights), strict=True)
    final = tuple(replace(finish(), weight=weight) for (_, finish), weight in chosen if weight > 0)
    return Blend(final, likelihood, rules), validation


def _kernel_family(job: _Job, name: str) -> tuple[Family, Callable[[], Family], Tensor]:
    smooth, kind = name != "linear", LoneFit if name == ALONE else KernelFit
    width = min(
        _MAX_WIDTH, max(math.isqrt(_SUM_ENTRIES // (job.workload.n_tasks * len(job.rows.y))), 8)
    )

    def learnt(rows: Rows) -> KernelFit:
        fit = kind(rows, job.groups, job.likelihood, job.rng, smooth=smooth)
        fit.learn(partial(job.progress, "Fitting the kernel trunk" if smooth else "Fitting lines"))
        return fit

    def family(trunk: KernelTrunk, fit: KernelFit) -> Family:
        return Family(trunk, fit.noise.detach().repeat(len(trunk.mean.mixing), 1, 1))

    # The few scales barely overfit, so the folds share them. But a forecast must not know how
    # the future moved, so there they are learnt twice.
    forecasting = bool(job.folds.late.any())
    early = learnt(job.rows.take(job.folds.late == 0) if forecasting else job.rows)

    trusts = (0.0,) if name in ("linear", ALONE) else _TRUSTS
    options = [family(t, early) for t in early.finish(job.folds.training, width, trusts)]
    inputs = job.trial.rows.inputs
    best = int(
        np.argmin([job.trial.judge(f.trunk(inputs), job.likelihood, f.noise) for f in options])
    )

    def finish() -> Family:
        fit = learnt(job.rows) if forecasting else early
        [trunk] = fit.finish(lambda rows: torch.ones_like(rows.y[None, :1]), width, [trusts[best]])
        return family(trunk, fit)

    return options[best], finish, early.relevance(len(job.groups))


def _neural_family(
    job: _Job, module: str | nn.Module, relevance: Tensor
) -> tuple[Family, Callable[[], Family]]:
    rows, sample = job.rows, job.trial.rows
    shape = {"members": job.folds.count, "outputs": len(rows.y), "width": _NEURAL_WIDTH}
    x = sample.inputs[sample.input]
    job.workload.ranks.average([relevance])
    trunk: NeuralTrunk | ModuleTrunk
    if isinstance(module, nn.Module):
        trunk = ModuleTrunk.draw(job.rng, x, module, **shape)
    else:
        # The fourth root mutes columns that the kernel trunk found idle, without silencing them.
        hidden = WIDE if len(rows) >= _LARGE else NARROW
        trunk = NeuralTrunk.draw(job.rng, x, relevance**0.25, hidden=hidden, **shape)
    trainer = Trainer(trunk, rows, job.likelihood, job.folds, job.workload, job.rng)
    trainer.train(job.trial, partial(job.progress, "Training the neural trunk"))

    def finish() -> Family:
        trainer.encore()
        return Family(trunk, trainer.noise)

    return Family(trunk, trainer.noise), finish
