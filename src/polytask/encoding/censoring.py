"""The column that says which values are censored, or in which rows the event was seen."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index, Mask
from polytask.tables.numbers import by_value, tidy
from polytask.tables.reading import matching
from polytask.tables.table import Table, distinct_text, first, listing

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_SIDES = {"left": -1} | dict.fromkeys(["right", *_YES], 1) | dict.fromkeys(["none", "", *_NO], 0)
_EVENTS = dict.fromkeys([*_YES, "t", "y"], 0) | dict.fromkeys([*_NO, "f", "n", ""], 1)
_CENSORED_NAME = re.compile(r"(?!.*(?:un|non|not)[\W_]*cens).*cens", re.IGNORECASE)


class Status(NamedTuple):
    status: str  # the column
    is_event: bool  # whether it says where the event was seen, and not which values are censored
    mark: str | None = None  # the value that says so

    @classmethod
    def of(cls, table: Table, given: str | int, *, is_event: bool) -> Status:
        """Read `event=` or `censored=`: a column, or "column=value"."""
        name, mark = split_status(table, given)
        words, option = set(_words(table, name)[0]), "event" if is_event else "censored"
        if mark is not None and not words & _spellings(mark):
            raise PolytaskError(
                f"{option}= names the value {mark!r}, which column {name!r} never has. Its values "
                f"are {listing(sorted(words))}."
            )
        # Survival tables write 1 or true for the event, so neither may pass for censoring.
        is_unclear = words & {"0", "1"} or (
            words & {*_YES, *_NO} and not _CENSORED_NAME.match(name)
        )
        if is_unclear and mark is None and not is_event:
            yes = next((word for word in _YES if word in words), "true")
            raise PolytaskError(
                f"{table.source}, column {name!r}: {yes} could mean that the event was seen, or "
                "that the value is censored. If it is the event, name the column with event= "
                f"(--event). If it is censored, say so with censored='{name}={yes}'."
            )
        return cls(name, is_event, mark)


def split_status(table: Table, given: str | int) -> tuple[str, str | None]:
    """Split "column=value", unless all of it is a column's name."""
    if isinstance(given, str) and "=" in given and not matching(given, table.names):
        name, _, mark = given.partition("=")
        return table.resolve(name.strip()), mark.strip()
    return table.resolve(given), None


def _spellings(mark: str) -> set[str]:
    """List the cells that mean this value. A library may turn true into 1."""
    word = by_value(tidy(mark))
    return next(({*alike} for alike in (_YES, _NO) if word in alike), {word})


def read_status(table: Table, status: Status) -> Floats:
    """Read where each true value lies: 1 above the recorded one, −1 below, and 0 at it."""
    name, is_event, mark = status
    words, codes = _words(table, name)
    if mark is not None:
        return 1.0 * (np.isin(words, [*_spellings(mark)]) != is_event)[codes]
    meanings = _EVENTS if is_event else _SIDES
    sides = np.array([meanings.get(word, np.nan) for word in words], dtype=float)[codes]
    if (unknown := np.isnan(sides)).any():
        row = first(unknown)
        raise table.error(name, row, _misfit(name, words[codes[row]][:60], is_event=is_event))
    return sides


def _words(table: Table, name: str) -> tuple[list[str], Index]:
    cells, codes = distinct_text(table[name])
    return [by_value(tidy(cell)) for cell in cells], codes


def _misfit(name: str, word: str, *, is_event: bool) -> str:
    if not is_event:
        return (
            f"{word!r} is no status. Use left, right or none, or name the value that marks "
            f"censoring, as in censored='{name}=VALUE'. For events, use event= (--event)."
        )
    recode = f"Name the value that marks the event, as in event='{name}=VALUE'"
    if word == "2":
        return (
            "2 could be the event, with 1 for censored as R has it, or another outcome beside an "
            f"event of 1. {recode}."
        )
    other = "; left, right and none go with censored= (--censored)" * (word in _SIDES)
    return f"{word!r} does not say whether the event was seen. {recode}{other}."


def refuse_unknown_events(table: Table, name: str, has_target: Mask) -> None:
    """Refuse an empty event cell, unless the row's target is empty too."""
    words, codes = _words(table, name)
    table.refuse(
        name,
        np.array([not word for word in words], dtype=bool)[codes] & has_target,
        "an empty cell could mean that the event was not seen, or that nobody knows. Write 0 "
        "for the first; for the second, leave the target empty too.",
    )
