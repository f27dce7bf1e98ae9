"""Henderson's mixed-model equations, (Zᵀ W Z + P) x = b, for grouped and crossed effects.

Nested groups factorise with no fill, so they are eliminated exactly. Crossed ids tie all groups
together, and are solved by conjugate gradients on what that leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from polytask.model.arrays import Floats, Index

Design: TypeAlias = Annotated[Any, "rows effects"]  # sparse or dense
Columns: TypeAlias = Annotated[Floats, "effects k"]

_MAX_STEPS = 300


def indicators(code: Index, ids: Sequence[str] = ()) -> Design:
    """One-hot encode ids as a sparse design. The row of an empty id is all zeros."""
    from scipy import sparse  # slow to import, and many models do without

    values, width = (code >= ("" in ids[:1])).astype(float), len(ids) or code.max() + 1
    return sparse.csr_array((values, code, np.arange(len(code) + 1)), (len(code), width))


class MixedEquations:
    """The effects are those of `grouped`, innermost level first, and then those of `crossed`."""

    def __init__(
        self,
        grouped: Sequence[Design],
        crossed: Sequence[Design],
        weight: Annotated[Floats, "rows"],
        prior: Annotated[Floats, "effects"] | float,
    ) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self._blocks, self._weight = [*grouped, *crossed], weight[:, None]
        weighted = [block * self._weight for block in self._blocks]
        products = [[sparse.coo_array(a.T @ b) for b in weighted] for a in self._blocks]
        self.gram = sparse.block_array(products, format="csr")
        whole = self.gram + sparse.diags_array(prior * np.ones(self.gram.shape[0]))
        self._split = split = sum(block.shape[1] for block in grouped)
        self._grouped = whole[:split, :split].tocsc()
        self._across, self._crossed = whole[:split, split:], whole[split:, split:]
        self._eliminate = splu(self._grouped, permc_spec="NATURAL", diag_pivot_thresh=0).solve

    def moments(self, values: Annotated[Floats, "rows k"]) -> Columns:
        """Compute Zᵀ W values."""
        return np.vstack([block.T @ (self._weight * values) for block in self._blocks])

    def at_rows(self, effects: Columns) -> Annotated[Floats, "rows k"]:
        """Compute the rows' sums of effects, Z effects."""
        parts = np.split(effects, np.cumsum([block.shape[1] for block in self._blocks])[:-1])
        return np.asarray(sum(block @ x for block, x in zip(self._blocks, parts, strict=True)))

    def information(self) -> Annotated[Floats, "crossed"]:
        """Measure what the rows say of each crossed effect beyond what the groups could explain."""
        explained = (self._across**2).T @ (1 / self._grouped.diagonal())
        return np.maximum(self.gram.diagonal()[self._split :] - explained, 0)

    def solve(
        self, right: Columns, start: Columns | None = None, tolerance: float = 1e-6
    ) -> Columns:
        (top, bottom), across, back = np.split(right, [self._split]), self._across, self._across.T
        crossed = np.zeros_like(bottom) if start is None else start[self._split :].copy()
        if len(crossed):
            conjugate_gradients(
                lambda x: self._crossed @ x - back @ self._eliminate(across @ x),
                self._crossed.diagonal()[:, None],
                bottom - back @ self._eliminate(top),
                crossed,
                tolerance,
            )
        return np.vstack([self._eliminate(top - across @ crossed), crossed])


def conjugate_gradients(
    times: Callable[[Columns], Columns],
    diagonal: Floats,
    right: Columns,
    x: Columns,
    tolerance: float,
) -> None:
    """Move `x` to the solution, for all right-hand sides at once, which SciPy's cannot."""
    residual, enough = right - times(x), tolerance**2 * (right**2 / diagonal).sum(0)
    direction, earlier = np.zeros_like(x), np.ones(x.shape[1], x.dtype)
    tiny = np.finfo(x.dtype).tiny
    for _ in range(_MAX_STEPS):
        scaled = residual / diagonal
        if ((size := np.einsum("ik,ik->k", scaled, residual)) <= enough).all():
            break
        direction, earlier = scaled + size / earlier * direction, size + tiny
        moved = times(direction)
        step = size / (np.einsum("ik,ik->k", direction, moved) + tiny)
        x += step * direction
        residual -= step * moved


def anderson_step(history: Annotated[Floats, "rounds 2 ..."], unit: Floats) -> Floats:
    """Extrapolate a fixed-point iteration from its points and their steps (Anderson, 1965).

    The rounds are combined so that their steps, times `unit`, cancel as far as they can.
    """
    step, (points, steps) = history[-1, 1], (history[-1] - history).swapaxes(0, 1)
    design = (steps * unit).reshape(len(history), -1).T
    shares = np.linalg.lstsq(design, (step * unit).ravel(), rcond=1e-8)[0]
    return np.asarray(step - np.tensordot(shares, points + steps, 1))
