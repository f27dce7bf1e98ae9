"""The column that says which values are censored, or in which rows the event was seen."""

from __future__ import annotations

import re

import numpy as np

from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index, Mask
from polytask.tables.numbers import by_value, tidy
from polytask.tables.table import Table, distinct_text, first

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_SIDES = {"left": -1} | dict.fromkeys(["right", *_YES], 1) | dict.fromkeys(["none", "", *_NO], 0)
_EVENTS = dict.fromkeys([*_YES, "t", "y"], 0) | dict.fromkeys([*_NO, "f", "n", ""], 1)
# Long stems are found anywhere in a name, and short words only between its other words.
_EVENT_NAME = re.compile(
    r"died|dead|death|deceas|mortal|fatal|killed|event|status|observ|outcome|occur|happen|relaps"
    r"|recur|progress|metasta|remission|readmi|infect|recover|discharg|fail|broke|churn|cancel"
    r"|default|conver[ts]|attrit|resign|terminat|drop.?out|arrest|complet|finish|resolv|uncens"
    r"|\b(?:not|non|un) ?cens"
    r"|\b(?:die|dth|obs|evt|stat|state|delta|seen|exact|quit|left|exit(?:ed)?|ended|sold|closed"
    r"|cured|healed|detected|os|pfs|dfs|rfs)\b"
)


def read_status(table: Table, name: str, *, is_event: bool = False) -> Floats:
    """Read where each true value lies: 1 above the recorded one, −1 below, and 0 at it."""
    words, codes = _words(table, name)
    meanings = _EVENTS if is_event else _SIDES
    sides = np.array([meanings.get(word, np.nan) for word in words], dtype=float)[codes]
    if (unknown := np.isnan(sides)).any():
        row = first(unknown)
        raise table.error(name, row, _misfit(words[codes[row]][:60], is_event=is_event))
    return sides


def _words(table: Table, name: str) -> tuple[list[str], Index]:
    cells, codes = distinct_text(table[name])
    return [by_value(tidy(cell)) for cell in cells], codes


def _misfit(word: str, *, is_event: bool) -> str:
    if not is_event:
        return (
            f"{word!r} is no status. Use left, right or none. For a column that says whether the "
            "event was seen, use event= (--event)."
        )
    recode = "Write 1 where the event was seen, and 0 where it was not"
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


def refuse_if_it_could_be_an_event(table: Table, name: str) -> None:
    """Refuse a `censored=` column that may hold events, as survival tables write 1 for those."""
    words = set(_words(table, name)[0])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    if words & {"0", "1"}:
        mark, recoded = "1", "right for 1 and none for 0"
    elif words & {*_YES, *_NO} and _EVENT_NAME.search(spaced):
        mark, other = ("yes", "no") if words & {"yes", "no"} else ("true", "false")
        recoded = f"right for {mark} and none for {other}"
    else:
        return
    if "2" in words:
        recoded = "right for 1 and none for 2"
    raise PolytaskError(
        f"{table.source}, column {name!r}: {mark} could mean that the event was seen, or that the "
        "value is censored. If it is the event, name the column with event= (--event) in place of "
        f"censored= (--censored). If it is censored, write {recoded}."
    )
