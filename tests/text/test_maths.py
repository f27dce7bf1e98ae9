"""The text package's parts, against dense formulas and other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer

from polytask.text import ridge
from polytask.text.design import Design
from polytask.text.eigenvectors import principal_components
from polytask.text.responses import responses
from polytask.text.words import Counts, Tokens, Words
from texts import sentences


def dense(design):
    return design.times(np.eye(design.width))


def test_each_fold_is_generalised_least_squares_on_the_others(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", [0.7])
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    design = Words.fit(sentences(rng.integers(12, size=(30, 4)), 12))[1]
    cell, task = np.append(np.arange(30), rng.integers(30, size=20)), np.arange(50) % 6
    y, x, weight = rng.normal(size=(50, 2)), rng.normal(size=(50, 2)), rng.uniform(1, 2, (50, 1))
    y[::7, 1], fold = np.nan, np.arange(30) % 3
    found = ridge.cross_fit(design, ridge.Study(cell, task, y, x, weight), fold, 3).weights

    whole = np.hstack([dense(design)[cell], np.ones((50, 1)), x])
    noise = (1 + ridge._SAME_CELL * (np.bincount(cell)[cell] - 1)) / weight[:, 0]
    covariance = np.diag(noise) + ridge._TASK_VARIANCE * (task[:, None] == task)
    others = whole[:, -3:]
    penalty = block_diag(0.7 * np.eye(design.width), 1e-3 * others.T / noise @ others)
    for held, response in np.ndindex(3, 2):
        rows = (fold[cell] != held) & ~np.isnan(y[:, response])
        left = np.linalg.solve(covariance[rows][:, rows], whole[rows]).T
        expected = np.linalg.solve(left @ whole[rows] + penalty, left @ y[rows, response])
        assert_allclose(found[:, held, response], expected[:-3], atol=1e-4)


def test_a_design_and_its_transpose_agree():
    design = Words.fit(["red wine, dry", "dry white wine", "red red red", "!"])[1]
    assert_allclose(design.sums(np.eye(4)).T, dense(design), atol=1e-6)


def test_words_pairs_and_runs_of_letters_are_those_of_scikit_learn():
    texts = ["the quick brown fox", "a brown fox runs home", "quickly run"]
    of_words, of_pairs, spellings = Counts.of(texts)
    theirs = CountVectorizer(token_pattern=r"\w+").fit_transform(texts)
    assert_array_equal(of_words.toarray(), theirs.toarray())
    pairs = CountVectorizer(token_pattern=r"\S+", ngram_range=(2, 2))
    theirs = pairs.fit_transform([f"^ {text}" for text in texts])
    assert_array_equal((of_pairs @ of_pairs.T).toarray(), (theirs @ theirs.T).toarray())
    words = [word for word in Tokens.of(texts).words if len(word) > 1]
    runs = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4)).fit_transform(words)
    ours = (spellings[1:] > 0).astype(int)  # the first word is "a"
    assert_array_equal((ours @ ours.T - runs @ runs.T).toarray(), np.eye(len(words)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("don't buy!", ["don", "t", "buy", "!"]),
        ("очень вкусно", ["очень", "вкусно"]),
        ("很好吃", ["很", "好", "吃"]),
        ("このケーキは甘い", ["この", "ケーキ", "は", "甘", "い"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("love it 😍❤️", ["love", "it", "😍", "❤"]),
        ("...", []),
    ],
)
def test_words_in_any_script(text, words):
    tokens = Tokens.of([text, ""])
    assert [tokens.words[i] for i in tokens.word] == words
    assert tokens.sizes.tolist() == [len(words), 0]


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_principal_components_are_those_of_scikit_learn(as_matrix):
    rng = np.random.default_rng(0)
    x = (3 + rng.normal(size=(200, 30)) * 0.7 ** np.arange(30)).astype(np.float32)
    found = principal_components(Design(as_matrix(x)), 3)
    assert_allclose(abs(PCA(3).fit(x).components_ @ found), np.eye(3), atol=0.01)


def test_responses_do_not_depend_on_a_targets_scale_and_keep_its_gaps():
    y = np.random.default_rng(0).normal(size=(1, 50))
    y[0, 3] = np.nan
    plain, logged = (responses(v, np.zeros((1, 50)), are_classes=False) for v in (np.exp(3 * y), y))
    assert_array_equal(plain, logged)
    assert np.isnan(plain[3, 0])
    assert np.corrcoef(np.delete(plain, 3), np.delete(y, 3))[0, 1] > 0.98


def test_a_censored_response_moves_towards_its_side():
    sides = np.array([[0, 0, 0, 1, -1, 0, 0]])
    found = responses(np.array([[1.0, 2, 5, 5, 5, 8, 9]]), sides, are_classes=False)[:, 0]
    assert found[4] < found[2] < found[3]
