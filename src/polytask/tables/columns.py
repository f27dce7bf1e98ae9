"""How each feature column becomes numbers. Learnt at fit, and frozen after it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.tables.dates import read_days
from polytask.tables.numbers import read_numbers, tidy
from polytask.tables.table import Table, distinct_text, listing

Floats = NDArray[np.float64]

_REACH = 100.0  # standard deviations: a wild value must not wreck a task's sums
_MAX_LEVELS = 256
_YEAR = 365.2425


@dataclass(frozen=True)
class Scale:
    centre: float
    spread: float

    @classmethod
    def fit(cls, values: Floats) -> Scale:
        """Mean and standard deviation of the values that are not gaps, at any magnitude."""
        values = np.sort(values[~np.isnan(values)])  # or the rows' order would move the last bits
        if not len(values) or values.min() == values.max():
            return cls(float(values[0]) if len(values) else 0.0, 1.0)
        unit = math.ldexp(1.0, math.frexp(np.abs(values).max())[1] - 1)
        return cls(float((values / unit).mean() * unit), float((values / unit).std() * unit) or 1.0)

    @classmethod
    def fit_bulk(cls, values: Floats) -> Scale:
        """The same, but a few wild values may not squash the rest into a point."""
        whole, known = cls.fit(values), values[~np.isnan(values)]
        if len(known) > 1:
            inner = np.clip(known, *np.quantile(known, [0.05, 0.95], method="nearest"))
            if inner.min() < inner.max() and (bulk := cls.fit(inner)).spread < whole.spread / 10:
                return bulk
        return whole

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values / 2 - self.centre / 2) / self.spread * 2


def _standard(values: Floats, scale: Scale, gap_share: float) -> list[Floats]:
    """Standardised values with gaps at the centre, and a column that marks gaps if fit saw any."""
    gaps = np.isnan(values)
    standard = np.minimum(np.maximum(scale(values), -_REACH), _REACH)  # np.clip is slow to start
    standard[gaps] = 0.0
    return [standard[:, None], *([gaps[:, None] - gap_share] if gap_share else [])]


def _gap_note(gap_share: float) -> str:
    return f", {gap_share:.1%} empty" if gap_share else ""


@dataclass(frozen=True)
class NumberColumn:
    name: str
    scale: Scale
    gap_share: float

    @classmethod
    def fit(cls, name: str, values: Floats) -> NumberColumn:
        return cls(name, Scale.fit_bulk(values), float(np.isnan(values).mean()))

    def encode(self, table: Table) -> list[Floats]:
        return _standard(read_numbers(table, self.name), self.scale, self.gap_share)

    def describe(self) -> str:
        return f"number{_gap_note(self.gap_share)}"


@dataclass(frozen=True)
class DateColumn:
    """The trend, and each calendar cycle that the dates are fine and long enough to show."""

    name: str
    scale: Scale
    gap_share: float
    cycles: tuple[str, ...]

    @classmethod
    def fit(cls, name: str, days: Floats) -> DateColumn:
        distinct = np.unique(days[~np.isnan(days)])
        steps = np.diff(distinct)
        span, step = steps.sum(), steps.min(initial=np.inf)
        shows = {
            "season": span >= _YEAR and step < _YEAR / 2,
            "weekday": span >= 7 and step < 6,
            "time of day": span >= 1 and step < 0.9,
        }
        cycles = tuple(cycle for cycle, shown in shows.items() if shown)
        return cls(name, Scale.fit_bulk(days), float(np.isnan(days).mean()), cycles)

    def encode(self, table: Table) -> list[Floats]:
        days = read_days(table, self.name)
        blocks = _standard(days, self.scale, self.gap_share)
        for cycle in self.cycles:
            if cycle == "weekday":
                block = (np.floor(days)[:, None] % 7 == np.arange(7)) - 1 / 7
            else:
                angle = math.tau * days / (_YEAR if cycle == "season" else 1)
                block = np.column_stack([np.sin(angle), np.cos(angle)])
            blocks.append(np.where(np.isnan(days)[:, None], 0.0, block))
        return blocks

    def describe(self) -> str:
        return f"date ({', '.join(('trend', *self.cycles))}){_gap_note(self.gap_share)}"


@dataclass(frozen=True)
class CategoryColumn:
    """Centred indicators of the commoner levels. Any other level gets the average, all zeros."""

    name: str
    levels: tuple[str, ...]  # "" stands for a gap
    shares: tuple[float, ...]
    n_rare: int

    @classmethod
    def fit(cls, name: str, text: pl.Series) -> CategoryColumn:
        counts = text.fill_null("").alias("level").value_counts(normalize=True, name="share")
        common = (
            counts.sort("share", "level", descending=[True, False]).head(_MAX_LEVELS).sort("level")
        )
        return cls(name, tuple(common["level"]), tuple(common["share"]), len(counts) - len(common))

    def encode(self, table: Table) -> list[Floats]:
        position = {level: i for i, level in enumerate(self.levels)}
        cells, codes = distinct_text(table[self.name])
        level = np.array([position.get(tidy(cell), -1) for cell in cells], np.intp)[codes, None]
        block = (level == np.arange(len(position))) - np.array(self.shares)
        block[level[:, 0] < 0] = 0.0
        return [block]

    def describe(self) -> str:
        rare = f"; {self.n_rare:,} rarer ones count as the average" if self.n_rare else ""
        return f"category: {listing([level or '(empty)' for level in self.levels], most=4)}{rare}"


Column = NumberColumn | DateColumn | CategoryColumn
