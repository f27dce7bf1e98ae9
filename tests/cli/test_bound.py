import json

import pytest

NETWORKS = "--trunk 10-3-2 --head 2-2-1"


def test_rows_per_task_fall_with_the_number_of_tasks(run):
    found = json.loads(run(f"bound rows {NETWORKS} --tasks 1,21 --json")[0])
    assert found[0]["value"] > 5 * found[1]["value"]
    assert 1.1e6 < found[1]["value"] <= 1_190_463  # which an even split of the scale needs
    assert f"{found[1]['value']:,}" in run(f"bound rows {NETWORKS} --tasks 21")[0]


def test_the_sizes_for_transfer_guarantee_the_accuracy_asked_for(run):
    found = json.loads(run(f"bound transfer {NETWORKS} --json")[0])
    sizes = f"--tasks {found['tasks']['value']} --rows {found['rows_per_task']['value']}"
    alpha = json.loads(run(f"bound accuracy {NETWORKS} {sizes} --transfer --json")[0])["value"]
    assert alpha == pytest.approx(0.1, rel=1e-4)
    assert "vacuous" in run(f"bound accuracy {NETWORKS} --tasks 21 --rows 21")[0]


def test_the_other_questions(run):
    assert "0.188829" in run("bound held-out --mean 0.1 --n 100")[0]
    assert ": 185\n" in run("bound distance --inputs 2 --accuracy 0.1")[0]  # 50 ln 40 is 184.4


@pytest.mark.parametrize(
    ("options", "message"),
    [("--trunk 10-3 --head 2-1", "trunk's last"), ("--trunk a --head 2-1", "--trunk takes")],
)
def test_bad_widths_get_one_message(run, options, message):
    assert message in run(f"bound rows {options}", status=2)[1]
