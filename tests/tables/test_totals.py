"""Rows that add up other rows."""

import numpy as np
import pandas as pd
import pytest

from polytask import PolytaskWarning
from polytask.tables.frames import as_table
from polytask.tables.reading import read_table
from polytask.tables.totals import without_totals
from samples import base_table

BASE = base_table(n_tasks=6)


def total(rows, label, **cells):
    return pd.DataFrame([{"task": label, "y": rows["y"].sum(), **cells}])


def subtotalled(label):
    groups = (own for _, own in BASE.groupby("task", sort=False))
    return pd.concat([part for own in groups for part in (own, total(own, label(own)))])


@pytest.fixture(params=["csv", "german", "xlsx", "parquet"])
def read(request, tmp_path):
    def read(table):
        path = tmp_path / f"t.{request.param}"
        if request.param == "xlsx":
            table.to_excel(path, index=False)
        elif request.param == "parquet":
            table.to_parquet(path, index=False)
        else:
            style = {"sep": ";", "decimal": ",", "float_format": "%.2f"}
            table.to_csv(path, index=False, **(style if request.param == "german" else {}))
        return read_table(path, ["task", "y"])["task"].to_list()

    return read


WITH_TOTALS = {
    **{
        f"last {label}": pd.concat([BASE, total(BASE, label)])
        for label in ("Total", "GRAND TOTAL:", "Итого", "合计", "Jumla", "All stores", None)
    },
    "both summed": pd.concat([BASE, total(BASE, "All", x=BASE["x"].sum())]),
    "beside a mean": pd.concat([BASE, total(BASE, "All", x=BASE["x"].mean())]),
    "an average": pd.concat([BASE, total(BASE, "Average", x=BASE["x"].mean(), y=BASE["y"].mean())]),
    "first": pd.concat([total(BASE, "All"), BASE]),
    "subtotals": subtotalled(lambda _: "Subtotal"),
    "unnamed subtotals": subtotalled(lambda _: None),
    "subtotals under the task's id": subtotalled(lambda own: own["task"].iloc[0]),
    **{
        f"{word} and {grand}": pd.concat(
            [
                subtotalled(lambda own, word=word: f"{own['task'].iloc[0]} {word}"),
                total(BASE, grand),
            ]
        )
        for word, grand in [("Total", "Grand Total"), ("Jumla", "Jumla Kuu"), ("Jumla", "Yote")]
    },
}


@pytest.mark.parametrize("form", WITH_TOTALS)
def test_sums_are_left_out_with_a_note(read, form):
    table = WITH_TOTALS[form]
    with pytest.warns(PolytaskWarning, match=rf"left out {len(table) - len(BASE)} row\(s\) of tot"):
        assert read(table) == BASE["task"].tolist()


def test_a_total_of_a_few_counts_above_a_footnote(tmp_path):
    (tmp_path / "t.csv").write_text("id,y\n1,1\n2,2\ntotal,3\nSource: ours,\n")
    with pytest.warns(PolytaskWarning, match="first row 4"):
        assert read_table(tmp_path / "t.csv").row_numbers.tolist() == [2, 3, 5]


WITHOUT = {
    "a firm called Total": BASE.replace({"task": {"t5": "Total"}}),
    "with one row": pd.concat([BASE, total(BASE[:1], "Total")]),
    "nearly the sum": pd.concat([BASE, total(BASE[1:], "Total")]),
    "all zeros": pd.DataFrame({"task": ["a", "b", "Total"], "y": 0}),
    "round numbers": pd.DataFrame({"task": list("abcde"), "y": [100, 200, 300, 400, 1000]}),
    "doses": pd.DataFrame({"task": ["low", "mid", "high"] * 20, "y": [1.5, 3, 4.5] * 20}),
    "pairs": pd.DataFrame({"task": ["partial", "total"] * 10, "y": BASE["y"][:10].repeat(2)}),
}


@pytest.mark.parametrize("form", WITHOUT)
def test_what_is_not_proven_a_sum_stays(read, form):
    assert read(WITHOUT[form]) == WITHOUT[form]["task"].tolist()


def test_small_honest_tables_lose_no_row():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n_rows, rate = rng.integers(3, 12), rng.choice([0.3, 1, 5])
        columns = {name: rng.poisson(rate, n_rows) for name in "xyz"}
        table = as_table({"task": [f"t{i}" for i in range(n_rows)], **columns})
        assert len(without_totals(table)) == n_rows
