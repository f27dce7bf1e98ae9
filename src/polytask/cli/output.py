"""Results go to standard output or a file, and everything else to standard error."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polytask.errors import PolytaskError
from polytask.report.text import printable

if TYPE_CHECKING:
    import polars as pl

    from polytask.encoding.schema import Schema
    from polytask.tables.echo import Use
    from polytask.tables.table import Table

_DIGITS = 9  # in text; the rest is rounding noise


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(record: Any, *, as_json: bool) -> None:
    print(json.dumps(record.to_dict(), indent=2) if as_json else printable(str(record)))


def check_destination(path: Path | None, *inputs: Path) -> None:
    """Fail before the work rather than after it, and never write over an input."""
    if path is None:
        return
    from polytask.tables.drafts import check_writable, writing

    with writing(path):
        is_folder = path.is_dir()
    if is_folder:
        raise PolytaskError(f"Cannot write {path}: it is a folder. Name a file.")
    if not path.expanduser().parent.is_dir():
        raise PolytaskError(f"Cannot write {path}: there is no folder {path.parent}. Create it.")
    if path.is_file() and any(os.path.isfile(i) and path.samefile(i) for i in inputs):  # noqa: PTH113
        raise PolytaskError(f"{path} is an input of this command. Choose another name.")
    check_writable(path)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PolytaskError(f"Cannot create the folder {path}: {error.strerror}.") from None


def beside(
    table: Table, results: Mapping[str, Any], path: Path | None, schema: Schema | None = None
) -> pl.DataFrame:
    """The table's own columns, then the results, under names that the table does not use."""
    import polars as pl

    from polytask.errors import warn
    from polytask.tables.table import fold_name
    from polytask.tables.writing import ending_of

    columns = _echoed(replace(table, flaws={}), schema, ending := ending_of(path))  # errors too
    taken = set(map(fold_name, columns))
    for wanted, values in results.items():
        name, column = wanted, pl.Series(values)
        while fold_name(name) in taken:
            name += "_new"
        if name != wanted:
            warn(f"{table.source} already has a column {wanted!r}, so the new one is {name!r}.")
        taken.add(fold_name(name))
        is_rounded = column.dtype.is_float() and ending != ".parquet"
        columns[name] = column.round_sig_figs(_DIGITS) if is_rounded else column
    return pl.DataFrame(columns)


def _echoed(table: Table, schema: Schema | None, ending: str) -> dict[str, pl.Series]:
    from polytask.tables import echo

    if ending not in (".xlsx", ".parquet"):
        return {name: table[name] for name in table.names}
    typed = echo.for_excel if ending == ".xlsx" else echo.for_parquet
    if schema is None:
        return typed(table, {})
    return typed(table.with_habits(schema.habits), _uses(schema, table))


def _uses(schema: Schema, table: Table) -> dict[str, Use]:
    """What the model takes each column for, under the table's own names."""
    from polytask.encoding.features.columns import DateColumn, NumberColumn
    from polytask.tables.table import fold_name

    kinds: dict[type, Use] = {NumberColumn: "number", DateColumn: "date"}
    uses = {column.name: kinds.get(type(column), "name") for column in schema.encoder.columns}
    uses |= {
        column.name: "name" if column.classes else "number" for column in schema.targets.columns
    }
    if schema.exposure:
        uses[schema.exposure] = "number"
    if schema.timetable.spelling:
        uses |= dict.fromkeys(
            schema.timetable.columns, "name" if "." in schema.timetable.spelling else "number"
        )
    elif schema.clock:
        uses[schema.clock.name] = "date" if schema.clock.contents == "date" else "number"
    for name in (*schema.task, *schema.ids):
        uses[name] = "name"
    if not schema.named and len(schema.names) == len(table.names):
        return {b: uses[a] for a, b in zip(schema.names, table.names, strict=True) if a in uses}
    uses = {fold_name(name): use for name, use in uses.items()} | uses
    return {n: use for n in table.names if (use := uses.get(n) or uses.get(fold_name(n)))}


def emit(parts: Iterable[pl.DataFrame], path: Path | None) -> None:
    from polytask.tables.writing import write_csv, write_table

    if path is None:
        write_csv(map(_for_terminal, parts) if sys.stdout.isatty() else parts, sys.stdout.buffer)
    else:
        write_table(parts, path)
        note(f"Wrote {path}.")


def _for_terminal(frame: pl.DataFrame) -> pl.DataFrame:
    """A pipe gets the exact text, but a terminal would obey its escape codes."""
    import polars as pl

    from polytask.tables.table import as_text

    def shown(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric():
            return column
        return pl.Series([cell and printable(cell) for cell in as_text(column)], dtype=pl.String)

    return pl.DataFrame({printable(column.name): shown(column) for column in frame})
