"""Tables as people really keep them."""

import datetime as dt
import decimal
import gzip
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import PolytaskError, PolytaskWarning
from polytask.tables import limits, streams
from polytask.tables.dates import read_days
from polytask.tables.frames import as_table
from polytask.tables.reading import read_table
from samples import base_model, base_table, rmse

FIT = "--task task --target y --trunk linear -o m"


def linear(table, **options):
    return base_model(table, trunk="linear", **options)


def moment(cell):
    days = read_days(as_table({"t": [cell]}), "t")[0]
    return str(dt.datetime(1970, 1, 1) + dt.timedelta(seconds=round(86_400 * days)))


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        *[(cell, "2018-04-01 00:00:00") for cell in ("2018Q2", "2018-q2", "Q2 2018", "2018M04")],
        *[(cell, "2018-04-01 00:00:00") for cell in ("Apr-18", "April '18", "2018 Apr")],
        ("2018H2", "2018-07-01 00:00:00"),
        ("2018-W02", "2018-01-08 00:00:00"),
        ("2024-05-06 10:00 GMT+0200", "2024-05-06 08:00:00"),
        ("Mon May 06 2024 10:00:00 GMT+0200 (Central European Summer Time)", "2024-05-06 08:00:00"),
        ("2024-05-06 10:00 UTC-3", "2024-05-06 13:00:00"),
        ("2024-05-06 10:00 GMT", "2024-05-06 10:00:00"),
        ("2024-05-06 10:00 CEST", "2024-05-06 08:00:00"),
        ("25/12/55", "1955-12-25 00:00:00"),
        ("25/12/69", "1969-12-25 00:00:00"),
    ],
)
def test_periods_offsets_and_short_years(cell, utc):
    assert moment(cell) == utc


def test_an_ambiguous_zone_gets_a_message():
    with pytest.raises(PolytaskError, match=r"zone IST.*\+02:00"):
        moment("2024-05-06 10:00 IST")


@pytest.mark.parametrize("form", ["frame", "text", "parquet"])
@pytest.mark.parametrize("frequency", ["Q", "M", "W"])
def test_periods_are_dates_whose_trend_goes_on(frequency, form, tmp_path):
    periods = pd.period_range("2018-01-01", periods=22, freq=frequency)
    table = pd.DataFrame(
        {"task": list("ab") * 22, "when": periods.repeat(2), "y": np.arange(44) // 2}
    )
    table = table.astype({"when": str}) if form == "text" else table
    table[:40].to_parquet(tmp_path / "t.parquet")
    model = linear(tmp_path / "t.parquet" if form == "parquet" else table[:40], order_by="when")
    assert model.predict(table[40:]) == pytest.approx(table["y"][40:], abs=0.2)


def daily(start, days):
    times = pd.date_range(start, periods=24 * days, freq="h", tz="Europe/Berlin")
    return pd.DataFrame({"task": "a", "t": times, "y": np.sin(times.hour * np.pi / 12)})


@pytest.mark.parametrize("at_fit", [lambda t: t, lambda t: t.astype({"t": str}), pl.from_pandas])
@pytest.mark.usefixtures("short_searches")
def test_the_time_of_day_is_local_across_summer_time(at_fit):
    model, summer = linear(at_fit(daily("2024-03-01", 29)), order_by="t"), daily("2024-04-01", 3)
    for rows in (
        summer,
        summer.astype({"t": str}),
        summer.assign(t=summer["t"].dt.tz_localize(None)),
    ):
        assert rmse(model, rows) < 0.02


def test_a_model_remembers_its_zone_and_writes_zones_back(run):
    linear(daily("2024-03-01", 40), order_by="t").save("m")
    summer = daily("2024-04-10", 1)
    assert rmse(polytask.load("m"), summer.assign(t=summer["t"].dt.tz_convert("UTC"))) < 0.02
    summer.to_parquet("t.parquet")
    assert "2024-04-10T00:00:00+02:00" in run("predict m t.parquet")[0]


@pytest.mark.parametrize("streamed", [False, True])
def test_parquet_times_at_a_fixed_offset(run, streamed, monkeypatch):
    monkeypatch.setattr(streams, "SHARD_ROWS", 100 if streamed else 1000)
    table = daily("2024-01-01", 9)
    table["t"] = table["t"].dt.tz_convert(dt.timezone(dt.timedelta(hours=5.5)))
    table.to_parquet("t.parquet")
    run(f"fit t.parquet {FIT}")
    assert "2024-01-01T04:30:00+05:30" in run("predict m t.parquet")[0]
    assert rmse(polytask.load("m"), table) < 0.02
    assert_allclose(*map(polytask.load("m").predict, (table, pa.Table.from_pandas(table))))


def test_a_model_remembers_its_date_order_and_decimal_mark(run):
    table = base_table().assign(day=pd.date_range("2024-01-01", periods=300))
    table["y"] += table["day"].dt.month / 5
    style = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    table.to_csv("t.csv", **style)
    run(f"fit t.csv {FIT}")
    unclear = table[[i in (33, 64) for i in range(300)]].assign(x=[1.125, 2.375]).drop(columns="y")
    unclear.to_csv("new.csv", **style)
    model = polytask.load("m")
    assert_array_equal(model.predict("new.csv"), model.predict(unclear))
    proven = unclear.assign(day=pd.to_datetime(["2024-02-13", "2024-03-05"]), x=1.5)
    proven.to_csv("new.csv", date_format="%m/%d/%Y", index=False)
    assert_array_equal(model.predict("new.csv"), model.predict(proven))


@pytest.mark.parametrize(("at_fit", "later"), [("3", "3.0"), ("3.0", "3")])
def test_a_level_and_an_id_match_by_value(at_fit, later):
    table = base_table().assign(task=np.repeat([at_fit, "x"], 150), code=[at_fit, "b"] * 150)
    model = linear(table)
    assert_array_equal(*(model.predict(table[:1].assign(code=own)) for own in (at_fit, later)))
    assert model.predict(table[:1].assign(task=later)) == model.predict(table[:1])
    assert model.adapt(table[:1].assign(task=later, x=5.5), "y").tasks_ == model.tasks_


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("ids", "seventh"),
    [
        (pa.array([bytes([128 + i]) for i in range(30)]), "0x87"),
        (pa.array([uuid.UUID(int=i).bytes for i in range(30)], pa.uuid()), str(uuid.UUID(int=7))),
        (pa.array([decimal.Decimal(i) for i in range(30)], pa.decimal128(20, 10)), "7"),
    ],
)
def test_parquet_ids_stay_distinct(ids, seventh, streamed, run, monkeypatch):
    monkeypatch.setattr(streams, "SHARD_ROWS", 100 if streamed else 1000)
    table = pa.Table.from_pandas(base_table()).set_column(0, "task", ids.take(np.arange(300) // 10))
    pq.write_table(table, "t.parquet")
    assert "in 30 tasks" in run(f"fit t.parquet {FIT}")[0]
    assert seventh in polytask.load("m").tasks_


def workbook(path, fill):
    with xlsxwriter.Workbook(path) as book:
        hidden, sheet = book.add_worksheet("old"), book.add_worksheet("new")
        sheet.activate()
        hidden.hide()
        hidden.write_column(0, 0, ["task", "stale"])
        hidden.write_row(0, 1, ["x", "y"])
        for i, row in enumerate([("task", "x", "y"), *base_table().to_numpy()]):
            sheet.write_row(i, 0, row)
        fill(sheet)


def test_a_hidden_sheet_is_passed_over_and_an_error_cell_is_named(run):
    workbook("t.xlsx", lambda sheet: None)
    assert "300 rows" in run(f"fit t.xlsx {FIT}")[0]
    assert read_table("t.xlsx", sheet="old")["task"].to_list() == ["stale"]
    workbook("t.xlsx", lambda sheet: sheet.write_formula("B5", "=1/0", None, "#DIV/0!"))
    assert "column 'x', row 5: '#DIV/0!'" in run(f"fit t.xlsx {FIT}", status=2)[1]


@pytest.mark.parametrize("place", ["Z1048576", "ZZ1048576"])
@pytest.mark.usefixtures("short_searches")
def test_a_stray_cell_changes_nothing(place, run):
    workbook("clean.xlsx", lambda sheet: None)
    workbook("t.xlsx", lambda sheet: sheet.write(place, "oops"))
    run(f"fit clean.xlsx {FIT}")
    expected = polytask.load("m").predict("clean.xlsx")
    assert "row 1048576" in run(f"fit t.xlsx {FIT}")[1]
    assert_array_equal(polytask.load("m").predict("clean.xlsx"), expected)


def test_what_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 100_000)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1,2\n" * 2_000_000))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", b" " * 200_000)
    for name in ("t.gz", "t.xlsx"):
        with pytest.raises(PolytaskError, match="the limit is 100,000"):
            read_table(tmp_path / name)


def test_a_workbook_keeps_ids_as_text_and_numbers_and_dates_as_such(run):
    linear(base_table()).save("m")
    row = {"task": "t1", "x": "3.14159265358979", "card": 1234567890123456, "day": "2024-05-06"}
    pd.DataFrame([row]).to_csv("t.csv", index=False)
    typed = row | {"day": dt.date(2024, 5, 6)}
    extended = pa.Table.from_pylist([typed]).append_column("j", pa.array(["{}"], pa.json_()))
    pq.write_table(extended, "t.parquet")
    for name in ("t.csv", "t.parquet"):
        run(f"predict m {name} -o out.xlsx")
        cells = list(openpyxl.load_workbook("out.xlsx").active.values)[1]
        assert cells[1:4] == (3.14159265358979, "1234567890123456", dt.datetime(2024, 5, 6))
    assert cells[4] == "{}"


def test_a_pandas_index_is_pointed_to():
    table = base_table()
    with pytest.raises(PolytaskError, match=r"no column 'task'.*reset_index"):
        linear(table.set_index("task"))
    with pytest.warns(PolytaskWarning, match="index holds 'x'"):
        linear(table.set_index("x"))


def test_columns_parted_by_spaces(run):
    base_table().to_csv("t.txt", sep=" ", index=False)
    assert "--separator" in run(f"fit t.txt {FIT}", status=2)[1]
    assert "300 rows" in run(f"fit t.txt {FIT} --separator space")[0]


def test_dicts_are_tables():
    model, rows = linear(base_table()), base_table()[:3]
    for form in (rows.to_dict("list"), rows.to_dict("records"), rows.to_dict("series")):
        assert_array_equal(model.predict(form), model.predict(rows))
    assert_allclose(model.predict(rows.to_dict("records")[0]), model.predict(rows)[:1])
    with pytest.raises(PolytaskError, match="differ in length"):
        model.predict({"task": ["t1"], "x": [1, 2]})


@pytest.mark.parametrize("column", ["task", "side"])
def test_a_huge_name_is_refused_before_the_fit(column):
    table = base_table().assign(side="north")
    table.loc[4, column] = "x" * 10_001
    with pytest.raises(PolytaskError, match=f"'{column}', row 4.*limit is 10,000"):
        linear(table)


def test_an_escape_code_is_shown_as_text(run):
    base_table().rename(columns={"x": "x\x1b[2J"}).to_csv("t.csv", index=False)
    out, _ = run(f"fit t.csv {FIT}")
    assert "x\\x1b[2J" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("slip", ["LEEDS", "Leeds.", "\uff2ceeds"])
def test_an_id_that_may_be_a_slip_is_noted_and_kept_apart(slip):
    table = base_table(n_tasks=4).replace({"task": {"t0": "Leeds", "t1": slip}})
    with pytest.warns(PolytaskWarning, match="differ only in letter case") as caught:
        model = polytask.MultiTaskRegressor("task", trunk="linear").fit(table, "y")
    assert repr(slip) in str(caught[0].message)
    assert len(model.tasks_) == 4
