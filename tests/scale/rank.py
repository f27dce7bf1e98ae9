"""One of two ranks. It writes what it finds to a file, and rank 1 dies in the last fit."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd

from polytask import MultiTaskRegressor, PolytaskError
from polytask.engines import fitting
from polytask.tables import streams
from samples import curve_tasks, first_rows, rmse

RANK = int(os.environ["RANK"])
TRAIN, TEST = first_rows(curve_tasks(60, 30), 12)
OWN = TRAIN[(TRAIN["task"].str[1:].astype(int) < 45) == (RANK == 0)]


def fit(rows, **options):
    model = MultiTaskRegressor("task", trunk="neural", random_state=0, **options).fit(rows, "y")
    return {"error": rmse(model, TEST), "tasks": model.tasks_}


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


def crossed():
    """The error on pairs with tastes, for one process and for two, in several shards."""
    rng, (task, item) = np.random.default_rng(0), np.indices((60, 30)).reshape(2, -1)
    mean = rng.normal(size=60)[task] * np.sin(item) + np.cos(2 * item)
    table = pd.DataFrame({"task": task, "item": item, "y": rng.normal(mean, 0.3)})
    train, test = table[(task + item) % 4 > 0], table[(task + item) % 4 == 0]
    return [
        rmse(
            MultiTaskRegressor("task", crossed="item", distributed=shared, random_state=0).fit(
                rows, "y"
            ),
            test,
        )
        for shared, rows in ((False, train), (True, train[(train["task"] < 40) == (RANK == 0)]))
    ]


if __name__ == "__main__":
    found = {"alone": fit(TRAIN), "together": fit(OWN, distributed=True)}
    found["overlap"] = refusal(pd.concat([OWN, TRAIN[:1]]))
    streams.SHARD_ROWS = 400
    found["sharded"] = fit(OWN, distributed=True)
    found["rare level"] = rare_level()
    found["crossed"] = crossed()
    Path(f"{RANK}.json").write_text(json.dumps(found))
    if RANK == 1:
        fitting.with_heads = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    print(refusal(OWN))
