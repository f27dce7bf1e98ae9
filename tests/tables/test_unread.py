"""Things that lead to rows, but are no table."""

import io
import sqlite3
from contextlib import closing

import pandas as pd
import polars as pl
import pytest

from polytask import MultiTaskRegressor, PolytaskError
from polytask.tables.frames import as_table, as_target_table, in_memory
from samples import base_table

FORMS = {
    "cursor": lambda database: database.execute("select 1"),
    "connection": lambda database: database,
    "generator": lambda _: (row for row in [("a", 1)]),
    "zip": lambda _: zip("a", [1], strict=True),
    "open file": lambda _: io.StringIO("a,b\n1,2\n"),
    "chunks": lambda _: pd.read_csv(io.StringIO("a,b\n1,2\n"), chunksize=1),
}


@pytest.mark.parametrize("use", [as_table, as_target_table, in_memory])
@pytest.mark.parametrize("form", FORMS)
def test_the_message_says_to_read_it_into_a_frame(form, use):
    with (
        closing(sqlite3.connect(":memory:")) as database,
        pytest.raises(PolytaskError, match="Read it into a dataframe"),
    ):
        use(FORMS[form](database))


def test_a_lazy_y_is_refused():
    table = pl.from_pandas(base_table())
    y = table.lazy().group_by("task", "x").agg(pl.first("y")).select("y")
    with pytest.raises(PolytaskError, match=r"lazy frame.*name of the target's column"):
        MultiTaskRegressor("task", trunk="linear").fit(table.drop("y"), y)
