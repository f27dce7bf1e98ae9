"""Targets with different likelihoods in one model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polytask.model.arrays import Array
from polytask.model.beliefs import Belief, Noise, PerRow, Sites
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows

Masking = Callable[[Belief], Belief]


@dataclass(frozen=True)
class Mixed(Likelihood):
    """A likelihood in which each target follows the part that `rows.part` names."""

    parts: tuple[Likelihood, ...]

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return all(part.exact for part in self.parts)

    @property
    def has_noise(self) -> bool:  # type: ignore[override]
        return any(part.has_noise for part in self.parts)

    @property
    def loss_is_in_nats(self) -> bool:  # type: ignore[override]
        return all(part.loss_is_in_nats for part in self.parts)

    @property
    def n_parts(self) -> int:  # type: ignore[override]
        return len(self.parts)

    def expected_log_density(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return self._merge(rows, lambda p, r, each: p.expected_log_density(r, each(belief), noise))

    def sites(self, rows: Rows, belief: Belief, noise: PerRow) -> Sites:
        shape = (max(len(belief.mean), len(noise)), *rows.y.shape)

        def stacked(part: Likelihood, rows: Rows, masked: Masking) -> Array:
            return np.stack(
                [np.broadcast_to(s, shape) for s in part.sites(rows, masked(belief), noise)]
            )

        return Sites(*self._merge(rows, stacked))

    def loss(self, rows: Rows, belief: Belief, noise: PerRow) -> PerRow:
        return self._merge(rows, lambda part, rows, each: part.loss(rows, each(belief), noise))

    def noise_penalty(self, noise: Noise) -> Array:
        each = [part.noise_penalty(noise[..., i]) for i, part in enumerate(self.parts)]
        return np.stack(each, -1)

    def first_guess(self, rows: Rows) -> Array:
        return self._merge(rows, lambda part, rows, _: part.first_guess(rows))

    def continuous(self, rows: Rows) -> Array:
        return self._merge(rows, lambda part, rows, _: part.continuous(rows))

    def _merge(self, rows: Rows, ask: Callable[[Likelihood, Rows, Masking], Array]) -> Array:
        """Ask each part about its own rows.

        It sees zeros for the others, where it might overflow.
        """

        def answer(part: int) -> Array:
            applies = rows.part == part
            given = None if rows.given is None else rows.given * applies
            visible = replace(rows, y=rows.y * applies, given=given)
            return ask(
                self.parts[part], visible, lambda b: Belief(b.mean * applies, b.var * applies)
            )

        merged = answer(0)
        for part in range(1, len(self.parts)):
            merged = np.where(rows.part == part, answer(part), merged)
        return merged
