"""How each feature column becomes numbers. Learnt at fit, and frozen after it."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.features.spellings import Spellings, key_of_level, repeated, spelt
from polytask.errors import warn
from polytask.model.arrays import Floats, Index
from polytask.model.encoded import Coded
from polytask.model.scale import Scale
from polytask.tables.dates import Moments, in_zone, read_moments
from polytask.tables.hours import read_hours
from polytask.tables.numbers import loose_key, read_numbers, tidy
from polytask.tables.table import Table, distinct_text, listing
from polytask.text.column import TextColumn

_REACH = 100.0  # standard deviations: a wild value must not wreck a task's sums
_MAX_LEVELS = 256
_LOGGED_RANGE = 10.0  # from the least value to the largest, below which a logarithm changes little
_DOSE_RANGE, _PROPORTIONAL_TASKS = 50.0, 10
_CLOSE = 0.75  # difflib's ratio, from which a level is suggested
_YEAR = 365.2425


def skew(values: Floats) -> float:
    return float(np.mean(Scale.fit(values)(np.sort(values)) ** 3))


def moves_in_proportion(values: Floats, task: Index) -> bool:
    """Test whether tasks' spreads are far more alike as shares of their means than as they are."""
    values, task = values[~np.isnan(values)], task[~np.isnan(values)]
    count = np.bincount(task).clip(1)
    mean = np.bincount(task, values) / count
    spread = np.sqrt(np.bincount(task, (values - mean[task]) ** 2) / count)
    if values.min() <= 0 or (varies := spread > 1e-6 * mean).sum() < _PROPORTIONAL_TASKS:
        return False
    return bool(4 * np.log(spread[varies] / mean[varies]).std() < np.log(spread[varies]).std())


def _standard(values: Floats, scale: Scale, gap_share: float) -> Coded:
    """Standardise values, with gaps at the centre.

    If the fit saw gaps, add a column that marks them.
    """
    gaps = np.isnan(values)
    standard = np.minimum(np.maximum(scale(values), -_REACH), _REACH)  # np.clip is slow to start
    standard[gaps] = 0.0
    return Coded([standard[:, None], *([gaps[:, None] - gap_share] if gap_share else [])], gaps)


def _gap_note(gap_share: float) -> str:
    return f", {gap_share:.1%} empty" if gap_share else ""


@dataclass(frozen=True)
class NumberColumn:
    name: str
    scale: Scale
    gap_share: float
    is_logged: bool = False
    in_hours: bool = False  # for times of day and durations
    floor: float = 0.0  # at which a logarithm takes a dose of 0

    @classmethod
    def fit(
        cls, name: str, values: Floats, *, may_log: bool = False, task: Index | None = None
    ) -> NumberColumn:
        """Fit a column's scale.

        With `may_log`, a size is log-transformed, to act as a power. A size is skewed, or moves
        within each task in proportion to its level there, as a price does.
        """
        known = values[~np.isnan(values)]
        is_logged = may_log and 0 < _LOGGED_RANGE * known.min() < known.max()
        is_logged = is_logged and (
            skew(known) > max(1, 2 * abs(skew(np.log(known))))
            or (task is not None and moves_in_proportion(values, task))
        )
        scale = Scale.fit_bulk(np.log(values) if is_logged else values)
        return cls(name, scale, float(np.isnan(values).mean()), bool(is_logged))

    def as_dose(self, values: Floats, y: Floats) -> NumberColumn:
        """Log-transform a column that spans orders of magnitude, if that suits the target."""
        is_known = ~np.isnan(values + y)
        x, y = values[is_known], y[is_known]
        doses = np.unique(x[x > 0])
        if (
            self.is_logged
            or len(doses) < 3
            or x.min() < 0
            or np.mean(x == 0) > 0.4
            or not np.ptp(y)
        ):
            return self
        low, high = np.quantile(x[x > 0], [0.05, 0.95])
        floor = float(doses[0] / (max(doses[1] / doses[0], 2) if x.min() == 0 else 100))
        logged = replace(self, is_logged=True, floor=floor)
        plain, bent = (abs(np.corrcoef(each, y)[0, 1]) for each in (x, logged.bent(x)))
        if high < _DOSE_RANGE * low or bent < plain + len(x) ** -0.5:
            return self
        return replace(logged, scale=Scale.fit_bulk(logged.bent(values)))

    def bent(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, self.floor or 1e-300)) if self.is_logged else values

    def unbent(self, values: Floats) -> Floats:
        return np.exp(values) if self.is_logged else values

    @property
    def widths(self) -> list[int]:
        return [1] * (1 + bool(self.gap_share))

    def read(self, table: Table) -> Floats:
        return (read_hours if self.in_hours else read_numbers)(table, self.name)

    def encode(self, table: Table) -> Coded:
        return _standard(self.bent(self.read(table)), self.scale, self.gap_share)

    def describe(self) -> str:
        kind = "hours" if self.in_hours else "number"
        return f"{kind}{', by its logarithm' * self.is_logged}{_gap_note(self.gap_share)}"


@dataclass(frozen=True)
class DateColumn:
    """The trend, and each calendar cycle that the dates are fine and long enough to show."""

    name: str
    scale: Scale
    gap_share: float
    cycles: tuple[str, ...]
    zone: str = "UTC"  # in which the cycles turn; "" for whatever clock a row gives
    offsets: tuple[float, ...] = ()  # from UTC, that the fit's rows gave

    @classmethod
    def fit(cls, name: str, moments: Moments, zone: str) -> DateColumn:
        days, offsets = moments.local, np.unique(moments.offset[~np.isnan(moments.offset)])
        distinct = np.unique(days[~np.isnan(days)])
        steps = np.diff(distinct)
        span, step = steps.sum(), steps.min(initial=np.inf)
        shows = {
            "season": span >= _YEAR and step < _YEAR / 2,
            "weekday": span >= 7 and step < 6,
            "time of day": span >= 1 and step < 0.9,
        }
        cycles = tuple(cycle for cycle, shown in shows.items() if shown)
        gap_share = float(np.isnan(days).mean())
        return cls(name, Scale.fit_bulk(days), gap_share, cycles, zone, tuple(offsets.tolist()))

    def local_days(self, table: Table) -> Floats:
        moments = read_moments(table, self.name)
        if self.zone == "UTC":
            return moments.utc
        if self.zone and (is_marked := ~np.isnan(moments.offset)).any():
            return np.where(is_marked, in_zone(moments.utc, self.zone), moments.local)
        if not self.offsets or 0 in self.offsets or not (in_utc := moments.offset == 0).any():
            return moments.local
        if len(self.offsets) > 1 and "time of day" in self.cycles:
            warn(
                f"Column {self.name!r} is in UTC, but the fit saw local times at several offsets, "
                "so the time of day may be off. Give local times with their offsets."
            )
        return moments.local + in_utc * self.offsets[0]

    @property
    def widths(self) -> list[int]:
        cycles = [7 if cycle == "weekday" else 2 for cycle in self.cycles]
        return [1] * (1 + bool(self.gap_share)) + cycles

    def encode(self, table: Table) -> Coded:
        days = self.local_days(table)
        blocks, gaps = _standard(days, self.scale, self.gap_share)
        for cycle in self.cycles:
            if cycle == "weekday":
                block = (np.floor(days)[:, None] % 7 == np.arange(7)) - 1 / 7
            else:
                angle = math.tau * days / (_YEAR if cycle == "season" else 1)
                block = np.column_stack([np.sin(angle), np.cos(angle)])
            blocks.append(np.where(gaps[:, None], 0.0, block))
        return Coded(blocks, gaps)

    def describe(self) -> str:
        return f"date ({', '.join(('trend', *self.cycles))}){_gap_note(self.gap_share)}"


@dataclass(frozen=True)
class CategoryColumn:
    """Centred indicators of the commoner levels. Any other level gets the average, all zeros.

    Letter case, width and a last full stop matter only between levels that differ in nothing else.
    """

    name: str
    levels: tuple[str, ...]  # "" stands for a gap
    shares: tuple[float, ...]
    n_rare: int

    @classmethod
    def fit(cls, name: str, spellings: Spellings, cased: Collection[str] = ()) -> CategoryColumn:
        """Choose the levels. `cased` lists the keys of which each spelling is a level."""
        found = spellings.levels(cased)
        common = sorted(sorted(range(len(found)), key=lambda i: -found[i][1])[:_MAX_LEVELS])
        levels = tuple(spellings.texts[found[i][0]] for i in common)
        shares = tuple(found[i][1] / len(spellings.of_row) for i in common)
        return cls(name, levels, shares, len(found) - len(common))

    @property
    def widths(self) -> list[int]:
        return [len(self.levels)]

    @property
    def gap_share(self) -> float:
        return self.shares[0] if self.levels[0] == "" else 0.0

    @cached_property
    def _positions(self) -> list[tuple[Callable[[str], str], dict[str, int]]]:
        """Lookups from spellings to levels, under ever looser keys.

        Each omits what it cannot tell apart.
        """
        found: list[tuple[Callable[[str], str], dict[str, int]]] = []
        for key in (tidy, spelt, key_of_level, loose_key):
            shared = repeated(keys := list(map(key, self.levels)))
            found.append((key, {key: i for i, key in enumerate(keys) if key not in shared}))
        return found

    def read(self, table: Table) -> NDArray[np.intp]:
        """Find each row's position in `levels`, or -1."""
        cells, codes = distinct_text(table[self.name])
        return np.array(self._find(cells), np.intp)[codes]

    def _find(self, cells: Iterable[str]) -> list[int]:
        return [
            next((at[folded] for key, at in self._positions if (folded := key(cell)) in at), -1)
            for cell in cells
        ]

    def without(self, cells: Iterable[str], but: Iterable[str]) -> CategoryColumn:
        """Erase the names of some levels. They keep their places, which the trunk reads."""
        gone = {*self._find(cells)} - {*self._find(but)}
        levels = (f"\0{i}" if i in gone and level else level for i, level in enumerate(self.levels))
        return replace(self, levels=tuple(levels))

    def nearest(self, cell: str) -> str | None:
        """Find the level that an unknown cell is most likely a slip for, if any is close."""

        def likeness(level: str) -> tuple[float, float, float]:
            # Of equally close levels, one with the very same letters wins.
            folded = difflib.SequenceMatcher(None, tidy(cell), tidy(level))
            exact = difflib.SequenceMatcher(None, cell, level)
            return folded.ratio(), folded.quick_ratio(), exact.ratio()

        close = difflib.get_close_matches(tidy(cell), map(tidy, self.levels), cutoff=_CLOSE)
        return max((x for x in self.levels if tidy(x) in close), key=likeness, default=None)

    def encode(self, table: Table) -> Coded:
        level = self.read(table)
        block = (level[:, None] == np.arange(len(self.levels))) - np.array(self.shares)
        block[level < 0] = 0.0
        return Coded([block], level < (self.levels[0] == ""))

    def describe(self) -> str:
        rare = f"; {self.n_rare:,} rarer ones count as the average" if self.n_rare else ""
        return f"category: {listing([level or '(empty)' for level in self.levels], most=4)}{rare}"


Column = NumberColumn | DateColumn | CategoryColumn | TextColumn
