import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from polytask import FewShotClassifier


def test_the_demo_scores_every_half_of_the_digits_beside_raw_pixels(run, monkeypatch):
    monkeypatch.setattr(FewShotClassifier, "_steps", lambda *_: 5)
    found = np.array(re.findall(r"([\d.]+)% +([\d.]+)%", run("fewshot demo")[0]), dtype=float)
    assert found.shape == (4, 2)
    assert found.min() > 50  # guessing gives 20


def test_folders_of_images_are_learnt_labelled_and_scored(run):
    digits = load_digits()
    for i, (image, digit) in enumerate(zip(digits.images[:160], digits.target, strict=False)):
        folder = Path("old" if digit < 7 else "new" if i > 40 else "support", f"d{digit}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * image).astype(np.uint8)).save(folder / f"{i}.png")
    assert "7 classes" in run("fewshot train old --size 8 --steps 20 -o m")[0]
    found = pd.read_csv(io.StringIO(run("fewshot label m new --support support")[0]))
    assert (
        found["file"].map(lambda name: Path(name).parent.name) == found["prediction"]
    ).mean() > 0.7
    assert json.loads(run("fewshot score m new --ways 3 --episodes 20 --json")[0])["lower"] > 0.5
    assert "there are 3" in run("fewshot score m new", status=2)[1]


def test_a_table_is_learnt_and_labelled(run):
    table = pd.DataFrame({"x": np.arange(30) // 10 + np.arange(30) % 10 / 100, "kind": "a"})
    table["kind"] = np.repeat(["a", "b", "c"], 10)
    table.to_csv("t.csv", index=False)
    assert "--target" in run("fewshot train t.csv -o m", status=2)[1]
    run("fewshot train t.csv --target kind --steps 20 -o m")
    found = pd.read_csv(io.StringIO(run("fewshot label m t.csv")[0]))
    assert found["prediction"].tolist() == table["kind"].tolist()


def test_quantize_lists_rows_where_tasks_differ(run, model, curves):
    model.save("m")
    curves[["x"]].to_csv("t.csv", index=False)
    found = pd.read_csv(io.StringIO(run("quantize m t.csv -k 2")[0]))
    assert found["stands_for_rows"].sum() == len(curves)
    assert np.allclose(curves["x"].iloc[found["row"] - 2], found["x"])
    assert np.prod(np.sin(2 * found["x"])) < -0.2
