"""LightGBM is absent, or cannot load, as on a Mac without libomp."""

import os
import subprocess
import sys

import pytest

import polytask
from polytask import MultiTaskRegressor, PolytaskError, PolytaskWarning
from samples import base_table, rmse


@pytest.fixture(params=["OSError", "ImportError"])
def broken(request, tmp_path, monkeypatch):
    """In this process, and in any that it starts."""
    (folder := tmp_path / "site").mkdir()
    (folder / "lightgbm.py").write_text(f"raise {request.param}('Library not loaded\\nTried')")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)


def said_once(call):
    with pytest.warns(PolytaskWarning, match="brew install libomp") as said:
        result = call()
    assert len(said) == 1
    return result


def test_auto_goes_on_without_trees(broken):
    model = said_once(lambda: MultiTaskRegressor("task", random_state=0).fit(base_table(), "y"))
    assert rmse(model, base_table(1)) == pytest.approx(0.22, abs=0.03)


def test_asking_for_trees_gets_a_message(broken):
    with pytest.raises(PolytaskError, match=r"Library not loaded\).*'trees'.*libomp"):
        MultiTaskRegressor("task", trunk="trees").fit(base_table(), "y")


def test_evaluate_keeps_its_other_baselines(broken):
    model = MultiTaskRegressor("task", trunk="linear")
    result = said_once(lambda: polytask.evaluate(model, base_table(n_tasks=4), "y", shots=[3]))
    assert result.to_frame()["method"].n_unique() == 4
    assert result.verdict.partition(".")[0] in result.to_html()


@pytest.mark.parametrize("broken", ["OSError"], indirect=True)
@pytest.mark.processes
def test_workers_go_on_too(broken, tmp_path):
    base_table(n_tasks=8, n_rows=4).to_csv(tmp_path / "t.csv", index=False)
    words = ["-m", "polytask", "plan", "t.csv", "--task", "task", "--target", "y", "--jobs", "2"]
    done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("brew install libomp")) == (0, 1), done.stderr
