"""Commands that judge a model: did sharing help, what can I promise, what should I collect?"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from polytask.cli.models import labelled, open_model, open_saved
from polytask.cli.options import (
    AS_FOUND,
    UNSTATED,
    File,
    Jobs,
    Json,
    Model,
    ModelOut,
    Problem,
    Reading,
    Seed,
    TableOut,
    whole_numbers,
)
from polytask.cli.output import check_destination, emit, note, show
from polytask.errors import counted

Shots = Annotated[int, Parameter(help="How many rows a new task learns from.")]
Confidence = Annotated[float, Parameter(help="The chance that the certificate holds.")]


def evaluate(
    file: File,
    /,
    *,
    problem: Problem = UNSTATED,
    report: Path | None = None,
    shots: str = "0,1,3,5,10",
    confidence: Confidence = 0.95,
    jobs: Jobs = -1,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Find out whether sharing helps, beside the baselines, on known tasks and on new ones.

    Args:
        report: Where to write the result as one HTML page.
        shots: The numbers of rows to give a new task.
    """
    check_destination(report, file)
    counts = whole_numbers("--shots", shots)
    from polytask.workers import starting

    with starting(jobs):
        from polytask.assess.evaluate import evaluate
        from polytask.cli.problems import set_up

        estimator, table, y, weight = set_up(file, problem, reading)
    result = evaluate(
        estimator,
        table,
        y,
        sample_weight=weight,
        shots=counts,
        confidence=confidence,
        n_jobs=jobs,
        random_state=problem.seed,
        verbose=True,
    )
    show(result, as_json=as_json)
    if report:
        result.to_html(report)
        note(f"Wrote the report to {report}.")


def backtest(
    file: File,
    /,
    *,
    problem: Problem = UNSTATED,
    steps: int = 12,
    origins: int = 3,
    level: float = 0.9,
    report: Path | None = None,
    output: TableOut = None,
    jobs: Jobs = -1,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Forecast the file's own last times from earlier origins, beside the naive forecasts.

    Args:
        steps: How far to forecast from each origin.
        origins: How many origins, each with a fit of its own.
        level: Of the intervals.
        report: Where to write the result as one HTML page.
        output: A file for every forecast, beside what happened.
    """
    for path in (report, output):
        check_destination(path, file)
    from polytask.workers import starting

    with starting(jobs):
        from polytask.assess.backtesting.backtest import backtest
        from polytask.cli.problems import set_up

        estimator, table, y, weight = set_up(file, problem, reading)
    result = backtest(
        estimator,
        table,
        y,
        steps,
        origins,
        level=level,
        sample_weight=weight,
        n_jobs=jobs,
        verbose=True,
    )
    show(result, as_json=as_json)
    if output:
        emit([result.rows], output)
    if report:
        result.to_html(report)
        note(f"Wrote the report to {report}.")


def compare(
    old: Path,
    new: Path,
    file: File,
    /,
    *,
    level: float = 0.95,
    output: TableOut = None,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Say whether a new model beats an old one, on a file that neither has learnt.

    Args:
        old: The model in use.
        new: The model that might replace it.
        level: Of the interval.
        output: A file for each task's losses.
    """
    check_destination(output, old, new, file)
    from polytask.arguments import check_level
    from polytask.assess.compare import comparison_of

    before, after = (open_saved(path).fitted for path in (old, new))
    result = comparison_of(
        before, after, *labelled(after.schema, file, reading), check_level(level, "--level")
    )
    show(result, as_json=as_json)
    if output:
        emit([result.by_task], output)


def certify(
    model: Model,
    file: File,
    /,
    *,
    scope: Literal["new", "known", "head"] = "new",
    shots: Shots = 3,
    confidence: Confidence = 0.95,
    method: Literal["betting", "kl", "pac_bayes", "margin"] | None = None,
    clip: float | None = None,
    seed: Seed = 0,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Bound a model's error from above, with a file that took no part in its fit.

    Args:
        scope: A new task, from held-out tasks; the known tasks, from held-out rows; or the head
            of the one new task in the file.
        method: betting or kl for new tasks, pac_bayes or margin for a head.
        clip: The size at which errors are clipped; by default, the one fixed at fit.
    """
    fitted = open_model(model)
    from polytask.assess.certify import certify
    from polytask.persistence.estimator import fitted_of

    X, y = labelled(fitted_of(fitted).schema, file, reading)
    result = certify(
        fitted, X, y, shots, confidence, scope=scope, method=method, clip=clip, random_state=seed
    )
    show(result, as_json=as_json)


def calibrate(
    model: Model,
    file: File,
    /,
    *,
    output: ModelOut,
    scope: Literal["new", "known"] = "new",
    shots: Shots = 3,
    seed: Seed = 0,
    reading: Reading = AS_FOUND,
) -> None:
    """Make a model's intervals conformal, with a file that took no part in its fit.

    Args:
        scope: For new tasks, from held-out tasks; or for the known ones, from held-out rows.
    """
    check_destination(output, file)
    from polytask.persistence.estimator import fitted_of
    from polytask.tables.drafts import updating

    with updating(output):
        old = open_model(model)
        X, y = labelled(fitted_of(old).schema, file, reading)
        new = old.calibrate(X, y, shots, scope=scope, random_state=seed)
        new.save(output)
    found = fitted_of(new).calibrator.conformal[-1]
    whom = "those tasks" if found.shots is None else f"new tasks adapted on {counted(shots, 'row')}"
    print(
        f"Calibrated on {counted(found.n_tasks, 'task')}. It applies to {whom}, at levels up to "
        f"{found.highest_level:g}."
    )
    note(f"Saved the model to {output}.")


def monitor(
    model: Model, file: File, /, *, as_json: Json = False, reading: Reading = AS_FOUND
) -> int:
    """Check a batch before adapting on it. Ends with status 1 if something needs attention.

    Errors are checked too if the file has the target.
    """
    from polytask.assess.monitoring.monitor import health_of
    from polytask.tables.reading import matching

    fitted = open_saved(model).fitted
    table, y = labelled(fitted.schema, file, reading)
    has_target = any(matching(name, table.names) for name in fitted.schema.targets.names)
    health = health_of(fitted, table, y if has_target else None)
    show(health, as_json=as_json)
    return 0 if health.ok else 1


def plan(
    file: File,
    /,
    *,
    problem: Problem = UNSTATED,
    target_error: float | None = None,
    task_cost: float = 0.0,
    row_cost: float = 1.0,
    jobs: Jobs = -1,
    as_json: Json = False,
    reading: Reading = AS_FOUND,
) -> None:
    """Estimate whether more tasks or more rows per task would lower the error more.

    Args:
        target_error: Also find the cheapest way to this error.
        task_cost: The cost of one more task, apart from its rows.
        row_cost: The cost of one more row.
    """
    from polytask.workers import starting

    with starting(jobs):
        from polytask.assess.plan import plan
        from polytask.cli.problems import set_up

        estimator, table, y, weight = set_up(file, problem, reading)
    result = plan(
        estimator,
        table,
        y,
        sample_weight=weight,
        target_error=target_error,
        task_cost=task_cost,
        row_cost=row_cost,
        n_jobs=jobs,
        random_state=problem.seed,
        verbose=True,
    )
    show(result, as_json=as_json)
