"""Name what a user may have overlooked: what weights mean, or a slip in an id."""

from __future__ import annotations

import unicodedata

import numpy as np

from polytask.encoding.labelled import Labelled
from polytask.encoding.roles import Roles
from polytask.encoding.schema import Schema
from polytask.errors import warn
from polytask.tables.ids import read_ids

_MIN_ROWS = 50  # to judge a shape by
_CODE_LETTERS = 2  # up to which case often has a meaning, as in the genotypes AA and Aa


def hint(roles: Roles, schema: Schema, data: Labelled) -> None:
    """Warn about respelt task ids, a target that is constant in tasks, and whole weights."""
    for name in schema.task:
        if pair := _respelt(read_ids(data.table, [name])[0]):
            warn(
                f"Column {name!r} has ids that differ only in letter case, width or a full stop, "
                f"such as {pair[0]!r} and {pair[1]!r}. They count as different tasks. If they are "
                "one, spell them alike."
            )
    ids, task = read_ids(data.table, schema.task)
    some_row = np.unique(task, return_index=True)[1][task]
    if 1 < len(ids) < len(task) and np.array_equal(
        data.values, data.values[:, some_row], equal_nan=True
    ):
        warn(
            "The target is constant within every task, so a known task's rows give its answer "
            "away. Only the error on new tasks with no rows says anything about the features."
        )
    weight = data.weight
    if (
        weight is not None
        and roles.weighting != "frequency"
        and len(weight) >= _MIN_ROWS
        and not (weight % 1).any()
        and len(np.unique(weight)) > 2
    ):
        warn(
            "The weights are whole numbers, and are read as relative precisions. If they count "
            "rows, use weighting='frequency' (--weighting frequency); if not, rescale them."
        )


def _respelt(ids: list[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for key in ids:
        earlier = seen.setdefault(unicodedata.normalize("NFKC", key).casefold().rstrip("."), key)
        if earlier != key and len(key) > _CODE_LETTERS:
            return earlier, key
    return None
