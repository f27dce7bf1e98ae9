"""Texts as tf-idf of hashed words, pairs of words and runs of letters.

Saved models depend on every token and every bit of the hashes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polytask.model import hashes
from polytask.model.arrays import Floats, Index
from polytask.model.hashes import Hashes
from polytask.text.design import MOST_FEATURES, Design

# Chinese and Japanese have no spaces, so each ideograph is a word. Thai relies on runs of letters.
_WORD = r"\p{Han}|\p{Hiragana}+|[\w&&[^\p{Han}\p{Hiragana}\x{FE0F}]]+|\p{So}|[!?]"
_BUCKETS = 2**20
_RUNS = (3, 4)  # letters, counting the spaces around a word
_RUN_WEIGHT = 0.45  # beside a word, which has about ten runs


class Tokens(NamedTuple):
    words: list[str]  # the distinct ones, sorted
    word: Annotated[Index, "tokens"]
    sizes: Annotated[Index, "texts"]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Tokens:
        found = pl.col("text").str.extract_all(_WORD)
        frame = pl.LazyFrame({"text": texts}, {"text": pl.String}).select(found)
        lists = frame.collect(engine="streaming").to_series()  # which uses all cores
        sizes = lists.list.len().to_numpy().astype(np.intp)
        tokens = lists.filter(sizes > 0).explode()
        words = tokens.unique().sort()
        word = tokens.cast(pl.Enum(words)).to_physical().to_numpy()
        return cls(words.to_list(), word, sizes)

    @property
    def counts(self) -> Annotated[Any, "texts words"]:
        return _counted(self.word, self.sizes, len(self.words))


class Counts(NamedTuple):
    """Sparse counts, each damped as 1 + log(count)."""

    of_words: Annotated[Any, "texts words"]
    of_pairs: Annotated[Any, "texts buckets"]
    spellings: Annotated[Any, "words buckets"]  # each word itself, and its runs of letters

    @classmethod
    def of(cls, texts: Sequence[str]) -> Counts:
        words, word, sizes = tokens = Tokens.of(texts)
        own = hashes.of_ids(words)
        # A first word is paired with the start, as the first word of a name says most.
        before = np.roll(hashes.mixed(own)[word], 1)
        before[(sizes.cumsum() - sizes)[sizes > 0]] = 1
        pairs = _counted(_bucket(before ^ own[word]), sizes, _BUCKETS)
        itself = _counted(_bucket(own), np.ones(len(words), np.intp), _BUCKETS)
        runs = sum(_counted(*_runs(words, length), _BUCKETS) for length in _RUNS)
        return cls(tokens.counts, pairs, itself + _RUN_WEIGHT * runs)


def _bucket(keys: Hashes) -> Index:
    return (keys % np.uint64(_BUCKETS)).astype(np.int32)


def _runs(words: list[str], length: int) -> tuple[Index, Index]:
    """Hash every run of so many letters, and count each word's runs."""
    spaced = "".join(f" {word} " for word in words)
    letters = np.frombuffer(spaced.encode("utf-32-le"), "<u4").astype(np.uint64)
    sizes = np.array([len(word) + 2 for word in words], np.intp)
    starts = np.flatnonzero(np.arange(len(letters)) + length <= sizes.cumsum().repeat(sizes))
    keys = np.zeros(len(starts), np.uint64)
    for place in range(length):
        keys = hashes.mixed(keys ^ letters[starts + place])
    return _bucket(keys), (sizes - length + 1).clip(0)


def _counted(columns: Index, sizes: Index, width: int) -> Any:
    from scipy import sparse  # slow to import, and most models do without

    ends = np.append(0, sizes.cumsum()).astype(np.int32)
    ones = np.ones(len(columns), np.float32)
    counts = sparse.csr_array((ones, columns.copy(), ends), (len(sizes), width))
    counts.sum_duplicates()
    counts.data = 1 + np.log(counts.data)
    return counts


@dataclass(frozen=True)
class Words:
    """The buckets that the fit's texts had, and their inverse document frequencies."""

    buckets: Annotated[NDArray[np.int32], "features"]
    idf: Annotated[NDArray[np.float16], "features+1"]  # the last is that of any other bucket
    usual_length: float = 1.0

    @classmethod
    def fit(cls, texts: Sequence[str]) -> tuple[Words, Design]:
        counts = Counts.of(texts)
        in_texts = (counts.of_words > 0).sum(0) @ (counts.spellings > 0)
        in_texts = np.minimum(in_texts + (counts.of_pairs > 0).sum(0), len(texts))
        commonest = np.argsort(-in_texts, kind="stable")[:MOST_FEATURES]
        kept = np.sort(commonest[in_texts[commonest] > 0])
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(in_texts[kept], 1)))
        words = cls(kept.astype(np.int32), idf.astype(np.float16))
        design, length = words._tf_idf(counts)
        words = replace(words, usual_length=float(length.mean()))
        return words, words._scaled(design, length)

    def __call__(self, texts: Sequence[str]) -> Design:
        return self._scaled(*self._tf_idf(Counts.of(texts)))

    def _tf_idf(self, counts: Counts) -> tuple[Design, Annotated[Floats, "texts"]]:
        """Weigh the counts, and give each text's length as if its words shared no letters."""
        (pairs, of_pairs), (spellings, of_words) = map(self._known, counts[1:])
        length = np.sqrt(counts.of_words**2 @ of_words + of_pairs)
        return Design(pairs, counts.of_words, spellings), length

    def _scaled(self, design: Design, length: Floats) -> Design:
        """Divide by the root of each length, in place: a long text says more, but not in step."""
        for part in (design.plain, design.words):
            part.data /= np.sqrt(length * self.usual_length).repeat(np.diff(part.indptr))
        return design

    def _known(self, counts: Any) -> tuple[Any, Floats]:
        """Give the tf-idf of the known buckets, and each row's squared length with all of them."""
        from scipy import sparse

        place, width = self._places[counts.indices], len(self.idf)
        parts = counts.data * self.idf[place], place, counts.indptr
        whole = sparse.csr_array(parts, (counts.shape[0], width))
        squares = sparse.csr_array((whole.data**2, *parts[1:]), whole.shape)
        return whole[:, :-1], squares.sum(1)

    @cached_property
    def _places(self) -> Annotated[NDArray[np.int32], "buckets"]:
        places = np.full(_BUCKETS, len(self.buckets), np.int32)
        places[self.buckets] = np.arange(len(self.buckets))
        return places
