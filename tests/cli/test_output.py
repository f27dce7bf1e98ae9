"""What the commands write means what their input meant, and no id can damage it."""

import base64
import datetime as dt
import io
import re
import sys
import zipfile
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import polytask
from polytask.tables import streams
from samples import base_model, base_table

FIT = "--task task --target y --trunk linear -o m"
ENDINGS = pytest.mark.parametrize("out", ["p.xlsx", "p.parquet"])
NASTY = "\x1b[2J\x07\x9b\uffff"


def written(name):
    if name.endswith(".parquet"):
        return pl.read_parquet(name).to_dict(as_series=False)
    columns = zip(*openpyxl.load_workbook(name).active.values, strict=True)
    return {title: cells for title, *cells in columns}


@pytest.fixture(scope="module")
def plain():
    return base_model(base_table(n_tasks=4), trunk="linear")


@ENDINGS
def test_ids_and_classes_stay_apart_in_every_command(run, out):
    table = base_table(n_tasks=2).assign(task=np.repeat(["1.1", "1.10"], 10), t=[*range(10)] * 2)
    table.drop(columns="x").to_csv("t.csv", index=False)
    run(f"fit t.csv {FIT} --order-by t")
    for command, column in {
        "predict m t.csv": "task",
        "predict m t.csv --total-by task": "task",
        "forecast m --steps 1": "task",
        "suggest m t.csv -n 20": "task",
        "explain m t.csv --effects task": "id",
    }.items():
        run(f"{command} -o {out}")
        assert set(written(out)[column]) == {"1.1", "1.10"}, command
    Path("one.csv").write_text("task,t\n1.10,11\n")
    run(f"predict m one.csv -o {out}")
    assert written(out)["task"] == ["1.10"]


@ENDINGS
def test_a_german_table_keeps_its_numbers_and_dates(run, out):
    table = base_table(n_tasks=4).assign(x=lambda rows: 1000 * rows["x"])
    table.to_csv("t.csv", index=False, sep=";", decimal=",")
    run(f"fit t.csv {FIT}")
    Path("new.csv").write_text("task;x;cost;day\nt1;3.200;1.500;03.04.2025\nt2;NA;12.000;\n")
    run(f"predict m new.csv -o {out}")
    found = written(out)
    assert (found["x"], found["cost"]) == ([3200, None], [1500, 12000])
    assert (str(found["day"][0])[:10], found["day"][1]) == ("2025-04-03", None)


@ENDINGS
def test_a_column_that_the_model_does_not_read_loses_nothing(run, plain, out):
    kept = {
        "version": ["1.1", "1.10"],
        "section": ["1.10", "2.3"],
        "twins": ["3", "3.0"],
        "zip": ["01234", "12345"],
        "card": ["1234567890123456", "1"],
        "well": ["1E5", "2E3"],
        "list": ["1,2", "3,4"],
        "unsure": ["03/04/2025", "05/06/2025"],
        "zoned": ["2025-04-03T10:00:00+02:00"] * 2,
        "country": ["NA", "DE"],
    }
    typed = {"price": ["1.50", "2.25"], "count": ["3", "-4"], "at": ["2025-04-03 10:30"] * 2}
    plain.save("m")
    pd.DataFrame({"task": "t1", "x": 1.5} | kept | typed).to_csv("t.csv", index=False)
    run(f"predict m t.csv -o {out}")
    found = written(out)
    assert {name: found[name] for name in kept} == kept
    assert (found["price"], found["count"]) == ([1.5, 2.25], [3, -4])
    assert found["at"] == [dt.datetime(2025, 4, 3, 10, 30)] * 2


@pytest.mark.parametrize("shard_rows", [2, 100])
def test_parquet_columns_keep_their_types_and_digits(run, plain, monkeypatch, shard_rows):
    monkeypatch.setattr(streams, "SHARD_ROWS", shard_rows)
    long = Decimal("12345678901.123456789")
    table = pl.DataFrame({"task": "t1", "x": 1.5, "code": [*"12345", "x"], "sum": [long] * 6})
    table.write_parquet("t.parquet")
    plain.save("m")
    for out in ("p.xlsx", "p.parquet"):
        run(f"predict m t.parquet -o {out}")
        assert written(out)["code"] == [*"12345", "x"]
    assert pl.read_parquet("p.parquet").select(table.columns).equals(table)
    assert written("p.xlsx")["sum"] == [str(long)] * 6


@pytest.fixture
def nasty(run):
    table = base_table(n_tasks=4).assign(t=[*range(10)] * 4, kind=[f"a{NASTY}", "b"] * 20)
    table["y"] += 2 * (table["kind"] == "b") * table["task"].str[1].astype(int)
    table["task"] = NASTY + table["task"]
    table.rename(columns={"x": f"x{NASTY}"}).to_csv("t.csv", index=False)
    table[["task", "t", "y"]].to_csv("series.csv", index=False)


def test_an_escape_code_leaves_a_fan_chart_and_a_workbook_valid(run, nasty):
    run(f"fit series.csv {FIT} --order-by t")
    assert "Glyph" not in run("forecast m --plot x.svg -o p.xlsx")[1]
    ElementTree.parse("x.svg")
    with zipfile.ZipFile("p.xlsx") as book:
        ElementTree.fromstring(book.read("xl/sharedStrings.xml"))


def test_an_escape_code_leaves_pages_and_their_plots_valid(run, nasty):
    said = run(f"fit t.csv {FIT}") + run("explain m t.csv --report a.html")
    said += run(f"evaluate t.csv {FIT[:-5]} --shots 3 --jobs 1 --report b.html")
    pages = [Path(name).read_text(encoding="utf-8") for name in ("a.html", "b.html")]
    assert not re.search("[\x1b\x07\x9b\uffff]", "".join([*said, *pages]))
    for page in pages:
        plots = re.findall(r"svg\+xml;base64,([\w+/=]+)", page)
        assert plots
        for plot in plots:
            ElementTree.fromstring(base64.b64decode(plot))
    found = polytask.explain(polytask.load("m"), "t.csv")
    for column in (None, "task", "kind"):
        found.plot(column).savefig(picture := io.BytesIO(), format="svg")
        ElementTree.fromstring(picture.getvalue())


def test_a_terminal_is_shown_an_escape_code_and_a_pipe_gets_it(run, nasty, monkeypatch):
    run(f"fit t.csv {FIT}")
    assert f"{NASTY}t0" in run("predict m t.csv")[0]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = run("predict m t.csv")[0]
    assert r"\x1b[2J\x07\x9b\ufffft0" in shown
    assert "\x1b" not in shown
