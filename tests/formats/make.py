"""Save small models in today's format, and pin their answers. It never replaces either.

Usage, in tests/: python -m formats.make FOLDER [NAME ...]
"""

import json
import sys
import warnings
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import nn

import polytask
from formats.questions import IMAGES, KINDS, LIKELIHOODS, answers, rows, target_of
from polytask import FewShotClassifier, JointNetwork, MultiTaskClassifier, MultiTaskRegressor


def modules(name):
    """Those that `load` must be given."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return {
            "own_trunk": {"trunk": nn.Linear(2, 3)},
            "own_bfloat16": {"trunk": nn.Linear(2, 3).bfloat16()},
            "own_images": {"trunk": nn.Conv2d(1, 2, 3)},
            "own_joint": {"trunk": nn.Linear(2, 3), "head": {None: nn.Linear(3, 1), "t0": (2,)}},
        }.get(name, {})


def fit(name, estimator, *columns, n_tasks=6):
    table = rows("t", n_tasks)
    return estimator.set_params(random_state=0).fit(table[list(columns)], table[target_of(name)])


def default_models():
    """Each as it was fitted, and once more after `adapt` and `calibrate`."""
    problems = {
        "numbers": (MultiTaskRegressor("task"), "task", "x", "colour"),
        "dated": (MultiTaskRegressor("task", order_by="day"), "task", "x", "day"),
        "nested": (MultiTaskRegressor(["region", "task"]), "region", "task", "x"),
        "counts": (MultiTaskRegressor("task", exposure="hours"), "task", "x", "hours"),
        "mixed_targets": (MultiTaskRegressor("task", likelihood=LIKELIHOODS), "task", "x"),
        "two_classes": (MultiTaskClassifier("task"), "task", "x"),
        "classes_auto": (MultiTaskClassifier("task"), "task", "x"),
    }
    for name, problem in problems.items():
        model, target = fit(name, *problem, n_tasks=8), target_of(name)
        yield name, model
        later = model.adapt(rows("added", 1)[:3], target).calibrate(rows("held", 12), target)
        if name != "dated":
            later = later.calibrate(
                rows("t", 5).dropna().eval("x = x + 0.01"), target, scope="known"
            )
        yield f"{name}_calibrated", later


def other_models():
    table, plain, linear = rows("t", 6), ("task", "x"), {"trunk": "linear"}
    dated = MultiTaskRegressor("task", trunk="kernel", order_by="day")
    yield "forecast", fit("", dated, *plain, "day", "colour").calibrate(rows("held", 12), "y")
    long = pd.concat(
        [
            rows("t", 6).assign(day=lambda t, i=i: t["day"] + pd.Timedelta(600 * i, "D"))
            for i in (-2, -1, 0)
        ]
    )
    moving = MultiTaskRegressor("task", order_by="day", random_state=0, **linear)
    yield "moving", moving.fit(long[[*plain, "day"]], long["y"])
    times = rows("t", 12)
    events = MultiTaskRegressor(
        "task", event="seen", monotonic_cst={"x": 1}, random_state=0, **linear
    )
    yield "events", events.fit(times[[*plain, "seen"]], times["size"])
    events.set_params(event="seen=true", monotonic_cst=None)
    yield "hazards", events.fit(times[[*plain, "seen"]], times["size"])
    step = np.tile(np.arange(40), 8)
    sales = rows("t", 8).groupby("task").head(1).iloc[np.arange(320) // 40]
    sales = sales.assign(
        day=sales["day"].min() + pd.to_timedelta(7 * (step - 40), "D"),
        y=np.random.default_rng(0).normal(step % 2, 0.5),
    )
    lagged = MultiTaskRegressor("task", order_by="day", holidays="US", random_state=0, **linear)
    yield "lagged", lagged.fit(sales[[*plain, "day"]], sales["y"])
    sizes = rows("t", 30)
    yield "warped", MultiTaskRegressor("task", random_state=0).fit(sizes[[*plain]], sizes["size"])
    yield "neural", fit("", MultiTaskRegressor("task", trunk="neural"), *plain)
    mixed = MultiTaskRegressor("task", likelihood=LIKELIHOODS, exposure="hours", **linear)
    yield "mixed", fit("mixed", mixed, *plain, "hours")
    yield "uneven", fit("uneven", MultiTaskRegressor("task", **linear), *plain, n_tasks=30)
    yield "wide", fit("wide", MultiTaskRegressor(**linear), "x")
    yield "many_tasks", fit("", MultiTaskRegressor("task", **linear), *plain, n_tasks=101)
    yield "classes", fit("classes", MultiTaskClassifier("task", **linear), *plain)
    yield "own_trunk", fit("", MultiTaskRegressor("task", **modules("own_trunk")), *plain)
    yield "own_bfloat16", fit("", MultiTaskRegressor("task", **modules("own_bfloat16")), *plain)

    levels = MultiTaskRegressor(["region", "task"], crossed="colour", trunk="trees")
    yield "levels", fit("", levels, "region", *plain, "colour", n_tasks=12)
    kinds = MultiTaskRegressor(
        "task", likelihood=KINDS, exposure="hours", censored="late=true", **linear
    )
    yield "kinds", fit("kinds", kinds, *plain, "hours", "late")
    yield (
        "grades",
        fit("grades", MultiTaskClassifier("task", ordinal=["a", "b", "c"], **linear), *plain),
    )

    quick = {"n_restarts": 2, "max_rounds": 1}
    yield "joint", fit("", JointNetwork("task", **quick), *plain)
    own = JointNetwork("task", **modules("own_joint"), **quick)
    yield "own_joint", fit("two_classes", own, *plain)

    quick, labels = {"n_steps": 5, "random_state": 0}, np.arange(12) % 3
    few_shot = FewShotClassifier(junk="c", width=2, **quick)
    yield "few_shot", few_shot.fit(table[["x"]], table["label"])
    yield "images", FewShotClassifier(width=2, **quick).fit(IMAGES, labels)
    yield "own_images", FewShotClassifier(**modules("own_images"), **quick).fit(IMAGES, labels)


def models_of_one_kind():
    """Each likelihood, each kind of id and each kind of moving head, on its own."""
    plain, linear = ("task", "x"), {"trunk": "linear"}
    for likelihood in {**LIKELIHOODS, **KINDS}.values():
        hours = ["hours"] * (likelihood in ("poisson", "binomial", "tweedie"))
        exposure, name = "hours" if hours else None, f"only_{likelihood}"
        model = MultiTaskRegressor("task", likelihood=likelihood, exposure=exposure, **linear)
        yield name, fit(name, model, *plain, *hours)
    censored = MultiTaskRegressor("task", likelihood="lognormal", censored="status", **linear)
    yield "censored", fit("censored", censored, *plain, "status")
    grades = MultiTaskClassifier("task", ordinal=["c", "b", "a"], **linear)
    yield "grades_unsorted", fit("grades", grades, *plain)
    yield "trees", fit("", MultiTaskRegressor("task", trunk="trees"), *plain, n_tasks=30)
    nested = MultiTaskRegressor(["region", "task"], **linear)
    yield "nested_linear", fit("", nested, "region", *plain, n_tasks=12)
    crossed = MultiTaskRegressor("task", crossed=["rater", "colour"], **linear)
    yield "crossed", fit("", crossed, *plain, "rater", "colour", n_tasks=12)
    counts = MultiTaskRegressor("task", crossed="rater", likelihood="poisson", **linear)
    yield "crossed_counts", fit("crossed_counts", counts, *plain, "rater", "product", n_tasks=24)
    rng, tastes = np.random.default_rng(0), rows("t", 30)
    task, rater = (pd.factorize(tastes[name])[0] for name in ("task", "rater"))
    tastes["y"] = 3 * rng.normal(size=30)[task] * np.sin(2 * rater + 1) + rng.normal(
        0, 0.2, len(task)
    )
    pairs = MultiTaskRegressor("task", crossed="rater", random_state=0, **linear)
    yield "pairs", pairs.fit(tastes[[*plain, "rater"]], tastes["y"])
    dated = {"order_by": "day", **linear}
    counts = MultiTaskRegressor("task", likelihood="negative_binomial", **dated)
    yield "moving_counts", fit("moving_counts", counts, *plain, "day")
    sizes = MultiTaskRegressor(["region", "task"], likelihood="lognormal", **dated)
    yield "moving_sizes", fit("moving_sizes", sizes, "region", *plain, "day", n_tasks=8)
    yield "moving_yes_no", fit("moving_yes_no", MultiTaskClassifier("task", **dated), *plain, "day")


def _series(count, step):
    """Eight series that end just before the rows of the questions, with a colour each."""
    task, place = np.indices((8, count)).reshape(2, -1)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(step * (place - count), "D")
    noise = np.random.default_rng(0).normal(0, 0.2, len(task))
    colour = np.array(["red", "blue"])[task % 2]
    table = pd.DataFrame({"task": [f"t{i}" for i in task], "day": days, "colour": colour})
    return table.assign(y=task / 4 + (place % 2) / 2 + noise)


def models_with_options():
    """Learnt scales and limits, periods, holidays and constraints."""
    options, plain = {"trunk": "linear", "random_state": 0}, ["task", "x"]
    table = rows("t", 30)
    odds = np.exp(np.random.default_rng(0).normal(3 * table["x"].fillna(0), 0.7))
    shares = table[plain].assign(share=odds / (1 + odds))
    yield "shares", MultiTaskRegressor("task", **options).fit(shares, "share")
    yield "stars", MultiTaskRegressor("task", **options).fit(table[plain], table["stars"])
    constrained = MultiTaskRegressor("task", monotonic_cst={"x": 1, "hours": -1}, random_state=0)
    yield "constrained", fit("", constrained, *plain, "hours", n_tasks=12)
    yield "grid", polytask.load(Path(__file__).parent / "version_3/constrained.safetensors")
    keyed = MultiTaskRegressor("task", key="receipt", **options)
    yield "keyed", keyed.fit(table[[*plain, "receipt"]], table["y"])
    worded = MultiTaskRegressor("task", text="note", **options)
    yield "text", fit("", worded, "task", "note", "vector", n_tasks=12)
    encoded = worded.set_params(text_model="sentence-transformers/all-MiniLM-L6-v2")
    yield "pretrained", fit("", encoded, "task", "note", n_tasks=12)
    dated = {"order_by": "day", **options}
    sizes = _series(40, 7).assign(size=lambda t: np.exp(t.pop("y")))
    yield "rooted", MultiTaskRegressor("task", **dated).fit(sizes, "size")
    orders = _series(70, 1).assign(size=lambda t: np.exp(t.pop("y")) / 7)
    yield "summed", MultiTaskRegressor("task", every="week", **dated).fit(orders, "size")
    waves = _series(60, 1)[:60]
    waves["y"] += waves["day"].dt.day_of_week ** 2
    with mock.patch("polytask.training.tuning.LEAST_WEIGHT", 0):  # so that no member is dropped
        yield "naive", MultiTaskRegressor("task", **dated).fit(waves, "y")
    days = _series(60, 1)[:240]
    days["y"] -= 2 * (
        (days["day"].dt.day_of_week > 4) | days["day"].isin([pd.Timestamp("2019-12-25")])
    )
    yield "holidays", MultiTaskRegressor("task", holidays="US", **dated).fit(days, "y")


def as_json(found):
    return json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 8))


def main(folder, names):
    (folder / "pinned").mkdir(parents=True, exist_ok=True)
    groups = default_models, other_models, models_of_one_kind, models_with_options
    for name, model in chain.from_iterable(group() for group in groups):
        if names and name not in names:
            continue
        saved, pinned = folder / f"{name}.safetensors", folder / "pinned" / f"{name}.json"
        if not saved.exists():
            model.save(saved)
        if not pinned.exists():
            found = answers(name, polytask.load(saved, **modules(name)))
            pinned.write_text(json.dumps(as_json(found)) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    main(Path(sys.argv[1]), sys.argv[2:])
