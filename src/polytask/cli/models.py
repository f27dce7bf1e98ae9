"""Commands that fit, use and adapt a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from polytask.cli.options import (
    AS_FOUND,
    UNSTATED,
    USUAL,
    Asked,
    File,
    Model,
    ModelOut,
    Problem,
    Reading,
    Seed,
    TableOut,
    Weight,
)
from polytask.cli.output import beside, check_destination, emit, note
from polytask.errors import PolytaskError, counted, warn
from polytask.report.text import aligned

if TYPE_CHECKING:
    from polytask.encoding.schema import Schema
    from polytask.model.fitted import Fitted
    from polytask.persistence.files import Saved
    from polytask.tables.table import Table

_ESTIMATORS = ("MultiTaskRegressor", "MultiTaskClassifier")


def check_model(path: Path, holds: str, wanted: tuple[str, ...], maker: str) -> None:
    if holds not in wanted:
        raise PolytaskError(
            f"{path} holds a {holds}, but this command needs a model from `{maker}`."
        )


def open_saved(path: Path) -> Saved:
    """Without an estimator class, since scikit-learn takes longer to import than all the rest."""
    from polytask.persistence.files import Archive

    archive = Archive.read(path)
    check_model(path, archive.estimator, _ESTIMATORS, "polytask fit")
    return archive.decode()


def open_model(path: Path) -> Any:
    from polytask.estimators.loading import load

    check_model(path, type(model := load(path)).__name__, _ESTIMATORS, "polytask fit")
    return model


def labelled(schema: Schema, file: Path, reading: Reading) -> tuple[Table, str | list[str] | None]:
    """A file of rows with targets for a fitted model, and the names of the target columns in it."""
    from polytask.tables.reading import matching

    names = schema.targets.names
    if schema.timetable.counts_rows:
        return reading.read(file, schema.needed), None
    table = reading.read(file, [*schema.needed, *names])
    if not schema.targets.wide:
        return table, names[0]
    return table, [name for name in names if matching(name, table.names)] or names


def fit(
    file: File,
    /,
    *,
    problem: Problem = UNSTATED,
    output: ModelOut,
    checkpoint: Path | None = None,
    distributed: bool = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Learn from a table of many tasks, and save the model.

    Args:
        checkpoint: A file in which to keep progress. After a kill, the same command resumes.
        distributed: Share the file's tasks among the ranks that torchrun started.
    """
    check_destination(output, file)
    from polytask.cli.problems import own_tasks, set_up
    from polytask.persistence.estimator import fitted_of
    from polytask.serving.summary import describe

    rank, n_ranks = import_module("polytask.engines.torchrun").join() if distributed else (0, 1)
    stream = reading.stream(file)
    model, table, y, weight = set_up(stream.sample if stream else file, problem, reading)
    rows = stream.select(table.names) if stream else table
    model.set_params(checkpoint=checkpoint, distributed=distributed)
    model.fit(own_tasks(rows, model.task, rank, n_ranks) if n_ranks > 1 else rows, y, weight)
    if rank == 0:
        model.set_params(verbose=False).save(output)
        print(f"Read {rows.n_rows:,} rows in {len(model.tasks_):,} tasks:")
        print(aligned(describe(fitted_of(model).schema)))
        note(f"Saved the model to {output}.")


def predict(
    model: Model,
    file: File,
    /,
    *,
    asked: Asked = USUAL,
    contributions: bool = False,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Write the file's rows with their predictions.

    Args:
        contributions: Also split each prediction into a baseline, its ids and its inputs.
    """
    check_destination(output, model, file)
    from polytask.serving.columns import prediction_columns
    from polytask.serving.notices import novelties
    from polytask.tables.writing import check_sheet_rows, ending_of

    asked.checked()
    fitted = open_saved(model).fitted
    if asked.total_by and contributions:
        raise PolytaskError(
            "--contributions are of single rows, so they do not go with --total-by."
        )
    if asked.total_by:
        table = reading.read(file, fitted.schema.needed)
        table = table if fitted.schema.timetable.spelling else fitted.read(table)
        emit([totals(fitted, table, asked, output)], output)
        return
    stream, n_rows, unseen = reading.stream(file), 0, 0
    said: set[str] = set()
    if stream and ending_of(output) == ".xlsx":  # all its rows settle a column's type
        check_sheet_rows(stream.n_rows)
        stream = None

    def answered(table: Any) -> Any:
        nonlocal n_rows, unseen
        predictive = fitted.predict(read := fitted.read(table))
        for cause, notice in novelties(predictive, read).items():
            if cause not in said:
                said.add(cause)
                warn(notice)
        n_rows, unseen = n_rows + table.n_rows, unseen + predictive.n_unseen
        results = prediction_columns(fitted.schema.targets, predictive, asked.wanted)
        if contributions:
            from polytask.explanation.contributions import contribution_columns

            results |= contribution_columns(
                fitted, fitted.read(stream.sample) if stream else read, read
            )
        return beside(table, results, output, fitted.schema)

    chunks = stream.chunks() if stream else [reading.read(file, fitted.schema.needed)]
    emit(map(answered, chunks), output)
    if unseen:
        note(
            f"note: {unseen:,} of {n_rows:,} rows belong to tasks that the model has no rows "
            "of (task_rows is 0). They get the prediction for an average task."
        )


def total_keys(fitted: Fitted, table: Table, by: Sequence[str]) -> Table:
    """Select the columns to total by. A period, such as month, stands for its first date."""
    from dataclasses import replace

    from polytask.encoding.periods import PERIODS
    from polytask.tables.reading import matching

    names, times = [], fitted.schema.timetable
    words = ([each] if matching(each, table.names) else each.split(",") for each in by)
    for word in chain.from_iterable(words):
        if not matching(word, table.names) and (period := word.strip().lower()) in PERIODS:
            if not (fitted.schema.clock and fitted.schema.clock.dates):
                raise PolytaskError(f"Totals by {period} need a model with dates in --order-by.")
            periods = replace(times, every=period)
            starts = periods.starts(periods.period(table.with_habits(fitted.schema.habits)))
            table = table.adding(word := period, starts if period == "hour" else starts.dt.date())
        names.append(table.resolve(word))
    return table.select(list(dict.fromkeys(names)))


def totals(fitted: Fitted, table: Table, asked: Asked, output: Path | None) -> Any:
    """One row for each group, in the order in which the table first has them."""
    import numpy as np
    import polars as pl

    from polytask.serving.answers import announced
    from polytask.tables.table import as_text

    targets = fitted.schema.targets
    if targets.are_classes and (
        len(targets.classes) > 2 or targets.columns[0].likelihood == "ordinal"
    ):
        raise PolytaskError("Totals are of numbers, or of a yes/no target.")
    keys = total_keys(fitted, table, asked.total_by)
    hashes = pl.DataFrame(
        {name: as_text(keys[name]).str.strip_chars() for name in keys.names}
    ).hash_rows()
    _, first, group = np.unique(hashes.to_numpy(), return_index=True, return_inverse=True)
    group, predictive = first.argsort().argsort()[group], announced(fitted, table)
    sums = predictive.totals(group, np.random.default_rng(0))
    results: dict[str, Any] = {"rows": np.bincount(group)}
    for target, mean, draws in zip(
        targets.names, predictive.mean(), sums.transpose(2, 0, 1), strict=True
    ):
        columns = {"total": np.bincount(group, mean)} | asked.wanted.columns(
            partial(np.quantile, draws, axis=0), partial(_share_at_most, draws)
        )
        results |= {f"{target}_{name}" if targets.wide else name: v for name, v in columns.items()}
    return beside(keys.take(np.sort(first)), results, output, fitted.schema)


def _share_at_most(draws: Any, value: float) -> Any:
    return (draws <= value).mean(0)


def adapt(
    model: Model,
    file: File,
    /,
    *,
    output: ModelOut,
    replace: bool = False,
    repeats: Literal["skip", "learn"] | None = None,
    force: bool = False,
    weight: Weight = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Teach a model more rows, of new tasks or known ones, with no refit.

    Args:
        replace: First discard what the file's tasks had, as when their rows were wrong.
        repeats: What to do with rows that have the same inputs as earlier ones.
        force: Learn rows that look like mistakes, such as those in another unit.
        weight: The column of the rows' weights, if it is not the one that the fit had.
    """
    check_destination(output, file)
    from polytask.persistence.files import save
    from polytask.serving.adapting import adapt
    from polytask.tables.drafts import updating

    with updating(output):
        saved = open_saved(model)
        table, y = labelled(saved.fitted.schema, file, reading)
        fitted, tasks, n_rows, n_skipped = adapt(
            saved.fitted, table, y, weight, discard=replace, repeats=repeats, force=force
        )
        save(output, saved._replace(fitted=fitted))
    known = len(saved.fitted.known_tasks.intersection(tasks))
    effect = "replace what they had" if replace else "add to what they had"
    if n_skipped >= n_rows:
        print(f"Nothing to learn: the model had all {n_skipped:,} rows already.")
    else:
        new = counted(len(tasks) - known, "new task")
        old = counted(known, "known one" if len(tasks) > known else "known task")
        kinds = " and ".join([new] * (len(tasks) > known) + [old] * (known > 0))
        print(f"Adapted on {n_rows:,} rows of {kinds}", end="")
        print(f", whose rows {effect}." if known else ".", end="")
        print(f" The model had {n_skipped:,} already." if n_skipped else "")
    note(f"Saved the model to {output}.")


def quantize(
    model: Model,
    file: File,
    /,
    *,
    codes: Annotated[int, Parameter(name=["--codes", "-k"])] = 8,
    seed: Seed = 0,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """List the rows to label first for a new task: those that stand for where tasks differ.

    Args:
        codes: How many rows to choose.
    """
    check_destination(output, model, file)
    import numpy as np

    from polytask.distances.canonical import CanonicalDistance
    from polytask.distances.quantizer import Quantizer
    from polytask.persistence.estimator import fitted_of

    fitted = open_model(model)
    table = reading.read(file, [column.name for column in fitted_of(fitted).schema.encoder.columns])
    distance = CanonicalDistance(fitted, centred=True)
    quantizer = Quantizer(codes, distance, random_state=seed).fit(table)
    results = {
        "row": [table.row_number(row) for row in quantizer.code_rows_],
        "stands_for_rows": np.bincount(quantizer.predict(table), minlength=codes),
    }
    emit([beside(quantizer.codebook_, results, output, fitted_of(fitted).schema)], output)
