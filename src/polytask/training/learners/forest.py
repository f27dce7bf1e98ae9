"""LightGBM's boosters, driven by gradients of our own, and their trees as plain arrays."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.trunks.trees import Forest
from polytask.training import tuning
from polytask.training.scale.threads import side_by_side

# One thread and a fixed layout, so that the trees depend on the seed alone.
_FIXED = {"objective": "none", "num_threads": 1, "force_col_wise": True, "verbosity": -1}
_ZERO_MARGIN = 1e-7  # LightGBM splits right beside 0, where rounding must not decide a row's side


class _Tree(NamedTuple):
    """One tree, as LightGBM saves it."""

    split_feature: Floats
    threshold: Floats
    left_child: Floats
    right_child: Floats
    leaf_value: Floats


_STUMP = _Tree._make([*np.zeros((4, 0)), np.zeros(1)])


@lru_cache(maxsize=8)
def _silence_logs(thread: threading.Thread) -> None:
    """Silence LightGBM in this thread. It sets a thread's log level whenever it reads options."""
    import lightgbm

    lightgbm.Dataset(np.zeros((1, 1)), params=_FIXED).construct()


class Plot:
    """The binned rows on which trees grow."""

    def __init__(self, x: Annotated[Floats, "rows columns"]) -> None:
        import lightgbm  # slow to import, and many fits grow no trees

        # LightGBM bundles a category's indicators, and is then much quicker, if most are zero.
        self._origin = np.quantile(x, 0.5, axis=0, method="lower")
        options = _FIXED | {"max_bin": tuning.BINS, "feature_pre_filter": False}
        self.data = lightgbm.Dataset(x - self._origin, np.zeros(len(x)), params=options).construct()

    def forest(self, growers: Sequence[Grower]) -> Forest:
        return self._flattened([grower.trees() for grower in growers])

    def quantile_forest(self, y: Floats, levels: Sequence[float], seed: int) -> Forest:
        """Grow a forest with an output for each quantile."""
        import lightgbm

        options = _FIXED | tuning.LAG_TREES | {"objective": "quantile", "seed": seed}
        data, rounds = self.data.set_label(y), range(tuning.LAG_ROUNDS)

        def grown(booster: lightgbm.Booster) -> list[_Tree]:
            _silence_logs(threading.current_thread())
            for _ in rounds:
                booster.update()
            return _trees(booster)

        boosters = [lightgbm.Booster(options | {"alpha": level}, data) for level in levels]
        return self._flattened(side_by_side([partial(grown, each) for each in boosters]))

    def _flattened(self, trees: list[list[_Tree]]) -> Forest:
        """Flatten trees into arrays: the roots, and then each split's two children side by side."""
        count = max(1, *map(len, trees))
        padded = [tree for grown in trees for tree in [*grown, *[_STUMP] * (count - len(grown))]]
        split, threshold, left, right, leaf = map(np.concatenate, zip(*padded, strict=True))
        n_splits = np.array([len(tree.split_feature) for tree in padded])
        # LightGBM numbers a tree's splits from 0, and its leaves from -1 downwards.
        tree = np.append(np.arange(len(padded)), np.arange(len(padded)).repeat(2 * n_splits))
        own = np.append(-1 * (n_splits == 0), np.column_stack([left, right])).astype(np.intp)
        first, is_leaf = (n_splits.cumsum() - n_splits)[tree], own < 0
        at = np.where(is_leaf, -1, first + own)
        column, threshold = (
            np.append(split, 0)[at].astype(np.intp),
            np.append(threshold, np.inf)[at],
        )
        child = np.where(is_leaf, np.arange(len(own)), len(padded) + 2 * at)
        value = is_leaf * leaf[first + tree + is_leaf * ~own]
        threshold = np.copysign(np.maximum(np.abs(threshold), _ZERO_MARGIN), threshold)
        depth, level = 1, np.flatnonzero(n_splits)
        while len(level := np.append(child[level], child[level] + 1)) and not is_leaf[level].all():
            depth, level = depth + 1, level[~is_leaf[level]]
        root = np.arange(len(padded)).reshape(len(trees), count)
        return Forest(root, column, threshold + self._origin[column], child, value, depth)


class Grower:
    """One sum of trees. It follows the rows that have no weight too, and so predicts them."""

    def __init__(self, plot: Plot, seed: int, pace: int) -> None:
        """Start a booster. At a higher `pace`, a step is fewer trees that each move further."""
        import lightgbm

        options = {"seed": seed, "learning_rate": pace * tuning.TREES["learning_rate"]}
        self._booster = lightgbm.Booster(_FIXED | tuning.TREES | options, plot.data)
        can_split = any(map(plot.data.feature_num_bin, range(plot.data.num_feature())))
        self._rounds = can_split * round(tuning.TREE_ROUNDS / pace)
        self.sum = np.zeros(plot.data.num_data())

    def grow(self, target: Floats, weight: Floats) -> None:
        """Add trees that lower the weighted squared error against `target`."""
        _silence_logs(threading.current_thread())

        def derivatives(now: Floats, _: object) -> tuple[Floats, Floats]:
            return weight * (now - target), weight

        def keep(now: Floats, _: object) -> tuple[str, float, bool]:
            self.sum = now.copy()
            return "", 0.0, False

        for _ in range(self._rounds):
            self._booster.update(fobj=derivatives)
        self._booster.eval_train(keep)

    def trees(self) -> list[_Tree]:
        return _trees(self._booster)


def _trees(booster: Any) -> list[_Tree]:
    """Parse a booster's trees from its text, which is ten times quicker to write than its JSON."""
    text = booster.model_to_string()
    fields = (re.findall(f"^{name}=(.*)", text, re.MULTILINE) for name in _Tree._fields)
    return [
        _Tree(*(np.array(line.split(), float) for line in lines))
        for lines in zip(*fields, strict=True)
    ]
