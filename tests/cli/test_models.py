import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polytask
from samples import curve_tasks, grid, yes_no_tasks

FIT = "fit t.csv --task task --trunk linear -o m --target"


def frame(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, dtype={"task": str})


@pytest.fixture
def saved(run, model, curves):
    model.save("m")
    curves.to_csv("t.csv", index=False)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from polytask.cli import main; main(['--help']);"
        "assert not {'torch', 'sklearn', 'polars', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_fit_says_how_it_read_each_column_and_matches_python(run, curves):
    curves.assign(note=1).to_csv("t.csv", index=False)
    out, _ = run(f"{FIT} Y --drop note")
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "Read 480 rows in 40 tasks:",
        "task task",
        "y target: numbers (--likelihood gaussian)",
        "x number",
    ]
    expected = polytask.MultiTaskRegressor("task", trunk="linear", random_state=0).fit(curves, "y")
    assert_allclose(polytask.load("m").predict(curves), expected.predict(curves))


def test_predict_keeps_the_input_and_counts_unseen_tasks_once(run, saved, model):
    rows = pd.DataFrame({"x": [0.5, 1, 2, 0], "task": ["t1", "007", "=1+1", "t2"], "lower": "k"})
    rows.to_csv("new.csv", index=False)
    out, err = run("predict m new.csv --level 0.5")
    result = frame(out)
    assert list(result)[3:] == ["prediction", "lower_new", "upper", "task_rows"]
    assert result["task"].tolist() == ["t1", "007", "'=1+1", "t2"]
    assert result["task_rows"].tolist() == [12, 0, 0, 12]
    assert_allclose(result[["lower_new", "upper"]], model.predict_interval(rows, 0.5), rtol=1e-7)
    assert err.count("2 of 4 rows") == 1


def test_a_european_export_on_standard_input_gives_the_same_predictions(
    run, saved, curves, monkeypatch
):
    text = curves.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    raw = f"Monthly export\r\n\r\n{text}".encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
    messy, clean = (frame(run(f"predict m {file}")[0])["prediction"] for file in ("-", "t.csv"))
    assert messy.equals(clean)


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.tsv.gz"])
def test_its_own_output_reads_back(run, saved, name):
    run(f"predict m t.csv -o {name}")
    again = frame(run(f"predict m {name}")[0])
    assert_allclose(again["prediction_new"], again["prediction"], rtol=1e-7)


def test_adapt_says_whether_it_added_or_replaced(run, saved, curves):
    pd.concat([curve_tasks(1, 2, seed=1), curve_tasks(1, 3, prefix="new")]).to_csv(
        "more.csv", index=False
    )
    assert "1 new task and 1 known one, whose rows add" in run("adapt m more.csv -o a")[0]
    assert "replace what they had" in run("adapt m more.csv --replace -o b")[0]
    assert [polytask.load(name).task_rows(curves)[0] for name in "mab"] == [12, 14, 2]


@pytest.mark.parametrize(
    ("draw", "options", "kind"),
    [
        (lambda rng: rng.integers(1, 6, 200), "", "gaussian"),
        (lambda rng: rng.integers(2, size=200), "", "bernoulli"),
        (lambda rng: rng.choice(["a", "b", "c"], 200), "", "categorical"),
        (lambda rng: rng.geometric(0.3, 200) - 1, "", "negative_binomial"),
        (lambda rng: rng.integers(1, 4, 200), "--likelihood categorical", "categorical"),
        (lambda rng: rng.integers(5, 9, 200), "--likelihood y=poisson", "poisson"),
    ],
)
def test_the_kind_of_target_is_guessed_or_given(run, draw, options, kind):
    table, _, rng = grid(10, 20)
    table.assign(y=draw(rng)).to_csv("t.csv", index=False)
    assert f"(--likelihood {kind})" in run(f"{FIT} y {options}")[0]


def test_a_classifier_writes_probabilities(run):
    yes_no_tasks(10, 20).to_csv("t.csv", index=False)
    run(f"{FIT} y")
    result = frame(run("predict m t.csv")[0])
    assert list(result)[3:] == ["prediction", "probability_no", "probability_yes", "task_rows"]
    assert (result["prediction"] == np.where(result["probability_yes"] > 0.5, "yes", "no")).all()


def test_a_pattern_names_wide_targets_of_mixed_kinds(run):
    table = curve_tasks(1, 60).drop(columns="task").rename(columns={"y": "y_size"})
    table.assign(y_big=table["y_size"] > 0).to_csv("t.csv", index=False)
    assert "60 rows in 2 tasks" in run("fit t.csv --target y_* --trunk linear -o m")[0]
    result = frame(run("predict m t.csv")[0])
    assert result["y_big_prediction"].between(0, 1).all()
    assert (result["y_size_lower"] < result["y_size_upper"]).all()
    assert "120 rows of 2 known tasks" in run("adapt m t.csv --replace -o m")[0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --task a --target b -o n", "Cannot read absent.csv"),
        ("fit t.csv --task tusk --target y -o n", "Did you mean 'task'?"),
        ("fit t.csv --target y -o n", "with --task"),
        ("fit t.csv --task task --target task -o n", "another role"),
        ("fit t.csv --task task --target y -o t.csv", "is an input"),
        ("fit t.csv --task task --target y -o no/where", "there is no folder"),
        ("fit t.csv --task task --target y --likelihood normal -o n", "--likelihood takes"),
        ("fit t.csv --task task -o n", "--target"),
        ("fit stray.csv --task task --target y -o n", "stray.csv, column 'x', row 7: 'about 2'"),
        ("predict t.csv t.csv", "not a polytask model"),
        ("predict m t.csv --level 90", "--level must be between"),
        ("adapt m m -o n", "--encoding"),
    ],
)
def test_bad_input_gets_one_message_and_status_two(run, saved, curves, command, message):
    curves.assign(x=curves["x"].astype(str).mask(curves.index == 5, "about 2")).to_csv(
        "stray.csv", index=False
    )
    out, err = run(command, status=2)
    assert not out
    assert message in err
    assert len(err.splitlines()) == 1
