"""Further columns for rows that the model has made up, from a table of the user's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.tables.ids import read_ids
from polytask.tables.numbers import by_value
from polytask.tables.reading import matching
from polytask.tables.table import Table, cell_text, fold_text, listing


def joined(
    rows: Table,
    known: Table,
    names: Sequence[str],
    readers: Mapping[str, Callable[[Table], Any]] | None = None,
) -> Table:
    """Join columns of `known`, by whichever of the rows' columns it has.

    A key with no reader is an id.
    """
    shared = [name for name in rows.names if matching(name, known.names)]

    def key(source: Table, name: str, spell: Callable[[str], str]) -> pl.Series:
        if readers and name in readers:
            return pl.Series(readers[name](source))
        ids, code = read_ids(source, [name], may_be_empty=True)
        return pl.Series(list(map(spell, ids)), dtype=pl.String).gather(code)

    def lookup(spell: Callable[[str], str]) -> pl.DataFrame:
        wanted, given = (
            pl.DataFrame({"all": np.zeros(source.n_rows)}).with_columns(
                key(source, name, spell).alias(f"key {i}") for i, name in enumerate(shared)
            )
            for source in (rows, known)
        )
        cells = pl.DataFrame([known[name].alias(str(i)) for i, name in enumerate(names)])
        given = given.with_row_index("row").with_columns(cells=cells.hash_rows())
        found = given.group_by(wanted.columns).agg(pl.first("row"), values=pl.n_unique("cells"))
        return wanted.join(found, wanted.columns, "left", maintain_order="left")

    if (found := lookup(str))["row"].has_nulls():
        found = lookup(lambda cell: fold_text(by_value(cell)))
    if (is_bad := found["values"].fill_null(0) != 1).any():
        at = int(is_bad.arg_true()[0])
        problem = "different values" if found["values"][at] else "no row"
        place = ", ".join(cell_text(rows[name][at]) or "" for name in rows.names)
        raise PolytaskError(
            f"{known.source} has {problem} for {place}, so {listing(names)} is unknown there. "
            "Correct it, or ask for fewer rows."
        )
    # Still the file's rows, so that an error names the file.
    table = known.select(names).take(found["row"].to_numpy().astype(np.intp))
    columns = [*(rows[name] for name in rows.names), *(table[name] for name in names)]
    return replace(table, names=(*rows.names, *names), fetch=columns.__getitem__).spelt_like(known)
