"""One of two ranks. It writes what it finds to a file, and rank 1 dies in the last fit."""

import json
import os
import signal
from pathlib import Path

import pandas as pd
import torch

from polytask import MultiTaskRegressor, PolytaskError
from polytask.tables import streams
from polytask.training.learners.trainer import Trainer
from samples import curve_tasks, first_rows, rmse

RANK = int(os.environ["RANK"])
TRAIN, TEST = first_rows(curve_tasks(60, 30), 12)
OWN = TRAIN[(TRAIN["task"].str[1:].astype(int) < 45) == (RANK == 0)]
gradients, backward = [], Trainer.backward


def recording(trainer):
    gradients.append(torch.cat([part.flatten() for part in backward(trainer)]))


def fit(rows, **options):
    gradients.clear()
    model = MultiTaskRegressor("task", trunk="neural", random_state=0, **options).fit(rows, "y")
    return {"gradient": gradients[0].tolist(), "error": rmse(model, TEST), "tasks": model.tasks_}


def refusal(rows):
    try:
        fit(rows, distributed=True)
    except PolytaskError as error:
        return str(error)


def rare_level():
    """The effect of a level that only one task of rank 0 has."""
    is_rare = (OWN["task"] == "t7") & (OWN.index % 2 == 0)
    rows = OWN.assign(kind=is_rare.map({True: "rare", False: "usual"}), y=OWN["y"] + 5 * is_rare)
    model = MultiTaskRegressor("task", trunk="linear", distributed=True, random_state=0)
    model.fit(rows, "y")
    rare, usual = (model.predict(TEST.assign(kind=own)).mean() for own in ("rare", "usual"))
    return rare - usual


if __name__ == "__main__":
    Trainer.backward = recording
    found = {"alone": fit(TRAIN), "together": fit(OWN, distributed=True)}
    found["overlap"] = refusal(pd.concat([OWN, TRAIN[:1]]))
    streams.SHARD_ROWS = 400
    found["sharded"] = fit(OWN, distributed=True)
    found["rare level"] = rare_level()
    Path(f"{RANK}.json").write_text(json.dumps(found))
    if RANK == 1:
        Trainer.backward = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    print(refusal(OWN))
