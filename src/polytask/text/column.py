"""A column of free text or of vectors, as a few inputs of the trunk."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index
from polytask.model.encoded import Coded
from polytask.model.hashes import Hashes
from polytask.model.scale import Scale
from polytask.model.store import in_chunks
from polytask.tables.table import Table
from polytask.text.cells import Cells
from polytask.text.design import Design
from polytask.text.projection import Projection, learn_projection
from polytask.text.ridge import Study
from polytask.text.sentences import Sentences
from polytask.text.vectors import Vectors
from polytask.text.words import Words

Reader = Words | Sentences | Vectors

_TEXT_COMPONENTS, _VECTOR_COMPONENTS = 6, 16
_CHUNK = 10_000  # cells whose features are in memory at once
_REACH = 8.0  # standard deviations


class Evidence(NamedTuple):
    """What is known of every row, besides the column."""

    task: Index
    judge: Index  # whose taste the row shows
    y: Annotated[Floats, "rows responses"]
    x: Annotated[Floats, "rows covariates"]
    weight: Floats


@dataclass(frozen=True)
class TextColumn:
    """Its first input is the score: what the cell says of the first target, in all tasks alike."""

    name: str
    gap_share: float
    readers: tuple[Reader, ...]
    projections: tuple[Projection, ...]  # for each reader
    length: Scale | None  # of a text's logarithmic length; None for vectors

    @classmethod
    def fit(
        cls, name: str, cells: Cells, evidence: Evidence, text_model: str | None
    ) -> tuple[TextColumn, bool]:
        """Learn the inputs, and say whether held-out rows show that they matter."""
        is_text, rows = cells.are_texts, np.flatnonzero(cells.of_row >= 0)
        # The table's own order must not reach the sums, which are rounded.
        rows = rows[
            np.lexsort([each[rows] for each in (*evidence.y.T, evidence.task, cells.of_row)])
        ]
        task, judge, y, x, weight = Evidence._make(part[rows] for part in evidence)
        study = Study(cells.of_row[rows], task, y, x, weight[:, None] / weight.mean())
        read: list[tuple[Reader, Design]]
        read = [Words.fit(cells.distinct.tolist()) if is_text else Vectors.fit(cells.distinct)]
        if is_text and text_model:
            read.append(Sentences.fit(text_model, cells.distinct.tolist()))
        count = _TEXT_COMPONENTS if is_text else _VECTOR_COMPONENTS
        readers, designs = zip(*read, strict=True)
        learnt = (learn_projection(design, cells.keys, study, judge, count) for design in designs)
        projections, are_telling = zip(*learnt, strict=True)
        length = Scale.fit(_lengths(cells.distinct)[study.cell]) if is_text else None
        column = cls(name, float(np.mean(cells.of_row < 0)), readers, projections, length)
        column._of_the_fit.extend([cells.keys, column._inputs(cells.distinct, cells.keys, designs)])
        return column, any(are_telling)

    @property
    def widths(self) -> list[int]:
        widths = [width for each in self.projections for width in each.widths]
        return [1] * bool(self.gap_share) + widths + [1] * bool(self.length)

    def read(self, table: Table) -> Cells:
        if isinstance(reader := self.readers[0], Vectors):
            return table.once(Cells.of_vectors, self.name, reader.size)
        return table.once(Cells.of_texts, self.name)

    def encode(self, table: Table) -> Coded:
        cells = self.read(table)
        inputs = np.zeros((len(cells.keys) + 1, sum(self.widths) - bool(self.gap_share)))
        is_known = np.zeros(len(cells.keys), dtype=bool)
        if self._of_the_fit:
            keys, known = self._of_the_fit
            place = np.searchsorted(keys, cells.keys).clip(0, len(keys) - 1)
            is_known, inputs[:-1] = keys[place] == cells.keys, known[place]
        for some in in_chunks(np.flatnonzero(~is_known), _CHUNK):
            distinct = cells.distinct[some]
            given = distinct.tolist() if self.length else distinct
            inputs[some] = self._inputs(
                distinct, cells.keys[some], [r(given) for r in self.readers]
            )
        inputs, gaps = inputs[cells.of_row], cells.of_row < 0
        marks = [np.where(gaps, 1.0, 0.0)[:, None] - self.gap_share] if self.gap_share else []
        return Coded([inputs[:, :1], *marks, inputs[:, 1:]], gaps)

    def _inputs(self, distinct: Any, keys: Hashes, designs: Any) -> Floats:
        blocks = [
            each(design, keys) for each, design in zip(self.projections, designs, strict=True)
        ]
        if self.length:
            blocks.append(self.length(_lengths(distinct))[:, None])
        return np.hstack(blocks).clip(-_REACH, _REACH)

    @cached_property
    def _of_the_fit(self) -> list[Any]:
        """The keys and inputs of the fit's cells, which it encodes several times. Never saved."""
        return []

    def describe(self) -> str:
        first, *others = self.readers
        kind = f"vectors of {first.size:,} numbers" if isinstance(first, Vectors) else "text"
        by = "".join(f", also read by {r.name}" for r in others if isinstance(r, Sentences))
        return kind + by + (f", {self.gap_share:.1%} empty" if self.gap_share else "")


def _lengths(texts: Any) -> Floats:
    return np.log(list(map(len, texts)))
