"""Commands that say what a model has learnt, and what to try next."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from polytask.cli.models import open_saved
from polytask.cli.options import AS_FOUND, File, Json, Model, Reading, Seed, TableOut, Words
from polytask.cli.output import beside, check_destination, emit, note, show
from polytask.errors import PolytaskError


def explain(
    model: Model,
    file: File,
    /,
    *,
    contrast: tuple[str, str, str] | None = None,
    slope: str | None = None,
    elasticity: str | None = None,
    solve: str | None = None,
    value: float | None = None,
    share: float | None = None,
    survival: bool = False,
    coefficients: bool = False,
    horizon: float | None = None,
    by: str | None = None,
    effects: str | None = None,
    curve: str | None = None,
    words: str | None = None,
    target: str | None = None,
    level: float = 0.9,
    report: Path | None = None,
    output: TableOut = None,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Say where the variation lies, which columns matter, and which groups differ.

    Args:
        contrast: COLUMN A B: the average difference that B makes against A.
        slope: The average change for a unit of this column.
        elasticity: The change in percent for a percent of this column.
        solve: The value of this column at which the curve reaches --value, or --share of its rise.
        survival: Write the survival curves of censored times.
        coefficients: Write every input's average effect, with its standard error and interval.
        horizon: The time to which means of censored times are restricted.
        by: A column of subgroups, for a contrast, a slope, a curve or survival.
        output: A file for the table. Of a contrast, a slope or --solve, that is each task's own.
        effects: Write the league table of this column of ids.
        curve: Write the average at each value of this column.
        words: Write the words of this text column that raise and lower the answer most.
        target: One of several targets, or the class whose probability to explain.
        level: Of the intervals.
        report: Where to write the result as one HTML page.
    """
    for path in (report, output):
        check_destination(path, model, file)
    asked = [
        *filter(None, (slope, elasticity, solve, survival, coefficients, effects, curve, words))
    ]
    if len(asked) > 1:
        raise PolytaskError(
            "Give one of --slope, --elasticity, --solve, --survival, --coefficients, --effects, "
            "--curve and --words."
        )
    if output and not (asked or contrast):
        raise PolytaskError(
            "--output is for a table, such as --effects or --curve. For a page, use --report."
        )
    from polytask.explanation.explain import explanation_of

    fitted = open_saved(model).fitted
    found = explanation_of(fitted, reading.read(file, fitted.schema.needed), level, target, horizon)
    contrasts = [found.contrast(*contrast, by=by)] if contrast else []
    record: Any = contrasts[0] if contrasts else found
    if column := slope or elasticity:
        record = found.slope(column, bool(elasticity), by)
    elif solve:
        record = found.solve(solve, value, share)
    tables = [found.effects(effects)] if effects else [found.curve(curve, by=by)] if curve else []
    tables += [found.words(words)] if words else [found.survival(by=by)] if survival else []
    tables += [found.coefficients()] if coefficients else []
    if tables:
        emit(tables, output)
    elif as_json and not asked:
        print(
            json.dumps(found.to_dict() | {"contrasts": [c.to_dict() for c in contrasts]}, indent=2)
        )
    else:
        show(record, as_json=as_json)
    if output and hasattr(record, "by_task") and not tables:
        emit([record.by_task], output)
    if report:
        found.to_html(report, contrasts)
        note(f"Wrote the report to {report}.")


def suggest(
    model: Model,
    file: File,
    /,
    *,
    n: Annotated[int, Parameter(name=["--n", "-n"])] = 1,
    goal: Literal["learn", "max", "min"] = "learn",
    seed: Seed = 0,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Pick the file's rows to measure next, for a known task or a new one.

    Args:
        n: How many rows to pick.
        goal: The rows that teach most, or those likeliest to have the highest or lowest target.
    """
    check_destination(output, model, file)
    from polytask.arguments import generator
    from polytask.serving.suggesting import suggest

    fitted = open_saved(model).fitted
    table = reading.read(file, fitted.schema.needed)
    rows = suggest(fitted, fitted.read(table), n, goal, generator(seed))
    results = {"row": [table.row_number(row) for row in rows]}
    emit([beside(table.take(rows), results, output, fitted.schema)], output)


def rank(
    model: Model,
    column: str,
    /,
    *,
    task: Annotated[Words, Parameter(name=["--task", "--for"])] = (),
    tasks: Path | None = None,
    n: Annotated[int, Parameter(name=["--n", "-n"])] = 10,
    known: Annotated[Path | None, Parameter(name="--with")] = None,
    exclude: Path | None = None,
    level: float = 0.9,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Write each task's best ids, with intervals. By default, for all the model's tasks.

    Args:
        column: The column of ids to rank, such as the items.
        task: Rank only for these tasks.
        tasks: Rank only for the tasks in this file.
        n: How many ids for each task.
        known: A file with the other columns that the model reads.
        exclude: A file of pairs to leave out, such as the training file.
        level: Of the intervals.
    """
    check_destination(output, model, *filter(None, [tasks, known, exclude]))
    from polytask.arguments import check_level
    from polytask.serving.ranking import rank

    fitted = open_saved(model).fitted
    wanted, X, barred = (
        path and reading.read(path, fitted.schema.needed) for path in (tasks, known, exclude)
    )
    found = rank(
        fitted, wanted or list(task) or None, column, n, X, barred, check_level(level, "--level")
    )
    emit([found], output)
