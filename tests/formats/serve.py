"""Run in a plain install: every built-in model must be served, and a new one fitted and judged."""

import contextlib
import importlib.util
import io
import sys
import warnings
from pathlib import Path

import pytest

import polytask
from formats.questions import answers, assert_as_pinned, rows, target_of
from polytask.cli import main

HERE = Path(__file__).parent
WITH_TORCH = ("own_", "joint", "few_shot", "images")


def command(line):
    with contextlib.redirect_stderr(said := io.StringIO()):
        return main(line.split()), said.getvalue()


def serve(path):
    name, model = path.stem, polytask.load(path)
    model.save("copy")
    assert_as_pinned(answers(name, polytask.load("copy")), path)
    assert model.tasks_[0] not in model.forget([model.tasks_[0]]).tasks_
    assert command(f"predict {path} held.csv -o out.xlsx")[0] == 0
    assert command(f"monitor {path} held.csv")[0] in (0, 1)
    assert command(f"adapt {path} held.csv -o copy")[0] == 0
    if name in ("levels", "kinds", "grades"):
        assert command(f"explain {path} held.csv")[0] == command(f"suggest {path} held.csv")[0] == 0
    assert len(model.sample(rows("t", 2), 5)) == 5
    if name != "wide":  # whose tasks are its columns
        assert len(polytask.load("copy").tasks_) == len(model.tasks_) + 12
    if name not in ("wide", "censored", "only_bernoulli"):  # the last two have no guarantee
        model.calibrate(rows("held", 12), target_of(name)).save("copy")
        assert command(f"calibrate {path} held.csv -o copy")[0] == 0


if __name__ == "__main__":
    assert importlib.util.find_spec("torch") is None
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    rows("held", 12).to_csv("held.csv", index=False)
    for path in sorted(HERE.glob("version_*/*.safetensors")):
        if not path.name.startswith((*WITH_TORCH, "pretrained")):
            serve(path)
            print(f"served {path.parent.name}/{path.stem}", file=sys.stderr)
    table, held = (rows(prefix, 12)[["task", "x", "y"]] for prefix in ("t", "held"))
    model = polytask.MultiTaskRegressor("task", trunk="neural", checkpoint="c", random_state=0)
    model.fit(table, "y")
    assert "polytask" in str(polytask.evaluate(polytask.MultiTaskRegressor("task"), table, "y"))
    assert "error" in str(polytask.certify(model, held, "y"))
    distance = polytask.CanonicalDistance(model)
    assert distance.kneighbors(table, table, 2)[1].shape == (len(table), 2)
    assert len(set(polytask.Quantizer(3, distance).fit(table).predict(table))) == 3
    for needs_torch in (
        lambda: polytask.MultiTaskRegressor("task", device="cuda").fit(table, "y"),
        lambda: polytask.MultiTaskRegressor("task", distributed=True).fit(table, "y"),
        lambda: polytask.load(HERE / "version_1/joint.safetensors"),
        lambda: polytask.JointNetwork,
        lambda: polytask.FewShotClassifier,
        lambda: polytask.network_bound,
        lambda: distance.learn(table),
    ):
        with pytest.raises(polytask.PolytaskError, match="pip install torch"):
            needs_torch()
    with pytest.raises(polytask.PolytaskError, match="extra `text`"):
        polytask.load(HERE / "version_4/pretrained.safetensors").predict("held.csv")
    for line in ("fewshot demo", "reproduce symmetric --quick --out found"):
        status, said = command(line)
        assert (status, said.count("pip install torch")) == (2, 1)
