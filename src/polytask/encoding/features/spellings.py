"""Spellings that differ only in letter case, which may be one level or several."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polytask.encoding.features.evidence import Groups
from polytask.model.arrays import Index
from polytask.tables.ids import renumbered
from polytask.tables.numbers import by_value, tidy
from polytask.tables.table import distinct_text


def key_of_level(cell: str) -> str:
    """Normalise a category's spelling, so that variants share a key. A gap becomes ""."""
    return by_value(tidy(cell))


def spelt(cell: str) -> str:
    """Normalise a spelling's spaces and accents, but keep its letter case."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u200b", " ").replace("\ufeff", " ")
    return by_value(" ".join(cell.split()))


def repeated(keys: Iterable[str]) -> set[str]:
    return {key for key, count in Counter(keys).items() if count > 1}


@dataclass(frozen=True)
class Spellings:
    """A column's distinct spellings, sorted."""

    texts: list[str]
    keys: list[str]  # of each of them
    of_row: Index

    @classmethod
    def of(cls, column: pl.Series, key: Callable[[str], str] = key_of_level) -> Spellings:
        cells, codes = distinct_text(column)
        texts, codes = renumbered([spelt(cell) if tidy(cell) else "" for cell in cells], codes)
        return cls(texts, list(map(key, texts)), codes)

    @cached_property
    def counts(self) -> list[int]:
        return list(np.bincount(self.of_row, minlength=len(self.texts)).tolist())

    @cached_property
    def rivals(self) -> dict[str, list[int]]:
        """For each key in order, the positions of its spellings, the commonest first."""
        found: dict[str, list[int]] = {key: [] for key in sorted(self.keys)}
        for i in sorted(range(len(self.texts)), key=lambda i: -self.counts[i]):
            found[self.keys[i]].append(i)
        return found

    @property
    def varied(self) -> list[str]:
        """The keys that are spelt in several ways."""
        return [key for key, each in self.rivals.items() if len(each) > 1]

    @property
    def groups(self) -> Groups:
        """A family for each key, in order."""
        return Groups(self.of_row, renumbered(self.keys, np.arange(len(self.keys)))[1])

    def levels(self, cased: Collection[str]) -> list[tuple[int, int]]:
        """List each level's spelling and rows. A key is one level, unless it is among `cased`."""
        found: list[tuple[int, int]] = []
        for key, spelt in self.rivals.items():
            parts: Sequence[list[int]] = [[i] for i in sorted(spelt)] if key in cased else [spelt]
            found += [(part[0], sum(self.counts[i] for i in part)) for part in parts]
        return [(at, count) for at, count in found if count]
