import json
from pathlib import Path

import polytask
from samples import curve_tasks

PROBLEM = "t.csv --task task --target y --trunk linear --jobs 1"


def test_evaluate_prints_json_and_writes_the_report(run):
    curve_tasks(8, 8).to_csv("t.csv", index=False)
    summary = json.loads(run(f"evaluate {PROBLEM} --shots 2 --json --report r.html")[0])
    assert {row["shots"] for row in summary["scores"]} == {None, 2}
    assert summary["verdict"].partition(".")[0] in Path("r.html").read_text(encoding="utf-8")
    assert "is an input" in run(f"evaluate {PROBLEM} --report t.csv", status=2)[1]


def test_plan_says_that_a_target_below_the_noise_is_out_of_reach(run):
    curve_tasks(8, 12, noise=3).to_csv("t.csv", index=False)
    assert "looks out of reach" in run(f"plan {PROBLEM} --target-error 0.01")[0]


def test_certify_and_calibrate_match_python(run, model):
    held = curve_tasks(19, 6, seed=1, prefix="new")
    model.save("m")
    held.to_parquet("held.parquet")
    found = json.loads(run("certify m held.parquet --shots 2 --json")[0])
    assert found == polytask.certify(model, held, "y", shots=2).to_dict()
    assert "3 rows, at levels up to 0.95" in run("calibrate m held.parquet -o m2")[0]
    assert polytask.load("m2")._fitted.calibrator.conformal[0].n_tasks == 19
