"""`polytask serve` on loopback: predictions a second while a client adapts, and kills.

Usage: python benchmarks/server.py [KILLS]
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from pathlib import Path

import numpy as np

import polytask
from polytask.experiments.demo import gapminder

SECONDS, CLIENTS = 8, 8
HEADERS = {"Authorization": "Bearer token", "Content-Type": "application/json"}
NAMES = (f"new {i}" for i in count())


@contextmanager
def serving(path: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "polytask", "serve", path, "--port", str(port)]
    with subprocess.Popen(
        command, env=os.environ | {"POLYTASK_TOKEN": "token"}, stderr=subprocess.PIPE
    ) as server:
        next(line for line in server.stderr if b"running" in line)
        yield port
        server.kill()


def post(connection: HTTPConnection, route: str, country: str) -> None:
    connection.request(
        "POST",
        route,
        json.dumps({"rows": [{"country": country, "year": 1990, "lifeExp": 60}]}).encode(),
        HEADERS,
    )
    answer = connection.getresponse()
    assert answer.read()
    assert answer.status == 200


def predict(port: int) -> int:
    connection, end, done = HTTPConnection("127.0.0.1", port), time.monotonic() + SECONDS, 0
    while time.monotonic() < end:
        post(connection, "/predict", "Peru")
        done += 1
    return done


def adapt(port: int, acknowledged: list[str], pause: float) -> None:
    """Until the server is killed."""
    connection = HTTPConnection("127.0.0.1", port)
    with suppress(OSError, HTTPException):
        for name in NAMES:
            post(connection, "/adapt", name)
            acknowledged.append(name)
            time.sleep(pause)


def main(n_kills: int = 100) -> None:
    table, acknowledged = gapminder().select("country", "year", "lifeExp"), []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS + 1) as pool:
        polytask.MultiTaskRegressor("country", random_state=0).fit(table, "lifeExp").save(
            path := Path(folder) / "m"
        )
        with serving(path) as port:
            writer = pool.submit(adapt, port, acknowledged, 0.1)
            rate = sum(pool.map(predict, [port] * CLIENTS)) / SECONDS
        writer.result()
        print(f"{rate:.0f} predictions a second, beside {len(acknowledged) / SECONDS:.0f} adapts")
        for delay in np.random.default_rng(0).uniform(0.05, 0.3, n_kills):
            with serving(path) as port:
                writer = pool.submit(adapt, port, acknowledged, 0)
                time.sleep(delay)
            writer.result()
        lost = set(acknowledged) - set(polytask.load(path).tasks_)
        print(f"{n_kills} kills lost {len(lost)} of {len(acknowledged):,} acknowledged rows")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
