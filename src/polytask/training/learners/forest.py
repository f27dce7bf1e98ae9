"""LightGBM's boosters, driven by gradients of our own, and their trees as plain arrays."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from polytask.model.arrays import Floats
from polytask.model.trunks.trees import Forest
from polytask.training import tuning

# One thread and a fixed layout, so that the trees depend on the seed alone.
_FIXED = {"objective": "none", "num_threads": 1, "force_col_wise": True, "verbosity": -1}
_ZERO_MARGIN = 1e-7  # LightGBM splits right beside 0, where rounding must not decide a row's side


@lru_cache(maxsize=8)
def _silence_logs(thread: threading.Thread) -> None:
    """LightGBM keeps a log level for each thread, and sets it whenever it reads options."""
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
        """With an output for each level."""
        import lightgbm

        _silence_logs(threading.current_thread())
        options = _FIXED | tuning.LAG_TREES | {"objective": "quantile", "seed": seed}
        data = self.data.set_label(y)
        return self._flattened(
            [_trees(lightgbm.train(options | {"alpha": a}, data)) for a in levels]
        )

    def _flattened(self, trees: list[list[dict[str, Any]]]) -> Forest:
        """Breadth first, so that siblings are neighbours."""
        count = max(1, *map(len, trees))
        nodes = [tree for grown in trees for tree in [*grown, *[{}] * (count - len(grown))]]
        depths, table = [0] * len(nodes), []
        for i, node in enumerate(nodes):  # the list grows on the way
            if "threshold" in node:
                table.append((node["split_feature"], node["threshold"], len(nodes), 0.0))
                nodes += [node["left_child"], node["right_child"]]
                depths += [depths[i] + 1] * 2
            else:
                table.append((0, np.inf, i, float(node.get("leaf_value", 0))))
        column, threshold, child, value = map(np.array, zip(*table, strict=True))
        threshold = np.copysign(np.maximum(np.abs(threshold), _ZERO_MARGIN), threshold)
        root = np.arange(len(trees) * count).reshape(len(trees), count)
        return Forest(root, column, threshold + self._origin[column], child, value, depths[-1] or 1)


class Grower:
    """One sum of trees. It follows the rows that have no weight too, and so predicts them."""

    def __init__(self, plot: Plot, seed: int) -> None:
        import lightgbm

        self._booster = lightgbm.Booster(_FIXED | tuning.TREES | {"seed": seed}, plot.data)
        self._can_split = any(map(plot.data.feature_num_bin, range(plot.data.num_feature())))
        self.sum = np.zeros(plot.data.num_data())

    def grow(self, target: Floats, weight: Floats) -> None:
        """Add trees that lower the weighted squared error against `target`."""
        _silence_logs(threading.current_thread())

        def derivatives(now: Floats, _: object) -> tuple[Floats, Floats]:
            return weight * (now - target), weight

        def keep(now: Floats, _: object) -> tuple[str, float, bool]:
            self.sum = now.copy()
            return "", 0.0, False

        for _ in range(tuning.TREE_ROUNDS * self._can_split):
            self._booster.update(fobj=derivatives)
        self._booster.eval_train(keep)

    def trees(self) -> list[dict[str, Any]]:
        return _trees(self._booster)


def _trees(booster: Any) -> list[dict[str, Any]]:
    return [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
