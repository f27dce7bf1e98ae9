"""Name what a user may have overlooked: an option that suits the table, or a slip in an id."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping

import numpy as np

from polytask.encoding.roles import Roles
from polytask.encoding.schema import Labelled, Schema
from polytask.errors import warn
from polytask.model.arrays import Floats
from polytask.tables.ids import read_ids
from polytask.tables.table import fold_name

_MIN_ROWS = 50  # to judge a shape by
_MAX_GRADES = 7
_CODE_LETTERS = 2  # up to which case often has a meaning, as in the genotypes AA and Aa
_PILE = 0.1  # of the rows, at one end


def hint(roles: Roles, schema: Schema, data: Labelled) -> None:
    """At most one note for the targets, one for the weights, and one for each column of tasks."""
    for name in schema.task:
        if pair := _respelt(read_ids(data.table, [name])[0]):
            warn(
                f"Column {name!r} has ids that differ only in letter case, width or a full stop, "
                f"such as {pair[0]!r} and {pair[1]!r}. They count as different tasks. If they are "
                "one, spell them alike."
            )
    chosen = roles.likelihood
    if not isinstance(chosen, Mapping):
        chosen = dict.fromkeys(schema.targets.names, chosen)
    said = {fold_name(str(name)) for name, each in chosen.items() if each != "auto"}
    for i, (target, values) in enumerate(zip(schema.targets.columns, data.values, strict=True)):
        is_default = target.likelihood == "gaussian" and not {fold_name(target.name), str(i)} & said
        if is_default and (note := _look_of(values[~np.isnan(values)])):
            warn(
                f"The target {target.name!r} is treated as Gaussian, but {note}. To keep it "
                "Gaussian without this note, choose the likelihood 'gaussian'."
            )
            break
    weight = data.weight
    if (
        weight is not None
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


def _look_of(values: Floats) -> str | None:
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _MIN_ROWS or len(distinct) < 3:
        return None
    are_whole = not (distinct % 1).any()
    if are_whole and len(distinct) <= _MAX_GRADES and np.ptp(distinct) <= 10:
        grades = ",".join(f"{grade:.0f}" for grade in distinct)
        return f"it looks like grades: use MultiTaskClassifier(ordinal=[{grades}]) (--ordinal)"
    if distinct[0] >= 0 and distinct[-1] <= 1:
        return "it looks like a share: use likelihood='beta' (--likelihood beta)"
    if distinct[0] == 0 and counts[0] >= _PILE * len(values):
        own = "negative_binomial" if are_whole and distinct[-1] < 100 else "tweedie"
        return f"it has many zeros and none below: use likelihood={own!r} (--likelihood {own})"
    for end, name in ((-1, "largest"), (0, "smallest")):
        if counts[end] >= max(_PILE * len(values), 3 * counts[1:-1].max()):
            return (
                f"it piles up at its {name} value: if that is a limit, use censored= (--censored)"
            )
    return None
