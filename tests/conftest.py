import gc
import os

import pytest
import torch

pytest.register_assert_rewrite("scale.clusters")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the libraries imported


@pytest.fixture
def short_searches(monkeypatch):
    """For a table of combinations, which asks whether options work together, and not how well."""
    monkeypatch.setattr("polytask.training.tuning.PROPOSALS", (24, 12))
    monkeypatch.setattr("polytask.training.tuning.LONE_GAIN", 1)
    monkeypatch.setattr("polytask.training.tuning.ORIGINS", 2)
    monkeypatch.setattr("polytask.training.tuning.FACTOR_ROWS", 1)
    monkeypatch.setattr("polytask.training.tuning.FACTOR_SWEEPS", (20, 40))


@pytest.fixture(scope="session")
def curves():
    from samples import curve_tasks

    return curve_tasks(n_tasks=40, n_rows=12)


@pytest.fixture(scope="session")
def model(curves):
    from polytask import MultiTaskRegressor

    return MultiTaskRegressor("task", random_state=0).fit(curves, "y")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder. Gives its standard output and standard error."""
    from polytask.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        actual = main(command.split() if isinstance(command, str) else list(map(str, command)))
        out, err = capsys.readouterr()
        assert actual == status, err
        return out, err

    return run
