"""A column's distinct texts or vectors, and how free text is told from ids and categories."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl

from polytask.model import hashes
from polytask.model.arrays import Index
from polytask.model.hashes import Hashes
from polytask.tables import limits
from polytask.tables.contents import contents_of
from polytask.tables.numbers import loose_key
from polytask.tables.table import Table, distinct_text
from polytask.tables.vectors import read_vectors
from polytask.text.words import Tokens

# Two words with a space or a list's mark between them, a script that has no spaces, or an emoji.
_PHRASE = r"\p{L}\S*[\s,;|/][^\p{L}]*\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}]{2}|\p{So}"
_UNSPACED = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]{8}"
_SAMPLE = 2000
_PHRASE_SHARE, _SHARED_WORDS = 0.2, 5
_NAME_WORDS = 6.0


class Cells(NamedTuple):
    """The cells that are not empty, sorted by their hashes."""

    distinct: Any  # an array of texts, or a matrix of vectors
    keys: Annotated[Hashes, "cells"]
    of_row: Annotated[Index, "rows"]  # -1 for a gap

    @classmethod
    def of_texts(cls, table: Table, name: str) -> Cells:
        cells, code = distinct_text(table[name])
        texts = [loose_key(cell[: limits.TEXT_CHARACTERS]) for cell in cells]
        is_filled = np.array(list(map(bool, texts)))
        return cls._sorted(np.array(texts, dtype=object), hashes.of_ids(texts), is_filled, code)

    @classmethod
    def of_vectors(cls, table: Table, name: str, size: int | None = None) -> Cells:
        vectors, is_filled = read_vectors(table, name, size)
        # Two fixed mixtures of the entries tell vectors apart, whether they are dense or sparse.
        mixing = hashes.mixed(np.arange(1, 2 * vectors.shape[1] + 1, dtype=np.uint64)) / 2**64
        known = np.nan_to_num(vectors) if isinstance(vectors, np.ndarray) else vectors
        keys = hashes.of_numbers(known @ mixing.reshape(-1, 2))
        return cls._sorted(vectors, keys, is_filled, np.arange(table.n_rows))

    @classmethod
    def _sorted(cls, cells: Any, keys: Hashes, is_filled: Any, code: Index) -> Cells:
        filled, place = np.flatnonzero(is_filled), np.full(len(keys), -1)
        keys, first, place[filled] = np.unique(keys[filled], return_index=True, return_inverse=True)
        return cls(cells[filled[first]], keys, place[code])

    @property
    def are_texts(self) -> bool:
        return bool(self.distinct.ndim == 1)

    @property
    def are_free_text(self) -> bool:
        """Whether many texts have several words, and share more of them than "order 17" would."""
        texts = pl.Series(self.distinct[:_SAMPLE].tolist(), dtype=pl.String)
        if contents_of(texts) != "text":  # dates have words too
            return False
        if texts.str.contains(_UNSPACED).sum() > _PHRASE_SHARE * len(texts):
            return True
        if texts.str.contains(_PHRASE).sum() <= _PHRASE_SHARE * len(texts):
            return False
        tokens = Tokens.of(texts.to_list())
        is_word = pl.Series(tokens.words).str.contains(r"[\p{L}\p{So}]").to_numpy()
        return bool(np.sum(is_word & ((tokens.counts > 0).sum(0) > 1)) >= _SHARED_WORDS)

    @property
    def are_names(self) -> bool:
        """Whether the texts are as short as names, and so no sentences."""
        return bool(Tokens.of(self.distinct[:_SAMPLE].tolist()).sizes.mean() <= _NAME_WORDS)
