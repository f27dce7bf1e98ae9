import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import polytask
from samples import rmse, stores

pytestmark = pytest.mark.processes
HERE = Path(__file__).parent


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    card = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    path = os.pathsep.join([str(Path(polytask.__file__).parents[1]), str(HERE.parent)])
    return os.environ | place | card | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Without torchrun, which would itself end the rank that survives."""
    folder, shared = tmp_path_factory.mktemp("ranks"), loopback() | {"WORLD_SIZE": "2"}
    command, options = [sys.executable, HERE / "rank.py"], {"stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(command, cwd=folder, env=shared | {"RANK": r}, **options) for r in "01"
    ]
    try:
        said = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{r}.json").read_text()) | {"said": said[r]} for r in (0, 1)]


def test_ranks_of_unequal_size_give_the_error_of_one_process(ranks):
    alone, together = ranks[0]["alone"], ranks[0]["together"]
    assert together["error"] == pytest.approx(alone["error"])
    assert together == ranks[1]["together"]


def test_every_rank_gets_the_heads_of_every_shard(ranks):
    assert ranks[0]["sharded"] == ranks[1]["sharded"]
    assert ranks[0]["sharded"]["tasks"] == ranks[0]["alone"]["tasks"]
    assert ranks[0]["sharded"]["error"] < 1.2 * ranks[0]["alone"]["error"]


def test_every_rank_learns_a_level_of_one_task(ranks):
    assert ranks[0]["rare level"] == ranks[1]["rare level"] == pytest.approx(5, abs=1)


def test_two_ranks_agree_with_one_on_crossed_ids(ranks):
    alone, together = ranks[0]["crossed"]
    assert together == ranks[1]["crossed"][1] == pytest.approx(alone, rel=0.1)
    assert 0.3 < together < 0.42


def test_a_task_on_two_ranks_is_refused_by_both(ranks):
    assert all("'t0' are on more than one rank" in rank["overlap"] for rank in ranks)


def test_a_killed_rank_ends_the_fit_with_an_error(ranks):
    assert "Lost contact with another rank" in ranks[0]["said"]


def test_under_torchrun_two_ranks_give_the_trees_levels_and_drift_of_one(run):
    table = stores(8, 30).drop(columns="score")
    past, later = table[table["date"] < "2017-05"], table[table["date"] >= "2017-05"]
    past.to_csv("rows.csv", index=False)
    fit, env = (
        "fit rows.csv --task region,task --target y --order-by date --trunk trees",
        loopback(),
    )
    launcher = f"-m torch.distributed.run --nproc-per-node=2 --master-port={env['MASTER_PORT']}"
    command = f"{launcher} -m polytask {fit} --distributed -o two"
    subprocess.run([sys.executable, *command.split()], env=env, check=True)
    run(f"{fit} -o one")
    one, two = polytask.load("one"), polytask.load("two")
    assert one.future(2).equals(two.future(2))
    assert_allclose(two.predict(later), one.predict(later), atol=0.1)  # the noise's deviation
    assert rmse(two, later) < 0.4
    assert "started by torchrun" in run(f"{fit} --distributed -o m", status=2)[1]
