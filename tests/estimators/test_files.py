import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import polytask
from polytask import ModelFileError, MultiTaskRegressor
from polytask.tables import limits
from samples import curve_tasks, first_rows, rmse


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["polytask"])
    tensors = {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(tensors, path, {"polytask": json.dumps(change(header))})


def test_a_new_process_predicts_and_adapts_identically(model, curves, tmp_path):
    new = curve_tasks(3, 4, seed=5, prefix="new")
    adapted = model.adapt(new[::2], "y")
    adapted.save(tmp_path / "m")
    (new := new[1::2]).to_parquet(tmp_path / "new.parquet")
    script = (
        "import numpy, polytask; m = polytask.load('m').adapt('new.parquet', 'y');"
        "numpy.save('out', m.predict_interval('new.parquet'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = adapted.adapt(new, "y").predict_interval(new)
    assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-12)
    assert polytask.load(tmp_path / "m").get_params() == model.get_params()


@pytest.mark.filterwarnings("ignore:The new rows of")
def test_a_file_holds_sums_and_at_most_a_hash_for_each_row(model, path):
    model.adapt(curve_tasks(40, 2500), "y", replace=True).save(path.with_name("large"))
    growth = path.with_name("large").stat().st_size - path.stat().st_size
    assert growth == pytest.approx(8 * 40 * (2500 - 12), abs=256)  # the header's numbers grow


def test_left_out_and_forgotten_tasks_leave_no_trace(model, tmp_path):
    adapted = model.adapt(curve_tasks(2, 3, prefix="patient-"), "y")
    adapted.save(tmp_path / "all")
    adapted.forget("patient-0").save(tmp_path / "fewer")
    adapted.save(tmp_path / "none", heads=False)
    assert b"patient-0" in (tmp_path / "all").read_bytes()
    assert b"patient-0" not in (tmp_path / "fewer").read_bytes()
    assert b"t17" not in (tmp_path / "none").read_bytes()[:20_000]
    assert polytask.load(tmp_path / "none").tasks_ == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda raw: b"",
        lambda raw: raw[: len(raw) // 2],
        lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]),
        lambda raw: b"task,x,y\n1,2,3\n",
        lambda raw: pickle.dumps({"a": 1}),
        lambda raw: safetensors.torch.save({"weight": torch.ones(2)}),
        lambda raw: (2**40).to_bytes(8, "little") + b"{",
    ],
)
def test_a_foreign_or_damaged_file_gets_one_error(path, spoil):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ModelFileError, match="not a polytask model"):
        polytask.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, lambda header: header | {"format_version": 99})
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        polytask.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch, failure):
    def fail(_):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        model.forget("t0").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_users_own_trunk_is_trained_saved_and_filled_in(curves, tmp_path):
    def module(hidden=32):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return nn.Sequential(nn.Linear(1, hidden), nn.Tanh(), nn.Linear(hidden, 16), nn.Tanh())

    own = module()
    fitted = MultiTaskRegressor("task", trunk=own, random_state=0).fit(curves, "y")
    support, query = first_rows(curve_tasks(30, 10, seed=1, prefix="new"), 5)
    assert rmse(fitted.adapt(support, "y"), query) < 0.4
    assert torch.equal(own[0].weight, module()[0].weight)
    fitted.save(tmp_path / "m")
    loaded = polytask.load(tmp_path / "m", trunk=module())
    assert_array_equal(loaded.predict(curves), fitted.predict(curves))
    with pytest.raises(ModelFileError, match="trunk=module"):
        polytask.load(tmp_path / "m")
    with pytest.raises(ModelFileError, match="does not match"):
        polytask.load(tmp_path / "m", trunk=module(hidden=3))


def test_a_header_past_the_limit_is_refused_at_save(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m")
    size = int.from_bytes((tmp_path / "m").read_bytes()[:8], "little")
    monkeypatch.setattr(limits, "MODEL_HEADER_BYTES", size)
    model.save(tmp_path / "m")
    assert polytask.load(tmp_path / "m").tasks_ == model.tasks_
    (tmp_path / "m").write_bytes(b"old")
    for limit in (size - 1, 100):
        monkeypatch.setattr(limits, "MODEL_HEADER_BYTES", limit)
        with pytest.raises(polytask.PolytaskError, match=r"Cannot save .* header"):
            model.save(tmp_path / "m")
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"m": b"old"}
