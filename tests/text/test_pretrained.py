"""A real sentence encoder, which is downloaded once: MiniLM as safetensors, and as ONNX."""

import itertools
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from polytask.text.pretrained import Pretrained, open_encoder

MINILM, AS_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
SEEN = "great wonderful excellent lovely superb", "awful terrible horrible poor bad"
UNSEEN = "fantastic amazing brilliant", "dreadful lousy disgusting"
THINGS = "soup bread service room view coffee wine staff bed garden pool cake"


def remarks(adjectives):
    rows = [
        (f"The {thing} was {word}.", 1.0 - 2 * is_bad)
        for is_bad, words in enumerate(adjectives)
        for word, thing in itertools.product(words.split(), THINGS.split())
    ]
    table = pd.DataFrame(rows, columns=["remark", "y"])
    noise = np.random.default_rng(0).normal(0, 0.2, len(table))
    return table.assign(task=np.arange(len(table)) % 5, y=table["y"] + noise)


def fit(text_model):
    options = {"text_model": text_model, "trunk": "linear", "random_state": 0}
    return MultiTaskRegressor("task", **options).fit(remarks(SEEN), "y")


@pytest.fixture
def folder(tmp_path):
    files = snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"])
    return Path(shutil.copytree(files, tmp_path / "encoder"))


def test_bert_in_numpy_agrees_with_onnxruntime(folder):
    texts = ["A short one.", "🙂", "long " * 400, "Ünïcödé, 很好"]
    ours, theirs = open_encoder(str(folder)), open_encoder(AS_ONNX)
    assert (ours.weights, theirs.weights) == ("model.safetensors", "onnx/model.onnx")
    assert_allclose(ours(texts), theirs(texts), atol=1e-5)


@pytest.mark.parametrize("name", [MINILM, AS_ONNX])
def test_an_encoder_knows_words_that_the_fit_never_saw(name, tmp_path, capsys):
    model, fresh = fit(name), remarks(UNSEEN)
    assert fit(None).score(fresh, "y") < 0.3 < 0.6 < model.score(fresh, "y")
    assert name in model.summary().columns["remark"]
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 200_000
    for copy in (polytask.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(fresh), model.predict(fresh), atol=1e-5)
    assert polytask.explain(model, remarks(SEEN)).words("remark")["word"][0] in SEEN[0].split()
    assert capsys.readouterr() == ("", "")


def test_each_distinct_text_is_embedded_once(folder, monkeypatch):
    counts, pooled = [], Pretrained._pooled
    monkeypatch.setattr(
        Pretrained, "_pooled", lambda own, x: counts.append(len(x)) or pooled(own, x)
    )
    fit(folder)
    fit(folder).predict(pd.concat([remarks(SEEN), *[remarks(UNSEEN)] * 3]))
    assert sum(counts) == len(remarks(SEEN)) + len(remarks(UNSEEN))


@pytest.mark.parametrize("changed", ["model.safetensors", "tokenizer.json"])
def test_another_encoder_is_refused(folder, changed, tmp_path):
    fit(folder).save(tmp_path / "m")
    content = bytearray((folder / changed).read_bytes())
    if changed == "tokenizer.json":
        content = content.replace(b'"lowercase":true', b'"lowercase":false')
    else:
        content[-1000] ^= 1
    (folder / changed).write_bytes(content)
    with pytest.raises(PolytaskError, match="not the one that this model was fitted with"):
        polytask.load(tmp_path / "m").predict(remarks(UNSEEN))


def test_an_encoder_that_cannot_run_is_named(folder, monkeypatch):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "mpnet"}))
    with pytest.raises(PolytaskError, match="any other encoder needs an ONNX file"):
        fit(folder)
    with pytest.raises(
        PolytaskError, match=r"Cannot open the text model.*no file onnx/model\.onnx"
    ):
        fit(folder / "1_Pooling")
    with pytest.raises(PolytaskError, match="Cannot open the text model"):
        fit(folder / "missing")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(PolytaskError, match=r"needs huggingface_hub.*extra `text`"):
        fit(MINILM)


def test_an_encoder_with_no_text_is_noted():
    with pytest.warns(PolytaskWarning, match="text_model is not used"):
        MultiTaskRegressor("task", text_model=MINILM, trunk="linear").fit(
            remarks(SEEN)[["task", "y"]], "y"
        )


def test_the_command_takes_an_encoder_and_needs_no_torch(folder, run):
    remarks(SEEN).to_csv("t.csv", index=False)
    remarks(UNSEEN).to_csv("new.csv", index=False)
    run("fit t.csv --task task --target y --text-model encoder --trunk linear -o m")
    script = (
        "import sys; sys.modules['torch'] = None; from polytask.cli import main; sys.exit(main())"
    )
    subprocess.run(
        [sys.executable, "-c", script, "predict", "m", "new.csv", "-o", "found.csv"], check=True
    )
    assert_allclose(
        pd.read_csv("found.csv")["prediction"], fit(folder).predict("new.csv"), atol=1e-4
    )
