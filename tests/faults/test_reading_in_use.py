"""What the reader settles holds from the fit to the prediction."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polytask
from polytask import MultiTaskRegressor, PolytaskWarning
from polytask.fewshot.features import TableFeatures
from polytask.tables.frames import as_table
from samples import base_table


def linear():
    return MultiTaskRegressor("task", trunk="linear", random_state=0)


def test_a_saved_model_reads_one_birth_date_as_it_read_them_all(tmp_path):
    years = np.tile(np.arange(1932, 1992, 6), 30)
    table = base_table().assign(born=[f"25/12/{year % 100}" for year in years])
    table["y"] += (years - 1960) / 10
    linear().fit(table, "y").save(tmp_path / "m")
    in_full = table.assign(born=[f"{year}-12-25" for year in years])
    expected = linear().fit(in_full, "y").predict(in_full[:1])
    assert_allclose(polytask.load(tmp_path / "m").predict(table[:1]), expected)
    features = TableFeatures.fit(as_table(table[["born"]]))
    assert_array_equal(features(table[:1]), features(in_full[:1]))


@pytest.mark.parametrize("form", ["frame", "file"])
def test_a_total_is_left_out_of_fit_adapt_and_evaluate(form, tmp_path):
    def totalled(rows):
        rows = pd.concat([rows, pd.DataFrame([{"task": "Total", "y": rows["y"].sum()}])])
        rows.to_parquet(tmp_path / "t", index=False)
        return rows if form == "frame" else tmp_path / "t"

    old, new = base_table()[:200], base_table()[200:]
    with pytest.warns(PolytaskWarning, match="1 row.* of totals"):
        model = linear().fit(totalled(old), "y")
    with pytest.warns(PolytaskWarning, match="1 row.* of totals"):
        model = model.adapt(totalled(new), "y")
    assert_allclose(model.predict(new), linear().fit(old, "y").adapt(new, "y").predict(new))
    assert "Total" not in model.tasks_
    with pytest.warns(PolytaskWarning, match="1 row.* of totals"):
        polytask.evaluate(linear(), totalled(old[:60]), "y")


def test_an_error_cell_in_an_unused_column_is_passed_through(run):
    base_table().assign(note="#REF!").to_excel("t.xlsx", index=False, engine="openpyxl")
    assert openpyxl.load_workbook("t.xlsx").active["D2"].data_type == "e"
    fit = "fit t.xlsx --task task --target y --trunk linear -o m"
    assert "cell D2" in run(fit, status=2)[1]
    run(f"{fit} --drop note")
    assert "#REF!" in run("predict m t.xlsx")[0]
