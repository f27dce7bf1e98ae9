"""`polytask serve`, and a model's summary."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import polytask
from polytask import MultiTaskClassifier, MultiTaskRegressor
from polytask.cli import main
from polytask.cli.server import BODY_BYTES, create_app

KEY = {"Authorization": "Bearer secret"}
NEW = [{"shop": "new", "item": f"i{i}", "x": x, "y": 3 + x} for i, x in enumerate((0.1, 0.5, 0.9))]


def sales():
    rng, (shop, item) = np.random.default_rng(0), np.indices((20, 12)).reshape(2, -1)
    x = rng.normal(size=240)
    names = {"shop": [f"s{i}" for i in shop], "item": [f"i{i}" for i in item]}
    return pd.DataFrame(names | {"x": x, "y": rng.normal(shop % 4 + item / 6 + x, 0.3)})


@pytest.fixture(scope="module")
def model():
    return MultiTaskRegressor("shop", crossed="item", trunk="linear", random_state=0).fit(
        sales(), "y"
    )


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m")
    return tmp_path / "m"


def client_of(path, token="secret"):
    return TestClient(create_app(path, token), headers=KEY)


def test_a_prediction_is_the_models_and_warnings_come_back(model, path):
    rows = sales()[:3]
    found = (
        client_of(path)
        .post("/predict", json={"rows": rows.to_dict("records"), "level": 0.5, "quantiles": [0.9]})
        .json()
    )
    wanted = [
        model.predict(rows),
        model.predict_interval(rows, 0.5),
        model.predict_quantiles(rows, [0.9]),
    ]
    assert pd.DataFrame(found["rows"]).iloc[:, :4].to_numpy() == pytest.approx(
        np.column_stack(wanted)
    )
    assert found["warnings"] == []
    assert (
        "no rows of" in client_of(path).post("/predict", json={"rows": NEW}).json()["warnings"][0]
    )


def test_a_prediction_may_come_with_its_contributions(model, path):
    client, rows = client_of(path), sales()[:30]
    found = client.post("/predict", json={"rows": rows.to_dict("records"), "contributions": True})
    parts = pd.DataFrame(found.json()["rows"]).filter(like="contribution_")
    wanted = polytask.explain(model, rows).contributions().drop("prediction")
    assert parts.to_numpy() == pytest.approx(wanted.to_numpy())
    many = client.post("/predict", json={"rows": NEW * 400, "contributions": True})
    assert "Rows with contributions" in many.json()["detail"]


def test_a_change_is_in_the_file_and_counts_once(path):
    client = client_of(path)
    assert client.post("/adapt", json={"rows": NEW}).json()["skipped"] == 0
    assert client.post("/adapt", json={"rows": NEW}).json()["skipped"] == 3
    assert "repeats=" in client.post("/adapt", json={"rows": NEW[:1]}).json()["detail"]
    assert client.post("/adapt", json={"rows": NEW[:1], "repeats": "skip"}).json()["skipped"] == 1
    assert polytask.load(path).task_rows(NEW).tolist() == [3, 3, 3]
    assert client.get("/summary").json()["size.adapted_rows"] == 3
    assert [
        client.post("/forget", json={"tasks": ["new"]}, headers=KEY).json()["forgotten"]
        for _ in "ab"
    ] == [1, 0]
    assert "new" not in polytask.load(path).tasks_


def test_a_replaced_file_is_picked_up_and_a_broken_one_is_not(model, path):
    client = client_of(path)
    model.adapt(NEW, "y").save(path)
    assert client.post("/predict", json={"rows": NEW}).json()["rows"][0]["task_rows"] == 3
    path.write_bytes(b"half")
    assert "last good model" in client.post("/predict", json={"rows": NEW}).json()["warnings"][0]
    assert client.post("/adapt", json={"rows": NEW}, headers=KEY).status_code == 503


def test_a_request_with_an_idempotency_key_counts_once_also_after_a_restart(path):
    body, key = {"rows": NEW, "repeats": "learn"}, {"Idempotency-Key": "night 1"}
    for client in (client_of(path), client_of(path)):
        assert client.post("/adapt", json=body, headers=key).is_success
    assert polytask.load(path).task_rows(NEW).tolist() == [3] * 3
    key = {"Idempotency-Key": "night 2"}
    assert client.post("/adapt", json=body, headers=key).is_success
    assert client.post("/adapt", json=body | {"rows": NEW[:1]}, headers=key).status_code == 422
    assert polytask.load(path).task_rows(NEW).tolist() == [6] * 3


def test_rows_in_another_unit_need_force(path):
    body = {"rows": [row | {"shop": "s3", "y": 1000 * row["y"]} for row in NEW]}
    assert "force" in client_of(path).post("/adapt", json=body).json()["detail"]
    assert client_of(path).post("/adapt", json=body | {"force": True}).json()["skipped"] == 0


def test_the_column_of_weights_is_remembered(run, tmp_path):
    sales().assign(w=np.tile([0.5, 2.5], 120)).to_csv("t.csv", index=False)
    run("fit t.csv --task shop --target y --drop item --weight w --trunk linear -o m")
    rows = pd.DataFrame({"shop": "new", "x": [0, 0.01], "y": [1.0, 3.0], "w": [9.5, 0.1]})
    model, path = polytask.load("m"), tmp_path / "m"
    weighed = model.adapt(rows, "y", rows["w"]).predict(rows)
    assert (weighed < model.adapt(rows.assign(w=1.0), "y").predict(rows) - 0.5).all()
    rows.to_csv("night.csv", index=False)
    run("adapt m night.csv -o n")
    assert client_of(path).post("/adapt", json={"rows": rows.to_dict("records")}).is_success
    for adapted in (model.adapt(rows, "y"), polytask.load("n"), polytask.load(path)):
        assert adapted.predict(rows) == pytest.approx(weighed)


def test_too_many_answers_are_refused(path):
    body = {"rows": NEW * 2000, "quantiles": np.linspace(0.01, 0.99, 100).tolist()}
    assert "Rows times answers" in client_of(path).post("/predict", json=body).json()["detail"]


def test_a_body_that_stalls_times_out(path, monkeypatch):
    async def stalling():
        yield b'{"rows": '
        await asyncio.Event().wait()

    async def ask():
        transport = httpx2.ASGITransport(create_app(path, None))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.post("/predict", content=stalling())

    monkeypatch.setattr("polytask.cli.server.STALL_SECONDS", 0.05)
    assert asyncio.run(ask()).status_code == 408


def test_reads_never_wait_for_writes(path, monkeypatch):
    is_saving, may_save = threading.Event(), threading.Event()
    monkeypatch.setattr("polytask.cli.server.save", lambda *_: (is_saving.set(), may_save.wait()))
    with client_of(path) as client, ThreadPoolExecutor(51) as threads:
        body = {"rows": NEW, "repeats": "learn"}
        writes = [threads.submit(client.post, "/adapt", json=body) for _ in range(50)]
        try:
            assert is_saving.wait(60)
            assert threads.submit(client.get, "/summary").result(60).is_success
        finally:
            may_save.set()
        assert all(write.result().is_success for write in writes)


@pytest.mark.parametrize(
    ("token", "flags", "wanted"),
    [(None, [], 400), (None, ["--allow-host", "shop.example"], 200), ("secret", [], 200)],
)
def test_a_proxys_host_is_allowed_by_name_or_by_the_token(path, token, flags, wanted, monkeypatch):
    apps = []
    monkeypatch.setattr("uvicorn.run", lambda app, **_: apps.append(app))
    monkeypatch.setenv("POLYTASK_TOKEN", token or "")
    assert main(["serve", str(path), *flags]) == 0
    found = TestClient(apps[0]).get("/summary", headers=KEY | {"Host": "shop.example"})
    assert found.status_code == wanted


@pytest.mark.parametrize(
    ("token", "headers", "wanted"),
    [
        (None, KEY, [200, 200, 200, 403]),
        ("secret", {}, [200, 401, 401, 401]),
        ("secret", {"Authorization": "Bearer wrong"}, [200, 401, 401, 401]),
        ("secret", KEY, [200] * 4),
    ],
)
def test_who_may_call(path, token, headers, wanted):
    client = TestClient(create_app(path, token))
    found = [client.get(route, headers=headers) for route in ("/health", "/openapi.json")]
    found += [
        client.post(route, json={"rows": NEW}, headers=headers) for route in ("/predict", "/adapt")
    ]
    assert [each.status_code for each in found] == wanted


def test_bad_input_names_its_field_and_row(path):
    client = client_of(path)
    for cell, words in (
        ("many", "column 'x', row 1"),
        ([1], "column 'x', row 1"),
        ({}, "rows.1.x"),
    ):
        found = client.post("/predict", json={"rows": [NEW[0], NEW[1] | {"x": cell}]})
        assert found.status_code == 422
        assert words in found.json()["detail"]
    assert client.post("/predict", content=b" " * (BODY_BYTES + 1)).status_code == 413
    row = client.get("/openapi.json").json()["components"]["schemas"]["Predict"]["properties"][
        "rows"
    ]
    assert row["items"]["required"] == ["shop", "item", "x"]


def test_any_body_gets_an_answer_or_a_refusal(path):
    client, cell = (
        client_of(path),
        st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=4)),
    )
    rows = st.lists(
        st.fixed_dictionaries({}, optional=dict.fromkeys(["shop", "item", "x", "y"], cell))
        | st.fixed_dictionaries(dict.fromkeys(["shop", "item", "x", "y"], cell)),
        max_size=3,
    )
    tasks = st.lists(cell | st.lists(cell, max_size=2), max_size=2)

    @settings(max_examples=60, deadline=None, derandomize=True, database=None)
    @given(rows, tasks)
    def ask(rows, tasks):
        bodies = {route: {"rows": rows} for route in ("predict", "adapt", "forecast")}
        bodies |= {
            "forget": {"tasks": tasks},
            "rank": {"tasks": tasks, "column": "item", "rows": rows},
        }
        for route, body in bodies.items():
            headers = KEY | {"Content-Type": "application/json"}
            assert client.post(
                f"/{route}", content=json.dumps(body), headers=headers
            ).status_code in (200, 422)

    ask()


def test_rankings_and_forecasts(model, path):
    found = client_of(path).post(
        "/rank", json={"tasks": ["s1"], "column": "item", "n": 2, "rows": [{"x": 0}]}
    )
    assert found.json()["rows"] == model.rank("s1", "item", 2, [{"x": 0}]).to_dicts()
    table = sales().assign(month=np.tile(pd.date_range("2024-01-01", periods=12, freq="MS"), 20))
    moving = MultiTaskRegressor("shop", order_by="month", trunk="linear", random_state=0)
    moving.fit(table[["shop", "month", "y"]], "y").save(path)
    found = client_of(path).post("/forecast", json={"steps": 1}).json()["rows"]
    assert found[0]["month"] == "2025-01-01"
    assert [row["prediction"] for row in found] == pytest.approx(moving.predict(moving.future(1)))


def test_the_real_server_keeps_a_change_through_a_kill_and_logs_no_row(path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "polytask",
        "serve",
        path,
        "--port",
        str(port),
    ]
    log = path.with_name("log")
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, env=os.environ | {"POLYTASK_TOKEN": "secret"}, stdout=file, stderr=file
        ) as server,
    ):
        try:
            while server.poll() is None and "Uvicorn running" not in log.read_text():
                time.sleep(0.1)
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
                assert client.post(
                    "/adapt", json={"rows": [row | {"shop": "Zebulon"} for row in NEW]}, headers=KEY
                ).is_success
                assert client.get("/summary").status_code == 401
        finally:
            server.kill()
    assert "Zebulon" in polytask.load(path).tasks_
    assert "Zebulon" not in log.read_text()
    assert " torch\n" not in log.read_text()


def test_a_public_address_needs_a_token(path, monkeypatch, capsys):
    monkeypatch.delenv("POLYTASK_TOKEN", raising=False)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("It started."))
    assert main(["serve", str(path), "--host", "0.0.0.0"]) == 2
    assert "POLYTASK_TOKEN" in capsys.readouterr().err


def test_a_summary_says_what_was_read_chosen_and_measured(model, path, capsys):
    found = model.adapt(NEW, "y").summary().to_dict()
    assert (found["size.rows"], found["size.new_tasks"], found["columns.x"]) == (243, 1, "number")
    assert found["held_out.error"] == pytest.approx(0.33, rel=0.2)
    assert found["held_out.naive_error"] == pytest.approx(1.25, rel=0.2)
    assert 0.82 < found["held_out.coverage"] < 0.97
    assert all(isinstance(value, str | int | float) for value in found.values())
    assert main(["summary", str(path)]) == 0
    assert "each with an intercept" in capsys.readouterr().out
    assert "held-out rows" in model._repr_mimebundle_()["text/html"]
    assert "held-out rows" not in MultiTaskRegressor()._repr_mimebundle_()["text/html"]


def test_a_classifiers_summary_has_its_log_loss():
    table = sales().drop(columns="item")
    model = MultiTaskClassifier("shop", trunk="linear", random_state=0)
    found = model.fit(table.assign(y=table["y"] > table["y"].median()), "y").summary().held_out
    assert found["naive_error"] == pytest.approx(np.log(2))
    assert 0.15 < found["error"] < 0.5
