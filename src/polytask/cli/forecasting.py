"""The command that forecasts."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from polytask.cli.models import open_saved, totals
from polytask.cli.options import AS_FOUND, USUAL, Asked, Model, Reading, TableOut, Words
from polytask.cli.output import beside, check_destination, emit, note
from polytask.errors import PolytaskError, warn

if TYPE_CHECKING:
    from polytask.model.fitted import Fitted
    from polytask.tables.table import Table

_PICTURES = ("png", "svg", "pdf")
_INNER, _PAST = 0.5, 3  # the level of the inner band, and the past's length over the future's


def forecast(
    model: Model,
    file: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    steps: int = 12,
    until: str | None = None,
    asked: Asked = USUAL,
    plot: Path | None = None,
    series: Words = (),
    output: TableOut = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Write each task's next steps, with intervals. The model was fitted with --order-by.

    Args:
        file: Future values of other columns that the model reads, and past rows to plot.
        steps: How many steps ahead.
        until: The last date to forecast, in place of --steps.
        plot: A .png, .svg or .pdf file for a fan chart.
        series: The series to plot, such as "store 4 / milk". By default, the largest.
    """
    for path in (output, plot):
        check_destination(path, model, *filter(None, [file]))
    if plot and plot.suffix[1:].lower() not in _PICTURES:
        raise PolytaskError(f"--plot takes a .png, .svg or .pdf file, not {plot.name}.")
    if series and not plot:
        raise PolytaskError("--series chooses what to draw, so it needs --plot.")
    from polytask.serving.columns import prediction_columns
    from polytask.serving.future import future, needed_ahead, timing, with_known_columns
    from polytask.serving.notices import novelties

    asked.checked()
    fitted = open_saved(model).fitted
    if plot and fitted.schema.targets.are_classes:
        raise PolytaskError("A fan chart needs a target that is a number.")
    if asked.total_by and timing(fitted)[1].repeats:
        raise PolytaskError(
            "The fit had several rows for a series at one time, so it forecasts one such row, and "
            "totals would be too low. To sum the rows into periods, fit again with --every."
        )
    ids = [*fitted.schema.task, *fitted.schema.timetable.columns]
    known = reading.read(file, needed_ahead(fitted) or ids) if file else None
    rows = future(fitted, steps, until, plan=known if needed_ahead(fitted) else None)
    table = with_known_columns(fitted, rows, known)
    predictive = fitted.predict(table)
    for notice in novelties(predictive, table).values():
        warn(notice)
    columns = prediction_columns(fitted.schema.targets, predictive, asked.wanted)
    shown = table.without(fitted.carried)
    for name in fitted.schema.timetable.columns:
        shown = shown.with_column(name, rows[name])
    found = (
        totals(fitted, shown, asked, output)
        if asked.total_by
        else beside(shown, columns, output, fitted.schema)
    )
    if plot:
        _draw(fitted, table, known, asked, series, plot)
    emit([found], output)


def _past(fitted: Fitted, known: Table | None, steps: int) -> tuple[Table, Any, str] | None:
    """The file's own values or, failing those, the model's smoothed ones."""
    import numpy as np
    import polars as pl

    from polytask.encoding.labelled import Labelled
    from polytask.serving.future import future, needed_ahead, timing
    from polytask.tables.numbers import read_numbers
    from polytask.tables.panels import as_panel
    from polytask.tables.reading import matching

    schema, target = fitted.schema, fitted.schema.targets.names[0]
    wanted = (*schema.task, timing(fitted)[0].name, target)
    known = known and as_panel(known, wanted[-2], target)
    if known is not None and schema.timetable.counts_rows:
        known = known.without(matching(target, known.names))
        known = known.adding(target, pl.Series(np.ones(known.n_rows)))
    if known is not None and all(matching(name, known.names) for name in wanted):
        rows = np.flatnonzero(~np.isnan(values := read_numbers(known, target)))
        past = schema.in_periods(
            Labelled(known.with_habits(schema.habits).take(rows), values[None, rows])
        )
        return past.table, past.values[0], "actual"
    if needed_ahead(fitted):
        return None
    table = fitted.read(future(fitted, steps, back=True))
    return table, fitted.predict(table).mean()[0], "smoothed past"


def _draw(
    fitted: Fitted, table: Table, known: Table | None, asked: Asked, series: Words, path: Path
) -> None:
    """Of the first target: for the largest tasks, or for the totals at each time."""
    import io

    import numpy as np

    from polytask.cli.models import total_keys
    from polytask.model.likelihoods.base import tails_of
    from polytask.report.fans import MOST_FANS, Fan, fan_chart
    from polytask.report.text import task_name
    from polytask.serving.future import timing
    from polytask.tables.ids import key_of, read_ids
    from polytask.tables.writing import write_whole

    clock, predictive = timing(fitted)[0], fitted.predict(table)
    by = (
        total_keys(fitted, table, asked.total_by).names
        if asked.total_by
        else fitted.schema.stated_task
    )
    by = tuple(name for name in by if name in fitted.schema.task)

    def cells(own: Table, name: str) -> tuple[Any, Any, Any]:
        """One panel's rows, their distinct times, and each row's place among those."""
        ids, code = read_ids(own, by)
        rows = np.flatnonzero(np.array(ids, dtype=object)[code] == name)
        times, cell = np.unique(clock.moments(clock.read(own))[rows], return_inverse=True)
        return rows, (times * 86_400).round().astype("M8[s]") if clock.dates else times, cell

    (names, panel), mean, fans = read_ids(table, by), predictive.mean()[0], {}
    n_past = max(_PAST * table.n_rows // predictive.query.rows.n_tasks, 24)
    past = _past(fitted, known, n_past)
    largest = [names[i] for i in np.argsort(-np.bincount(panel, mean))[:MOST_FANS]]
    for name in _chosen(series, names)[:MOST_FANS] or largest:
        rows, times, cell = cells(table, name)
        part = fitted.predict(table.take(rows))
        bands = {
            each: np.quantile(
                part.totals(cell, np.random.default_rng(0))[..., 0], tails_of(each), axis=0
            )
            if len(rows) > len(times)
            else part.interval(each)[0]
            for each in (_INNER, asked.level)
        }
        earlier, values = times[:0], mean[:0]
        if past:
            past_rows, earlier, past_cell = cells(past[0], name)
            values = np.bincount(past_cell, past[1][past_rows])
        title = task_name(key_of(name)) if by else "All together"
        fans[title] = Fan(
            times, np.bincount(cell, mean[rows]), bands, earlier[-n_past:], values[-n_past:]
        )
    figure = fan_chart(fans, fitted.schema.targets.names[0], past[2] if past else "")
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    write_whole(path, picture.getvalue())
    some = f" the largest {MOST_FANS} of {len(names):,} series" if len(names) > MOST_FANS else ""
    some = f" {len(fans):,} series" if series else some
    note(f"Drew{some or ' the forecast'} in {path}.")


def _chosen(series: Words, ids: list[str]) -> list[str]:
    """Find the series that these names mean. A name may also be one part of several keys."""
    from polytask.tables.ids import parts_of
    from polytask.tables.table import fold_name, listing

    names = {key: [*map(fold_name, (" / ".join(parts_of(key)), *parts_of(key)))] for key in ids}
    found = []
    for word in series:
        is_whole = any(fold_name(word) in own for own in names.values())
        for part in [word] if is_whole else word.split(","):
            if not (matches := [key for key, own in names.items() if fold_name(part) in own]):
                known = listing(" / ".join(parts_of(key)) for key in ids)
                raise PolytaskError(f"No series is called {part!r}. They are {known}.")
            found += matches
    return list(dict.fromkeys(found))
