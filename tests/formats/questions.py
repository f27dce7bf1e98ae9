"""The rows put to every saved model, and all that it says of them. It needs no torch."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

IMAGES = np.sin(np.arange(12 * 16) ** 1.5).reshape(12, 4, 4)
LIKELIHOODS = {
    "size": "lognormal",
    "passed": "bernoulli",
    "wild": "student_t",
    "visits": "poisson",
    "count": "negative_binomial",
}
KINDS = {
    "won": "binomial",
    "spent": "tweedie",
    "share": "beta",
    "y": "gaussian",
    "size": "lognormal",
}
_WORDS = ["red", "dry", "sweet", "smoky", "flat", "rich", "thin", "sour", "oaky", "crisp", "soft"]
CORRECTIONS = Path(__file__).parent / "corrections"
_TARGETS = {
    "mixed": list(LIKELIHOODS),
    "kinds": list(KINDS),
    "grades": "label",
    "wide": ["y", "wild"],
    "uneven": "uneven",
    "counts": "count",
    "two_classes": "passed",
    "classes": "label",
    "moving_counts": "count",
    "moving_sizes": "size",
    "moving_yes_no": "passed",
    "crossed_counts": "count",
    "censored": "size",
    "warped": "size",
    "events": "size",
    "hazards": "size",
    "shares": "share",
    "rooted": "size",
    "summed": "size",
    "stars": "stars",
} | {f"only_{likelihood}": target for target, likelihood in (LIKELIHOODS | KINDS).items()}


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
            "uneven": np.cos(task) + x * np.sin(task) + np.cos(i**1.5) * np.where(task % 3, 0.1, 3),
            "region": np.array(["north", "south"])[task % 2],
        }
    ).assign(
        size=np.exp(y),
        passed=y > 0,
        wild=y**3,
        visits=np.floor(3 * np.abs(y)),
        won=(y > 0) * (1 + i % 3 // 2),
        spent=np.maximum(y, 0),
        share=(y + 0.5).clip(0, 1),
        stars=(3 + 3 * y).round().clip(1, 5),
        late=i % 13 == 0,
        seen=i % 13 > 0,
        status=np.array(["right", "left", *["none"] * 11])[i % 13],
        rater=[f"r{own}" for own in 7 * i % 23],
        receipt=[f"{prefix}-{count}-{own}" for own in i],
        note=[
            " ".join(_WORDS[(own * k + k * k) % 11] for k in (1, 3, 4)) + " 很好" * int(up)
            for own, up in zip(i, y > 0, strict=True)
        ],
        vector=np.column_stack([x, np.cos(i), np.cos(task)]).round(4).tolist(),
        product=[f"p{own}" for own in 11 * i % 71],
    )


def target_of(name):
    return next((target for start, target in _TARGETS.items() if name.startswith(start)), "y")


def answers(name, model):
    """Each method's answer, as the model was loaded and once it is adapted."""
    if type(model).__name__ == "FewShotClassifier":
        asked = IMAGES[:3] if "images" in name else rows("t", 6)[:3]
        return _said(model, asked)
    asked = pd.concat([rows("t", 6)[:7], rows("new", 2)[6:10], rows("added", 1)[3:5]])
    if type(model).__name__ == "JointNetwork":
        return _said(model, asked)
    with warnings.catch_warnings(action="ignore"):  # such as that adapting voids a calibration
        new = model.adapt(rows("new", 2)[:6], target_of(name))
        known = new.adapt(rows("t", 6)[30:33], target_of(name), repeats="skip")
        stages = {"loaded": model, "new tasks adapted": new, "known tasks adapted": known}
        return {
            f"{stage}: {method}": answer
            for stage, own in stages.items()
            for method, answer in _said(own, asked).items()
            if own is model or method != "transform"
        }


def _said(model, asked):
    methods = ("predict", "predict_proba", "predict_set", "predict_interval")
    found = {
        method: getattr(model, method)(asked)
        for method in (*methods, "transform", "task_rows")
        if hasattr(model, method)
    }
    if hasattr(model, "grades_"):  # pinned in the grades' order, whereas `classes_` is sorted
        order = np.searchsorted(model.classes_, model.grades_)
        found |= {method: found[method][:, order] for method in methods[1:]}
    return {method: answer.tolist() for method, answer in found.items()}


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


@cache
def corrections():
    """Each has a reason, and the answers that it changed on purpose, by file. Oldest first."""
    return [json.loads(path.read_text()) for path in sorted(CORRECTIONS.glob("*.json"))]


def expected(path, n_corrections=None):
    """What the file's own release answered, but for the answers that were corrected since."""
    pinned = json.loads((path.parent / "pinned" / f"{path.stem}.json").read_text())
    for correction in corrections()[:n_corrections]:
        pinned |= correction["answers"].get(name_of(path), {})
    return pinned


def differences(found, wanted, path):
    """The questions whose answers differ. The tolerance is under 1e-4 of any target's deviation."""
    tolerance = 0.05 if "bfloat16" in path.stem else 1e-5  # processors round it differently
    tolerance = 2e-4 if path.stem in ("text", "pretrained") else tolerance  # these use float32

    def agree(ours, theirs):
        if np.asarray(theirs).dtype.kind != "f":
            return ours == theirs
        return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 0, tolerance)

    return [question for question in found if not agree(found[question], wanted[question])]


def assert_as_pinned(found, path):
    wanted = expected(path)
    assert found.keys() == wanted.keys()
    assert differences(found, wanted, path) == []
