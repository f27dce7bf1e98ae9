"""Results go to standard output or a file, and everything else to standard error."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polytask.errors import PolytaskError
from polytask.report.text import printable

if TYPE_CHECKING:
    import polars as pl

    from polytask.tables.table import Table

_DIGITS = 9  # in text; the rest is rounding noise
# Without a leading zero, which an id needs, and within the 15 digits that Excel keeps whole.
_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[+-]\d\d)?$"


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


def beside(table: Table, results: Mapping[str, Any], path: Path | None) -> pl.DataFrame:
    """The table's own columns, then the results, under names that the table does not use."""
    import polars as pl

    from polytask.errors import warn
    from polytask.tables.table import fold_name

    columns = {name: table[name] for name in table.names}
    ending = "" if path is None else path.suffix.lower()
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


def _typed_if_lossless(column: pl.Series) -> pl.Series:
    """A spreadsheet should be able to add up or sort a column that came from a CSV file."""
    import polars as pl

    if column.dtype != pl.String or column.is_null().all():
        return column
    if column.str.contains(_PLAIN_NUMBER).all():
        return column.cast(pl.Float64)
    for shape, layout, dtype in (
        ("", "%F", pl.Date),
        (r"[ T]\d\d:\d\d:\d\d", "%F %T", pl.Datetime),
    ):
        if column.str.contains(rf"^\d{{4}}-\d\d-\d\d{shape}$").all():
            dates = column.str.replace("T", " ").str.strptime(dtype, layout, strict=False)
            return dates if dates.null_count() == column.null_count() else column
    return column


def emit(parts: Iterable[pl.DataFrame], path: Path | None) -> None:
    from polytask.tables.writing import for_one_sheet, write_csv, write_table

    if path and path.suffix.lower() == ".xlsx":
        sheet = for_one_sheet(parts)
        parts = [sheet.with_columns(map(_typed_if_lossless, sheet))]
    if path is None:
        write_csv(parts, sys.stdout.buffer)
    else:
        write_table(parts, path)
        note(f"Wrote {path}.")
