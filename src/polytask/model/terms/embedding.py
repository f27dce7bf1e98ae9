"""Learnt features of a crossed column's ids. A task's head weighs them, as it does a trunk's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from polytask.model.arrays import Floats, Index, sum_by
from polytask.model.store import HeadStore


class Embedded(NamedTuple):
    features: Annotated[Floats, "outputs ids width"]
    var: Annotated[Floats, "outputs ids"]  # that the features' own error adds to a task's score
    noise: Annotated[Floats, "outputs ids"]  # over the common noise

    def take(self, ids: Index) -> Embedded:
        return Embedded(*(part[:, ids] for part in self))

    def packed(self) -> Annotated[Floats, "ids entries"]:
        joined = np.concatenate([self.features, np.stack(self[1:], -1)], -1)
        return joined.swapaxes(0, 1).reshape(joined.shape[1], -1)


@dataclass(frozen=True)
class Embedding:
    """An id's features are Gaussian, with a covariance that is `shape` times its `var`."""

    prior: Annotated[Floats, "entries"]  # the record of an id that has no rows
    shape: Annotated[Floats, "outputs width width"]  # with a trace of 1
    store: HeadStore

    @property
    def width(self) -> int:
        return self.shape.shape[-1]

    def recall(self, ids: Sequence[str]) -> Embedded:
        records = self.store.recall(ids, self.prior).reshape(-1, len(self.shape), self.width + 2)
        records = records.swapaxes(0, 1)
        return Embedded(records[..., :-2], records[..., -2], records[..., -1])

    def conditioned(
        self,
        ids: Sequence[str],
        code: Index,
        heads: Annotated[Floats, "outputs rows width"],
        residual: Annotated[Floats, "outputs rows"],
        precision: Annotated[Floats, "outputs rows"],
        intercept_var: Annotated[Floats, "outputs ids"],
    ) -> Embedding:
        """Update the ids' features by a ridge regression of residuals on their tasks' heads."""
        old, width = self.recall(ids), self.width
        root = np.zeros((*old.var.shape, width + 1, width + 1))
        root[..., 1:, 1:] = (
            np.linalg.cholesky(self.shape)[:, None] * old.var[..., None, None] ** 0.5
        )
        root[..., 0, 0] = intercept_var**0.5
        design = np.concatenate([np.ones((*residual.shape, 1)), heads, residual[..., None]], -1)
        weighted = design * precision[..., None]
        sums = np.stack(
            [sum_by(weighted * design[..., i, None], code, len(ids)) for i in range(width + 1)], -2
        )
        covariance = root @ np.linalg.solve(
            root.mT @ sums[..., :-1] @ root + np.eye(width + 1), root.mT
        )
        step, var = (
            (covariance @ sums[..., -1:])[..., 1:, 0],
            np.einsum("...ii", covariance[..., 1:, 1:]),
        )
        records, skip = Embedded(old.features + step, var, old.noise).packed(), int(ids[0] == "")
        return (
            replace(self, store=self.store.keeping(ids[skip:], records[skip:]))
            if ids[skip:]
            else self
        )
