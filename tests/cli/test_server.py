"""`polytask serve`, and a model's summary."""

import json
import os
import socket
import subprocess
import sys
import time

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


def test_a_change_is_in_the_file_and_counts_once(path):
    client = client_of(path)
    assert [
        client.post("/adapt", json={"rows": NEW}, headers=KEY).json()["skipped"] for _ in "ab"
    ] == [0, 3]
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


@pytest.mark.parametrize(
    ("token", "is_public", "headers", "wanted"),
    [
        (None, False, KEY, [200, 200, 200, 403]),
        ("secret", False, {}, [200, 200, 200, 401]),
        ("secret", True, {"Authorization": "Bearer wrong"}, [200, 401, 401, 401]),
        ("secret", True, KEY, [200] * 4),
    ],
)
def test_who_may_call(path, token, is_public, headers, wanted):
    client = client_of(path, token, is_public=is_public)
    found = [client.get(route, headers=headers) for route in ("/health", "/openapi.json")]
    found += [
        client.post(route, json={"rows": NEW}, headers=headers) for route in ("/predict", "/adapt")
    ]
    assert [each.status_code for each in found] == wanted


def test_bad_input_names_its_field_and_row(path):
    client = client_of(path)
    for cell, words in (("many", "column 'x', row 1"), ([1], "rows.1.x")):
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
                assert (
                    client.get("/summary", headers={"Host": "elsewhere.example"}).status_code == 400
                )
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
