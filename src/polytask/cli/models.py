"""Commands that fit, use and adapt a model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Parameter

from polytask.cli.options import AS_FOUND, File, Model, ModelOut, Problem, Reading, Seed, TableOut
from polytask.cli.output import beside, check_destination, emit, note
from polytask.errors import PolytaskError
from polytask.report.text import aligned

if TYPE_CHECKING:
    from polytask.estimators.base import MultiTaskModel

T = TypeVar("T")


def open_as(kind: type[T], path: Path, maker: str) -> T:
    from polytask.persistence.files import load

    if not isinstance(model := load(path), kind):
        raise PolytaskError(
            f"{path} holds a {type(model).__name__}, but this command needs a model from `{maker}`."
        )
    return model


def open_model(path: Path) -> MultiTaskModel:
    from polytask.estimators.base import MultiTaskModel

    return open_as(MultiTaskModel, path, "polytask fit")


def fit(
    file: File,
    /,
    *,
    problem: Problem,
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
    from polytask.cli.problems import describe, own_tasks, set_up
    from polytask.training.ranks import Ranks

    ranks, stream = Ranks.join() if distributed else Ranks(), reading.stream(file)
    model, table, y = set_up(stream.sample if stream else file, problem, reading)
    rows = stream.select(table.names) if stream else table
    model.set_params(checkpoint=checkpoint, distributed=distributed)
    model.fit(own_tasks(rows, model.task, ranks) if ranks.size > 1 else rows, y)
    if ranks.rank == 0:
        model.set_params(verbose=False).save(output)
        print(f"Read {rows.n_rows:,} rows in {len(model.tasks_):,} tasks:")
        print(aligned(describe(model._fitted.schema)))
        note(f"Saved the model to {output}.")


def predict(
    model: Model,
    file: File,
    /,
    *,
    level: float = 0.9,
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Write the file's rows with their predictions.

    Args:
        level: The share of targets that should lie between lower and upper.
    """
    check_destination(output, model, file)
    from polytask.model.intervals import check_level

    check_level(level, "--level")
    fitted = open_model(model)
    stream, n_rows, unseen = reading.stream(file), 0, 0

    def answered(table: Any) -> Any:
        nonlocal n_rows, unseen
        results, count = _results(fitted, table, level)
        n_rows, unseen = n_rows + table.n_rows, unseen + count
        return beside(table, results, output)

    chunks = stream.chunks() if stream else [reading.read(file, fitted._fitted.schema.needed)]
    emit(map(answered, chunks), output)
    if unseen:
        note(
            f"note: {unseen:,} of {n_rows:,} rows belong to tasks that the model has no rows "
            "of (task_rows is 0). They get the prediction for an average task."
        )


def _results(model: MultiTaskModel, table: Any, level: float) -> tuple[dict[str, Any], int]:
    """The columns to add, and how many rows are of unseen tasks."""
    from sklearn.base import is_classifier

    from polytask.model.chances import chances

    fitted, prediction = model._fitted, model._predict(table)
    targets = fitted.schema.targets
    each: list[dict[str, Any]] = []
    if is_classifier(model):
        for shares in chances(prediction.forecast.belief):
            names = (f"probability_{label}" for label in model.classes_)
            likeliest = model.classes_[shares.argmax(0)].tolist()
            each.append({"prediction": likeliest, **dict(zip(names, shares, strict=True))})
    else:
        limits = fitted.limits(prediction, level)
        for expected, (lower, upper) in zip(fitted.expect(prediction), limits, strict=True):
            each.append({"prediction": expected, "lower": lower, "upper": upper})
    results = {
        f"{target}_{name}" if targets.wide else name: values
        for target, own, count in zip(targets.names, each, prediction.task_rows, strict=True)
        for name, values in (own | {"task_rows": count.astype(int)}).items()
    }
    return results, int((prediction.task_rows.sum(0) == 0).sum())


def adapt(
    model: Model,
    file: File,
    /,
    *,
    output: ModelOut,
    replace: bool = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Teach a model more rows, of new tasks or known ones, with no refit.

    Args:
        replace: First discard what the file's tasks had. Use it on a cumulative export.
    """
    check_destination(output, file)
    old = open_model(model)
    from polytask.cli.problems import labelled

    fitted, data = old._read_labelled(*labelled(old, file, reading))
    data = fitted.schema.usable(data)
    old._with(fitted.adapt(data, discard=replace)).save(output)
    tasks = set(fitted.schema.batch(data.table, data).ids)
    known = len(tasks.intersection(fitted.store.ids))
    effect = "replace what they had" if replace else "add to what they had (--replace discards it)"
    print(f"Adapted on {data.table.n_rows:,} rows of {len(tasks) - known:,} new task(s)", end="")
    print(f" and {known:,} known one(s), whose rows {effect}." if known else ".")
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

    fitted = open_model(model)
    table = reading.read(file, [column.name for column in fitted._fitted.schema.encoder.columns])
    distance = CanonicalDistance(fitted, centred=True)
    quantizer = Quantizer(codes, distance, random_state=seed).fit(table)
    results = {
        "row": [table.row_number(row) for row in quantizer.code_rows_],
        "stands_for_rows": np.bincount(quantizer.predict(table), minlength=codes),
    }
    emit([beside(quantizer.codebook_, results, output)], output)
