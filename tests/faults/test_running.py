"""Concurrent commands, failing disks, kills, and other libraries' settings."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import polytask
from polytask import CanonicalDistance, FewShotClassifier, JointNetwork, MultiTaskRegressor
from polytask.assess.problem import Problem
from polytask.tables.writing import write_whole
from polytask.training.scale import devices
from samples import base_model, base_table

POLYTASK = [sys.executable, "-m", "polytask"]


@pytest.fixture
def saved(run):
    base_model(base_table(), trunk="linear").save("m")
    base_table().to_csv("t.csv", index=False)


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


@pytest.mark.processes
def test_two_adapts_at_once_are_both_kept(saved):
    os.mkfifo("slow.csv")
    base_table(1)[:3].assign(task="quick").to_csv("quick.csv", index=False)
    slow = subprocess.Popen([*POLYTASK, "adapt", "m", "slow.csv", "-o", "m"])
    with Path("slow.csv").open("w") as pipe:  # by now, the first has read the model
        quick = subprocess.Popen([*POLYTASK, "adapt", "m", "quick.csv", "-o", "m"])
        with pytest.raises(subprocess.TimeoutExpired):
            quick.wait(5)
        pipe.write(base_table(2)[:3].assign(task="slow").to_csv(index=False))
    assert (slow.wait(), quick.wait()) == (0, 0)
    assert {"slow", "quick"} <= set(polytask.load("m").tasks_)


@pytest.mark.parametrize(
    ("output", "cause"), [("m", "read-only"), ("n" * 300, "too long"), ("/proc/n", "Cannot write")]
)
def test_an_impossible_output_is_refused_before_the_table_is_read(saved, run, output, cause):
    Path("m").chmod(0o444)
    assert cause in run(f"fit absent.csv --task task --target y -o {output}", status=2)[1]


@pytest.mark.parametrize("output", [[], ["-o", "out.parquet"], ["-o", "out.xlsx"]])
def test_a_full_disk_gets_one_message(saved, output):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with Path("printed").open("w") as printed:
        command = [sys.executable, "-B", *POLYTASK[1:], "predict", "m", "t.csv", *output]
        done = subprocess.run(command, stdout=printed, stderr=subprocess.PIPE, preexec_fn=limit)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1), done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["m", "printed", "t.csv"]


def test_a_later_write_clears_what_a_dead_one_left_and_not_a_live_one(tmp_path):
    script = (
        "from polytask.tables.drafts import replacing\n"
        "with replacing('a') as file: file.write(b'half'); file.flush(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        write_whole(tmp_path / "b", b"")
        assert [draft.read_bytes() for draft in tmp_path.glob(".*.tmp")] == [b"half"]
        writer.kill()
    write_whole(tmp_path / "b", b"")
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]


@pytest.mark.processes
def test_workers_end_with_their_parent(tmp_path):
    script = (
        "import os, pathlib, time, joblib; from polytask.workers import parallel\n"
        "def work(): pathlib.Path(str(os.getpid())).touch(); time.sleep(100)\n"
        "parallel(2)(joblib.delayed(work)() for _ in range(2))"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        parent.kill()

    def is_gone(worker):
        state = subprocess.run(["ps", "-o", "stat=", "-p", worker.name], capture_output=True)
        return state.stdout.strip()[:1] in (b"", b"Z")

    wait_until(lambda: all(map(is_gone, tmp_path.iterdir())))


@pytest.mark.processes
def test_workers_leave_ctrl_c_to_their_parent():
    """Else each that is still importing prints a traceback."""
    script = (
        "import joblib, signal; from polytask.workers import parallel, starting\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with starting(2): print(parallel(2)([joblib.delayed(signal.getsignal)(signal.SIGINT)]))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"SIG_IGN" in done.stdout


def test_evaluate_works_under_metadata_routing():
    table, model = base_table(n_tasks=4), MultiTaskRegressor("task", trunk="linear")
    expected = polytask.evaluate(model, table, "y").to_dict()["scores"]
    with sklearn.config_context(enable_metadata_routing=True):
        assert polytask.evaluate(model, table, "y").to_dict()["scores"] == expected


def test_a_numpy_seed_is_kept():
    estimator = MultiTaskRegressor("task", random_state=np.int64(7))
    assert Problem.read(estimator, base_table(), "y", None, 0).options.random_state == 7


def test_a_distance_follows_set_params_and_a_clone_is_its_own(model, curves):
    plain, centred = (CanonicalDistance(model, centred=own) for own in (False, True))
    changed = clone(plain).set_params(centred=True)
    assert_array_equal(changed.pairwise(curves[:5]), centred.pairwise(curves[:5]))
    assert (plain.pairwise(curves[:5]) - centred.pairwise(curves[:5])).max() > 0.1
    with pytest.raises(polytask.PolytaskError, match="made for the squared"):
        CanonicalDistance.linear_heads().set_params(discrepancy="absolute")


@pytest.mark.parametrize(
    "estimator",
    [
        MultiTaskRegressor("task"),
        MultiTaskRegressor("task", trunk=torch.nn.Linear(1, 2)),
        JointNetwork("task", n_restarts=2, max_rounds=1),
        FewShotClassifier(n_steps=5),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_another_default_device_changes_nothing(estimator, tmp_path):
    table = base_table(n_tasks=4, n_rows=12).assign(y=lambda rows: (rows["y"] > 1) * 1)
    estimator, own = clone(estimator).set_params(random_state=0), estimator.get_params()["trunk"]
    expected = estimator.fit(table, "y").transform(table)
    with torch.device("meta"):
        estimator.fit(table, "y").adapt(table, "y", replace=True).save(tmp_path / "m")
        loaded = polytask.load(tmp_path / "m", own if isinstance(own, torch.nn.Module) else None)
        assert len(loaded.predict(table)) == len(table)
        assert_allclose(loaded.transform(table), expected)


def test_a_checkpoint_keeps_the_cards_random_state(monkeypatch):
    restored, card = [], torch.device("cuda", 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: torch.tensor([device.index]))
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *state: restored.append(state))
    devices.restore_random_states(card, devices.random_states(card))
    assert restored == [(torch.tensor([1]), card)]


def test_a_command_escapes_what_its_output_cannot_encode(tmp_path):
    base_table(n_tasks=4).rename(columns={"y": "größe"}).to_csv(tmp_path / "t.csv", index=False)
    command = "-m polytask fit t.csv --task task --target größe --trunk linear -o m"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONIOENCODING": "ascii"}}
    assert rb"gr\xf6\xdfe" in subprocess.check_output([sys.executable, *command.split()], **options)


def test_a_default_fit_does_not_import_torch():
    script = (
        "import sys, numpy, polytask; x = numpy.random.default_rng(0).random((40, 2));"
        "polytask.MultiTaskRegressor(None).fit(x, x.sum(1));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
