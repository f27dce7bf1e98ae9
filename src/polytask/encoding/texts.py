"""Choose the columns to read as free text or as vectors, and add them to a schema."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from polytask.encoding.crossed import FEW_LEVELS, MANY_LEVELS, CrossedColumn
from polytask.encoding.features.clues import covariates
from polytask.encoding.features.useless import is_mostly_distinct
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.encoding.targets import CATEGORICAL
from polytask.errors import PolytaskError, warn
from polytask.model.ragged import is_constant
from polytask.tables.ids import read_ids
from polytask.tables.table import Table, listing
from polytask.tables.vectors import holds_vectors
from polytask.text.cells import Cells
from polytask.text.column import Evidence, TextColumn
from polytask.text.responses import responses


def find_texts(
    schema: Schema, table: Table, features: Collection[str], insisted: Collection[str]
) -> dict[str, Cells]:
    """Read the columns of vectors, and those of free text among the features and the ids.

    A category of a few levels is none, as each of its levels has an effect of its own.
    """
    ids = [name for name in schema.ids[len(schema.task) - 1 :] if name in table.names]
    if clash := {*insisted} - {*features, *ids}:
        raise PolytaskError(f"The text column {listing(clash)} cannot have another role too.")
    found, task = {}, read_ids(table, schema.task)[1]
    for name in dict.fromkeys([*features, *ids]):
        if name in features and name not in insisted and holds_vectors(table[name]):
            found[name] = Cells.of_vectors(table, name)
        elif name in insisted or _may_be_text(table, name):
            cells = table.once(Cells.of_texts, name)
            is_id = name in ids or is_constant(cells.of_row, task)
            is_many = len(cells.keys) > (FEW_LEVELS if is_id else MANY_LEVELS) or _are_distinct(
                cells
            )
            if name in insisted or (is_many and cells.are_free_text):
                found[name] = cells
    return found


def _may_be_text(table: Table, name: str) -> bool:
    dtype = table[name].dtype
    return not (dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Struct))


def _are_distinct(cells: Cells) -> bool:
    return is_mostly_distinct(len(cells.keys), int(np.sum(cells.of_row >= 0)))


def with_levels(
    schema: Schema, table: Table, texts: Mapping[str, Cells], insisted: Collection[str]
) -> Schema:
    """Give an effect to each text of a column in which they recur, unless they are an id's.

    A model holds such a text as a hash, unless it is as short as a name.
    """
    codes = [read_ids(table, schema.task)[1]]
    codes += [c.read(table)[1] for c in schema.crossed if not c.is_category]
    crossed = {column.name: column for column in schema.crossed}
    for name, cells in texts.items():
        if not cells.are_texts or (name in schema.ids and name not in schema.categories):
            continue
        is_of_ids = any(
            2 * len(cells.keys) > code.max() and is_constant(cells.of_row, code) for code in codes
        )
        if name in crossed or not (is_of_ids or _are_distinct(cells) or schema.timetable.every):
            is_hashed = name in insisted or not cells.are_names
            crossed[name] = CrossedColumn(name, is_category=True, is_hashed=is_hashed)
    return replace(schema, crossed=tuple(crossed.values()))


def with_texts(
    schema: Schema,
    data: Labelled,
    texts: Mapping[str, Cells],
    insisted: Collection[str],
    text_model: str | None,
) -> Schema:
    """Learn each column's inputs. Text that held-out rows show to be idle is left out."""
    table, targets, encoder = data.table, schema.targets, schema.encoder
    task, first = read_ids(table, schema.task)[1], targets.columns[0]
    y = responses(
        data.values / schema.read_exposure(table),
        targets.read_sides(table),
        are_classes=first.likelihood == CATEGORICAL,
    )
    others = table.select([c.name for c in encoder.columns if c.name not in schema.ids])
    weight = np.ones(len(task)) if data.weight is None else data.weight
    evidence = Evidence(task, task, y, covariates(others), weight)
    raters = [c.read(table)[1] for c in schema.crossed if not c.is_category]
    for name, cells in texts.items():
        reason = "it is empty" if not len(cells.keys) else "it is the same in every row"
        if len(cells.keys) > 1:
            # A task has no taste for its own description, but those who rate it have.
            judge = raters[0] if raters and is_constant(cells.of_row, task) else task
            column, is_telling = TextColumn.fit(
                name, cells, evidence._replace(judge=judge), text_model
            )
            if is_telling or name in insisted or not cells.are_texts:
                encoder = replace(encoder, columns=(*encoder.columns, column))
                continue
            reason = "its words say nothing of the target in held-out rows"
        if name not in schema.ids:
            warn(f"Left out column {name!r}: {reason}.")
            encoder = replace(encoder, left_out=(*encoder.left_out, (name, reason)))
    return replace(schema, encoder=encoder)
