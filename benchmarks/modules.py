"""The plain PyTorch way: one trunk, and a module as each task's head."""

from __future__ import annotations

import copy

import numpy as np
import pandas as pd
import torch
from torch import nn

from synthetic import FEATURES

_TASKS_PER_STEP, _PATIENCE = 40, 3


def module_per_task(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Adam on minibatches of tasks, stopped on a tenth of each task's rows."""
    torch.manual_seed(0)
    trunk = nn.Sequential(
        nn.Linear(10, 96), nn.SiLU(), nn.Linear(96, 96), nn.SiLU(), nn.Linear(96, 9)
    )
    heads = nn.ModuleDict({str(task): nn.Linear(8, 1) for task in train["task"].unique()})
    model = nn.ModuleList([trunk, heads])
    groups = [
        {"params": trunk.parameters(), "lr": 0.005},
        {"params": heads.parameters(), "lr": 0.03},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)

    def by_task(rows: pd.DataFrame) -> list[tuple[str, torch.Tensor]]:
        parts = rows.groupby("task")[[*FEATURES, "y"]]
        return [(str(task), torch.tensor(own.to_numpy()).float()) for task, own in parts]

    def misses(tasks: list[tuple[str, torch.Tensor]]) -> torch.Tensor:
        names, parts = zip(*tasks, strict=True)
        rows = torch.cat(parts)
        outputs = trunk(rows[:, :-1])
        features = outputs[:, 1:].split([len(part) for part in parts])
        own = torch.cat([heads[name](z) for name, z in zip(names, features, strict=True)])
        return outputs[:, 0] + own[:, 0] - rows[:, -1]

    is_held = train.groupby("task").cumcount() % 10 == 0
    shown, held, errors = by_task(train[~is_held]), by_task(train[is_held]), []
    while not errors or len(errors) - np.argmin(errors) <= _PATIENCE:
        for batch in torch.randperm(len(shown)).split(_TASKS_PER_STEP):
            misses([shown[i] for i in batch]).square().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            errors.append(float(misses(held).square().mean()))
        if errors[-1] == min(errors):
            best = copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return misses(by_task(test.assign(y=0.0))).detach().numpy()
