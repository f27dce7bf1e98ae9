"""How a batch's columns differ from those of the fit. A difference must be both large and sure."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from polytask.assess.monitoring.report import Finding
from polytask.encoding.features.columns import CategoryColumn, Column
from polytask.model.arrays import Floats, Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.profile import Profile, count_independent
from polytask.serving.notices import describe_levels, distinct_cells, is_closed
from polytask.tables.numbers import tidy_text
from polytask.tables.table import Table, cell_text
from polytask.text.column import TextColumn

_FALSE_ALARMS = 0.005  # for each check, shared among the columns
_USUAL_SHARE = 0.01  # of the rows may be out of range or new without harm
_WILD = 10.0  # ranges beyond the range, where even one value is a mistake
_LEAST_SHIFT, _UNIT_SHIFT = 0.25, 0.7  # of the rows, that have crossed one of the fit's deciles
_LEAST_GAPS = 0.1  # of the rows, beyond the fit's own share


class _Chance(NamedTuple):
    """What fresh rows of the training population might show."""

    n_batch: int  # independent values
    n_fit: int
    alpha: float

    def exceeds(self, share: float, usual: float) -> bool:
        """A sample of n misses about 1/n of its population at each end."""
        usual = min(max(usual, _USUAL_SHARE, 2 / self.n_fit), 1.0)
        count = max(round(share * self.n_batch), 1)
        return bool(special.bdtrc(count - 1, self.n_batch, usual) < self.alpha)

    def least_distance(self, n_batch: int) -> float:
        """Between two samples' distribution functions, by Kolmogorov and Smirnov."""
        return math.sqrt(math.log(2 / self.alpha) / 2 * (1 / n_batch + 1 / self.n_fit))


def check_inputs(
    fitted: Fitted, table: Table, encoded: Encoded, *, is_unhurt: bool
) -> Iterator[Finding]:
    """If targets show that predictions are unhurt, only a shift as large as a unit's counts."""
    least = _UNIT_SHIFT if is_unhurt else _LEAST_SHIFT
    schema, domain, features = fitted.schema, fitted.domain, encoded.features
    excess, task = domain.excess(features), encoded.rows.task[: table.n_rows]
    is_beyond, columns = domain.is_beyond(excess), schema.encoder.columns
    for i, column in enumerate(columns):
        values, unknown = features.inputs[:, features.starts[i]], features.unknown[:, i]
        profile = fitted.profiles[i] if fitted.profiles else None
        n_fit = max(profile.n_independent, 1) if profile else 100
        n_batch = len(values)
        if not profile or profile.is_of_tasks:
            n_batch = count_independent(np.where(unknown, np.inf, values), task)
        chance = _Chance(n_batch, n_fit, _FALSE_ALARMS / len(columns))
        if isinstance(column, CategoryColumn):
            is_gap = tidy_text(table[column.name]).is_null().to_numpy()
            if is_closed(schema, column) and (is_new := unknown & ~is_gap).any():
                yield _new_levels(table, column, is_new, chance)
            unknown = is_gap
        else:
            found = []
            if is_beyond[:, i].any():
                reach = np.abs(excess[:, i]) * is_beyond[:, i] / (domain.span[i] or 1)
                found.append(_out_of_range(table, column.name, reach, chance))
            if profile and profile.cuts and not domain.is_time[i] and not unknown.all():
                found += _shift(column, values[~unknown], profile, chance, least)
            yield from sorted(found, key=lambda each: not each.needs_attention)[:1]
        yield from _gaps(column.name, unknown, column.gap_share, chance)


def _new_levels(table: Table, column: CategoryColumn, is_new: Mask, chance: _Chance) -> Finding:
    levels = describe_levels(column, distinct_cells(table, column.name, np.flatnonzero(is_new)))
    # Good and Turing: the levels that the fit saw once tell how often a new one comes.
    seen_once = sum(share for share in column.shares if share < 1.5 / chance.n_fit)
    share = float(is_new.mean())
    message = f"{share:.1%} of the rows have a new level: {levels}."
    return Finding("levels", column.name, message, chance.exceeds(share, 2 * seen_once))


def _out_of_range(table: Table, name: str, reach: Floats, chance: _Chance) -> Finding:
    """`reach` is how far out each row is, in training ranges."""
    row, share = int(reach.argmax()), float(np.mean(reach > 0))
    message = (
        f"Column {name!r} is outside its training range in {share:.1%} of the rows, as far as "
        f"{cell_text(table[name][row])} in row {table.row_number(row)}."
    )
    return Finding("range", name, message, bool(reach[row] > _WILD) or chance.exceeds(share, 0))


def _shift(
    column: Column, values: Floats, profile: Profile, chance: _Chance, least: float
) -> Iterator[Finding]:
    """A smaller unit can keep a column within its range."""
    below = np.searchsorted(np.sort(values), profile.cuts) / len(values)
    distance, n_distinct = profile.shift(values), len(np.unique(values))
    # A batch of one day has one month, however many rows it has.
    is_varied = n_distinct >= 0.8 * min(profile.n_distinct, 20)
    n_batch = chance.n_batch if is_varied else min(chance.n_batch, n_distinct)
    if distance > max(least, chance.least_distance(n_batch), 1.15 * profile.usual_shift):
        way = "lower" if (below - profile.below).sum() > 0 else "higher"
        found = f"is much {way} than in the fit: another unit, or a drift"
        if isinstance(column, TextColumn):
            found = f"points to much {way} targets than in the fit"
        yield Finding("shift", column.name, f"Column {column.name!r} {found}.")


def _gaps(name: str, is_gap: Mask, usual: float, chance: _Chance) -> Iterator[Finding]:
    share = float(is_gap.mean())
    is_many = share > usual + _LEAST_GAPS * (1 - usual)
    is_sure = share == 1 > 2 * usual or chance.exceeds(
        share, usual + 2 * math.sqrt(usual / chance.n_fit)
    )
    if (is_many and is_sure) or (share and not usual):
        message = f"Column {name!r} is empty in {share:.1%} of the rows, and was in {usual:.1%}."
        yield Finding("gaps", name, message, is_many and is_sure)
