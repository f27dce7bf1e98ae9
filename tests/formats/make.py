"""Save small models in today's format, with what they predict. Run it once for each version."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import polytask
from polytask.estimators.files import FORMAT_VERSION


def rows(prefix, count):
    """By formula, so that no library's random numbers can change them."""
    i = np.arange(12 * count)
    task, x = i % count, np.sin(1.7 * i)
    y = np.sin(3 * x) * np.cos(task) + np.cos(2.3 * i) / 10
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(600 * i // len(i), "D")
    return pd.DataFrame(
        {"task": [f"{prefix}{t}" for t in task], "x": np.where(i % 17, x, np.nan), "day": days}
        | {"colour": np.array(["red", "blue"])[i // 7 % 2], "hours": 1 + i % 3, "y": y}
        | {
            "count": np.floor(np.exp(y + 1)),
            "label": np.array(["a", "b", "c"])[np.digitize(y, [-0.2, 0.2])],
        }
    ).assign(size=np.exp(y), passed=y > 0, wild=y**3, visits=np.floor(3 * np.abs(y)))


IMAGES = np.sin(np.arange(12 * 16) ** 1.5).reshape(12, 4, 4)
KINDS = {"size": "lognormal", "passed": "bernoulli", "wild": "student_t", "visits": "poisson"}
KINDS["count"] = "negative_binomial"


def modules(name):
    """Those that `load` must be given."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return {
            "own_trunk": {"trunk": nn.Linear(2, 3)},
            "own_images": {"trunk": nn.Conv2d(1, 2, 3)},
            "own_joint": {"trunk": nn.Linear(2, 3), "head": {None: nn.Linear(3, 1), "t0": (2,)}},
        }.get(name, {})


def fitted():
    table, seeded = rows("t", 6), {"random_state": 0}
    plain, quick = table[["task", "x"]], seeded | {"n_restarts": 2, "max_rounds": 1}
    regressor = polytask.MultiTaskRegressor
    dated = regressor("task", trunk="kernel", order_by="day", **seeded).fit(
        table[["task", "x", "day", "colour", "y"]], "y"
    )
    mixed = regressor("task", trunk="linear", likelihood=KINDS, exposure="hours", **seeded)
    return {
        "forecast": dated.calibrate(rows("held", 12), "y"),
        "neural": regressor("task", trunk="neural", **seeded).fit(plain, table["y"]),
        "mixed": mixed.fit(table[["task", "x", "hours", *KINDS]], list(KINDS)),
        "many_tasks": regressor("task", trunk="linear", **seeded).fit(
            rows("t", 101)[["task", "x", "y"]], "y"
        ),
        "own_trunk": regressor("task", **modules("own_trunk"), **seeded).fit(plain, table["y"]),
        "classes": polytask.MultiTaskClassifier("task", trunk="linear", **seeded).fit(
            plain, table["label"]
        ),
        "joint": polytask.JointNetwork("task", **quick).fit(plain, table["y"]),
        "own_joint": polytask.JointNetwork("task", **modules("own_joint"), **quick).fit(
            plain, table["passed"]
        ),
        "few_shot": polytask.FewShotClassifier(junk="c", width=2, n_steps=5, **seeded).fit(
            table[["x"]], table["label"]
        ),
        "images": polytask.FewShotClassifier(width=2, n_steps=5, **seeded).fit(
            IMAGES, np.arange(12) % 3
        ),
        "own_images": polytask.FewShotClassifier(n_steps=5, **modules("own_images"), **seeded).fit(
            IMAGES, np.arange(12) % 3
        ),
    }


def answers(name, model):
    """What the model says of known rows, and of a new task's once it is adapted."""
    if isinstance(model, polytask.FewShotClassifier):
        return (
            model.predict_proba(IMAGES[:3] if "images" in name else rows("t", 6)[:3])
            .ravel()
            .tolist()
        )
    asked = pd.concat([rows("t", 6)[:4], rows("new", 1)[3:5]])
    if isinstance(model, polytask.JointNetwork):
        return model.predict(asked).tolist()
    target = {"mixed": list(KINDS), "classes": "label"}.get(name, "y")
    adapted = model.adapt(rows("new", 1)[:3], target)
    return np.append(adapted.predict_interval(asked), adapted.transform(asked)[:, :2]).tolist()


if __name__ == "__main__":
    (folder := Path(__file__).with_name(f"version_{FORMAT_VERSION}")).mkdir()
    models = fitted()
    for name, model in models.items():
        model.save(folder / f"{name}.safetensors")
    expected = {name: answers(name, model) for name, model in models.items()}
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
